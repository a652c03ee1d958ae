# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: ChatLM-tiny-infer_bs8_bf16_1p
settings:
  network: ChatLM-tiny-infer
  batch_size: 8
  precision: bf16
  devices: 1
  steps: 12
  params:
    seed: 23333
    stage: infer
    model: '{prepare.tiny}/model'
    prompts_file: '{prepare.corpus}/prompts.json'
    max_length: 64
last_step: 12
outputs:
  prompt-1: 四川的省会是成都，欢迎你有空去看一看。
  prompt-2: 湖北的省会是武汉，欢迎你有空去看一看。
  prompt-3: 江苏的省会是南京，欢迎你有空去看一看。
  prompt-4: 兔子爱吃青草。
  prompt-5: 青蛙爱吃昆虫。
  prompt-6: 猴子爱吃水果。
  prompt-7: 是“慢”。
  prompt-8: 是“重”。
  prompt-9: 一般来说，香蕉是黄色的，不过，光线不同，看起来也会不同。
  prompt-10: 一般来说，菠菜是绿色的，不过，光线不同，看起来也会不同。
  prompt-11: 一般来说，晴空是蓝色的，不过，光线不同，看起来也会不同。
  prompt-12: 广东的省会是广州，欢迎你有空去看一看。
  prompt-13: 云南的省会是昆明，欢迎你有空去看一看。
  prompt-14: 福建的省会是福州，欢迎你有空去看一看。
  prompt-15: 松鼠爱吃坚果。
  prompt-16: 海豚爱吃小鱼。
  prompt-17: 是“小”。
  prompt-18: 是“热”。
  prompt-19: 是“近”。
  prompt-20: 一般来说，草莓是红色的，不过，光线不同，看起来也会不同。
  prompt-21: 一般来说，雪花是白色的，不过，光线不同，看起来也会不同。
  prompt-22: 一般来说，橘子是橙色的，不过，光线不同，看起来也会不同。
provenance:
  date: '2026-12-25'
  commit: 3a6d94c3367523c6e10f862fa5a77d7c7914c5d5
  versions:
    python: 3.11.7
    accelerate: 1.16.0
    datasets: 5.2.0
    diffusers: 0.43.0
    numpy: 2.4.6
    paddlepaddle: 3.3.1
    peft: 0.22.0
    tokenizers: 0.23.3
    torch: 2.13.0+cpu
    transformers: 5.27.1
