"""The reader of `manual_threshold_config_file`, which sets the tolerances of single APIs."""

import math
from pathlib import Path

import yaml

from pytest_fluxperf.errors import FluxperfError

_KEY = "manual_threshold_config"


def read_thresholds(path: Path) -> dict[str, tuple[float, float]]:
    """Return `(atol, rtol)` for each API or custom operator that the file names."""
    try:
        document = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise FluxperfError(f"cannot read the threshold file {path}: {error.strerror}") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise FluxperfError(f"{place}: not valid YAML: {getattr(error, 'problem', None) or error}") from error
    table = (document.get(_KEY) if isinstance(document, dict) else document) or {}
    if not isinstance(table, dict):
        raise FluxperfError(f"{path}: write '{_KEY}:', and below it lines such as 'paddle.exp: [0.001, 0.0001]'")
    return {str(api): _parse_pair(path, api, pair) for api, pair in table.items()}


def _parse_pair(path: Path, api: object, pair: object) -> tuple[float, float]:
    try:
        # YAML reads 1e-3 as a string, because it has no decimal point.
        atol, rtol = (float(str(bound)) for bound in (pair if isinstance(pair, list) else ()))
    except ValueError:
        atol = rtol = math.nan
    if not (0 <= atol < math.inf and 0 <= rtol < math.inf):
        raise FluxperfError(f"{path}: the threshold of {api} cannot be {pair}; write [atol, rtol], neither negative")
    return atol, rtol
