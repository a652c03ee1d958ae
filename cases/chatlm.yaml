# ChatLM-mini, a T5 chat model: pretraining, SFT, DPO, inference and serving. See docs/chatlm.md.
# The name of a summary log has only the network, batch size and devices, so each stage is a network of its own.
defaults:
  extends: _ascend.yaml
  workload: chatlm
  params: {seed: 23333}

cases:
  # `steps` caps each training stage for a nightly run. Without it, a stage runs all its epochs.
  - &pretrain
    network: ChatLM-mini-pretrain
    accelerator: [npu, cuda]
    matrix: {devices: [1, 8]}
    batch_size: 16
    grad_accum: 8
    precision: bf16
    steps: 2000
    measure: {tail: 20}
    tolerance: {validation_loss: 2%, test_loss: 2%}
    params:
      stage: pretrain
      d_model: 768
      d_ff: 3072
      num_heads: 12
      d_kv: 64
      num_layers: 10
      num_decoder_layers: 10
      tokenizer: ${CHATLM_DATA}/tokenizer
      resume_from: ${CHATLM_RESUME_FROM:-}
      <<: &pretrain-recipe
        train_file: ${CHATLM_DATA}/pretrain_train.parquet
        validation_file: ${CHATLM_DATA}/pretrain_validation.parquet
        test_file: ${CHATLM_DATA}/pretrain_test.parquet
        bleu: true
        bleu_rows: 1000
        shuffle_buffer: 50000
        max_length: 256
        optimizer: adafactor
        learning_rate: 1e-4
        schedule: one-cycle
        peak_factor: 50
        warmup_ratio: 30%
        epochs: 8
        log_every: 50
        save_every: 10000
        keep_checkpoints: 8

  # The same recipe, for the decoder alone.
  - <<: *pretrain
    network: ChatLM-mini-finetune
    params:
      <<: *pretrain-recipe
      stage: sft
      model: ${CHATLM_PRETRAINED_MODEL}
      freeze_encoder: true

  - network: ChatLM-mini-sft
    accelerator: [npu, cuda]
    matrix: {devices: [1, 8]}
    batch_size: 12
    grad_accum: 4
    precision: fp16
    steps: 1000
    params:
      stage: sft
      model: ${CHATLM_PRETRAINED_MODEL}
      train_file: ${CHATLM_DATA}/sft_train.json
      max_length: 392
      optimizer: adafactor
      scale_parameter: false
      learning_rate: 1e-5
      warmup_steps: 100
      epochs: 4
      log_every: 100
      save_every: 5000
      keep_checkpoints: 3

  - &dpo
    network: ChatLM-mini-dpo
    accelerator: [npu, cuda]
    matrix: {devices: [1, 8]}
    batch_size: 4
    grad_accum: 8
    precision: fp16
    steps: 1000
    # The loss and the margin would look as good with chosen and rejected swapped. The log-probabilities would not.
    tolerance: &dpo-tolerance
      reward_margin: {rel: 5%, abs: 0.02}
      validation_loss: 2%
      validation_reward_margin: {rel: 5%, abs: 0.02}
      validation_reward_accuracy: {abs: 0.04}
      validation_chosen_log_prob: {rel: 5%, abs: 0.1}
      validation_rejected_log_prob: {rel: 5%, abs: 0.1}
    params: &dpo-params
      stage: dpo
      model: ${CHATLM_SFT_MODEL}
      train_file: ${CHATLM_DATA}/dpo_train.json
      validation_file: ${CHATLM_DATA}/dpo_eval.json
      max_length: 520
      optimizer: adafactor
      scale_parameter: false
      learning_rate: 1e-5
      warmup_steps: 1000
      beta: 0.1
      epochs: 4
      log_every: 20
      save_every: 2000

  - <<: *dpo
    network: ChatLM-mini-dpo-lora
    params: {<<: *dpo-params, lora_rank: 16, lora_alpha: 16, lora_dropout: 0.1, lora_bias: all}

  - &infer
    network: ChatLM-mini-infer
    accelerator: [npu, cuda]
    launcher: none
    batch_size: 16
    precision: bf16
    steps: 100
    # A few slow steps make the tail, so it is noisier than the median.
    tolerance: {latency_p90_seconds: 10%, latency_p99_seconds: 25%}
    params: &infer-params
      stage: infer
      model: ${CHATLM_CHAT_MODEL}
      prompts_file: ${CHATLM_DATA}/prompts.json
      max_length: 320

  - <<: *infer
    network: ChatLM-mini-serve
    batch_size: 4
    params: {<<: *infer-params, stage: serve}

  # The two take the same 16 rows a step, so their loss curves are the same.
  - &tiny-pretrain
    extends: _chatlm_smoke.yaml
    network: ChatLM-tiny-pretrain
    batch_size: 8
    grad_accum: 2
    steps: 80
    prepare: {tiny: null}
    tolerance: {validation_loss: 2%, test_loss: 2%}
    params:
      stage: pretrain
      d_model: 64
      d_ff: 128
      num_heads: 4
      d_kv: 16
      num_layers: 1
      num_decoder_layers: 1
      # With ReLU's kink, or with dropout, the curve would differ from one CPU to the next.
      feed_forward_proj: gated-gelu
      dropout: 0
      tokenizer: "{prepare.corpus}/tokenizer"
      train_file: "{prepare.corpus}/pretrain_train.parquet"
      validation_file: "{prepare.corpus}/pretrain_validation.parquet"
      test_file: "{prepare.corpus}/pretrain_test.parquet"
      shuffle_buffer: 100
      optimizer: adafactor
      learning_rate: 4e-4
      schedule: one-cycle
      peak_factor: 50
      warmup_steps: 20
      epochs: 5
      log_every: 20
      save_every: 20
      keep_checkpoints: 2

  - <<: *tiny-pretrain
    launcher: accelerate
    devices: 2
    grad_accum: 1

  - extends: _chatlm_smoke.yaml
    network: ChatLM-tiny-sft
    batch_size: 4
    grad_accum: 2
    precision: fp16
    steps: 40
    params:
      stage: sft
      model: "{prepare.tiny}/model"
      train_file: "{prepare.corpus}/sft_train.json"
      learning_rate: 1e-3
      warmup_steps: 5
      epochs: 2

  - extends: _chatlm_smoke.yaml
    network: ChatLM-tiny-finetune
    batch_size: 8
    steps: 40
    tolerance: {test_loss: 2%, test_bleu4: {abs: 0.03}}
    params:
      stage: sft
      model: "{prepare.tiny}/model"
      freeze_encoder: true
      train_file: "{prepare.corpus}/sft_train.json"
      test_file: "{prepare.corpus}/sft_test.json"
      bleu: true
      max_length: 64
      optimizer: adafactor
      scale_parameter: false
      # At 5e-3 the curve would differ from one CPU to the next.
      learning_rate: 1e-3
      warmup_ratio: 10%
      epochs: 2

  - &tiny-dpo
    extends: _chatlm_smoke.yaml
    network: ChatLM-tiny-dpo
    batch_size: 4
    grad_accum: 2
    steps: 40
    tolerance: *dpo-tolerance
    params: &tiny-dpo-params
      stage: dpo
      model: "{prepare.tiny}/model"
      train_file: "{prepare.corpus}/dpo_train.json"
      validation_file: "{prepare.corpus}/dpo_eval.json"
      learning_rate: 1e-3
      warmup_steps: 5
      beta: 0.1
      epochs: 2

  - <<: *tiny-dpo
    network: ChatLM-tiny-dpo-lora
    params: {<<: *tiny-dpo-params, lora_rank: 8, learning_rate: 5e-3}

  - &tiny-infer
    extends: _chatlm_smoke.yaml
    network: ChatLM-tiny-infer
    batch_size: 8
    precision: bf16
    steps: 12
    params: &tiny-infer-params
      stage: infer
      model: "{prepare.tiny}/model"
      prompts_file: "{prepare.corpus}/prompts.json"
      max_length: 64

  - <<: *tiny-infer
    network: ChatLM-tiny-serve
    batch_size: 4
    steps: 6
    params: {<<: *tiny-infer-params, stage: serve}

  # The real t5-small, from the hub. It knows no Chinese, so these rows are in English.
  - &t5-small
    network: ChatLM-t5-small-sft
    accelerator: cpu
    marks: [hub]
    launcher: none
    batch_size: 4
    steps: 8
    prepare:
      corpus: python -m pytest_fluxperf.workloads.chatlm.corpus {output_dir}
    params:
      stage: sft
      model: google-t5/t5-small
      train_file: "{prepare.corpus}/english_sft.json"
      dropout: 0
      learning_rate: 3e-4

  - <<: *t5-small
    network: ChatLM-t5-small-dpo
    tolerance:
      reward_margin: {rel: 5%, abs: 0.02}
      chosen_log_prob: 2%
    params:
      stage: dpo
      model: google-t5/t5-small
      train_file: "{prepare.corpus}/english_dpo.json"
      learning_rate: 3e-3
      lora_rank: 8
