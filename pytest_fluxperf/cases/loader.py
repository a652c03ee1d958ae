"""Reads a case file into cases: inherit, apply `when`, expand the matrix, override, check."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_fluxperf.accelerators import ACCELERATORS, Accelerator
from pytest_fluxperf.cases import document, values
from pytest_fluxperf.cases.document import Place, Table, Text, place_of
from pytest_fluxperf.cases.loading import matrix
from pytest_fluxperf.cases.loading.building import build_case
from pytest_fluxperf.cases.loading.inheritance import CASE_KEYS, layered, merge, read_cases, value_at
from pytest_fluxperf.cases.loading.validation import mapping_at, refuse_unknown_keys
from pytest_fluxperf.cases.schema import DEFINING_KEYS, ID_KEYS, Case, Settings
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.file_kinds import is_environment


def is_case_file(path: Path, root: Path, others: Iterable[Path]) -> bool:
    """Return whether `path` is a case file below `root`.

    `others` are the folders of the baselines, the results and the cache, which may also lie below `root`.
    """
    return path.suffix.lower() in (".yaml", ".yml") and may_hold_cases(path, root, others)


def may_hold_cases(path: Path, root: Path, others: Iterable[Path]) -> bool:
    """Return whether a file or a folder lies where case files are looked for."""
    if not path.is_relative_to(root):
        return False
    if any(path.is_relative_to(other) and not root.is_relative_to(other) for other in others):
        return False
    return not any(part.startswith(("_", ".")) for part in path.relative_to(root).parts or (path.name,))


def case_files(root: Path, others: Sequence[Path]) -> list[Path]:
    """Return the case files below `root`, in order. Like pytest, this does not search a Python environment."""
    below: list[Path] = []
    for parent, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not is_environment(Path(parent, name))]
        below += (Path(parent, name) for name in names)
    return sorted(path for path in ([root] if root.is_file() else below) if is_case_file(path, root, others))


def cases_below(root: Path, others: Sequence[Path]) -> dict[str, dict[Accelerator, Case]]:
    """Return every case below `root` by its id, in the form that it has on each accelerator where it runs."""
    files = case_files(root, others)
    found: dict[str, dict[Accelerator, Case]] = {}
    for accelerator in ACCELERATORS:
        seen: dict[str, Case] = {}
        for path in files:
            refuse_duplicates(Loader(accelerator).load(path), seen)
        for case in seen.values():
            if accelerator in case.accelerator:
                found.setdefault(case.id, {})[accelerator] = case
    return found


def refuse_duplicates(cases: Iterable[Case], seen: dict[str, Case]) -> None:
    """Add `cases` to `seen` by their ids, and raise an error if an id is there already."""
    for case in cases:
        first = seen.setdefault(case.id, case).origin
        if first is not case.origin:
            fix = "remove the repeated matrix value" if first.place == case.origin.place else "give one a 'name'"
            raise case.origin.place.error(f"duplicate case id '{case.id}', also at {first.place}; {fix}")


@dataclass(frozen=True)
class Loader:
    accelerator: Accelerator
    overrides: Table = field(default_factory=dict)
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)

    def load(self, path: Path) -> list[Case]:
        """Return the cases of one file."""
        entries = [(self._forms(keys, place), place) for keys, place in read_cases(path)]
        total = 0
        for forms, place in entries:
            total += max(matrix.count(matrix.axes_of(keys, place)) for keys in forms)
            if total > matrix.MAX_CASES:
                raise place_of(forms[0], ("matrix",), place).error(
                    f"the matrix makes more than {matrix.MAX_CASES:,} cases; list fewer values"
                )
        cases: list[Case] = []
        for (keys, *others), place in entries:
            cases += self._expand(keys, place)
            # A mistake under another accelerator's `when` is reported now, and not only when that accelerator runs.
            for other in others:
                next(self._expand(other, place), None)
        if self.overrides.keys() & {"batch_size", "precision", "devices"}:
            cases = _without_repeated_ids(cases)
        refuse_duplicates(cases, {})
        return cases

    def with_overrides(self, case: Case, overrides: Table) -> Case:
        """Return a case that is loaded already, under further overrides. They may change its id."""
        origin = case.origin
        redefined = [str(key) for key, value in overrides.items() if _redefines(key, value, origin.written, {})]
        written, keys = _with(origin.written, overrides, origin.place), dict.fromkeys([*origin.redefined, *redefined])
        return build_case(written, origin.place, origin.suffix, tuple(keys), self.environ)

    def _forms(self, keys: Table, place: Place) -> list[Table]:
        """Return the keys on this accelerator, followed by the keys on each other accelerator that `when` names."""
        when = mapping_at(keys, "when", place)
        base = {key: value for key, value in keys.items() if key != "when"}
        forms: dict[str, Table] = {}
        for written in when:
            name = values.keyword(written)
            if name not in ACCELERATORS:
                refuse_unknown_keys({written: None}, ACCELERATORS, place)
            extra = mapping_at(when, written, place)
            refuse_unknown_keys(extra, CASE_KEYS - {"when", "extends", "accelerator"}, place)
            forms[name] = layered(forms.get(name, base), extra)
        # A case that cannot run on this accelerator is listed as it is on its own.
        allowed = values.as_list(self.overrides.get("accelerator", base.get("accelerator")))
        names = [values.keyword(name) for name in allowed] if isinstance(allowed, list) else []
        own = self.accelerator if self.accelerator in names or not names else str(names[0])
        return [forms.pop(own, base), *forms.values()]

    def _expand(self, keys: Table, place: Place) -> Iterator[Case]:
        """Yield a case for each combination of the matrix that is not excluded."""
        axes = matrix.axes_of(keys, place)
        rules = matrix.exclusions_of(keys, axes, place)
        base = {key: value for key, value in keys.items() if key not in ("matrix", "exclude")}
        redefined = tuple(str(key) for key, value in self.overrides.items() if _redefines(key, value, base, axes))
        own_axes, axes = axes, {key: [self.overrides[key]] if key in self.overrides else v for key, v in axes.items()}
        if redefined and axes.keys() & self.overrides.keys():
            rules = []
        found = False
        for combination in matrix.combinations(axes):
            written = _with(base, {**combination, **self.overrides}, place)
            if any(_excludes(rule, written) for rule in rules):
                continue
            found, suffix = True, matrix.suffix(combination)
            try:
                yield build_case(written, place, suffix, redefined, self.environ)
            except FluxperfError as error:
                if not self.overrides:
                    raise
                # An override is meant for the cases that will be selected, and others may well refuse it.
                own = {key: own_axes[key][0] if key in self.overrides else value for key, value in combination.items()}
                case = build_case(_with(base, own, place), place, matrix.suffix(own), redefined, self.environ)
                yield case.model_copy(update={"origin": replace(case.origin, misfit=str(error))})
        if not found and not self.overrides:
            raise place_of(keys, ("exclude",), place).error("'exclude' leaves no case; remove a rule")


def _with(keys: Table, dotted: Table, place: Place) -> Table:
    for key, value in dotted.items():
        keys = merge(keys, matrix.nested(key, value, getattr(key, "place", place)))
    return keys


def _without_repeated_ids(cases: list[Case]) -> list[Case]:
    """Keep one of the cases that an override has given the same id: the file's own, or else the first."""
    own = {case.id for case in cases if not case.origin.overridden}
    first = {case.id: case for case in reversed(cases)}
    return [case for case in cases if not case.origin.overridden or (case.id not in own and first[case.id] is case)]


