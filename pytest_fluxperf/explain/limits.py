"""How far apart two tensors may be without a fault, and which larger differences do no harm.

Rounding errors grow slowly from one module to the next, and a fault makes the distance jump. So a distance counts if
it is larger than the dtype's rounding, than the noise between repeated runs, and than a multiple of all before it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from pytest_fluxperf.explain.model import STAGES, Step
from pytest_fluxperf.explain.pairs import Pair

# The distance that two correct kernels may have, for the same inputs.
_ROUNDING = {"bfloat16": 2.0**-6, "float16": 2.0**-8}
_FLOAT32_ROUNDING = 2e-6
_ON_ANOTHER_PLATFORM = 1e-5
_JUMP, _NOISE_MARGIN = 8, 4
_TOO_FAR = 0.5
# A smaller difference may vanish from later fingerprints only because they have too few digits.
_LEAST_HARMLESS = 2e-5
_UPDATES = ("update", "all updates")


class Limits:
    """Follows the pairs of one rank in their order."""

    def __init__(self, steps: Sequence[Step], is_ported: bool) -> None:
        self._is_ported, self._steps = is_ported, 0
        self.level = self._level_in_step = self._level_of_updates = 0.0
        """The largest distance so far."""
        self._rounding = _FLOAT32_ROUNDING
        """That of the coarsest dtype so far."""
        if is_ported:
            # tf32 and hf32 have as many digits as float16.
            has_tf32 = any(value for step in steps for name, value in step.settings.items() if "f32 in" in name)
            self._rounding = _ROUNDING["float16"] if has_tf32 else _ON_ANOTHER_PLATFORM

    def start_step(self, pairs: Sequence[Pair]) -> None:
        self._steps += 1
        self.level, self._level_in_step = max(self.level, self._level_of_updates), 0.0
        self._by_event = {id(pair.before): pair for pair in pairs}
        self._has_same_result = not any(
            pair.distance for pair in pairs if pair.before.kind in ("loss", "all gradients")
        )
        self._worst_gradients: dict[int, float] = {}
        """The largest distance among the weights' gradients, after each backward pass."""
        self._own_gradients: dict[tuple[str | None, str], float] = defaultdict(float)
        """The distance of each weight's gradient, as a share of that gradient however small it is."""
        for pair in pairs:
            if (event := pair.before).kind == "weight gradient":
                beyond_noise = pair.distance * (pair.distance > _NOISE_MARGIN * event.noise)
                self._worst_gradients[event.passes] = max(self._worst_gradients.get(event.passes, 0.0), beyond_noise)
                for old, new in zip(event.fingerprints, pair.after.fingerprints if pair.after else (), strict=False):
                    self._own_gradients[event.module, event.weight] += old.distance(new) if old.is_finite else 1.0

    def accept(self, pair: Pair) -> None:
        """Note a distance that is within its limit, and that what comes later inherits."""
        if pair.before.kind in _UPDATES:
            self._level_of_updates = max(self._level_of_updates, pair.distance)
        else:
            self.level, self._level_in_step = max(self.level, pair.distance), max(self._level_in_step, pair.distance)

    @property
    def is_exact(self) -> bool:
        return not (self.level or self._level_of_updates)

    def steepness(self, pair: Pair) -> float:
        """Return by what factor the distance rises at this pair."""
        return pair.distance / max(self.level, self._rounding / 16)

    def has_crept_up_to(self, pair: Pair, limit: float) -> bool:
        return limit == _TOO_FAR and pair.distance <= _JUMP * self.level

    def limit(self, pair: Pair) -> float:
        """Return the largest distance that is no fault."""
        before, after, stage = pair.before, pair.after or pair.before, STAGES[pair.before.kind]
        # On one platform, a layer that has gone over to a coarser dtype is itself the fault.
        dtypes = [one.dtype for event in (before, after)[: 1 + self._is_ported] for one in event.fingerprints]
        own = max([_FLOAT32_ROUNDING, *(_ROUNDING.get(dtype, 0.0) for dtype in dtypes)])
        self._rounding = max(self._rounding, own)
        if stage == "initial weights":
            limit = own
        elif stage == "inputs":
            limit = max(own, self._capped(_JUMP * self._level_in_step))
        elif stage == "forward":
            limit = max(self._rounding, self._capped(_JUMP * self.level))
        elif before.kind == "kept weights":
            limit = max(own, _JUMP * self.level)
        elif before.kind in _UPDATES and not self.level:
            limit = 10 * _FLOAT32_ROUNDING
        elif before.kind == "update":
            # Adam's first update is the gradient's sign, and rounding flips a few signs. In a gradient that is zero
            # but for rounding, such as that of a bias before a normalisation, it flips half of them.
            limit = 0.7 + 5 * math.sqrt(max(self.level, self._own_gradients.get((before.module, before.weight), 1.0)))
        elif before.kind == "all updates":
            limit = 0.1 + self.level
        else:
            # Gradients are sums that cancel. And a rounding error of 1e-6 switches one ReLU in a million on or off,
            # which changes the gradient by 1e-3.
            inherited = self._capped(max(_JUMP * self.level, 3 * math.sqrt(self.level)))
            limit = max(10 * _FLOAT32_ROUNDING, 2 * self._rounding, inherited)
        return max(limit, _NOISE_MARGIN * before.noise, _NOISE_MARGIN * after.noise)

    def harmless_within(self, pair: Pair, limit: float) -> Pair | None:
        """Return a pair if this difference has no effect, as when a tensor is only laid out anew.

        That is the exit of the module in which it vanishes, or else the pair itself.
        """
        if pair.distance <= _LEAST_HARMLESS:
            return None
        if pair.before.kind == "gradient":
            # A module that computes the same in other steps passes its gradient back in other parts.
            worst = self._worst_gradients.get(pair.before.passes, math.inf)
            return pair if worst <= min(limit, pair.distance / 10) else None
        if pair.before.kind == "weights":
            # A buffer may be a cache whose size has changed.
            return pair if self._has_same_result else None
        sizes = zip(pair.before.fingerprints, pair.after.fingerprints if pair.after else (), strict=False)
        is_reordered = all(math.isclose(old.rms, new.rms, rel_tol=pair.distance * 1e-4) for old, new in sizes)
        rounding = min(max(self._rounding, _JUMP * self.level), pair.distance / 30)
        most = rounding if is_reordered or pair.distance > 0.3 else 0.0
        callers = (self._by_event.get(id(event)) for event in pair.callers)
        return next((later for later in callers if later and later.distance <= most), None)

    def _capped(self, inherited: float) -> float:
        # Later steps start from weights that differ, so no distance is too far for itself there.
        return min(inherited, _TOO_FAR) if self._steps == 1 else inherited
