"""Rounds of a real training with the same code on both sides. They are kept, so that a benchmark can be resumed."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import KEPT, project

from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.devices.pool import PoolRequest, choose_pool
from pytest_fluxperf.gate.comparing.paired import log_speed_ratio
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.comparing.rounds import Rounds, step_times
from pytest_fluxperf.runner.comparing.turn_plan import SeenRun
from pytest_fluxperf.runner.lease_runner import RunControl, hold_lease
from pytest_fluxperf.runner.variant import prepare_variant

TRAINING = Path(__file__).with_name("_training.py")
CASE = {"network": "copy", "command": ["python", str(TRAINING)], "instrument": True, "measure": {"window": [11, 150]}}


def kept(name: str, count: int, measure: Callable[[int], Any]) -> list[Any]:
    """Return at least `count` measurements of this name. Those that are missing are made, and kept one by one."""
    path = KEPT / f"{name}.jsonl"
    KEPT.mkdir(parents=True, exist_ok=True)
    done = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    while len(done) < count:
        print(f"{name}: {len(done) + 1} of {count}", file=sys.stderr)
        done.append(measure(len(done)))
        with path.open("a") as file:
            file.write(json.dumps(done[-1]) + "\n")
    return done


def recorded_rounds(name: str, count: int = 100) -> list[float]:
    """Return the values of a set of rounds. Rules are tuned on the set `tuning`, and reported on the set `report`."""
    if len(rounds := kept(f"rounds-{name}", 0, int)) < count:
        rounds = _record(f"rounds-{name}", count)
    return [log_speed_ratio(*times) for times in rounds]


@contextmanager
def playing_rounds(root: Path) -> Iterator[tuple[Rounds, MeasuredRun]]:
    """Yield the rounds of a project's one case against itself on one core, and its run alone."""
    executor = LocalExecutor(choose_pool(PoolRequest("cpu", count=1)), patience=0)
    (case,) = Loader("cpu").load(root / "cases" / "cases.yaml")
    variant = prepare_variant(case, "cpu", root / "cache", root, Observer())
    with hold_lease(executor, Observer(), case) as runner:
        alone = runner.run(variant, root, RunControl())
        yield Rounds(runner, variant, variant, root, alone), alone


def _record(name: str, count: int) -> list[Any]:
    with project(CASE) as root, playing_rounds(root) as (rounds, alone):

        def play(_: int) -> list[list[float]]:
            played = rounds.play()
            assert rounds.schedule, rounds.why
            return [step_times(SeenRun.of(run), rounds.schedule) for run in (played.ours, played.theirs, alone, alone)]

        return kept(name, count, play)


if __name__ == "__main__":
    recorded_rounds(sys.argv[1], int(sys.argv[2]))