def _excludes(rule: Table, written: Table) -> bool:
    return all(
        any(matrix.same(key, value_at(written, key), v) for v in (value if isinstance(value, list) else [value]))
        for key, value in rule.items()
    )


def _redefines(key: str, value: object, base: Table, axes: dict[str, list[object]]) -> bool:
    """Return whether an override makes a case that the file does not describe."""
    if key not in axes and key.split(".")[0] not in (*ID_KEYS, *DEFINING_KEYS):
        return False
    written = value_at(base, key)
    # A default that is spelt out leaves the id as it is. It would still make a baseline stale.
    own = Settings.model_fields[key].default if written is None and key in ID_KEYS else written
    return not any(matrix.same(key, value, one) for one in axes.get(key, [own]))


def parse_overrides(arguments: Iterable[str], folder: Path, flag: str = "--fluxperf-set") -> Table:
    """Parse the values of `flag` into a table with dotted keys. Relative paths start at `folder`."""
    overrides: Table = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        key = key.strip()
        place = Place(f"{flag} {key}", 0, folder)
        if not equals or not all(key.split(".")):
            raise place.error("write KEY=VALUE, such as batch_size=4 or params.resolution=512")
        refuse_unknown_keys(matrix.nested(key, None, place), Settings.model_fields, place)
        # Only a list, a mapping, a quoted value or null is YAML. Anything else is text, colons and all.
        is_yaml = value.startswith(("[", "'", '"')) or value == "null" or (value[:1] == "{" and ":" in value)
        overrides[Text.at(key, place)] = document.parse(value, place) if is_yaml else Text.at(value, place)
    return overrides
