"""Makes a case file for each launch script that has none, and the summary that `fluxperf init --scripts` prints."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import yaml

from pytest_fluxperf.cases.loader import Loader, case_files
from pytest_fluxperf.cases.schema import Case, slug
from pytest_fluxperf.cli.common.project import Project
from pytest_fluxperf.cli.scripts.hazards import Hazard
from pytest_fluxperf.cli.scripts.reading import Reading, model_folder, read_launch_script
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import counted, first_few, shown

_KEY_ORDER = ("network", "name", "command", "cwd", "devices", "batch_size", "grad_accum", "precision", "instrument")
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@dataclass
class Conversion:
    readings: dict[Path, Reading] = field(default_factory=dict)
    """By the path of the new case file."""
    kept: list[Path] = field(default_factory=list)
    """The scripts that have a case already."""
    refused: list[str] = field(default_factory=list)
    """An error for each file that could not be read as a script."""

    @property
    def files(self) -> dict[Path, str]:
        return {path: _text(reading, path.parent) for path, reading in self.readings.items()}

    def summary(self) -> Iterator[str]:
        """Yield what the user has to know, with the warnings last."""
        if self.kept:
            yield f"kept the cases of {counted(len(self.kept), 'script')} as they are"
        if doubtful := {path: reading.doubts for path, reading in self.readings.items() if reading.doubts}:
            yield f"\nCould not tell all about {counted(len(doubtful), 'script')}. Each case file repeats its list."
            for path, doubts in doubtful.items():
                yield f"  {shown(self.readings[path].script)} -> {shown(path)}"
                yield from (f"    {key}: {doubt}" for key, doubt in doubts.items())
        places: dict[Hazard, dict[str, None]] = {}
        for reading in self.readings.values():
            for hazard, place in reading.hazards.items():
                places.setdefault(hazard, {})[place] = None
        for hazard, found in places.items():
            alone = " Its case is 'exclusive', so no other runs beside it." if hazard.needs_the_host else ""
            yield ""
            yield from (f"warning: {place} {hazard.does}" for place in found)
            yield f"  {hazard.fix}{alone}"
        words = (word for reading in self.readings.values() for word in reading.keys["command"])
        if variables := dict(re.findall(r"\$\{(\w+):-(?:\$\{(\w+))?", " ".join(words))):
            yield f"\nExport a variable for each network: {first_few(list(variables))}."
            shared = " or ".join(filter(None, dict.fromkeys(variables.values())))
            yield "Where one is not set, the script's own default is used" + (f", or else {shared}." if shared else ".")


def convert(patterns: Sequence[str], project: Project, cases: Path) -> Conversion:
    """Read the scripts that the patterns match. Nothing is written yet."""
    conversion, existing = Conversion(), list(_existing_cases(project, cases))
    covered = {path for case in existing for path in _scripts_of(case)}
    readings = []
    for script in _matches(patterns):
        if script.resolve() in covered:
            conversion.kept.append(script)
            continue
        try:
            readings.append(read_launch_script(script, project.root))
        except FluxperfError as error:
            conversion.refused.append(str(error))
    # Some file systems do not tell upper case from lower case.
    taken = {name.lower() for name in (*(case.id for case in existing), *(path.stem for path in cases.glob("*")))}
    for reading, name in zip(readings, _names(readings, taken), strict=True):
        reading.keys |= {} if name == reading.keys["network"] else {"name": name}
        conversion.readings[cases / f"{_id(reading, name)}.yaml"] = reading
    return conversion


def _matches(patterns: Sequence[str]) -> list[Path]:
    found: dict[Path, Path] = {}
    for pattern in patterns:
        names = [pattern] if os.path.isfile(pattern) else glob.glob(os.path.expanduser(pattern), recursive=True)
        if not (files := sorted(Path(os.path.abspath(name)) for name in names if os.path.isfile(name))):
            example = os.path.join(pattern, "**", "train*.sh") if os.path.isdir(pattern) else "models/**/train*.sh"
            raise FluxperfError(f"no file matches '{pattern}'; give a pattern from this folder, such as '{example}'")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _existing_cases(project: Project, cases: Path) -> Iterator[Case]:
    for path in case_files(cases, project.folders.not_cases()):
        yield from Loader("cpu").load(path)


def _scripts_of(case: Case) -> Iterator[Path]:
    """Yield the files that the first words of the case's command may name."""
    folder = case.origin.place.folder / (case.cwd or "")
    return ((folder / word).resolve() for word in (case.command or ())[:3])


def _id(reading: Reading, name: str) -> str:
    keys = {"batch_size": 1, "precision": "fp32", "devices": 1, **reading.keys}
    return f"{name}_bs{keys['batch_size']}_{keys['precision']}_{keys['devices']}p"


def _names(readings: Sequence[Reading], taken: set[str]) -> list[str]:
    """Return the shortest name for each script with which its id is unique.

    Where ids clash, all of their scripts get a longer name, so that no id hides which script it is.
    """
    choices = [_longer_names(reading) for reading in readings]
    names = [next(choice) for choice in choices]
    for turn in count():
        ids = [_id(reading, name).lower() for reading, name in zip(readings, names, strict=True)]
        uses, seen = Counter([*ids, *taken]), set(taken)
        if all(uses[one] == 1 for one in ids):
            break
        for at, one in enumerate(ids):
            # In the end, numbers are all that is left to tell them apart. The first script then keeps its name.
            if uses[one] > 1 and (turn < 8 or one in seen):
                names[at] = next(choices[at])
            seen.add(one)
    return names


def _longer_names(reading: Reading) -> Iterator[str]:
    """Yield the network, then with the script's kind, such as `full`, then with more and more of its folders."""
    network, model = reading.keys["network"], model_folder(reading.script)
    kind = re.sub(r"(?i)^(train|run)(_|$)|_?\d+p(?![a-z])", "", reading.script.stem)
    folders = [part for part in reversed(model.parts[1:]) if part.lower() != network.lower()]
    name = ""
    for parts in ([network], *([network, kind, *reversed(folders[:depth])] for depth in range(8))):
        yield (name := slug("_".join(filter(None, parts))).lstrip("._-")[:160] or "train")
    yield from (f"{name}_{number}" for number in count(2))


def _text(reading: Reading, cases: Path) -> str:
    keys = {**reading.keys, "cwd": os.path.relpath(reading.folder, cases).replace("${", "$${")}
    ordered = {key: keys[key] for key in _KEY_ORDER if key in keys} | keys
    text = yaml.dump(ordered, Dumper=_DUMPER, sort_keys=False, default_flow_style=None, allow_unicode=True, width=200)
    notes = [f"{key}: {doubt}" for key, doubt in reading.doubts.items()]
    notes += [f"warning: {place} {hazard.does}. {hazard.fix}" for hazard, place in reading.hazards.items()]
    return text + "".join(f"# {' '.join(note.split())}\n" for note in notes)
