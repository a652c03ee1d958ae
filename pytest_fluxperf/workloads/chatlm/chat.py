"""Greedy answers from a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from transformers import GenerationConfig

from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.chatlm import model
from pytest_fluxperf.workloads.chatlm.batches import Encoder


@dataclass(frozen=True)
class Answer:
    response: str
    tokens: int
    """The number of generated tokens, including the end token."""


class Chat:
    """A loaded model that answers prompts. Only one thread may use it at a time."""

    def __init__(self, name: str, tokenizer: str | None, accelerator: str, precision: str, max_length: int) -> None:
        torch_device.require(accelerator)
        self.device, self.max_length = torch.device(accelerator), max_length
        loaded = self._tokenizer = model.load_tokenizer(tokenizer or name)
        self._encoder = Encoder(loaded, max_length, self.device)
        self._model = model.load_model(name, loaded, torch_device.DTYPES[precision]).to(self.device).eval()
        # The model's own settings may ask for sampling or for penalties.
        self._model.generation_config = GenerationConfig(
            do_sample=False,
            decoder_start_token_id=self._model.config.decoder_start_token_id,
            eos_token_id=loaded.eos_token_id,
            pad_token_id=loaded.pad_token_id,
        )

    def length(self, prompt: str) -> int:
        """Return the prompt's length in tokens, as `max_length` counts them."""
        return len(self._encoder.tokens([prompt])[0]) + 1

    def answer(self, prompts: Sequence[str], max_new_tokens: int | None = None) -> list[Answer]:
        padded, end = self._encoder.padded(prompts), self._tokenizer.eos_token_id
        generated = self._model.generate(
            input_ids=padded.ids, attention_mask=padded.mask, max_new_tokens=max_new_tokens or self.max_length
        )
        # Each starts with the decoder's start token, and those that ended early are padded.
        sequences = [ids[: ids.index(end) + 1] if end in ids else ids for ids in generated[:, 1:].tolist()]
        return [Answer(self._tokenizer.decode(ids, skip_special_tokens=True), len(ids)) for ids in sequences]
