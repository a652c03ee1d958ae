# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: Flux-Fill-merge-tiny_bs1_fp32_1p
settings:
  network: Flux-Fill-merge-tiny
  batch_size: 1
  precision: fp32
  devices: 1
  params:
    base_model_path: '{prepare.fill}/base'
    lora_weights_path: '{prepare.fill}/adapter'
    max_shard_size: 200KB
outputs:
  changed_tensors: '10'
provenance:
  date: '2026-12-25'
  commit: 268b9c78a230d9226cb8d77f3592e0e03c489280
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
