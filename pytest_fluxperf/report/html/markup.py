"""Builds HTML in which all text is escaped, unless it is markup that was built here."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias
from urllib.parse import quote

from pytest_fluxperf.report.overview import clipped

_LONGEST_TEXT = 8000


class Markup(str):
    __slots__ = ()


Content: TypeAlias = str | Iterable["Content"] | None


def tag(name: str, *content: Content, **attributes: str | bool | None) -> Markup:
    """`name` may carry classes, as in `span.chip.failed`."""
    name, *classes = name.split(".")
    pairs = {"class": " ".join(filter(None, classes)), **attributes}.items()
    written = "".join(
        f" {key.replace('_', '-')}" + ("" if value is True else f'="{escape(value)}"') for key, value in pairs if value
    )
    return Markup(f"<{name}{written}>{_rendered(content)}</{name}>")


def grid(heading: Sequence[str], rows: Iterable[Markup], align: str) -> Markup | None:
    """A table, if it has rows. `align` has `<` or `>` for each column."""
    body = list(rows)
    head = tag("tr", (tag(_aligned("th", side), cell) for cell, side in zip(heading, align, strict=True)))
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", body))) if body else None


def row(cells: Sequence[Content], align: str, kind: str = "") -> Markup:
    return tag(f"tr.{kind}", (tag(_aligned("td", side), cell) for cell, side in zip(cells, align, strict=True)))


def chart(kind: str, caption: Content, data: object) -> Markup:
    """page.js draws it once it comes into view."""
    written = json.dumps(data, separators=(",", ":"))
    return tag("figure", tag("figcaption", caption), tag("div.chart", data_kind=kind, data_values=written))


def anchor(result_id: str) -> str:
    return "case-" + quote(result_id, safe="", errors="replace").replace("%", "~")


def link(result_id: str) -> Markup:
    return tag("a.id", result_id, href=f"#{anchor(result_id)}")


def _aligned(name: str, side: str) -> str:
    return f"{name}.number" if side == ">" else name


def _rendered(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return escape(clipped(content, _LONGEST_TEXT), quote=False)
    return "".join(map(_rendered, content or ()))
