# An accelerate config for DeepSpeed ZeRO-2. The devices, ports, precision, accumulation and clipping are the case's.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  offload_optimizer_device: none
  offload_param_device: none
  zero3_init_flag: false
