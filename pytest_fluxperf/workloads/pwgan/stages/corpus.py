"""The stage that finds, or fetches and unpacks, a corpus in the Baker (BZNSYP) layout."""

import os
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.program import run
from pytest_fluxperf.workloads.pwgan.stages.archive import unpack
from pytest_fluxperf.workloads.pwgan.stages.source import is_url, local_path, source_parser, verified_file


def provide(source: str, checksum: str, output: Path) -> None:
    """Create a link `Wave` in `output`, and a link `durations.txt` if the corpus has that file."""
    if not source:
        raise FluxperfError("no corpus was named; give its folder, its archive or the archive's URL")
    if not is_url(source) and (folder := local_path(source)).is_dir():
        if checksum:
            raise FluxperfError(f"{folder} is a folder, which has no checksum; give none, or name the archive")
        waves = _find_wave_folder(folder, str(folder))
    else:
        folder = output / "unpacked"
        with verified_file(source, checksum, output) as (archive, name):
            unpack(archive, name, folder)
        waves = _find_wave_folder(folder, name)
    _link(waves, output)
    for durations in (waves.parent / "durations.txt", folder / "durations.txt"):
        if durations.is_file():
            _link(durations, output)
            break


def _link(target: Path, output: Path) -> None:
    # A link within the stage's folder is relative, so that it works wherever the cache is mounted.
    (output / target.name).symlink_to(os.path.relpath(target, output) if target.is_relative_to(output) else target)


def _find_wave_folder(folder: Path, name: str) -> Path:
    """Return the one folder named `Wave` in a corpus. Up to two folders may lie between them."""
    if folder.name == "Wave":
        return folder
    for pattern in ("Wave", "*/Wave", "*/*/Wave"):
        found = sorted(path for path in folder.glob(pattern) if path.is_dir() and "__MACOSX" not in path.parts)
        if len(found) > 1:
            raise FluxperfError(f"{name} holds {len(found)} folders named Wave; give the folder of one corpus")
        if found:
            return found[0]
    raise FluxperfError(f"{name} holds no folder named Wave; give a corpus with its clips at Wave/<id>.wav")


def main() -> None:
    arguments = source_parser(__doc__).parse_args()
    provide(arguments.source, arguments.checksum, arguments.output)


if __name__ == "__main__":
    run(main)
