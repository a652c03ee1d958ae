# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 2
case: ChatLM-tiny-finetune_bs8_fp32_1p
settings:
  network: ChatLM-tiny-finetune
  batch_size: 8
  precision: fp32
  devices: 1
  steps: 40
  params:
    seed: 23333
    stage: sft
    model: '{prepare.tiny}/model'
    freeze_encoder: true
    train_file: '{prepare.corpus}/sft_train.json'
    test_file: '{prepare.corpus}/sft_test.json'
    bleu: true
    max_length: 64
    optimizer: adafactor
    scale_parameter: false
    learning_rate: 0.001
    warmup_ratio: 10%
    epochs: 2
method:
  version: 2
  reader: steps
final_loss: 0.011865445878356695
first_step: 1
last_step: 40
samples_per_step: [8.0, 0.0]
weights:
  step: 8
  updates:
  - tensors: 16
    weights: 57728
    size: 0.89
    direction: [-31, -36, 63, 124, 359, -18, -213, 45, 57, -96, 274, 134, -180, 95, -112, 176, -35, 249, 60, -57, 58, 520, -20, -70, 132, 69, 298, -53, -12, 234, 147, -270]
    moved: ['8888888888888888']
  final_step: 40
  final_updates:
  - tensors: 16
    weights: 57728
    size: 1.874
    moved: ['7788788888788888']
metrics:
  test_loss: 0.011201232671737671
  test_bleu4: 1.0
curves:
  loss:
    count: 40
    digest: sha256-4022960798095b7e
    points:
    - [1, 4.238423824310303]
    - [2, 3.556292772293091]
    - [3, 3.5903210639953613]
    - [4, 2.94035267829895]
    - [5, 3.0343947410583496]
    - [6, 2.984307289123535]
    - [7, 1.7621619701385498]
    - [8, 1.5120207071304321]
    - [9, 1.1536993980407715]
    - [10, 0.5836812853813171]
    - [11, 0.25125840306282043]
    - [12, 0.3798251748085022]
    - [13, 0.2611481249332428]
    - [14, 0.18192283809185028]
    - [15, 0.10153334587812424]
    - [16, 0.075954869389534]
    - [17, 0.06739462167024612]
    - [18, 0.10800757259130478]
    - [19, 0.05942707881331444]
    - [20, 0.048327043652534485]
    - [21, 0.036393020302057266]
    - [22, 0.026927748695015907]
    - [23, 0.029919598251581192]
    - [24, 0.023503992706537247]
    - [25, 0.02253923937678337]
    - [26, 0.02415527030825615]
    - [27, 0.017044980078935623]
    - [28, 0.01959228701889515]
    - [29, 0.019963178783655167]
    - [30, 0.016348732635378838]
    - [31, 0.01457096915692091]
    - [32, 0.013580553233623505]
    - [33, 0.021023236215114594]
    - [34, 0.015302770771086216]
    - [35, 0.013787996955215931]
    - [36, 0.010867471806704998]
    - [37, 0.010974136181175709]
    - [38, 0.012293996289372444]
    - [39, 0.012050215154886246]
    - [40, 0.012143435887992382]
provenance:
  date: '2026-12-30'
  commit: a8a938770c8a41bc099b2e748c79c134bfc651b3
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
