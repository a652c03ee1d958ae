defaults:
  batch_size: 4
cases:
- network: steps
  command: [python, -S, train.py, steps]
  steps: 300
  after:
    evaluate: [python, -S, train.py, evaluate]
  tolerance: {grad_norm: 10%, top1: {rel: 1%, better: higher}}
- network: patterns
  command: [python, -S, train.py, two_lines]
  reader: {pattern: ['it (?P<step>\d+) loss (?P<loss>\S+)', 'it (?P<step>\d+) took (?P<seconds>\S+)']}
- network: table
  command: [python, -S, train.py, table, "{output_dir}/progress.csv"]
  reader: {file: "{output_dir}/progress.csv", step: it, loss: cost, ms: took}
- network: own-log
  command: [python, -S, train.py, own_log, "{output_dir}/own.txt"]
  logs: ["{output_dir}/own.txt"]
- {network: summary, command: [python, -S, train.py, summary], reader: summary}
