"""Finds out which of the files that a side has loaded from outside its own tree stand for files of the project."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from pytest_fluxperf.revisions.repository import GitError, Repository
from pytest_fluxperf.revisions.tree import Tree, content_of

# A shorter text may be the same in two projects by chance.
_SHORTEST_PROOF = 200


class Copies:
    def __init__(self, repository: Repository, own: Tree, other: Tree, loaded: Mapping[Path, str]) -> None:
        """`loaded` has the name of the module, or "", for each file that the side has loaded."""
        self._repository, self._own, self._other, self._loaded = repository, own, other, loaded
        self._used_folders = {Path(name).parent for name in map(own.name_of, loaded) if name} - {Path()}
        self._by_text: dict[str, dict[bytes | None, list[str]]] = {}

    @cached_property
    def originals(self) -> dict[Path, list[str]]:
        """For each loaded file that is not the side's own, the files of the project that it is, or is a copy of."""
        return {path: self._originals(path, name) for path, name in self._loaded.items() if not self._own.name_of(path)}

    @cached_property
    def packages(self) -> dict[Path, Path]:
        """For the folder of each loaded package that is a copy, the folder of the original in the project."""
        packages: dict[Path, Path] = {}
        for path, names in self.originals.items():
            depth = self._loaded[path].count(".") - (path.name != "__init__.py")
            for name in map(Path, names):
                if 0 <= depth < min(len(name.parents), len(path.parents)) - 1:
                    packages.setdefault(path.parents[depth], name.parents[depth])
        return packages

    def _originals(self, path: Path, module: str) -> list[str]:
        trees = (self._own, self._other)
        for root in (self._other.root, self._repository.root):
            name = str(path.relative_to(root)) if path.is_relative_to(root) else ""
            if any(name in tree.files for tree in trees):
                return [name]
        if not any(tree.named(path.name) for tree in trees) or not (content := content_of(path) or b"").strip():
            return []
        if module in ("", "__main__") and not path.name.startswith("__"):
            namesakes = {name for tree in trees for name in tree.named(path.name)}
        else:
            namesakes = {name for tree in trees for name in tree.modules(module) if Path(name).name == path.name}
        equal = self._with_text(path.name, content)
        if namesakes:
            equal = [name for name in equal if name in namesakes]
        else:
            # A package may be installed under another name than its folder's. But if the side runs the modules around
            # the file, the project has only borrowed that file from the package.
            is_proof = len(content) > _SHORTEST_PROOF
            equal = [name for name in equal if is_proof and self._used_folders.isdisjoint(Path(name).parents)]
        if equal or not namesakes:
            # The project may have this text in several places, and one of them may be this side's version.
            return [name for name in equal if self._own.read(name) == content] or equal
        # Another package may have the same name. An older copy of ours is like ours, or git has seen it.
        alike = [name for name in namesakes if any(_are_alike(content, tree.read(name) or b"") for tree in trees)]
        return sorted(alike or (namesakes if self._is_known_to_git(path) else ()))

    def _with_text(self, file_name: str, text: bytes) -> list[str]:
        """Return the files of this name that have this text on either side."""
        if file_name not in self._by_text:
            found = self._by_text.setdefault(file_name, {})
            for tree in (self._own, self._other):
                for name in tree.named(file_name):
                    found.setdefault(tree.read(name), []).append(name)
        return self._by_text[file_name].get(text, [])

    def _is_known_to_git(self, path: Path) -> bool:
        try:
            self._repository.git("cat-file", "-e", self._repository.git("hash-object", "--no-filters", str(path)))
        except GitError:
            return False
        return True


def _are_alike(one: bytes, other: bytes) -> bool:
    """Return whether two files have at least half of their lines in common."""
    first, second = _lines(one.splitlines()), _lines(other.splitlines())
    return 2 * len(first & second) >= max(len(first), len(second), 1)


def _lines(lines: Iterable[bytes]) -> set[bytes]:
    # Short files of two projects may have the same licence in their comments, and little else.
    return {line for line in map(bytes.strip, lines) if line and not line.startswith(b"#")}
