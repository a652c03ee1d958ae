# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 2
case: own-log_bs4_fp32_1p
settings:
  network: own-log
  batch_size: 4
  precision: fp32
  devices: 1
unit: images/s
method:
  version: 2
  reader: nanogpt
throughput: [4.44444]
final_loss: 1.5130333333333332
duration_seconds: 0.11
first_step: 1
last_step: 30
timed_steps: [1, 30, 30]
curves:
  loss:
    count: 30
    digest: sha256-f1f619f2c70a69be
    points:
    - [1, 2.8182]
    - [2, 2.6667]
    - [3, 2.5385]
    - [4, 2.4286]
    - [5, 2.3333]
    - [6, 2.25]
    - [7, 2.1765]
    - [8, 2.1111]
    - [9, 2.0526]
    - [10, 2.0]
    - [11, 1.9524]
    - [12, 1.9091]
    - [13, 1.8696]
    - [14, 1.8333]
    - [15, 1.8]
    - [16, 1.7692]
    - [17, 1.7407]
    - [18, 1.7143]
    - [19, 1.6897]
    - [20, 1.6667]
    - [21, 1.6452]
    - [22, 1.625]
    - [23, 1.6061]
    - [24, 1.5882]
    - [25, 1.5714]
    - [26, 1.5556]
    - [27, 1.5405]
    - [28, 1.5263]
    - [29, 1.5128]
    - [30, 1.5]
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
