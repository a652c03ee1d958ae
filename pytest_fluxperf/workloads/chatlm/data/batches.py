"""Turns rows of text into padded tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from transformers import PreTrainedTokenizerBase

from pytest_fluxperf.workloads.chatlm.data.rows import Row

# Lengths are padded to a multiple of this, so that a device has fewer kernels to choose and cache.
_MULTIPLE = 8


@dataclass(frozen=True)
class Padded:
    ids: torch.Tensor
    mask: torch.Tensor
    """True for a token, and false for padding."""
    tokens: int


@dataclass(frozen=True)
class Batch:
    prompts: Padded
    responses: Padded
    """The responses. If rows have two, all the chosen ones come first, and then all the rejected ones."""

    @property
    def tokens(self) -> int:
        return self.prompts.tokens + self.responses.tokens


@dataclass(frozen=True)
class Encoder:
    tokenizer: PreTrainedTokenizerBase
    max_length: int
    device: torch.device

    def batch(self, rows: Sequence[Row]) -> Batch:
        prompts, *responses = zip(*rows, strict=True)
        return Batch(self.padded(prompts), self.padded([text for column in responses for text in column]))

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Return all the token ids of each text, without the end token, which only some tokenizers would add."""
        return list(self.tokenizer(list(texts), add_special_tokens=False, verbose=False).input_ids)

    def padded(self, texts: Sequence[str]) -> Padded:
        """Encode the texts as one padded tensor. A text that is too long is cut, and each gets the end token."""
        sequences = [[*ids[: self.max_length - 1], self.tokenizer.eos_token_id] for ids in self.tokens(texts)]
        lengths = [len(ids) for ids in sequences]
        width = -(-max(lengths) // _MULTIPLE) * _MULTIPLE
        ids = torch.tensor([ids + [self.tokenizer.pad_token_id] * (width - len(ids)) for ids in sequences])
        mask = torch.arange(width) < torch.tensor(lengths)[:, None]
        return Padded(ids.to(self.device), mask.to(self.device), sum(lengths))
