# Merges a LoRA into Flux, loads the result and checks its output. See docs/merge-lora.md.
defaults:
  workload: lora_merge

cases:
  # The check holds the transformer in fp32, which takes 48 GB on the device and on the host.
  - network: Flux-Fill-merge
    accelerator: [npu, cuda]
    precision: bf16
    # The time is mostly the disk's, so a neighbour would be in it.
    exclusive: true
    tolerance: {merge_seconds: 20%}
    params:
      base_model_path: ${FLUX_FILL_MODEL:-black-forest-labs/FLUX.1-Fill-dev}
      lora_weights_path: ${FLUX_FILL_LORA}

  - &smoke
    network: Flux-Fill-merge-tiny
    accelerator: cpu
    marks: [smoke]
    matrix: {precision: [fp32, bf16]}
    env: {HF_HUB_OFFLINE: 1}
    # These merges take a twentieth of a second, so any share of that is noise.
    tolerance: {merge_seconds: {abs: 60}}
    prepare:
      fill: python -m pytest_fluxperf.workloads.lora_merge.tiny {output_dir}
    params: &fill
      base_model_path: "{prepare.fill}/base"
      lora_weights_path: "{prepare.fill}/adapter"
      max_shard_size: 200KB

  - <<: *smoke
    network: Flux-Fill-merge-tiny-pipeline
    matrix: {precision: [fp16]}
    params: {<<: *fill, save_full_pipeline: true}

  - <<: *smoke
    network: Flux-trained-merge-tiny-pipeline
    matrix: {precision: [bf16]}
    prepare:
      # Written as in kontext.yaml, so that the two share these stages.
      pairs: python -m pytest_fluxperf.workloads.kontext.relighting {output_dir}
      model: python -m pytest_fluxperf.workloads.kontext.tiny {output_dir}
      trained:
        - python
        - -m
        - pytest_fluxperf.workloads.kontext.train
        - >-
          {"accelerator": "cpu", "devices": 1, "precision": "fp32", "batch_size": 2, "grad_accum": 1, "steps": 20,
          "output_dir": "{output_dir}", "port": 0, "params": {"model_name": "{prepare.model}",
          "dataset_name": "{prepare.pairs}", "resolution": 32, "max_sequence_length": 8, "rank": 4, "lora_alpha": 8,
          "learning_rate": 5e-3}}
    params:
      base_model_path: "{prepare.model}"
      lora_weights_path: "{prepare.trained}"
      save_full_pipeline: true
