"""References for losses over all alignments of two sequences."""

from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.references.common import Table, reduce_loss


def _scaled_gradient(x: Any, factor: Any) -> Any:
    """Return the same values, with their gradient multiplied by `factor`."""
    return x * factor + (x * (1 - factor)).detach()


def _ctc(
    log_probs: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Any:
    """Compute the CTC loss. Despite their name, Paddle's `log_probs` have not been through the softmax yet."""
    logits = _scaled_gradient(log_probs, 1 / input_lengths[:, None].to(log_probs.dtype)) if norm_by_times else log_probs
    return F.ctc_loss(logits.log_softmax(-1), labels, input_lengths, label_lengths, blank, reduction, zero_infinity)


def _rnnt(
    input: Any,
    label: Any,
    input_lengths: Any,
    label_lengths: Any,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
) -> Any:
    # Paddle's CPU kernel takes log-probabilities, and its GPU kernel takes logits.
    logs, losses = input if input.device.type == "cpu" else input.log_softmax(-1), []
    for scores, tokens, frames, length in zip(logs, label.long(), input_lengths, label_lengths, strict=True):
        stay = scores[:frames, : length + 1, blank]
        emit = _scaled_gradient(scores[:frames, torch.arange(length), tokens[:length]], 1 + fastemit_lambda)
        emitted = F.pad(emit.cumsum(1), (1, 0))
        forward = emitted[0]
        for frame in range(1, frames):
            forward = (forward + stay[frame - 1] - emitted[frame]).logcumsumexp(0) + emitted[frame]
        losses.append(-(forward[-1] + stay[-1, -1]))
    return reduce_loss(torch.stack(losses), reduction)


ROWS: Table = {"F.ctc_loss": _ctc, "F.rnnt_loss": _rnnt}
