"""The files of a `log_dir`.

A line's records are written first and its checkpoint entry last, so the checkpoint lists the lines that are done. A
resumed run removes the records of all other lines.
"""

import csv
import fcntl
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import cannot_write, write_atomically
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.lines.line_set import LineSet
from pytest_fluxperf.workloads.paddle_api.outcome import VERDICTS, Outcome
from pytest_fluxperf.workloads.paddle_api.records import TABLES, Tables, log_entry

_VERSION = 1
_CHECKPOINT, _RESULTS, _RUN = "checkpoint.txt", "results.jsonl", "run.json"


class LogFolder:
    """An open `log_dir`. It is locked, so that only one run can use it at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._files = folder, Tables(folder)
        self._pending = folder / ".tmp" / "retest.txt"
        try:
            self._pending.parent.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(folder / ".tmp" / "lock", os.O_CREAT | os.O_RDWR, 0o666)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FluxperfError(f"another run is using {folder}; wait for it, or name another --log_dir") from None
        except OSError as error:
            raise cannot_write(folder, error) from error

    def record_conditions(self, current: dict[str, Any], retest: bool) -> None:
        """Save the conditions of this run, or raise an error if the folder has results from other conditions.

        Verdicts from other settings or another Paddle version must not count for this run. A retest may change
        everything except the mode.
        """
        path = self.folder / _RUN
        try:
            earlier = json.loads(path.read_bytes()) if path.exists() else {"version": _VERSION}
            version = earlier["version"]
        except (ValueError, KeyError, TypeError) as error:
            raise FluxperfError(f"{path} is damaged; delete it to resume all the same") from error
        if version != _VERSION:
            raise FluxperfError(f"{path} has the format {version}, which a later fluxperf wrote; upgrade this one")
        changed = [k for k in current if k in earlier and earlier[k] != current[k] and (k == "mode" or not retest)]
        if changed and (self.folder / _CHECKPOINT).exists():
            listed = ", ".join(f"{name}={earlier[name]}" for name in changed)
            raise FluxperfError(f"{self.folder} holds the results of a run with {listed}; name another --log_dir")
        write_atomically(path, json.dumps({"version": _VERSION, **current}, indent=1))

    def start_retest(self, verdicts: list[str]) -> LineSet:
        """Remove the lines with these verdicts from the checkpoint, and return them.

        An unfinished retest of the same verdicts continues where it stopped.
        """
        heading, earlier = "# " + ",".join(verdicts), _read(self._pending)
        resumed = next(earlier, None) == heading
        lines = LineSet(earlier)
        if not resumed:
            fresh = LineSet(line for verdict in verdicts for line in _read(self._verdict_file(verdict)))
            lines.update(fresh)
            # The verdict files keep these lines until `recover_done` runs. If the process is killed before that, the
            # next retest finds the same lines.
            _keep_lines(self.folder / _CHECKPOINT, lambda line: line not in fresh)
            _write_lines(self._pending, (line for part in ([heading], lines) for line in part))
        return lines

    def finish_retest(self) -> None:
        self._pending.unlink(missing_ok=True)

    def recover_done(self) -> LineSet:
        """Return the lines that have both a checkpoint entry and a verdict, and remove all others from the files."""
        checked, done = LineSet(_read(self.folder / _CHECKPOINT)), LineSet()
        for verdict in reversed(VERDICTS):
            _keep_lines(self._verdict_file(verdict), lambda line: line in checked and done.add(line))
        _keep_lines(self.folder / _CHECKPOINT, done.__contains__)
        _keep_lines(self.folder / _RESULTS, lambda text: _line_in_result(text) in done)
        csv.field_size_limit(2**30)
        for name in TABLES:
            _keep_lines(self.folder / name, lambda text: text.startswith("API,") or _line_in_csv(text) in done)
        for path in self.folder.glob("comp/*/*.txt"):
            _keep_lines(path, done.__contains__)
        return done

    def record(self, line: str, outcome: Outcome) -> None:
        """Write the outcome of a line to all the files, and to the checkpoint last."""
        result = {"line": line, **{k: getattr(outcome, k) for k in ("verdict", "detail", "gradients", "seconds")}}
        self._files.write("log_inorder.log", log_entry(line, outcome))
        self._files.add(line, outcome)
        for row in (row for row in outcome.errors if "comp" in row):
            verdict = "paddle_bitwise" if row["max_abs_diff"] else "pass"
            self._files.write(f"comp/{row['comp']}/api_config_{verdict}.txt", line + "\n")
        self._files.write(_RESULTS, json.dumps(result) + "\n")
        self._files.write(self._verdict_file(outcome.verdict).name, line + "\n")
        self._files.write(_CHECKPOINT, line + "\n")

    def count_verdicts(self, lines: LineSet) -> tuple[Counter[str], int]:
        """Count the verdicts of these lines, and the lines that passed with their gradients compared."""
        counts = Counter[str](
            verdict for verdict in VERDICTS for line in _read(self._verdict_file(verdict)) if line in lines
        )
        passes = (text for text in _read(self.folder / _RESULTS) if '"verdict": "pass"' in text)
        return counts, sum('"gradients": true' in text and _line_in_result(text) in lines for text in passes)

    def close(self) -> None:
        self._files.close()
        os.close(self._lock)

    def _verdict_file(self, verdict: str) -> Path:
        return self.folder / f"api_config_{verdict}.txt"


def _read(path: Path) -> Iterator[str]:
    """Yield the lines of a file. Skip a last line without a newline, which a killed process left unfinished."""
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as file:
            yield from (line[:-1] for line in file if line.endswith("\n"))


def _keep_lines(path: Path, wanted: Callable[[str], bool]) -> None:
    """Rewrite a file so that it has only the wanted lines."""
    if path.exists():
        _write_lines(path, filter(wanted, _read(path)))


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


def _line_in_result(result: str) -> str:
    """Return the config line in a row of `results.jsonl`, or an empty string if the row is damaged."""
    try:
        return str(json.loads(result)["line"])
    except (ValueError, KeyError, TypeError):
        return ""


def _line_in_csv(row: str) -> str:
    """Return the config line in a row of a CSV table, or an empty string if the row has none."""
    return [*next(csv.reader([row]), []), "", ""][1]
