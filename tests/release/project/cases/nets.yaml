defaults:
  batch_size: 4
cases:
- network: steps
  command: [python, -S, train.py, steps]
  steps: 300
  tolerance: {grad_norm: 10%, merge_seconds: 20%}
- {network: slow-start, command: [python, -S, train.py, slow_start]}
- {network: megatron, command: [python, -S, train.py, megatron], tolerance: {loss: exact}}
- {network: trainer, command: [python, -S, train.py, trainer]}
- {network: micro-batches, command: [python, -S, train.py, micro_batches], grad_accum: 4}
- {network: validation, command: [python, -S, train.py, validation]}
- {network: plain-bar, command: [python, -S, train.py, plain_bar]}
- network: pattern
  command: [python, -S, train.py, pattern]
  reader: {pattern: 'it (?P<step>\d+) loss (?P<loss>\S+) took (?P<seconds>\S+)'}
  stop_after: 40
  measure: {window: [10, 40], unit: tokens/s}
