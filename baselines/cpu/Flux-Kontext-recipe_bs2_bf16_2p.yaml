# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 2
case: Flux-Kontext-recipe_bs2_bf16_2p
settings:
  network: Flux-Kontext-recipe-bf16
  batch_size: 2
  precision: bf16
  devices: 2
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
final_loss: 2.295881986618042
first_step: 1
last_step: 24
weights:
  step: 8
  ranks: 2
  updates:
  - tensors: 32
    weights: 48128
    size: 0.008813
    replicated: true
    direction: [293, 20, -101, 23, -160, -213, -129, 73, 95, 433, -375, -98, 23, 230, -170, 206, 216, -61, 58, 66, 185, -89, -114, 26, -282, 194, 208, -156, 49, 77, -12, 177]
    moved: ['88888878387878388888484888787878']
  final_step: 24
  final_updates:
  - tensors: 32
    weights: 48128
    size: 0.02824
    replicated: true
    moved: ['88888888487888488888585888888888']
curves:
  loss:
    count: 24
    digest: sha256-a4da19467a25fe8a
    points:
    - [1, 2.3004729747772217]
    - [2, 2.286668300628662]
    - [3, 2.604933500289917]
    - [4, 2.147143840789795]
    - [5, 2.459479808807373]
    - [6, 2.520421028137207]
    - [7, 2.815290927886963]
    - [8, 2.5362937450408936]
    - [9, 2.2786293029785156]
    - [10, 2.2167727947235107]
    - [11, 2.5304417610168457]
    - [12, 2.2592761516571045]
    - [13, 2.1828670501708984]
    - [14, 2.3136093616485596]
    - [15, 2.3942599296569824]
    - [16, 2.309499740600586]
    - [17, 1.9895000457763672]
    - [18, 2.2972335815429688]
    - [19, 2.3642120361328125]
    - [20, 2.181825637817383]
    - [21, 2.4233717918395996]
    - [22, 2.3218674659729004]
    - [23, 2.2550973892211914]
    - [24, 2.3366665840148926]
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
