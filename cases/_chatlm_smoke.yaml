# What the smoke cases of chatlm.yaml share. They need no network, and none needs another to have run.
accelerator: cpu
marks: [smoke]
launcher: none
env: {HF_HUB_OFFLINE: 1}
prepare:
  corpus: python -m pytest_fluxperf.workloads.chatlm.corpus {output_dir}
  tiny: python -m pytest_fluxperf.workloads.chatlm.tiny {prepare.corpus} {output_dir}
