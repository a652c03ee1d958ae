"""Fills in the HTML templates. All text is escaped, unless a template marks it as safe."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from pytest_fluxperf import wording
from pytest_fluxperf.report import overview, text
from pytest_fluxperf.report.history import findings

if TYPE_CHECKING:
    from jinja2 import Environment

_LONGEST_TEXT = 8000


def render(template: str, **values: object) -> str:
    """Return a page, which has its style and its script inside it."""
    script, style = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("page.js", "page.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _environment().get_template(template).render(style=style, script=script, script_digest=digest, **values)


def anchor(result_id: str) -> str:
    """Return the id of the element that shows a result."""
    return "case-" + quote(result_id, safe="", errors="replace").replace("%", "~")


@cache
def _environment() -> "Environment":
    # Only the process that writes the page pays for this import.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_shortened,
    )
    environment.globals.update(anchor=anchor, wording=wording, overview=overview, text=text, findings=findings)
    return environment


def _shortened(value: object) -> object:
    """Shorten plain text and remove its control characters, since a training program may have written it."""
    is_plain = isinstance(value, str) and not hasattr(value, "__html__")
    return overview.clipped(str(value), _LONGEST_TEXT) if is_plain else value
