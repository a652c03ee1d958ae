# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 2
case: Flux-Kontext-recipe_bs2_fp32_1p
settings:
  network: Flux-Kontext-recipe-fp32
  batch_size: 2
  precision: fp32
  devices: 1
  steps: 24
  params:
    image_column: output
    cond_image_column: file_name
    caption_column: instruction
    rank: 16
    guidance_scale: 1
    max_grad_norm: 1
    lr_scheduler: constant
    lr_warmup_steps: 0
    seed: 0
    cache_latents: true
    dataloader_num_workers: 0
    model_name: '{prepare.model}'
    dataset_name: '{prepare.pairs}'
    resolution: 32
    max_sequence_length: 8
    lora_alpha: 4
    learning_rate: 1.0e-05
    gradient_checkpointing: true
method:
  version: 2
  reader: steps
final_loss: 2.263999819755554
first_step: 1
last_step: 24
weights:
  step: 8
  updates:
  - tensors: 32
    weights: 48128
    size: 0.008167
    direction: [150, -102, -98, 78, -83, -165, -91, -39, 128, 441, -80, -47, 178, 255, -28, 185, -41, -61, 98, 42, 401, 109, -127, 187, -279, -126, 336, 68, 129, 11, 0, 297]
    moved: ['88888888387888288888484888887878']
  final_step: 24
  final_updates:
  - tensors: 32
    weights: 48128
    size: 0.02428
    moved: ['88888888487888478888585888888888']
curves:
  loss:
    count: 24
    digest: sha256-0085d121474e4edf
    points:
    - [1, 2.2743842601776123]
    - [2, 2.3147618770599365]
    - [3, 2.238297700881958]
    - [4, 2.3309922218322754]
    - [5, 2.2230026721954346]
    - [6, 2.982905387878418]
    - [7, 2.309554100036621]
    - [8, 1.9881330728530884]
    - [9, 2.2660276889801025]
    - [10, 2.6534698009490967]
    - [11, 2.8812782764434814]
    - [12, 2.1591992378234863]
    - [13, 3.1797797679901123]
    - [14, 2.443345069885254]
    - [15, 3.033801317214966]
    - [16, 2.03885555267334]
    - [17, 2.375877857208252]
    - [18, 2.1845240592956543]
    - [19, 2.140230894088745]
    - [20, 2.296159505844116]
    - [21, 2.259596586227417]
    - [22, 2.7892203330993652]
    - [23, 2.2749884128570557]
    - [24, 2.2530112266540527]
provenance:
  date: '2026-12-25'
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
