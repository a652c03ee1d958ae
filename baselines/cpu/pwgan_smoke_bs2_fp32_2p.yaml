# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: pwgan_smoke_bs2_fp32_2p
settings:
  network: pwgan_smoke
  batch_size: 2
  precision: fp32
  devices: 2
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
final_loss: 9.567898750305176
last_step: 16
metrics:
  dev_loss: 10.884153127670288
curves:
  loss:
    count: 16
    digest: sha256-d0f2fd870960b8af
    points:
    - [1, 13.93130874633789]
    - [2, 7.7811808586120605]
    - [3, 12.460338592529297]
    - [4, 11.48171329498291]
    - [5, 7.7549638748168945]
    - [6, 13.13439655303955]
    - [7, 9.62688159942627]
    - [8, 11.58516788482666]
    - [9, 8.104288101196289]
    - [10, 15.178997039794922]
    - [11, 12.98005199432373]
    - [12, 15.628262519836426]
    - [13, 15.228342056274414]
    - [14, 12.900308609008789]
    - [15, 13.556657791137695]
    - [16, 9.567898750305176]
  discriminator_loss:
    count: 8
    digest: sha256-9172e01b3f34680f
    points:
    - [9, 2.4827613830566406]
    - [10, 4.479305267333984]
    - [11, 3.881887197494507]
    - [12, 3.2027769088745117]
    - [13, 2.6481754779815674]
    - [14, 4.581201553344727]
    - [15, 3.5060811042785645]
    - [16, 2.6457901000976562]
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
