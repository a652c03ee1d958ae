# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 2
case: instrumented_bs4_fp32_1p
settings:
  network: instrumented
  batch_size: 4
  precision: fp32
  devices: 1
  steps: 24
  instrument: true
unit: images/s
method:
  version: 2
  reader: instrument
throughput: [1961.39]
speed_profile:
- [10, 1.805]
- [20, 0.971]
final_loss: 0.7090684175491333
peak_memory_bytes: 315215872
duration_seconds: 4.02
first_step: 1
last_step: 24
timed_steps: [1, 24, 24]
weights:
  step: 8
  updates:
  - tensors: 6
    weights: 160
    size: 0.0009312
    direction: [52, -94, 4, 10, -150, 117, 37, -104, 64, 96, -24, 161, 279, 4, -179, -48, 185, -535, 158, 111, 364, 277, 41, 159, -63, -291, -76, -6, 179, -152, -144, -153]
    moved: ['887788']
  final_step: 24
  final_updates:
  - tensors: 6
    weights: 160
    size: 0.002731
    moved: ['887787']
curves:
  loss:
    count: 24
    digest: sha256-fee2795a95191a97
    points:
    - [1, 0.7183970808982849]
    - [2, 0.3636088967323303]
    - [3, 0.6378584504127502]
    - [4, 0.6428136825561523]
    - [5, 0.3926839828491211]
    - [6, 0.5688480138778687]
    - [7, 0.6087862253189087]
    - [8, 0.4765482544898987]
    - [9, 0.5631539821624756]
    - [10, 0.6428552865982056]
    - [11, 0.48898833990097046]
    - [12, 0.5100597143173218]
    - [13, 0.6326318979263306]
    - [14, 0.5398737192153931]
    - [15, 0.5099657773971558]
    - [16, 0.5780659914016724]
    - [17, 0.5166203379631042]
    - [18, 0.541779637336731]
    - [19, 0.6498275995254517]
    - [20, 0.5484040975570679]
    - [21, 0.4764946699142456]
    - [22, 0.7095617055892944]
    - [23, 0.779187798500061]
    - [24, 0.6389490365982056]
provenance:
  date: '2026-12-31'
  commit: 9004de0bf2fc14c3a7a364c9fd691dcc0ed7cf0a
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
