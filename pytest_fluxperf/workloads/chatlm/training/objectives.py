"""The training objectives. Each names the columns that it reads, and computes the loss."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from peft.tuners.lora import LoraLayer
from torch.nn.functional import cross_entropy, logsigmoid
from transformers import T5ForConditionalGeneration

from pytest_fluxperf.workloads.chatlm.data.batches import Batch
from pytest_fluxperf.workloads.chatlm.params import PREFERENCE_FIGURES


class Objective(torch.nn.Module):
    """A loss. A call with a batch returns the sum of each of its `figures` over the batch, with the loss first.

    It returns sums so that a step's mean is the same however its rows are spread over micro-steps and devices.
    """

    columns: tuple[str, ...]
    figures: tuple[str, ...]

    def __init__(self, model: T5ForConditionalGeneration) -> None:
        super().__init__()
        self.model = model

    def count(self, batch: Batch) -> int:
        """Return the number by which the batch's sums are divided to give means."""
        raise NotImplementedError


class Likelihood(Objective):
    """The cross-entropy of each token of the response, which pretraining and SFT use."""

    columns = ("prompt", "response")
    figures = ("loss",)

    def count(self, batch: Batch) -> int:
        return batch.responses.tokens

    def forward(self, batch: Batch) -> torch.Tensor:
        return -log_probs(self.model, batch).sum(dim=0, keepdim=True)


class Preference(Objective):
    """Direct preference optimisation (Rafailov et al., 2023), for each pair of responses."""

    columns = ("prompt", "chosen", "rejected")
    figures = PREFERENCE_FIGURES

    def __init__(self, model: T5ForConditionalGeneration, beta: float, adapted: bool) -> None:
        super().__init__(model)
        self.beta = beta
        # A model with an adapter is its own reference, once the adapter is off.
        self.reference = None if adapted else copy.deepcopy(model).requires_grad_(False)

    def train(self, mode: bool = True) -> "Preference":
        """Keep the model's dropout off, since its noise would look like a difference from the reference.

        Only an adapter's dropout follows the mode. It leaves the reference alone.
        """
        super().train(False)
        # Set the whole adapted layer, since peft may give its dropout the layer's mode.
        for layer in self.model.modules():
            if isinstance(layer, LoraLayer):
                layer.train(mode)
        return self

    def count(self, batch: Batch) -> int:
        return len(batch.prompts.ids)

    def forward(self, batch: Batch) -> torch.Tensor:
        with torch.no_grad(), self._reference() as reference:
            chosen_before, rejected_before = log_probs(reference, batch).chunk(2)
        chosen, rejected = log_probs(self.model, batch).chunk(2)
        margin = self.beta * ((chosen - chosen_before) - (rejected - rejected_before))
        return torch.stack([-logsigmoid(margin), margin, (margin > 0).float(), chosen, rejected]).sum(dim=1)

    @contextmanager
    def _reference(self) -> Iterator[T5ForConditionalGeneration]:
        if self.reference is not None:
            yield self.reference
        else:
            with self.model.disable_adapter():
                yield self.model


def log_probs(model: T5ForConditionalGeneration, batch: Batch) -> torch.Tensor:
    """Return the log-probability of each whole response, in float32. A prompt with two responses is encoded once."""
    prompts, responses = batch.prompts, batch.responses
    copies = len(responses.ids) // len(prompts.ids)
    encoded = model.get_encoder()(input_ids=prompts.ids, attention_mask=prompts.mask).last_hidden_state
    # The decoder needs no mask: padding comes last, and no token sees a later one.
    logits = model(
        encoder_outputs=(encoded.repeat(copies, 1, 1),),
        attention_mask=prompts.mask.repeat(copies, 1),
        decoder_input_ids=model.prepare_decoder_input_ids_from_labels(responses.ids),
        use_cache=False,
    ).logits
    losses = cross_entropy(logits.float().flatten(0, 1), responses.ids.flatten(), reduction="none")
    return -losses.view_as(responses.ids).masked_fill(~responses.mask, 0).sum(dim=1)
