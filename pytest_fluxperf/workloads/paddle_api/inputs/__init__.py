"""The input data of a line's tensors. The line seeds the data, which stays within the domain of the API.

For each API and parameter, the tables give a rule: a function from a `Draw` to the values. A tensor without a rule gets
`anything`.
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
    """Return the input rules of an API, by parameter name."""
    return {**sizes.BY_PARAMETER, **_RULES.get(name, {})}
