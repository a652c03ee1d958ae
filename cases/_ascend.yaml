# The variables of a production run. A case takes them with `extends: _ascend.yaml`.
env:
  TOKENIZERS_PARALLELISM: false
  OMP_NUM_THREADS: 1
when:
  npu:
    env:
      # CANN logs errors alone, and to its own files.
      ASCEND_SLOG_PRINT_TO_STDOUT: 0
      ASCEND_GLOBAL_LOG_LEVEL: 3
      ASCEND_GLOBAL_EVENT_ENABLE: 0
      TASK_QUEUE_ENABLE: 2
      COMBINED_ENABLE: 1
      HCCL_WHITELIST_DISABLE: 1
      # Ranks that load a large model reach their first collective minutes apart.
      HCCL_CONNECT_TIMEOUT: 1200
      ACLNN_CACHE_LIMIT: 100000
      PYTORCH_NPU_ALLOC_CONF: expandable_segments:True
      CPU_AFFINITY_CONF: 1
