"""The files of one side: those of a checkout, or those of the working tree."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cce", ".hip", ".pyx", ".rs", ".f90")
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".pxd", ".pxi")
BUILD_FILES = ("setup.py", "CMakeLists.txt", ".cmake", "Makefile", "meson.build", "Cargo.toml")


def is_documentation(name: str) -> bool:
    return name.endswith((".md", ".rst")) or name.startswith(("docs/", "doc/"))


def content_of(path: Path) -> bytes | None:
    """Return the bytes of a file, or None if there is no such file."""
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None


@dataclass(frozen=True)
class Tree:
    root: Path
    files: frozenset[str]
    """The paths of its own files, from `root`. Files that all sides share, such as ignored ones, are not among them."""

    def read(self, name: str) -> bytes | None:
        return content_of(self.root / name) if name in self.files else None

    def name_of(self, path: Path) -> str | None:
        """Return the path from `root` of one of its own files, or None for any other path."""
        name = str(path.relative_to(self.root)) if path.is_relative_to(self.root) else None
        return name if name in self.files else None

    def named(self, file_name: str) -> list[str]:
        """Return the files that have this name, in whichever folder. `a/__init__.py` counts as a name too."""
        return self._by_file_name.get(file_name, [])

    def modules(self, module: str) -> Iterator[str]:
        """Yield the files that `import module` may load, if the right folder is on `sys.path`."""
        path = module.replace(".", "/")
        last = path.rpartition("/")[2]
        for suffix in (".py", "/__init__.py"):
            yield from (name for name in self.named(last + suffix) if f"/{name}".endswith(f"/{path}{suffix}"))

    def below(self, folder: Path) -> list[str]:
        if not folder.is_relative_to(self.root):
            return []
        prefix = "".join(f"{part}/" for part in folder.relative_to(self.root).parts)
        return sorted(name for name in self.files if name.startswith(prefix))

    @cached_property
    def _by_file_name(self) -> Mapping[str, list[str]]:
        found = defaultdict(list)
        for name in sorted(self.files):
            parts = name.split("/")
            found[parts[-1]].append(name)
            if parts[1:] and parts[-1] == "__init__.py":
                found["/".join(parts[-2:])].append(name)
        return found
