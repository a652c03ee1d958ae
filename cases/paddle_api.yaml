# Paddle's APIs against Torch. Each API is a test: pytest cases/paddle_api.yaml -k softmax
defaults:
  workload: paddle_api
  params:
    mode: accuracy
    configs: [paddle_api/*.txt]
    timeout: 2m

cases:
  # The same lines on one device. Record its baseline first: see docs/paddle-api.md.
  - network: paddle_api_device
    accelerator: [npu, cuda]
    # An NPU may compile an operator when it is first called.
    params: {timeout: 10m}

  - network: paddle_api
    accelerator: cpu
    marks: [smoke]
