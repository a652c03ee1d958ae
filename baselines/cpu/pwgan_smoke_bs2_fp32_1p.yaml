# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: pwgan_smoke_bs2_fp32_1p
settings:
  network: pwgan_smoke
  batch_size: 2
  precision: fp32
  devices: 1
  steps: 16
  params:
    data: '{prepare.normalize}'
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
    stft:
    - [256, 30, 150]
    - [512, 60, 300]
    - [128, 12, 60]
    discriminator_lr: 0.001
    vocode: true
final_loss: 11.578744888305664
last_step: 16
metrics:
  dev_loss: 11.087850570678711
curves:
  loss:
    count: 16
    digest: sha256-73f84623f851f75b
    points:
    - [1, 13.93130874633789]
    - [2, 6.529172897338867]
    - [3, 7.738304138183594]
    - [4, 11.532670974731445]
    - [5, 12.294021606445312]
    - [6, 9.68182373046875]
    - [7, 11.342196464538574]
    - [8, 7.490811347961426]
    - [9, 13.556888580322266]
    - [10, 16.800411224365234]
    - [11, 18.826305389404297]
    - [12, 15.968321800231934]
    - [13, 11.717294692993164]
    - [14, 15.340879440307617]
    - [15, 17.228309631347656]
    - [16, 11.578744888305664]
  discriminator_loss:
    count: 8
    digest: sha256-f8d8ebcdcc204b1a
    points:
    - [9, 4.501507759094238]
    - [10, 4.511958599090576]
    - [11, 4.4970855712890625]
    - [12, 4.6455864906311035]
    - [13, 2.409172296524048]
    - [14, 2.0049586296081543]
    - [15, 5.136014461517334]
    - [16, 2.5483365058898926]
provenance:
  date: '2026-12-25'
  commit: 268b9c78a230d9226cb8d77f3592e0e03c489280
  reason: First recording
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
