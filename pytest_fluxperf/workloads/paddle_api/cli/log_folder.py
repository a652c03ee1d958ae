"""The files of a `log_dir`.

A line's records are written first and its checkpoint entry last, so the checkpoint lists the lines that are done. A
resumed run moves the records of all other lines to `replaced/`. Nothing is erased.
"""

import csv
import fcntl
import json
import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import cannot_write, write_atomically, writing
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.cli.conditions import changed_conditions
from pytest_fluxperf.workloads.paddle_api.filing.report import REPORT
from pytest_fluxperf.workloads.paddle_api.lines.line_set import LineSet
from pytest_fluxperf.workloads.paddle_api.outcome import OLD_NAMES, VERDICTS, Outcome
from pytest_fluxperf.workloads.paddle_api.records import TABLES, Tables, log_entry, result_row

_VERSION = 1
_CHECKPOINT, _RESULTS, _RUN = "checkpoint.txt", "results.jsonl", "run.json"
_LOG, REPLACED = "log_inorder.log", "replaced"
_RESULT_NAMES = [_CHECKPOINT, _RESULTS, _LOG, REPORT, "comp", *TABLES]
_RESULT_NAMES += [f"api_config_{verdict}.txt" for verdict in (*VERDICTS, *OLD_NAMES)]


class LogFolder:
    """An open `log_dir`. It is locked, so that only one run can use it at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._files = folder, Tables(folder)
        self._pending = folder / ".tmp" / "retest.txt"
        self._generation = 0
        """How many times a retest has changed the folder's conditions. Each result says which one it belongs to."""
        _refuse_results_of_others(folder)
        try:
            self._pending.parent.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(folder / ".tmp" / "lock", os.O_CREAT | os.O_RDWR, 0o666)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FluxperfError(f"another run is using {folder}; wait for it, or name another --log_dir") from None
        except OSError as error:
            raise cannot_write(folder, error) from error

    def record_conditions(self, current: dict[str, Any], retest: bool) -> dict[str, Any]:
        """Save the conditions of this run, and return the earlier value of each one that has changed.

        Verdicts from other settings or another Paddle must not count for this run, so a change is an error. Only a
        retest may change anything but the mode. The next run that names the other lines then runs them again.
        """
        earlier = self._earlier_conditions() or current
        changed = changed_conditions(earlier, current)
        refused = [f"{name}={value}" for name, value in changed.items() if name == "mode" or not retest]
        if refused and (self.folder / _CHECKPOINT).exists():
            listed = ", ".join(refused)
            raise FluxperfError(f"{self.folder} holds the results of a run with {listed}; name another --log_dir")
        self._generation = earlier.get("generation", 0) + bool(changed)
        facts = {"version": _VERSION, **current, "generation": self._generation}
        write_atomically(self.folder / _RUN, json.dumps(facts, indent=1))
        return changed

    def has_lines_to_retest(self, verdicts: list[str]) -> bool:
        return bool(len(self._unfinished_retest()) or any(self._lines_with(verdicts)))

    def start_retest(self, verdicts: list[str]) -> LineSet:
        """Remove the lines with these verdicts from the checkpoint, and return them.

        An unfinished retest of the same verdicts continues where it stopped. What another left undone is run too.
        """
        heading, earlier = "# " + ",".join(verdicts), _read(self._pending)
        lines = self._unfinished_retest()
        if next(earlier, None) == heading and len(lines):
            lines.update(earlier)
        # The verdict files keep these lines until `recover_done` runs. If the process is killed before that, the next
        # retest finds the same lines.
        self.forget(LineSet(line for line in self._lines_with(verdicts) if lines.add(line)))
        _write_lines(self._pending, (line for part in ([heading], lines) for line in part))
        return lines

    def finish_retest(self) -> None:
        self._pending.unlink(missing_ok=True)

    def forget(self, lines: LineSet) -> None:
        """Remove these lines from the checkpoint, so that they are run again."""
        self._keep_lines(self.folder / _CHECKPOINT, lambda line: line not in lines)

    def recover_done(self, wanted: Container[str] = ()) -> LineSet:
        """Return the lines that are done, and move the records of all others out of the files.

        A line is done if it has a checkpoint entry, and its verdict file agrees with `results.jsonl`. No other tool
        writes that file. A line in `wanted` must also have been checked under the present conditions.
        """
        checked, done = LineSet(_read(self.folder / _CHECKPOINT)), LineSet()
        recorded = LineSet(
            f"{result['verdict']} {result['line']}"
            for result in self.results(checked)
            if result.get("generation", 0) == self._generation or result["line"] not in wanted
        )
        for verdict in reversed(VERDICTS):
            self._keep_lines(
                self._verdict_file(verdict),
                lambda line: f"{verdict} {line}" in recorded and done.add(line),  # noqa: B023
            )
        self._keep_lines(self.folder / _CHECKPOINT, done.__contains__)
        self._keep_lines(self.folder / _RESULTS, lambda text: _result_in(text)["line"] in done)
        csv.field_size_limit(2**30)
        for name in TABLES:
            self._keep_lines(self.folder / name, lambda text: text.startswith("API,") or _line_in_csv(text) in done)
        for path in self.folder.glob("comp/*/*.txt"):
            self._keep_lines(path, done.__contains__)
        return done

    def record(self, line: str, outcome: Outcome) -> None:
        """Write the outcome of a line to all the files, and to the checkpoint last."""
        result = result_row(line, outcome) | ({"generation": self._generation} if self._generation else {})
        self._files.write(_LOG, log_entry(line, outcome))
        self._files.add(line, outcome)
        for row in (row for row in outcome.errors if "comp" in row):
            verdict = "paddle_bitwise" if row["max_abs_diff"] else "pass"
            self._files.write(f"comp/{row['comp']}/api_config_{verdict}.txt", line + "\n")
        self._files.write(_RESULTS, json.dumps(result) + "\n")
        self._files.write(self._verdict_file(outcome.verdict).name, line + "\n")
        self._files.write(_CHECKPOINT, line + "\n")

    def results(self, lines: LineSet | None = None) -> Iterator[dict[str, Any]]:
        """Yield the rows of `results.jsonl`: all of them, or those of these lines."""
        rows = map(_result_in, _read(self.folder / _RESULTS))
        return (row for row in rows if row["line"] and (lines is None or row["line"] in lines))

    def count_verdicts(self, lines: LineSet) -> tuple[Counter[str], int]:
        """Count the verdicts of these lines, and the lines that passed with their gradients compared."""
        counts, gradients = Counter[str](), 0
        for result in self.results(lines):
            counts[result["verdict"]] += 1
            gradients += result["verdict"] == "pass" and result.get("gradients") is True
        return counts, gradients

    def close(self) -> None:
        self._files.close()
        os.close(self._lock)

    def _verdict_file(self, verdict: str) -> Path:
        return self.folder / f"api_config_{verdict}.txt"

    def _lines_with(self, verdicts: list[str]) -> Iterator[str]:
        return (line for verdict in verdicts for line in _read(self._verdict_file(verdict)))

    def _unfinished_retest(self) -> LineSet:
        """Return the lines that an interrupted retest took from the checkpoint, and that no run has checked since."""
        checked = LineSet(_read(self.folder / _CHECKPOINT))
        return LineSet(line for line in islice(_read(self._pending), 1, None) if line not in checked)

    def _earlier_conditions(self) -> dict[str, Any]:
        """Return what `run.json` holds, which is nothing in a new folder."""
        path = self.folder / _RUN
        if not path.exists():
            return {}
        try:
            earlier: dict[str, Any] = json.loads(path.read_bytes())
            version = earlier["version"]
            if version == _VERSION and not ("mode" in earlier and isinstance(earlier.get("generation", 0), int)):
                raise ValueError("it names no mode")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FluxperfError(f"{path} is damaged, or is not from fluxperf; name another --log_dir") from error
        if version != _VERSION:
            raise FluxperfError(f"{path} has the format {version}, which a later fluxperf wrote; upgrade this one")
        return earlier

    def _keep_lines(self, path: Path, wanted: Callable[[str], bool]) -> None:
        """Rewrite a file so that it has only the wanted lines. Append the others to its namesake in `replaced/`."""

        def kept(file: Iterable[str]) -> Iterator[str]:
            for row in file:
                line = row.removesuffix("\n")
                if line != row and wanted(line):
                    yield line
                else:
                    self._files.write(f"{REPLACED}/{path.relative_to(self.folder)}", line + "\n")

        if path.exists():
            with writing(path), path.open(encoding="utf-8", errors="replace") as file:
                _write_lines(path, kept(file))


