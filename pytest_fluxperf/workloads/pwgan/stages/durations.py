"""The stage that finds or fetches the durations file, which is published separately from the corpus."""

import shutil
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.program import run
from pytest_fluxperf.workloads.pwgan.stages.alignments import read_alignments
from pytest_fluxperf.workloads.pwgan.stages.source import is_url, source_parser, verified_file


def provide(source: str, checksum: str, corpus: Path, output: Path) -> None:
    """Check the durations file, and put it in `output` as `durations.txt`."""
    own = corpus / "durations.txt"
    if not source and not own.exists():
        raise FluxperfError("the corpus has no durations.txt; name the file or its URL (PWGAN_DURATIONS in the suite)")
    with verified_file(source or str(own.resolve()), checksum, output) as (path, name):
        print(f"{name} has the durations of {len(read_alignments(path, name))} clips")
        if is_url(source):
            shutil.copyfile(path, output / own.name)
        else:
            # Use a link, so that the next stage sees the correction when the user fixes a line that it refused.
            (output / own.name).symlink_to(path)


def main() -> None:
    parser = source_parser(__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="where to look if there is no source")
    arguments = parser.parse_args()
    provide(arguments.source, arguments.checksum, arguments.corpus, arguments.output)


if __name__ == "__main__":
    run(main)
