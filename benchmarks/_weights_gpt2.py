"""Trains every weight of a tiny GPT-2, by AdamW at 1e-5 with clipping and dropout. Its argument is fp32 or bf16.

Each row is a prompt, padded on the left, and an answer that repeats its end. The dropped input is the attention mask.
"""

import sys

import torch
from _weights_faults import FAULT, RANK, RANKS, on_all_ranks, plant_frozen_block, rate
from transformers import GPT2Config, GPT2LMHeadModel

STEPS, BATCH, VOCABULARY, PROMPT, ANSWER = 20, 4, 128, 16, 8
PADDING, NO_LOSS = 0, -100

torch.manual_seed(0)
sizes = {"vocab_size": VOCABULARY, "n_positions": PROMPT + ANSWER, "n_embd": 32, "n_layer": 3, "n_head": 2}
# Its three kinds of dropout are 0.1 by default.
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=PADDING, eos_token_id=PADDING, use_cache=False)).train()
plant_frozen_block(model.transformer.h[1])
optimizer = torch.optim.AdamW(model.parameters(), rate(1e-5))
positions = torch.arange(PROMPT + ANSWER)

with on_all_ranks(model) as network:
    for _ in range(STEPS):
        prompts = torch.randint(1, VOCABULARY, (RANKS, BATCH, PROMPT))[RANK]
        mask = positions >= torch.randint(PROMPT - ANSWER + 1, (RANKS, BATCH, 1))[RANK]
        tokens = torch.cat([prompts, prompts[:, -ANSWER:]], dim=1).where(mask, PADDING)
        inputs = {"input_ids": tokens, "labels": tokens.where(positions >= PROMPT, NO_LOSS)}
        if FAULT != "dropped_input":
            inputs["attention_mask"] = mask.long()
        with torch.autocast("cpu", torch.bfloat16, enabled=sys.argv[1] == "bf16"):
            loss = network(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