def _refuse_results_of_others(folder: Path) -> None:
    """Raise an error if the folder holds results, and no record of the conditions that they were made under."""
    found = [name for name in _RESULT_NAMES if os.path.exists(folder / name)]
    if found and not os.path.exists(folder / _RUN):
        raise FluxperfError(
            f"{folder} holds {found[0]} and no {_RUN}, so its results are from another tool, such as PaddleAPITest. "
            "They were checked in another way and cannot count for this run. Nothing was changed. Name a new "
            f"--log_dir; to run its lines again, add --api_config_file_pattern='{folder}/api_config_*.txt'"
        )


def _read(path: Path) -> Iterator[str]:
    """Yield the lines of a file. Skip a last line without a newline, which a killed process left unfinished."""
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as file:
            yield from (line[:-1] for line in file if line.endswith("\n"))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    """Replace a file's lines atomically. Delete the file if it is then empty, unless it is the checkpoint."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with temporary.open("w", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in lines)
        temporary.replace(path)
        if not path.stat().st_size and path.name != _CHECKPOINT:
            path.unlink()
    except OSError as error:
        raise cannot_write(path, error) from error


def _result_in(row: str) -> dict[str, Any]:
    """Return the fields of a row of `results.jsonl`. A damaged row has an empty line."""
    try:
        result = json.loads(row)
        return {**result, **{name: str(result[name]) for name in ("line", "verdict", "detail")}}
    except (ValueError, KeyError, TypeError):
        return {"line": ""}


def _line_in_csv(row: str) -> str:
    """Return the config line in a row of a CSV table, or an empty string if the row has none."""
    return [*next(csv.reader([row]), []), "", ""][1]
