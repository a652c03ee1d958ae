"""Writes and reads the output folder."""

import json
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from pytest_fluxperf.atomic import cannot_write, write_atomically, writing
from pytest_fluxperf.errors import FluxperfError, refuse_newer
from pytest_fluxperf.file_kinds import WEIGHT_SUFFIXES
from pytest_fluxperf.launch.command import LOG
from pytest_fluxperf.report.result import VERSION, Result
from pytest_fluxperf.wording import shown

RESULTS = "results.json"
RESULT = "result.json"
_FILES_OF_A_RESULT = {RESULT, LOG, "repro.sh", "parts"}


def new_output_folder(parent: Path) -> Path:
    """Create a folder that is named after the time. Two runs that start in the same second get one each."""
    name = time.strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            if not folder.exists():
                raise cannot_write(folder, error) from error
        else:
            break
    return folder


def clear_case_folder(folder: Path) -> None:
    """Empty a case's folder, so that the files of an earlier run cannot be read as this run's."""
    with writing(folder):
        if folder.is_dir() and (names := set(os.listdir(folder))):
            if not (names & _FILES_OF_A_RESULT or any(name.startswith("prepare-") for name in names)):
                raise FluxperfError(f"{shown(folder)} holds files that are no result; choose another output folder")
            shutil.rmtree(folder)
        folder.mkdir(parents=True, exist_ok=True)


def remove_weights(folder: Path) -> list[str]:
    """Delete the files of weights below the folder. Return their paths from there."""
    removed = []
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.endswith(WEIGHT_SUFFIXES):
                with suppress(OSError):
                    os.unlink(path := os.path.join(parent, name))
                    removed.append(os.path.relpath(path, folder))
    return sorted(removed)


def write_result(output: Path, result: Result) -> None:
    if result.folder:
        write_atomically(output / result.folder / RESULT, result.model_dump_json(indent=1) + "\n")


def write_results(output: Path, results: Iterable[Result]) -> None:
    """Write results.json, with one case on each line."""
    cases = ",\n".join(result.model_dump_json(exclude={"version", "plots", "candidate"}) for result in results)
    write_atomically(output / RESULTS, f'{{"version": {VERSION}, "cases": [\n{cases}\n]}}\n')


def read_results(output: Path) -> list[Result]:
    """Return a run's results with their candidates. After a killed run, return those of the finished cases."""
    if (output / RESULTS).exists():
        listed = [_result(output / RESULTS, case) for case in _read(output / RESULTS).get("cases", [])]
        files = ((result, output / (result.folder or "") / RESULT) for result in listed)
        return [_result(file, _read(file)) if result.folder and file.exists() else result for result, file in files]
    if not (found := read_case_results(output)):
        raise FluxperfError(f"{shown(output)} holds no results; name the output folder of one run")
    return found


def read_result(path: Path) -> Result:
    """Read one case's result.json."""
    return _result(path, _read(path))


def read_case_results(output: Path) -> list[Result]:
    """Return the results that are in the folders of the cases and their parts."""
    files = sorted([*output.glob(f"*/{RESULT}"), *output.glob(f"*/parts/*/{RESULT}")])
    return [_result(file, _read(file)) for file in files]


def _read(path: Path) -> dict[str, list[object]]:
    try:
        tree = json.loads(path.read_bytes())
    except OSError as error:
        raise FluxperfError(f"{shown(path)}: cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise _damaged(path, str(error)) from error
    if not isinstance(tree, dict) or not isinstance(tree.get("version"), int):
        raise _damaged(path, "it has no 'version'")
    refuse_newer(path, tree["version"], VERSION)
    if not isinstance(tree.get("cases", []), list):
        raise _damaged(path, "'cases' is no list")
    return tree


def _result(path: Path, tree: object) -> Result:
    try:
        result = Result.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    for folder in (result.folder or "", *(attempt.folder for attempt in result.attempts)):
        if os.path.isabs(folder) or ".." in Path(folder).parts:
            raise _damaged(path, f"the folder '{folder}' is outside the output folder")
    return result


def _damaged(path: Path, why: str) -> FluxperfError:
    fix = "delete it, and the cases' own files are read" if path.name == RESULTS else "run the case again"
    return FluxperfError(f"{shown(path)} is damaged ({why}); {fix}")
