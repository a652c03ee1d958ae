"""Reads the keys of each case in a file, with `extends` and `defaults` merged in."""

from pathlib import Path
from typing import Any

from pytest_fluxperf.cases import document
from pytest_fluxperf.cases.document import Place, Table, Text, place_of
from pytest_fluxperf.cases.loading.validation import mapping_at, refuse_unknown_keys
from pytest_fluxperf.cases.schema import Settings
from pytest_fluxperf.wording import shown

CASE_KEYS = frozenset({*Settings.model_fields, "when", "matrix", "exclude", "extends"})
_LIST_KEYS = ("extends", "defaults", "cases")
_LONGEST_CHAIN = 50


def merge(base: Table, over: Table) -> Table:
    """Merge `over` into `base`. Mappings are merged key by key, and any other value is replaced."""
    merged = dict(base)
    for key, value in over.items():
        old = merged.get(key)
        merged[key] = merge(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    # The later file's key objects are kept, so that an error points at the line that won.
    keys = {key: key for key in over}
    return {keys.get(key, key): value for key, value in merged.items()}


def layered(base: Table, over: Table) -> Table:
    """Merge `over` into `base`. A key that `over` sets is no longer an axis of an inherited matrix."""
    axes = base.get("matrix")
    if isinstance(axes, dict):
        base = {**base, "matrix": {key: v for key, v in axes.items() if value_at(over, key) is None}}
    return merge(base, over)


def value_at(tree: Any, dotted: str) -> Any:
    """Return the value under a dotted key such as `params.lr`, or None."""
    for part in dotted.split("."):
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def read_cases(path: Path) -> list[tuple[Table, Place]]:
    """Return the keys of each case in a file, with the place where the case starts."""
    files = _Files()
    chain = (path.resolve(),)
    start = document.start_of(path)
    top = files.top(path)
    # An accelerate config may lie beside the cases that name it.
    if top.keys() & {"compute_environment", "distributed_type"} and not top.keys() & CASE_KEYS:
        return []
    shared = files.shared(top, start, chain)
    if "cases" not in top and "defaults" not in top:
        return [(shared, _first_line(top, start))]
    entries = top.get("cases")
    if not entries or not isinstance(entries, list):
        raise place_of(top, ("cases",), start).error(
            "expected a list 'cases:'; add one, or start the file's name with '_' if it is only inherited"
        )
    found, shared = [], _as_inherited(shared)
    for index, entry in enumerate(entries):
        place = _first_line(entry, place_of(top, ("cases", index), start))
        if not isinstance(entry, dict):
            raise place.error("a case must be a mapping; write '- name: ...'")
        found.append((layered(shared, files.extended(entry, place, chain)), place))
    return found


def _as_inherited(node: Any) -> Any:
    """Return a tree whose keys say that they were not written for one case."""
    if not isinstance(node, dict):
        return node
    return {
        Text.at(key, key.place._replace(inherited=True)) if isinstance(key, Text) else key: _as_inherited(value)
        for key, value in node.items()
    }


def _first_line(node: Any, default: Place) -> Place:
    return getattr(next(iter(node), None), "place", default) if isinstance(node, dict) else default


class _Files:
    """Reads each inherited file once, however many paths lead to it."""

    def __init__(self) -> None:
        self._parents: dict[Path, Table] = {}

    def top(self, path: Path) -> Table:
        top = document.read(path)
        if not isinstance(top, dict):
            fix = document.hint_for(top) if isinstance(top, str) else None
            raise document.start_of(path).error(
                "expected the keys of a case; "
                + (fix or "write 'network: ...', or start the file's name with '_' if it is no case file")
            )
        return top

    def shared(self, top: Table, start: Place, chain: tuple[Path, ...]) -> Table:
        """Return the keys that all the cases of a file have."""
        if "cases" not in top and "defaults" not in top:
            return self.extended(top, start, chain)
        if stray := next((key for key in top if key in CASE_KEYS and key not in _LIST_KEYS), None):
            raise place_of(top, (stray,), start).error(f"'{stray}' is beside 'cases'; move it under 'defaults'")
        refuse_unknown_keys(top, _LIST_KEYS, start)
        inherited = self.extended({key: top[key] for key in top if key == "extends"}, start, chain)
        return layered(inherited, self.extended(mapping_at(top, "defaults", start), start, chain))

    def extended(self, keys: Table, place: Place, chain: tuple[Path, ...]) -> Table:
        """Return `keys` merged over the files that its `extends` names."""
        refuse_unknown_keys(keys, CASE_KEYS, place)
        names = keys.get("extends") or []
        place = place_of(keys, ("extends",), place)
        inherited: Table = {}
        for name in names if isinstance(names, list) else [names]:
            if not isinstance(name, str) or "\0" in name:
                raise place.error("'extends' takes a file name, or a list of them")
            inherited = layered(inherited, self._parent(name, place, chain))
        return layered(inherited, {key: value for key, value in keys.items() if key != "extends"})

    def _parent(self, name: str, place: Place, chain: tuple[Path, ...]) -> Table:
        path = (place.folder / name.replace("\\", "/")).resolve()
        if path in chain or len(chain) > _LONGEST_CHAIN:
            route = " -> ".join(file.name for file in (*chain, path))
            raise place.error(f"'extends' makes a cycle ({route}); remove one of these links")
        if not path.is_file():
            raise place.error(f"cannot extend '{name}': there is no file {shown(path)}; correct the name")
        if path not in self._parents:
            top = self.top(path)
            if "cases" in top:
                raise place.error(f"cannot extend '{name}', which lists cases; move what is shared to a '_' file")
            self._parents[path] = _as_inherited(self.shared(top, document.start_of(path), (*chain, path)))
        return self._parents[path]
