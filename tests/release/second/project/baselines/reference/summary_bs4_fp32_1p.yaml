# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 2
case: summary_bs4_fp32_1p
settings:
  network: summary
  batch_size: 4
  precision: fp32
  devices: 1
unit: images/s
method:
  version: 2
  reader: summary
throughput: [160.0]
final_loss: 1.5
duration_seconds: 0.09
first_step: 1
last_step: 1
timed_steps: [1, 1, 1]
samples_per_step: [4.0, 0.0]
curves:
  loss:
    count: 1
    digest: sha256-6457f6dbc85e2b65
    points:
    - [1, 1.5]
provenance:
  date: '2026-12-31'
  commit: 9004de0bf2fc14c3a7a364c9fd691dcc0ed7cf0a
  reason: the first figures
  versions:
    python: 3.11.7
    accelerate: 1.16.0
    datasets: 5.2.0
    diffusers: 0.43.0
    lightning: 2.6.6
    numpy: 2.4.6
    paddlepaddle: 3.3.1
    peft: 0.22.0
    tokenizers: 0.23.3
    torch: 2.13.0+cpu
    torchmetrics: 1.9.0
    transformers: 5.27.1
