# DreamBooth LoRA for FLUX.1 Kontext. See docs/kontext.md.
defaults:
  extends: _ascend.yaml
  workload: kontext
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

cases:
  # About 11 hours. With `stop_after: 400` it gives the same speed figure in one.
  - network: Flux-Kontext
    accelerator: [npu, cuda]
    batch_size: 2
    grad_accum: 1
    precision: bf16
    devices: 8
    steps: 5000
    measure: {window: [100, 399]}
    launcher: {name: accelerate, config_file: _zero2.yaml}
    params:
      model_name: ${FLUX_KONTEXT_MODEL:-black-forest-labs/FLUX.1-Kontext-dev}
      dataset_name: ${FLUX_KONTEXT_DATASET:-kontext-community/relighting}
      resolution: 1024
      lora_alpha: 4
      learning_rate: 1e-5
      gradient_checkpointing: true
      checkpointing_steps: 5001
      npu_flash_attention: true

  # The name of a summary log leaves out the precision, so each precision is a network of its own.
  - &smoke
    name: Flux-Kontext-tiny
    network: Flux-Kontext-tiny-fp32
    precision: fp32
    matrix: {devices: [1, 2]}
    accelerator: cpu
    marks: [smoke]
    batch_size: 2
    steps: 200
    env: {HF_HUB_OFFLINE: 1}
    prepare:
      pairs: python -m pytest_fluxperf.workloads.kontext.relighting {output_dir}
      model: python -m pytest_fluxperf.workloads.kontext.tiny {output_dir}
    params:
      model_name: "{prepare.model}"
      dataset_name: "{prepare.pairs}"
      resolution: 32
      max_sequence_length: 8
      lora_alpha: 16
      # A random model learns little unless its first and last layers are trained too.
      lora_layers: [x_embedder, to_q, to_k, to_v, to_out.0, ff.net.0.proj, ff.net.2, proj_mlp, proj_out]
      learning_rate: 2e-3

  - <<: *smoke
    network: Flux-Kontext-tiny-bf16
    precision: bf16
    # A CPU without bf16 instructions takes four times as long over a step.
    steps: 120

  # The production rate and LoRA layers. The loss hardly follows the weights here, so the weights gate does the work.
  - &recipe
    <<: *smoke
    name: Flux-Kontext-recipe
    network: Flux-Kontext-recipe-fp32
    matrix: {devices: [1]}
    steps: 24
    params:
      model_name: "{prepare.model}"
      dataset_name: "{prepare.pairs}"
      resolution: 32
      max_sequence_length: 8
      lora_alpha: 4
      learning_rate: 1e-5
      gradient_checkpointing: true

  - <<: *recipe
    network: Flux-Kontext-recipe-bf16
    precision: bf16
    matrix: {devices: [2]}
