"""Reads plotly.js from the plotly package, without importing that package."""

import base64
import gzip
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from pytest_fluxperf.errors import FluxperfError


class Library(NamedTuple):
    notice: str
    """Its version and licence."""
    packed: str


def packed() -> Library:
    """Return plotly.js, compressed and encoded for the page."""
    spec = find_spec("plotly")
    path = Path(spec.origin).parent / "package_data" / "plotly.min.js" if spec and spec.origin else None
    if path is None or not path.is_file():
        raise FluxperfError("plotly is not installed; run: pip install plotly")
    return _packed(path)


@cache
def _packed(path: Path) -> Library:
    source = path.read_bytes()
    notice = source[:500].partition(b"*/")[0].decode(errors="replace").replace("*", " ").lstrip("/")
    # The quickest level halves the page's size. Higher levels take over twice as long, and save only a seventh more.
    return Library(" ".join(notice.split()), base64.b64encode(gzip.compress(source, 1, mtime=0)).decode())
