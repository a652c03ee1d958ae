"""Finds the files of a project that a command may use, by reading its scripts and their imports."""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from pytest_fluxperf.revisions.tree import BUILD_FILES, COMPILED_SOURCES, HEADERS, Tree, is_documentation

_WORD = re.compile(r"[\w./+-]+")
_COMMENT = re.compile(r"(?m)(?:^|[ \t])#.*")
_COMPILERS = {"setup.py", "make", "cmake", "ninja", "meson", "cargo", "maturin", "cythonize"}
_COMPILERS |= {"cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc", "bisheng"}
_INSTALLERS = {"install", "wheel", "build", "bdist_wheel", "cp", "rsync"}


def reached_files(argv: Sequence[str], cwd: Path, tree: Tree, *, imports: bool = True) -> list[str]:
    """Return the files that the command names, those that its shell scripts name, and the modules that they import.

    In doubt a file counts. A build takes in all compiled sources, and an installation all of the folder that it names.
    """
    found: dict[str, None] = {}
    pending = list(_named(argv, cwd, tree))
    while pending:
        if (name := pending.pop()) in found:
            continue
        found[name] = None
        if name.endswith((".sh", ".bash")):
            pending += _named([without_comments(os.fsdecode(tree.read(name) or b""))], cwd, tree)
        elif name.endswith(".py") and imports:
            pending += _imported(name, tree)
    return sorted(found)


def without_comments(script: str) -> str:
    return _COMMENT.sub("", script)


def words_of(texts: Sequence[str]) -> list[str]:
    """Return all that may be a path in the words of a command, or in the text of a shell script."""
    whole = [text for text in texts if not _WORD.fullmatch(text)]
    return [*whole, *(word for text in texts for word in _WORD.findall(text))]


def _named(texts: Sequence[str], cwd: Path, tree: Tree) -> Iterator[str]:
    words = words_of(texts)
    programs = {word.rpartition("/")[2] for word in words}
    installs = bool(programs & _INSTALLERS)
    if programs & _COMPILERS:
        yield from (name for name in tree.files if name.endswith((*COMPILED_SOURCES, *HEADERS, *BUILD_FILES)))
    for before, word in pairwise(["", *words, *(["."] if installs and "setup.py" in programs else [])]):
        path = Path(os.path.normpath(cwd / word))
        if before == "-m":
            yield from _modules(f"{word}.__main__", tree)
        elif name := tree.name_of(path):
            yield name
        elif os.path.isdir(path):
            # The folder in which a command runs holds all the project, of which it reads little.
            if (installs or not cwd.is_relative_to(path)) and ("/" in word or installs):
                yield from (name for name in tree.below(path) if not is_documentation(name))
        elif "." in path.name and not os.path.exists(path):
            # A script may change its folder, or start a path with a variable.
            yield from tree.named(path.name)


def _modules(module: str, tree: Tree) -> Iterator[str]:
    """Yield the files of a module and of the packages above it."""
    parts = module.split(".")
    for end in range(len(parts)):
        for name in tree.modules(".".join(parts[: end + 1])):
            # A folder that is itself a package is hardly ever on `sys.path`.
            top = Path(name).parents[end + name.endswith("/__init__.py")]
            if not top.parts or f"{top}/__init__.py" not in tree.files:
                yield name


def _imported(name: str, tree: Tree) -> Iterator[str]:
    for level, module in _imports_in(tree.read(name) or b""):
        parts = module.split(".")
        folder = os.path.join(os.path.dirname(name), "../" * max(level - 1, 0))
        beside = (os.path.normpath(os.path.join(folder, *parts[: end + 1])) for end in range(len(parts)))
        yield from (one for path in beside for one in (f"{path}.py", f"{path}/__init__.py") if one in tree.files)
        yield from () if level else _modules(module, tree)


@lru_cache(maxsize=4096)
def _imports_in(source: bytes) -> set[tuple[int, str]]:
    """Return the number of leading dots and the name of all that a module imports, which may be a function too."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return set()
    found = {(0, alias.name) for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            found |= {(node.level, ".".join(filter(None, (node.module, alias.name)))) for alias in node.names}
    return found
