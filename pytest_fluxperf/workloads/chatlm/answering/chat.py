"""Greedy answers from a trained model, whole or piece by piece."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig, T5ForConditionalGeneration

from pytest_fluxperf.workloads import torch_device
from pytest_fluxperf.workloads.chatlm.data.batches import Encoder
from pytest_fluxperf.workloads.chatlm.t5 import model

_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[.?!,]|n't|'(?:m|s|ve|re))")
# The end of a text that the next token may change: a space that may be removed, or a part of a character's bytes.
_UNSETTLED = re.compile(r"(?: [^ ]{0,2})*\ufffd*\Z")


@dataclass(frozen=True)
class Answer:
    response: str
    tokens: int
    """The number of generated tokens, including the end token."""


class Chat:
    """A loaded model that answers prompts. Only one thread may use it at a time."""

    def __init__(
        self,
        name: str,
        tokenizer: str | None,
        accelerator: str,
        precision: str,
        max_length: int,
        *,
        max_prompt_length: int | None = None,
        shape: Mapping[str, Any] | None = None,
        config_file: str | None = None,
    ) -> None:
        torch_device.require(accelerator)
        self.device, self.max_length = torch.device(accelerator), max_length
        loaded = model.load_tokenizer(tokenizer or name)
        self.encoder = Encoder(loaded, max_prompt_length or max_length, self.device)
        network = model.load_model(name, loaded, torch_device.DTYPES[precision], shape=shape, config_file=config_file)
        self.network = network.to(self.device).eval()

    def length(self, prompt: str) -> int:
        """Return the prompt's length in tokens, as `max_length` counts them."""
        return len(self.encoder.tokens([prompt])[0]) + 1

    def answer(self, prompts: Sequence[str]) -> list[Answer]:
        sequences = generate(self.network, self.encoder, prompts, self.max_length)
        return [Answer(self._text(ids), len(ids)) for ids in sequences]

    def answer_one(
        self, prompt: str, max_new_tokens: int | None, tidy: bool, send: Callable[[str], None] | None = None
    ) -> Answer:
        """Answer one prompt. With `tidy`, spaces before punctuation are removed, whatever the tokenizer asks for.

        `send` gets the new text after each token, which may be empty. It may raise an error to stop the answer.
        """
        pieces = Pieces(lambda ids: self._text(ids, tidy), send) if send else None
        (ids,) = generate(self.network, self.encoder, [prompt], max_new_tokens or self.max_length, pieces)
        return Answer(self._text(ids, tidy), len(ids))

    def _text(self, ids: list[int], tidy: bool = False) -> str:
        decode = self.encoder.tokenizer.decode
        if tidy:
            # transformers 5 ignores clean_up_tokenization_spaces for a BPE tokenizer, such as ChatLM-mini's.
            return tidied(decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))
        return str(decode(ids, skip_special_tokens=True))


class Pieces:
    """A streamer for `generate` whose pieces add up to exactly the text of the whole answer."""

    def __init__(self, decode: Callable[[list[int]], str], send: Callable[[str], None]) -> None:
        self._decode, self._send = decode, send
        self._ids: list[int] = []
        self._sent = 0

    def put(self, ids: torch.Tensor) -> None:
        self._ids += ids.flatten().tolist()
        # The first token is the decoder's start token.
        self._send_up_to(_UNSETTLED.sub("", self._decode(self._ids[1:])))

    def end(self) -> None:
        self._send_up_to(self._decode(self._ids[1:]))

    def _send_up_to(self, text: str) -> None:
        piece = text[self._sent :]
        self._sent += len(piece)
        self._send(piece)


def tidied(text: str) -> str:
    return _SPACE_BEFORE_PUNCTUATION.sub("", text.replace(" ' ", "'"))


def generate(
    network: T5ForConditionalGeneration,
    encoder: Encoder,
    prompts: Sequence[str],
    max_new_tokens: int,
    pieces: Pieces | None = None,
) -> list[list[int]]:
    """Return the token ids of the greedy answer to each prompt, up to and including the end token."""
    padded, end, own = encoder.padded(prompts), encoder.tokenizer.eos_token_id, network.generation_config
    # The model's own settings may ask for sampling or for penalties. They are put back, since it may yet be saved.
    network.generation_config = GenerationConfig(
        do_sample=False,
        decoder_start_token_id=network.config.decoder_start_token_id,
        eos_token_id=end,
        pad_token_id=encoder.tokenizer.pad_token_id,
    )
    try:
        generated = network.generate(
            input_ids=padded.ids, attention_mask=padded.mask, max_new_tokens=max_new_tokens, streamer=pieces
        )
    finally:
        network.generation_config = own
    # Each starts with the decoder's start token, and those that ended early are padded.
    return [ids[: ids.index(end) + 1] if end in ids else ids for ids in generated[:, 1:].tolist()]
