"""The stage that finds or fetches the durations file, which is published apart from the corpus."""

import shutil
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.program import run
from pytest_fluxperf.workloads.pwgan.stages.alignments import read_alignments
from pytest_fluxperf.workloads.pwgan.stages.source import is_url, obtained, source_parser


def provide(source: str, checksum: str, corpus: Path, output: Path) -> None:
    """Leaves `durations.txt` in `output`."""
    own = corpus / "durations.txt"
    if not source and not own.exists():
        raise FluxperfError("the corpus has no durations.txt; name the file or its URL (PWGAN_DURATIONS in the suite)")
    with obtained(source or str(own.resolve()), checksum, output) as (path, name):
        print(f"{name} has the durations of {len(read_alignments(path, name))} clips")
        if is_url(source):
            shutil.copyfile(path, output / own.name)
        else:
            # A link, so that the next stage reads the user's correction to a line that it has refused.
            (output / own.name).symlink_to(path)


def main() -> None:
    parser = source_parser(__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="where to look if there is no source")
    arguments = parser.parse_args()
    provide(arguments.source, arguments.checksum, arguments.corpus, arguments.output)


if __name__ == "__main__":
    run(main)
