# From a corpus in the Baker layout to normalized features. See docs/pwgan.md.
workload: pwgan
precision: fp32
prepare:
  corpus: >-
    python -m pytest_fluxperf.workloads.pwgan.stages.corpus {output_dir}
    --source=${PWGAN_CORPUS} --checksum=${PWGAN_CORPUS_CHECKSUM:-}
  durations: >-
    python -m pytest_fluxperf.workloads.pwgan.stages.durations {output_dir} --corpus={prepare.corpus}
    --source=${PWGAN_DURATIONS:-} --checksum=${PWGAN_DURATIONS_CHECKSUM:-}
  features: >-
    python -m pytest_fluxperf.workloads.pwgan.stages.features {output_dir}
    --corpus={prepare.corpus} --durations={prepare.durations}/durations.txt --skip-bad-clips={params.skip_bad_clips}
    --sample-rate={params.sample_rate} --n-fft={params.n_fft} --hop={params.hop} --window={params.window}
    --mels={params.mels} --fmin={params.fmin} --fmax={params.fmax}
  normalize: python -m pytest_fluxperf.workloads.pwgan.stages.normalize {output_dir} --features={prepare.features}
params:
  data: "{prepare.normalize}"
