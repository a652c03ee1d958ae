# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: plain-bar_bs4_fp32_1p
settings:
  network: plain-bar
  batch_size: 4
  precision: fp32
  devices: 1
unit: images/s
throughput: [4.0]
duration_seconds: 0.03
last_step: 120
provenance:
  date: '2026-12-25'
  reason: the first release
  versions:
    python: 3.11.7
    accelerate: 1.16.0
    datasets: 5.2.0
    diffusers: 0.43.0
    numpy: 2.4.6
    paddlepaddle: 3.3.1
    peft: 0.22.0
    tokenizers: 0.23.3
    torch: 2.13.0+cpu
    transformers: 5.27.1
