"""A stage's model and optimizer on the devices, with the code for one update and for one evaluation."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import islice

import torch
from accelerate import Accelerator
from transformers.optimization import Adafactor

from pytest_fluxperf.workloads import RunSettings
from pytest_fluxperf.workloads.chatlm import bleu
from pytest_fluxperf.workloads.chatlm.data.batches import Encoder
from pytest_fluxperf.workloads.chatlm.data.rows import Row, Rows
from pytest_fluxperf.workloads.chatlm.params import Params
from pytest_fluxperf.workloads.chatlm.t5 import adapter, model
from pytest_fluxperf.workloads.chatlm.training.objectives import Likelihood, Preference


class Learner:
    def __init__(self, settings: RunSettings[Params], accelerator: Accelerator) -> None:
        params = self._params = settings.params
        self.accelerator, self._batch_size = accelerator, settings.batch_size
        self.tokenizer = model.load_tokenizer(params.tokenizer or str(params.model))
        self.encoder = Encoder(self.tokenizer, params.max_length, accelerator.device)

        torch.manual_seed(params.seed)
        if params.model:
            network = model.load_model(
                params.model, self.tokenizer, dropout=params.dropout, shape=params.shape, config_file=params.config_file
            )
        else:
            network = model.new_model(params, self.tokenizer)
        if params.freeze_encoder:
            network.shared.requires_grad_(False)
            network.encoder.requires_grad_(False)
            network.decoder.embed_tokens.requires_grad_(False)
        # An adapter puts its layers into this network, so the network's answers are those of the adapted model.
        self._network = network
        self.model = adapter.attach(network, params) if params.lora_rank else network
        if params.stage == "dpo":
            objective = Preference(self.model, params.beta, adapted=bool(params.lora_rank))
        else:
            objective = Likelihood(self.model)
        self._objective = objective.to(accelerator.device).train()
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._parallel, self.optimizer = accelerator.prepare(self._objective, _optimizer(self._weights, params))

    def update(self, step: int, rows: Sequence[Row], rate: float) -> dict[str, float]:
        """Train one step on the `rows` of all devices, and return the step's figures. This waits for the device."""
        accelerator, objective = self.accelerator, self._objective
        rank, world_size, size = accelerator.process_index, accelerator.num_processes, self._batch_size
        # Dropout then depends on no earlier step, and a checkpoint needs no random state.
        torch.manual_seed((self._params.seed + step * world_size + rank + 1) * 0x9E3779B1 % 2**32)
        own = rows[rank::world_size]
        batches = [self.encoder.batch(own[start : start + size]) for start in range(0, len(own), size)]
        counts = [sum(map(objective.count, batches)), sum(batch.tokens for batch in batches)]
        count, tokens = accelerator.reduce(self._tensor(counts), "sum")

        totals = self._tensor([0] * len(objective.figures))
        for batch in batches:
            with nullcontext() if batch is batches[-1] else accelerator.no_sync(self._parallel):
                sums = self._parallel(batch)
                # Gradients are averaged over the devices, so multiply by their number to get the sum.
                accelerator.backward(sums[0] * world_size / count)
            totals += sums.detach()
        norm = accelerator.clip_grad_norm_(self._weights, self._params.max_grad_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()

        values = torch.stack([*accelerator.reduce(totals, "sum") / count, norm, tokens]).tolist()
        return dict(zip((*objective.figures, "grad_norm", "tokens"), values, strict=True))

    @torch.no_grad()
    def evaluate(self, rows: Rows) -> dict[str, float]:
        """Return the mean figures. Each row counts once, whatever the number of devices. Every rank must call this."""
        accelerator, objective = self.accelerator, self._objective.eval()
        own = islice(rows, accelerator.process_index, None, accelerator.num_processes)
        totals, count = self._tensor([0] * len(objective.figures)), 0
        while chunk := list(islice(own, self._batch_size)):
            batch = self.encoder.batch(chunk)
            totals += objective(batch)
            count += objective.count(batch)
        objective.train()
        means = accelerator.reduce(totals, "sum") / accelerator.reduce(self._tensor([count]), "sum")
        return dict(zip(objective.figures, means.tolist(), strict=True))

    def bleu4(self, rows: Rows) -> float:
        """Return the mean BLEU-4 of the rows, which the devices share among them. Every rank must call this."""
        accelerator = self.accelerator
        own = islice(rows, accelerator.process_index, self._params.bleu_rows, accelerator.num_processes)
        self._objective.eval()
        with accelerator.autocast():
            scores = list(bleu.scores(self._network, self.encoder, own, self._batch_size))
        self._objective.train()
        total, count = accelerator.reduce(self._tensor([sum(scores), len(scores)]), "sum").tolist()
        return float(total / count)

    def _tensor(self, values: Sequence[float]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.accelerator.device)


def _optimizer(weights: list[torch.nn.Parameter], params: Params) -> torch.optim.Optimizer:
    options = {"lr": params.learning_rate, "weight_decay": params.weight_decay}
    if params.optimizer == "adafactor":
        return Adafactor(weights, scale_parameter=params.scale_parameter, relative_step=False, **options)
    return torch.optim.AdamW(weights, **options)
