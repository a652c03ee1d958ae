"""Finds a case of the working tree in a checkout, and leads its paths there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pytest_fluxperf.cases.document import Text
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.revisions.checkout import Checkout
from pytest_fluxperf.wording import shown

_KEYS_WITH_PATHS = ("command", "prepare", "after", "params", "env", "cwd", "python", "launcher", "logs", "reader")


@dataclass(frozen=True)
class Partner:
    """The case that a revision runs in place of one of the working tree."""

    case: Case
    note: str = ""
    """What is used, unless that is the revision's own case in the same file."""
    is_broken: bool = False


def find_partner(case: Case, loader: Loader, checkout: Checkout, name: str) -> Partner:
    """Return the revision's case with the same id, or else `case` itself. Messages call the revision `name`."""
    place, tree = case.origin.place, checkout.tree
    file = place.folder.absolute() / Path(place.label).name
    own = checkout.relocation.path(file.parent) / file.name
    if not own.is_relative_to(checkout.root):
        return Partner(case)
    error = None
    for path in [own, *(tree.root / other for other in _other_files(checkout, own))]:
        try:
            found = next((one for one in loader.load(path) if one.id == case.id), None) if path.is_file() else None
        except FluxperfError as problem:
            error = problem if path == own else error
            continue
        if found and found.origin.misfit:
            error = FluxperfError(found.origin.misfit)
        elif found:
            moved = f"at {name} the case is in {path.relative_to(tree.root)}, and that file is used for it"
            return Partner(_from_working_tree(found, loader, checkout), "" if path == own else moved)
    if error:
        reason = str(error).replace(f"{shown(checkout.root)}/", "").replace(f"{checkout.root}/", "")
        note = f"the case file does not load at {name} ({reason}), so both sides use the working tree's"
        return Partner(case, note, is_broken=True)
    return Partner(case, f"there is no case {case.id} at {name}, so both sides use the working tree's {shown(file)}")


def _from_working_tree(case: Case, loader: Loader, checkout: Checkout) -> Case:
    """Let the case's relative paths start in the working tree, since they may lead to an environment or out of it."""
    paths = {}
    for key in ("cwd", "python"):
        if isinstance(text := case.origin.written.get(key), Text):
            folder = Path(checkout.relocation.back(str(text.place.folder)))
            paths[key] = Text.at(text, text.place._replace(folder=folder))
    return loader.with_overrides(case, paths)


def _other_files(checkout: Checkout, own: Path) -> list[str]:
    """Return the files from which the case may have been moved. They differ from the working tree's."""
    tree, working_tree = checkout.tree, checkout.repository.tree()
    names = [name for name in tree.files if name.lower().endswith((".yaml", ".yml")) and tree.root / name != own]
    return sorted(
        name for name in names if Path(name).name[0] not in "_." and tree.read(name) != working_tree.read(name)
    )


def relocated(case: Case, checkout: Checkout) -> Case:
    """Return the case with every path that leads into the working tree replaced by one into the checkout."""
    relocation, place = checkout.relocation, case.origin.place
    update = {
        key: _with_text(getattr(case, key, None), relocation.text) for key in _KEYS_WITH_PATHS if hasattr(case, key)
    }
    if update["python"] and not checkout.tree.name_of(Path(update["python"])):
        # Only a script that stands in for the interpreter belongs to a revision.
        update["python"] = case.python
    folder = relocation.path(place.folder.absolute())
    for needed in (folder, Path(update["cwd"] or folder)):
        # The case may be new, and its folder with it.
        if needed.is_relative_to(checkout.root) and Path(relocation.back(str(needed))).is_dir():
            needed.mkdir(parents=True, exist_ok=True)
    launcher = update["launcher"]
    if launcher and launcher.config_file and not launcher.config_file.exists():
        # That file is a part of the case, which came from the working tree.
        update["launcher"] = case.launcher
    return case.model_copy(update={**update, "origin": replace(case.origin, place=place._replace(folder=folder))})


def _with_text(node: Any, change: Callable[[str], str]) -> Any:
    """Return a value of a case with `change` applied to each text and path in it."""
    if isinstance(node, str | Path):
        text = change(str(node))
        return node if text == str(node) else Path(text) if isinstance(node, Path) else text
    if isinstance(node, BaseModel):
        return node.model_copy(update={key: _with_text(getattr(node, key), change) for key in node.model_fields_set})
    if isinstance(node, dict):
        return {key: _with_text(value, change) for key, value in node.items()}
    return type(node)(_with_text(item, change) for item in node) if isinstance(node, list | tuple) else node
