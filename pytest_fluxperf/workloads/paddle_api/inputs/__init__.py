"""The data of a line's tensors: seeded by the line, and within the domain of its API.

The tables give, by API and parameter, a rule from a `Draw` to the values. Any other tensor gets `anything`.
"""

from collections.abc import Mapping
from typing import Any

from pytest_fluxperf.workloads.paddle_api.inputs import domains, indices, labels, matrices, sizes
from pytest_fluxperf.workloads.paddle_api.inputs.draw import Rule

_RULES: dict[str, dict[str, Rule]] = {}
for _family in (domains, indices, labels, matrices, sizes):
    for _name, _rules in _family.ROWS.items():
        _RULES.setdefault(_name, {}).update(_rules)


def rules_for(name: str) -> Mapping[str, Any]:
    return {**sizes.BY_PARAMETER, **_RULES.get(name, {})}
