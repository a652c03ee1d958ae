# The full-size model, measured as PaddleSpeech's benchmark measures it.
extends: _pwgan.yaml
network: pwgan
accelerator: [npu, cuda]
steps: 100
measure: {window: [11, 100]}
timeout: 15m
cooldown: 60s
tolerance: {dev_loss: 2%}
