"""Checks, from the files that its processes loaded, that a side of a comparison has run its own code."""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_fluxperf.errors import Fault
from pytest_fluxperf.file_kinds import is_environment
from pytest_fluxperf.node_files import name_on_node
from pytest_fluxperf.revisions.copies import Copies
from pytest_fluxperf.revisions.reach import without_comments
from pytest_fluxperf.revisions.repository import Repository
from pytest_fluxperf.revisions.tree import BUILD_FILES, COMPILED_SOURCES, HEADERS, Tree, content_of, is_documentation
from pytest_fluxperf.wording import shown

_LIBRARY = re.compile(r"\.so(?:\.\d+)*$")
_COMPILER_FLAG = re.compile(rb"(?<![\w-])-[ODfm]\w[\w=+.-]*|\b(?:Release|RelWithDebInfo|Debug)\b|opt-level.*")
# The ways in which a command, or a script that it runs, starts Python without the instrument.
_ESCAPE = re.compile(
    r"""(
        (?:python[\d.]*\}?|sys\.executable)["',]*\s+["']?(?:-[uBbOqs]+["',]*\s+["']?)*-[uBbOqs]*[IES][uBbOqsIES]*\b
        | (?<![\w\[.])PYTHONPATH=(?!.*PYTHONPATH)\S*
        | (?:unset|env\s+-u)\s+PYTHONPATH | \benv\s+-i\b
    )""",
    re.VERBOSE,
)
_KEEP_THE_INSTRUMENT = """\
fluxperf follows imports through PYTHONPATH. Start Python 3.8 or later without -I, -E or -S, and not through a
container, sudo, ssh or 'env -i'. If a script sets PYTHONPATH, keep the old value: export PYTHONPATH=...:$PYTHONPATH"""


def file_name(node: int) -> str:
    """Return the name of the file in which the processes of the node with this rank list what they load."""
    return name_on_node("loaded-files.txt", node)


def read_loaded_files(folder: Path, nodes: int) -> dict[Path, str]:
    """Return the name of the module, or "", for each file that a run has loaded."""
    text = "".join(os.fsdecode(content_of(folder / file_name(node)) or b"") for node in range(nodes))
    entries = (line.partition("\t") for line in dict.fromkeys(text.split("\n")))
    return {Path(os.path.realpath(path)): name for name, _, path in entries if os.path.isabs(path) and "\0" not in path}


@dataclass(frozen=True)
class SideRun:
    """What is known about the code that one side has run."""

    name: str
    tree: Tree
    loaded: dict[Path, str]
    scripts: Sequence[tuple[str, str]] = ()
    """The name and the text of its command, and of each script that the command leads to."""
    programs: Sequence[Path] = ()
    """The files that its command and scripts name, among which may be a compiled program."""
    is_followed: bool = True
    """The process that trains is known to have listed what it loaded, since the instrument saw its steps."""


def find_shared_code(repository: Repository, ours: SideRun, theirs: SideRun) -> Fault | None:
    """Return an `undecided` fault if a side has run code that is not its own and differs, or if nobody can tell."""
    checks = [_Check(repository, theirs, ours), _Check(repository, ours, theirs)]
    for find in (_Check.foreign_files, _Check.shared_binaries, _Check.absolute_paths, _Check.unfollowed):
        for check in checks:
            if fault := next(find(check), None):
                return fault
    return None


