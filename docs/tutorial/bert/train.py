"""A tiny BERT that learns, with Hugging Face's Trainer, whether a text starts with an odd token."""

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

set_seed(0)
texts = [{"input_ids": tokens, "labels": tokens[0] % 2} for tokens in torch.randint(1, 20, (640, 32))]
config = BertConfig(vocab_size=20, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=2)
arguments = TrainingArguments(
    "output",
    per_device_train_batch_size=16,
    num_train_epochs=1,
    learning_rate=1e-3,
    adam_epsilon=1e-8,
    save_strategy="no",
    report_to="none",
)
Trainer(BertForSequenceClassification(config), arguments, train_dataset=texts).train()
