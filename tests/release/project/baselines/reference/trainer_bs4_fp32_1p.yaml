# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: trainer_bs4_fp32_1p
settings:
  network: trainer
  batch_size: 4
  precision: fp32
  devices: 1
unit: images/s
throughput: [2.60262]
final_loss: 1.12915
duration_seconds: 0.03
last_step: 150
curves:
  loss:
    count: 15
    digest: sha256-359566a49d7901a5
    points:
    - [10, 2.0]
    - [20, 1.6667]
    - [30, 1.5]
    - [40, 1.4]
    - [50, 1.3333]
    - [60, 1.2857]
    - [70, 1.25]
    - [80, 1.2222]
    - [90, 1.2]
    - [100, 1.1818]
    - [110, 1.1667]
    - [120, 1.1538]
    - [130, 1.1429]
    - [140, 1.1333]
    - [150, 1.125]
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
