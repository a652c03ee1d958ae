"""The files of a `log_dir`.

A line's records are written first and its checkpoint entry last, so the checkpoint says what is done. A run that
resumes drops whatever else the files hold.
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


class Ledger:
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

    def claim(self, facts: dict[str, Any], retest: bool) -> None:
        """Verdicts from other settings, or from another Paddle, must not pass for this run's."""
        path = self.folder / _RUN
        try:
            earlier = json.loads(path.read_bytes()) if path.exists() else {"version": _VERSION}
            version = earlier["version"]
        except (ValueError, KeyError, TypeError) as error:
            raise FluxperfError(f"{path} is damaged; delete it to resume all the same") from error
        if version != _VERSION:
            raise FluxperfError(f"{path} has the format {version}, which a later fluxperf wrote; upgrade this one")
        changed = [k for k in facts if k in earlier and earlier[k] != facts[k] and (k == "mode" or not retest)]
        if changed and (self.folder / _CHECKPOINT).exists():
            listed = ", ".join(f"{name}={earlier[name]}" for name in changed)
            raise FluxperfError(f"{self.folder} holds the results of a run with {listed}; name another --log_dir")
        write_atomically(path, json.dumps({"version": _VERSION, **facts}, indent=1))

    def reopen(self, verdicts: list[str]) -> LineSet:
        """Takes the lines with these verdicts off the checkpoint. An unfinished retest goes on where it stopped."""
        heading, earlier = "# " + ",".join(verdicts), _lines(self._pending)
        resumed = next(earlier, None) == heading
        lines = LineSet(earlier)
        if not resumed:
            fresh = LineSet(line for verdict in verdicts for line in _lines(self._file(verdict)))
            lines.update(fresh)
            # Their verdict files stay until `done`, so after a kill in between this finds the same lines.
            _keep(self.folder / _CHECKPOINT, lambda line: line not in fresh)
            _replace(self._pending, (line for part in ([heading], lines) for line in part))
        return lines

    def finish_retest(self) -> None:
        self._pending.unlink(missing_ok=True)

    def done(self) -> LineSet:
        """The lines with both a checkpoint entry and a verdict. Afterwards the files hold those alone."""
        checked, done = LineSet(_lines(self.folder / _CHECKPOINT)), LineSet()
        for verdict in reversed(VERDICTS):
            _keep(self._file(verdict), lambda line: line in checked and done.add(line))
        _keep(self.folder / _CHECKPOINT, done.__contains__)
        _keep(self.folder / _RESULTS, lambda text: _line_of(text) in done)
        csv.field_size_limit(2**30)
        for name in TABLES:
            _keep(self.folder / name, lambda text: text.startswith("API,") or _cell(text) in done)
        for path in self.folder.glob("comp/*/*.txt"):
            _keep(path, done.__contains__)
        return done

    def record(self, line: str, outcome: Outcome) -> None:
        result = {"line": line, **{k: getattr(outcome, k) for k in ("verdict", "detail", "gradients", "seconds")}}
        self._files.write("log_inorder.log", log_entry(line, outcome))
        self._files.add(line, outcome)
        for row in (row for row in outcome.errors if "comp" in row):
            verdict = "paddle_bitwise" if row["max_abs_diff"] else "pass"
            self._files.write(f"comp/{row['comp']}/api_config_{verdict}.txt", line + "\n")
        self._files.write(_RESULTS, json.dumps(result) + "\n")
        self._files.write(self._file(outcome.verdict).name, line + "\n")
        self._files.write(_CHECKPOINT, line + "\n")

    def tally(self, lines: LineSet) -> tuple[Counter[str], int]:
        """The verdicts of these lines, and how many passed with their gradients compared."""
        counts = Counter[str](verdict for verdict in VERDICTS for line in _lines(self._file(verdict)) if line in lines)
        passes = (text for text in _lines(self.folder / _RESULTS) if '"verdict": "pass"' in text)
        return counts, sum('"gradients": true' in text and _line_of(text) in lines for text in passes)

    def close(self) -> None:
        self._files.close()
        os.close(self._lock)

    def _file(self, verdict: str) -> Path:
        return self.folder / f"api_config_{verdict}.txt"


def _lines(path: Path) -> Iterator[str]:
    """A last line without its end was torn by a kill, and does not count."""
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as file:
            yield from (line[:-1] for line in file if line.endswith("\n"))


def _keep(path: Path, wanted: Callable[[str], bool]) -> None:
    if path.exists():
        _replace(path, filter(wanted, _lines(path)))


def _replace(path: Path, lines: Iterable[str]) -> None:
    draft = path.with_name(f".{path.name}.tmp")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in lines)
        draft.replace(path)
        if not path.stat().st_size and path.name != _CHECKPOINT:
            path.unlink()
    except OSError as error:
        raise cannot_write(path, error) from error


def _line_of(result: str) -> str:
    try:
        return str(json.loads(result)["line"])
    except (ValueError, KeyError, TypeError):
        return ""


def _cell(row: str) -> str:
    return [*next(csv.reader([row]), []), "", ""][1]
