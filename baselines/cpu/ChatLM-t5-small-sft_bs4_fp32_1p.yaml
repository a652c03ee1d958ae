# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: ChatLM-t5-small-sft_bs4_fp32_1p
settings:
  network: ChatLM-t5-small-sft
  batch_size: 4
  precision: fp32
  devices: 1
  steps: 8
  params:
    seed: 23333
    stage: sft
    model: google-t5/t5-small
    train_file: '{prepare.corpus}/english_sft.json'
    dropout: 0
    learning_rate: 0.0003
final_loss: 1.8757026195526123
last_step: 8
curves:
  loss:
    count: 8
    digest: sha256-621044a8c2f13da1
    points:
    - [1, 3.0470192432403564]
    - [2, 2.3287549018859863]
    - [3, 1.4269665479660034]
    - [4, 1.0711067914962769]
    - [5, 1.2282087802886963]
    - [6, 0.40554720163345337]
    - [7, 0.8118652105331421]
    - [8, 1.8757026195526123]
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
