"""Says which module is to blame for a pair of events that differs, and what differs."""

from collections.abc import Sequence

from pytest_fluxperf.explain.model import is_within, model_of, module_around, path_of
from pytest_fluxperf.explain.pairs import Pair

_WHAT = {
    "weights": "its {weight} differs",
    "batch": "the data loader's batch differs",
    "inputs": "the model's inputs differ",
    "exit": "its inputs agree, and its output differs",
    "loss": "the models' outputs agree, and the loss differs",
    "gradient": "the gradient that reaches it agrees, and the one that it passes back differs",
    "weight gradient": "the gradient of {weight} differs",
    "all gradients": "the weights' gradients differ",
    "applied gradients": "the gradients that it gets, after any clipping, differ",
    "update": "the gradients agree, and the update of {weight} differs",
    "kept weights": "the update agrees, and by the next step the weights differ",
    "all updates": "the gradients agree, and the size of the update differs",
}


def culprit_of(pair: Pair, pairs: Sequence[Pair]) -> str | None:
    """Return the module whose code has made the pair differ, given that all before it agrees."""
    event = pair.before
    if event.kind == "gradient" and pair.after is None:
        # A module passes nothing back if its input was detached, which the module around it may have done.
        cuts = (one for one in pairs if one.after and one.after.tracked < one.before.tracked)
        culprits = (culprit_of(one, pairs) for one in cuts if one.before.passes == event.passes)
        return next((one for one in culprits if is_within(event.module, one)), event.module)
    if event.kind == "enter":
        return pair.callers[1].module if len(pair.callers) > 1 else None
    if event.kind in ("weight gradient", "update"):
        alike = (one for one in pairs if (one.before.kind, one.before.passes) == (event.kind, event.passes))
        return module_around([one.before.module for one in alike if one.distance > pair.distance / 10])
    return None if event.kind == "inputs" else event.module


def detail_of(pair: Pair) -> str:
    event = pair.before
    if pair.after is None:
        return f"{_weight_name(pair)} gets no gradient" if event.weight else "it no longer passes a gradient back"
    if event.kind == "enter":
        what = (
            f"what {'its own code' if len(pair.callers) > 1 else 'the script'} passes to {_name(event.module)} differs"
        )
    else:
        what = _WHAT[event.kind].format(weight=event.weight if event.kind == "weights" else _weight_name(pair))
    return f"{what} {_how_much(pair)}"


def _how_much(pair: Pair) -> str:
    amount = f"by about {pair.distance:.0%}" if pair.distance >= 0.01 else f"by about {100 * pair.distance:.1g}%"
    for old, new in zip(pair.before.fingerprints, pair.after.fingerprints if pair.after else (), strict=False):
        if old.size != new.size:
            return f"in size, with {new.size} values in place of {old.size}"
        if old.dtype != new.dtype:
            return f"{amount}, and is {new.dtype} in place of {old.dtype}"
        if old.rms and abs((factor := new.rms / old.rms) - 1) > 0.005:
            scaled = old._replace(rms=new.rms, first=old.first * factor, second=old.second * factor)
            if scaled.distance(new) < abs(factor - 1) / 10:
                return f"by a factor of {factor:.3g}"
    return amount


def _name(module: str | None) -> str:
    return path_of(module) or model_of(module) or "the script"


def _weight_name(pair: Pair) -> str:
    return ".".join(filter(None, (path_of(pair.before.module), pair.before.weight))) or "a weight"


def title_of(pair: Pair) -> str:
    """Return the name of the pair in a chart."""
    event = pair.before
    kind = {"enter": "input", "exit": "output"}.get(event.kind, event.kind)
    return f"{kind}: {_weight_name(pair) if event.weight else _name(event.module)}" if event.module else kind
