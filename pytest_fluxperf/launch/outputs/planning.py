"""Says, before a run, which files to look for and which to claim."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from pytest_fluxperf.cases.placeholders import Placeholders
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices.device import Variables
from pytest_fluxperf.launch.executor import OutputSearch
from pytest_fluxperf.launch.outputs.expected import expected_outputs
from pytest_fluxperf.launch.outputs.index import COPIES, INDEX
from pytest_fluxperf.launch.outputs.remembered import remembered
from pytest_fluxperf.node_files import name_on_node
from pytest_fluxperf.shell.words import UNKNOWN

_FROM_THE_LAUNCHER = ("RANK", "LOCAL_RANK", "PADDLE_TRAINER_ID")
_FROM_THE_LEASE = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def search_for(
    case: Case, words: Sequence[str], placeholders: Placeholders, variables: Variables, folder: Path, node: int
) -> OutputSearch:
    """Return what the supervisor of one node is to look for."""
    expected = expected_outputs(words, Path(placeholders.text("{cwd}")), {**variables, **_per_rank(case)})
    return OutputSearch(
        index=folder / name_on_node(INDEX, node),
        copies=folder / (f"{COPIES}.{node}" if node else COPIES),
        named=tuple(_absolute(pattern, placeholders) for pattern in case.logs),
        expected=expected.globs,
        is_unclear=bool(expected.unclear),
        remembered=tuple(remembered(case)),
        ranks=case.devices,
    )


def claims_of(case: Case, placeholders: Placeholders, steps_file: Path) -> list[str]:
    """Return globs for all that the case is known to write its output to.

    A script that does not tell where it writes is claimed itself, so that it never runs twice at once.
    """
    cwd = Path(placeholders.text("{cwd}"))
    variables = {
        **{name: value and placeholders.text(value) for name, value in case.env.items()},
        **dict.fromkeys(_FROM_THE_LEASE, UNKNOWN),
        **_per_rank(case),
        "FLUXPERF_STEPS": str(steps_file),
    }
    globs = [_absolute(pattern, placeholders) for pattern in filter(None, (*case.logs, case.reader.file))]
    for command in filter(None, (case.command, *case.after.values())):
        expected = expected_outputs(placeholders.command(command), cwd, variables)
        globs += [*expected.globs, *map(glob.escape, expected.unclear)]
    return [*globs, *map(glob.escape, remembered(case))]


def _per_rank(case: Case) -> dict[str, str]:
    return dict.fromkeys(_FROM_THE_LAUNCHER if case.launcher and case.launcher.name != "none" else (), UNKNOWN)


def _absolute(pattern: str, placeholders: Placeholders) -> str:
    """Return a glob of the case as an absolute one. The name of the run's folder may hold a character such as `[`."""
    base, rest = "{cwd}", pattern
    if pattern.startswith("{") and (name := pattern.partition("/")[0]).endswith("}"):
        base, rest = name, pattern[len(name) + 1 :]
    folder = os.path.join(placeholders.text("{cwd}"), placeholders.text(base))
    if not rest:
        return os.path.realpath(folder)
    whole = os.path.join(glob.escape(os.path.realpath(folder)), os.path.expanduser(placeholders.text(rest)))
    return os.path.normpath(whole)
