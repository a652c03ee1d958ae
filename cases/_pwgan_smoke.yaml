# A small model on audio that a stage makes. The discriminator joins at step 9.
extends: _pwgan.yaml
network: pwgan_smoke
accelerator: cpu
marks: [smoke]
batch_size: 2
steps: 16
timeout: 10m
prepare:
  corpus: python -m pytest_fluxperf.workloads.pwgan.stages.synthesize {output_dir}
  durations: python -m pytest_fluxperf.workloads.pwgan.stages.durations {output_dir} --corpus={prepare.corpus}
params:
  sample_rate: 16000
  n_fft: 512
  hop: 100
  window: 400
  mels: 20
  segment_frames: 16
  layers: 6
  stacks: 2
  residual_channels: 8
  gate_channels: 16
  skip_channels: 8
  upsampling: [4, 5, 5]
  discriminator_layers: 4
  discriminator_channels: 8
  discriminator_start: 8
  stft: [[256, 30, 150], [512, 60, 300], [128, 12, 60]]
  # Leave the generator's rate: at 0.002, a rounding error of 1e-6 grows to over 1% of the loss in these steps.
  discriminator_lr: 0.001
  vocode: true
tolerance: {loss: 0.5%, discriminator_loss: 0.5%, dev_loss: 0.5%}