class _Check:
    """The checks of one side. Each yields the faults that it finds."""

    def __init__(self, repository: Repository, side: SideRun, other: SideRun) -> None:
        self._repository, self._side, self._other = repository, side, other
        self._trees = (side.tree, other.tree)
        self._foreign = {path: module for path, module in side.loaded.items() if not side.tree.name_of(path)}
        self._copies = Copies(repository, side.tree, other.tree, side.loaded)

    def foreign_files(self) -> Iterator[Fault]:
        """Find a loaded file that stands for a file of the project, and is not this side's version of it."""
        side = self._side
        for path, names in self._copies.originals.items():
            for name in names:
                if self._differs(name) and content_of(path) != side.tree.read(name):
                    yield self._foreign_fault(name, path)
        for package, folder in self._copies.packages.items():
            # A package may read files that lie beside its modules, such as its default settings.
            for name in sorted({name for tree in self._trees for name in tree.below(tree.root / folder)}):
                path = package / Path(name).relative_to(folder)
                is_data = not name.endswith((".py", ".pyi", *COMPILED_SOURCES, *HEADERS)) and not is_documentation(name)
                if is_data and self._differs(name) and content_of(path) not in (None, side.tree.read(name)):
                    yield self._foreign_fault(name, path)
        for path, module in self._foreign.items():
            if path.suffix in (".egg", ".zip", ".whl", ".pyz") and path in self._other.loaded:
                top = module.partition(".")[0]
                folders = [Path(name).parent for name in side.tree.modules(top) if name.endswith("__init__.py")]
                names = [name for folder in folders for name in side.tree.below(side.tree.root / folder)]
                yield from (self._foreign_fault(name, path) for name in names if self._is_changed_code(name))

    def shared_binaries(self) -> Iterator[Fault]:
        """Find compiled code of the project that both sides have loaded, although its sources differ."""
        if not (changed := self._changed_compiled_sources):
            return
        others = {_identity(path) for path in (*self._other.loaded, *self._other.programs)}
        libraries = [path for path in self._foreign if _LIBRARY.search(path.name) and self._is_of_the_project(path)]
        programs = [path for path in self._side.programs if self._in_project(path) and _is_binary(path)]
        for path in (*libraries, *programs):
            if _identity(path) in others and (sources := self._built_from(path, changed)):
                yield Fault(
                    "undecided",
                    f"both sides loaded the same build of {path.name}, although {sources[0]} differs between them",
                    f"{self._side.name} loaded {shown(path)}\nBuild it in a 'prepare' stage, so that each side gets "
                    "its own: prepare: {build: python setup.py build_ext --inplace --force}",
                )

    def absolute_paths(self) -> Iterator[Fault]:
        """Find a script whose absolute path leads to a changed file of the working tree, such as a config file."""
        side, root = self._side, self._repository.root
        if side.tree.root == root:
            return
        trees = (side.tree, Tree(root, side.tree.files))
        loaded = {name for tree in trees for path in side.loaded if (name := tree.name_of(path))}
        scripts = [*side.scripts, *((name, os.fsdecode(side.tree.read(name) or b"")) for name in sorted(loaded))]
        texts = {script: without_comments(text) for script, text in scripts}
        all_text = "\n".join(texts.values())
        for script, text in texts.items():
            for path in re.findall(rf"{re.escape(str(root))}(?:/[\w./+-]*|(?![\w.+-]))", text):
                # In a folder, the files count that a script names. Its modules would be among the loaded files.
                below = [name for name in trees[1].below(Path(path)) if not name.endswith(".py")]
                for name in (trees[1].name_of(Path(path)), *(name for name in below if Path(name).name in all_text)):
                    is_foreign = name and not is_documentation(name) and side.tree.read(name) != trees[1].read(name)
                    if name and is_foreign and self._differs(name):
                        yield Fault(
                            "undecided",
                            f"{side.name} may have used the working tree's {name}, which differs between the sides",
                            f"{script} names {path}\nWrite that path relative to the script.",
                        )

    def unfollowed(self) -> Iterator[Fault]:
        """Find out whether the training may have run in a process whose imports were not followed."""
        side = self._side
        if side.is_followed:
            return
        found = {name: _ESCAPE.search(without_comments(text)) for name, text in side.scripts}
        escapes = [f"{name} has: {match[1]}" for name, match in found.items() if match]
        # Such a line may be in a branch that is not taken. It does no harm if all the scripts were seen to run.
        loaded = {path.name for path in side.loaded}
        followed = {name: Path(name).name in loaded for name, _ in side.scripts if name.endswith(".py")}
        if followed and all(followed.values()) and not any(map(found.get, followed)):
            return
        if not escapes and (any(followed.values()) if followed else side.loaded):
            return
        is_python = bool(escapes) or any(re.search(r"python|\.py\b|torchrun", text) for _, text in side.scripts)
        # A program that the scripts do not show may be anything. One that is all shell script imports nothing.
        if is_python or not any(name.endswith(".sh") for name, _ in side.scripts):
            changed = next(filter(self._is_changed_code, self._all_names), None)
            if changed := changed or next(iter(self._changed_compiled_sources), None):
                reason = escapes[0] if escapes else "Its training did not report what it imported."
                yield Fault(
                    "undecided",
                    f"cannot tell whether {side.name} ran its own code, and {changed} differs between the sides",
                    f"{reason}\n{_KEEP_THE_INSTRUMENT}",
                )

    @cached_property
    def _all_names(self) -> list[str]:
        return sorted(self._side.tree.files | self._other.tree.files)

    def _differs(self, name: str) -> bool:
        paths = [tree.root / name for tree in self._trees if name in tree.files and (tree.root / name).is_file()]
        return len(paths) == 1 or (len(paths) == 2 and not filecmp.cmp(paths[0], paths[1], shallow=False))

    def _is_changed_code(self, name: str) -> bool:
        return name.endswith(".py") and not is_documentation(name) and self._differs(name)

    def _foreign_fault(self, name: str, path: Path) -> Fault:
        root = self._repository.root
        if path == root / name or self._other.tree.name_of(path):
            fix = (
                "An absolute path or a link leads there. Look for it in sys.path, in a 'cd' or in PYTHONPATH in your "
                "scripts, and write it relative to the script."
            )
        elif self._in_project(path):
            fix = "That is a copy which git does not track. Import the original, or make the copy in a 'prepare' stage."
        else:
            fix = (
                f"That is a copy outside the project. Install the project with 'pip install -e' from {root}, "
                "or put its folder in the case's env.PYTHONPATH."
            )
        headline = f"both sides loaded one copy of {name}, which differs between them"
        if not any(one.name == path.name and content_of(one) == content_of(path) for one in self._other.loaded):
            headline = f"{self._side.name} did not load its own {name}, which differs between the sides"
        return Fault("undecided", headline, f"{self._side.name} loaded {path}\n{fix}")

    def _in_project(self, path: Path) -> bool:
        roots = (self._repository.root, *(tree.root for tree in self._trees))
        below = [folder for folder in path.parents if any(root in folder.parents for root in roots)]
        return any(map(path.is_relative_to, roots)) and not any(map(is_environment, below))

    @cached_property
    def _changed_compiled_sources(self) -> list[str]:
        def flags(tree: Tree, name: str) -> list[bytes]:
            return _COMPILER_FLAG.findall(tree.read(name) or b"")

        names = [name for name in self._all_names if not is_documentation(name)]
        sources = [name for name in names if name.endswith((*COMPILED_SOURCES, *HEADERS))]
        # Of a build file only the flags count, since it also changes with each new version number.
        builds = [name for name in names if sources and name.endswith(BUILD_FILES)]
        return [
            *filter(self._differs, sources),
            *(name for name in builds if flags(self._side.tree, name) != flags(self._other.tree, name)),
        ]

    def _is_of_the_project(self, library: Path) -> bool:
        if self._in_project(library) or any(map(library.is_relative_to, self._copies.packages)):
            return True
        # An extension may be installed alone, or in a package that has no other file to know it by.
        top = self._foreign[library].partition(".")[0] or library.name.partition(".")[0].removeprefix("lib")
        declared = rb"""(?:Extension\(\s*(?:name\s*=\s*)?|\bname\s*=\s*)["']%s["'.]|(?:library|module)\(\s*'?%s\b"""
        word = re.escape(os.fsencode(top))
        builds = (name for name in self._all_names if name.endswith((*BUILD_FILES, "pyproject.toml")))
        return any(re.search(declared % (word, word), self._side.tree.read(name) or b"") for name in builds)

    def _built_from(self, binary: Path, changed: Sequence[str]) -> list[str]:
        """Return those of the changed sources that the binary may have been built from."""
        content = content_of(binary) or b""
        if any(os.fsencode(path.name) + b"\0" in content for path in _libraries_near(binary)):
            # It links to another library of the project, which no process lists.
            return list(changed)
        plain = [name for name in self._all_names if name.endswith((".c", ".cc", ".cpp", ".cxx"))]
        # The compiler leaves the name of each source file in its output, unless that is stripped.
        named = {name for name in plain if os.fsencode(Path(name).name) + b"\0" in content}
        texts = b"".join(self._side.tree.read(name) or b"" for name in named)
        unrelated = {
            name for name in plain if named and name not in named and os.fsencode(Path(name).name) not in texts
        }
        return [name for name in changed if name not in unrelated or name not in self._side.tree.files]


def _identity(path: Path) -> tuple[str, int, int] | None:
    """Return what a file has in common with its copy in a checkout, and not with a new build."""
    try:
        status = path.stat()
    except OSError:
        return None
    return path.name, status.st_size, status.st_mtime_ns


def _libraries_near(binary: Path) -> list[Path]:
    patterns = ("lib*.so*", "lib*/lib*.so*", "../lib*/lib*.so*")
    return [path for pattern in patterns for path in binary.parent.glob(pattern) if path.name != binary.name]


def _is_binary(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False
