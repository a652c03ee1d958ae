"""A file that the user names by path or by URL, with its checksum."""

import hashlib
import re
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError

_ALGORITHM_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}


def source_parser(description: str | None) -> ArgumentParser:
    """Return the argument parser for a stage that takes a source and a checksum."""
    parser = ArgumentParser(description=description)
    parser.add_argument("output", type=Path)
    parser.add_argument("--source", default="", help="a path, or an http or https URL")
    parser.add_argument("--checksum", default="", help="MD5, SHA-1, SHA-256 or SHA-512, in hexadecimal")
    return parser


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]*://", source))


def local_path(source: str) -> Path:
    path = Path(source).expanduser().absolute()
    if not path.exists():
        raise FluxperfError(f"there is no {path}; correct the path, which starts at the case file's folder if relative")
    return path


@contextmanager
def verified_file(source: str, checksum: str, output: Path) -> Iterator[tuple[Path, str]]:
    """Yield the path of the verified file, and its name for messages.

    A download is kept until it has been used or found to be wrong.
    """
    expected = _digits(checksum)
    if not is_url(source):
        path = local_path(source)
        _verify(path, str(path), expected)
        yield path, str(path)
        return
    from pytest_fluxperf.workloads.pwgan.stages import download

    # Download next to the stage's folder, because that folder is emptied after an interruption.
    path = output.absolute().with_name(f"download-{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    download.download(source, path)
    try:
        _verify(path, download.safe_url(source), expected)
        yield path, download.safe_url(source)
    except FluxperfError:
        download.discard(path)
        raise
    download.discard(path)


def _digits(checksum: str) -> str:
    """Return the hexadecimal digits of a checksum, without a prefix such as `sha256:`."""
    digits = re.sub(r"^(?:md5|sha-?\d+)[:=]\s*", "", checksum.strip().lower())
    if checksum.strip() and not (len(digits) in _ALGORITHM_BY_LENGTH and re.fullmatch("[0-9a-f]+", digits)):
        raise FluxperfError(f"'{checksum}' is no checksum; give an MD5, SHA-1, SHA-256 or SHA-512 in hexadecimal")
    return digits


def _verify(path: Path, name: str, expected: str) -> None:
    """Raise an error if the file does not have the expected checksum. If none is expected, print the file's own."""
    kind = _ALGORITHM_BY_LENGTH.get(len(expected), "sha256")
    digest = hashlib.new(kind, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    if not expected:
        print(f"no checksum was given for {name}; its {kind} is {digest.hexdigest()}")
    elif digest.hexdigest() != expected:
        raise FluxperfError(
            f"{name} has the {kind} {digest.hexdigest()}, not {expected}; correct the checksum, or get the file again"
        )
