network: instrumented
command: [python, model.py]
batch_size: 4
steps: 24
instrument: true
marks: [framework]
tolerance: {throughput: off, memory: off}
