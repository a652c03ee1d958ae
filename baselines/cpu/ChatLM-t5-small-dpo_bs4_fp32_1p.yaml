# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: ChatLM-t5-small-dpo_bs4_fp32_1p
settings:
  network: ChatLM-t5-small-dpo
  batch_size: 4
  precision: fp32
  devices: 1
  steps: 8
  params:
    seed: 23333
    stage: dpo
    model: google-t5/t5-small
    train_file: '{prepare.corpus}/english_dpo.json'
    learning_rate: 0.003
    lora_rank: 8
final_loss: 0.5681180357933044
last_step: 8
curves:
  loss:
    count: 8
    digest: sha256-38b8d8cd89f31339
    points:
    - [1, 0.6931471824645996]
    - [2, 0.6723873615264893]
    - [3, 0.6426370143890381]
    - [4, 0.6272753477096558]
    - [5, 0.6074306964874268]
    - [6, 0.5286577939987183]
    - [7, 0.4778364896774292]
    - [8, 0.5681180357933044]
  reward_margin:
    count: 8
    digest: sha256-046d77519076204e
    points:
    - [1, 0.0]
    - [2, 0.04369773343205452]
    - [3, 0.10579853504896164]
    - [4, 0.14548225700855255]
    - [5, 0.1799258440732956]
    - [6, 0.3642381429672241]
    - [7, 0.5907241702079773]
    - [8, 0.27260667085647583]
  chosen_log_prob:
    count: 8
    digest: sha256-8f8e2b283b82ed76
    points:
    - [1, -24.37615966796875]
    - [2, -23.40081024169922]
    - [3, -21.318523406982422]
    - [4, -19.906631469726562]
    - [5, -18.68792724609375]
    - [6, -15.273265838623047]
    - [7, -34.85242462158203]
    - [8, -18.45174789428711]
provenance:
  date: '2026-12-25'
  commit: c99bc2e062e1c52187f64d8699e23864f315c353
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
