# Paddle's APIs against Torch. Each API is a test: pytest cases/paddle_api.yaml -k softmax
network: paddle_api
workload: paddle_api
accelerator: cpu
marks: [smoke]
params:
  mode: accuracy
  configs: [paddle_api/*.txt]
  timeout: 2m
