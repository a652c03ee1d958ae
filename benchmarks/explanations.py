"""How often an explanation names the planted fault, and how often it blames something in the same code.

Half of the faults are in the tiny Kontext model, and half in Hugging Face's Trainer. Each is traced once, and compared
with a stored trace of two healthy runs. The runs are kept below `.tox/measured`, or in the folder that is the
argument, so the benchmark goes on where it was stopped.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from itertools import permutations
from pathlib import Path

from _planted import SLOWDOWNS, WRONG_NUMBERS, Slowdown
from harness import KEPT, Row, report

from pytest_fluxperf import instrument
from pytest_fluxperf.explain.collecting import records_of, trace_of, with_noise
from pytest_fluxperf.explain.explanation import Explanation, explain
from pytest_fluxperf.explain.trace import Trace, read_trace, write_trace

ROOT = Path(sys.argv[1]).resolve() if sys.argv[1:] else KEPT / "explanations"
SCRIPTS, SAME_CODE = ("kontext", "trainer"), 8


def folder_of(run: str) -> Path:
    return ROOT / run.replace("/", ", ")


def make(runs: Sequence[str], traced: bool) -> None:
    """Make the runs that have not been made."""
    if not (missing := [run for run in runs if not (folder_of(run) / "done.json").exists()]):
        return
    for run in missing:
        shutil.rmtree(folder_of(run), ignore_errors=True)
        folder_of(run).mkdir(parents=True)
    variables = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    if traced:
        variables["PYTHONPATH"] = str(Path(instrument.__file__).with_name("startup"))
        variables |= {"FLUXPERF_INSTRUMENT": os.devnull, "FLUXPERF_TRACE": json.dumps({"folder": "."})}
    command = [sys.executable, Path(__file__).with_name("_planted_runs.py"), ROOT, *missing]
    with (ROOT / "output.log").open("a") as log:
        subprocess.run(command, env=os.environ | variables, stdout=log, stderr=log, check=False)
    if failed := [run for run in missing if not (folder_of(run) / "done.json").exists()]:
        sys.exit(f"the run {failed[0]} failed; see {ROOT / 'output.log'}")


def trace(run: str) -> Trace:
    return trace_of([records_of((folder_of(run) / "rank0.jsonl").read_bytes())])


def stored(script: str) -> Trace:
    write_trace(path := ROOT / f"{script}.trace.json", with_noise(trace(f"{script}//1"), trace(f"{script}//2")))
    return read_trace(path)


def place_of_the_cause(fault: Slowdown, explanation: Explanation) -> int | None:
    for place, entry in enumerate(explanation.speed, 1):
        if re.search(fault.names, entry.name) and re.search(fault.place, f"{entry.phase} {entry.module}"):
            return place
    return None


def slowdowns() -> Iterator[Row]:
    places = []
    for name, fault in SLOWDOWNS.items():
        explanation = explain(stored(fault.script), trace(f"{fault.script}/{name}/1"), ["throughput"])
        places.append(place := place_of_the_cause(fault, explanation))
        size = json.loads((folder_of(f"{fault.script}/{name}/size") / "done.json").read_text())
        named = ", ".join(entry.name for entry in explanation.speed[:3]) or "nothing"
        yield Row(f"{fault.script}: {name}", f"place {place or '-'}: {named}", f"a step is {size:.0%} longer")
    first, top = places.count(1), sum(place in (1, 2, 3) for place in places)
    yield Row("slowdowns whose cause is first", f"{first} of {len(places)}", "", "10", first >= 10)
    yield Row("slowdowns whose cause is among three", f"{top} of {len(places)}", "", "12", top == len(places))


def wrong_numbers() -> Iterator[Row]:
    right = 0
    for name, fault in WRONG_NUMBERS.items():
        found = explain(stored(fault.script), trace(f"{fault.script}/{name}/1"), ["loss"]).loss
        is_right = bool(found and (found.stage, found.module) == (fault.stage, fault.module))
        right += is_right
        named = f"{found.stage}, {found.module or 'no module'}" if found else "nothing"
        yield Row(f"{fault.script}: {name}", named, "" if is_right else f"planted: {fault.stage}, {fault.module}")
    yield Row("faults with the right stage and module", f"{right} of {len(WRONG_NUMBERS)}", "", "11", right >= 11)


def same_code() -> Iterator[Row]:
    for script in SCRIPTS:
        traces = [trace(f"{script}//{number}") for number in range(1, SAME_CODE + 1)]
        found = [explain(before, after) for before, after in permutations(traces, 2)]
        clean, hosts = sum(not (one.speed or one.loss) for one in found), sum(bool(one.slower_host) for one in found)
        what, note = f"{script}: pairs of the same code that blame nothing", f"{hosts} call the host slower"
        yield Row(what, f"{clean} of {len(found)}", note, "95%", clean >= 0.95 * len(found))


if __name__ == "__main__":
    faults = [f"{fault.script}/{name}" for name, fault in {**SLOWDOWNS, **WRONG_NUMBERS}.items()]
    healthy = [f"{script}//{number}" for number in range(1, SAME_CODE + 1) for script in SCRIPTS]
    make([f"{fault}/size" for fault in faults[: len(SLOWDOWNS)]], traced=False)
    make([*healthy, *(f"{fault}/1" for fault in faults)], traced=True)
    report([*slowdowns(), *wrong_numbers(), *same_code()])
