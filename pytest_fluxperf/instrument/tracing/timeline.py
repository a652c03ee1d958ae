"""Cuts what a profiler recorded into steps, and each step into pieces that do not overlap.

A piece is one call of an outermost operator, one fetch of a batch, or the host code between two of those. So
`aten::linear` is a piece, and the `aten::addmm` inside it is not.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from .access import Span

MARKER = "fluxperf "
HOST_CODE, DATA_LOADING, COMMUNICATION = "host code", "data loading", "communication"
_OPAQUE = ("operator", "communication", "data")


class Piece(NamedTuple):
    name: str
    phase: str
    """`data loading`, `forward`, `backward`, `recomputation`, `optimizer` or `communication`."""
    module: str | None
    host: int
    device: int = 0
    calls: int = 0


class _Open(NamedTuple):
    """A span that has begun and not ended, and what the time inside it counts as."""

    end: float
    name: str = HOST_CODE
    phase: str = ""
    module: str | None = None
    is_opaque: bool = False


def marker_span(name: str, start: int, end: int, device: int = 0) -> Span:
    """Return the span for a marker of ours."""
    kind, _, module = name[len(MARKER) :].partition(" ")
    return Span(kind, module, start, end, device)


def steps_of(spans: Sequence[Span]) -> list[list[Piece]]:
    """Return the pieces of each step between the first and the last `step` marker."""
    ordered = sorted((span for span in spans if span.kind != "transfer"), key=lambda span: (span.start, -span.end))
    cutter = _Cutter([span for span in spans if span.kind == "transfer"])
    for span in ordered:
        cutter.take(span)
    return cutter.steps[1:]


class _Cutter:
    def __init__(self, transfers: Sequence[Span]) -> None:
        self.steps: list[list[Piece]] = []
        self._pieces: list[Piece] = []
        self._open = [_Open(float("inf"))]
        self._now = 0
        """The end of the last piece."""
        self._modules: dict[int, str | None] = {}
        """The module in which each operator ran, by its sequence number."""
        self._transfers = sorted(transfers, key=lambda span: span.end)
        self._transfer_ends = [span.end for span in self._transfers]

    def take(self, span: Span) -> None:
        while self._open[-1].end <= span.start:
            self._advance(int(self._open[-1].end))
            self._open.pop()
        outer = self._open[-1]
        # An autograd function of the script's own has a sequence number too, though it is no operator.
        if span.kind != "node" and span.sequence >= 0 and outer.phase != "backward":
            self._modules[span.sequence] = outer.module
        if span.kind == "step":
            self._advance(span.start)
            self._end_step()
        elif outer.is_opaque:
            if span.device:
                self._pieces[-1] = self._pieces[-1]._replace(device=self._pieces[-1].device + span.device)
        elif span.kind in _OPAQUE:
            self._add_call(span, outer)
        elif span.kind != "other" or span.device:
            self._advance(span.start)
            self._open.append(inner := self._inside(span, outer))
            if span.device:
                # A kernel that no operator launched, such as one that is written in Triton.
                name = span.name if span.kind in ("other", "node") else "compiled code"
                self._pieces.append(Piece(name, inner.phase, inner.module, 0, span.device, 1))

    def _add_call(self, span: Span, outer: _Open) -> None:
        self._advance(span.start)
        name = DATA_LOADING if span.kind == "data" else span.name
        phase = {"data": DATA_LOADING, "communication": COMMUNICATION}.get(span.kind, outer.phase)
        self._pieces.append(Piece(name, phase, outer.module, span.end - span.start, span.device, 1))
        self._open.append(_Open(span.end, outer.name, outer.phase, outer.module, is_opaque=True))
        self._now = span.end

    def _inside(self, span: Span, outer: _Open) -> _Open:
        inner = outer._replace(end=min(span.end, outer.end))
        if span.kind == "module":
            phase = {"": "forward", "backward": "recomputation"}.get(outer.phase, outer.phase)
            return inner._replace(name=HOST_CODE, phase=phase, module=span.name)
        if span.kind == "node":
            return inner._replace(phase="backward", module=self._modules.get(span.sequence))
        if span.kind == "compiled":
            return inner._replace(name="compiled code")
        return inner if span.kind == "other" else inner._replace(phase=span.kind)

    def _advance(self, moment: int) -> None:
        """Add the time since the last piece, as that of the span which is open."""
        start, outer = self._now, self._open[-1]
        if moment <= start:
            return
        self._now, waited = moment, 0
        # A wait for another thread's communication shows only as a gap in which that communication ends.
        if (index := bisect_right(self._transfer_ends, moment)) and (
            transfer := self._transfers[index - 1]
        ).end > start:
            waited = transfer.end - max(start, transfer.start)
            self._pieces.append(Piece(COMMUNICATION, COMMUNICATION, None, waited))
        self._pieces.append(Piece(outer.name, outer.phase, outer.module, moment - start - waited))

    def _end_step(self) -> None:
        pieces, self._pieces = self._pieces, []
        # What runs between the last update and the marker is the instrument itself.
        last = next((index for index in reversed(range(len(pieces))) if pieces[index].phase), None)
        if last is not None and pieces[last].phase == "optimizer":
            del pieces[last + 1 :]
        # The loop's own code, such as the loss or the clipping of gradients, belongs to what it leads up to.
        following = "optimizer"
        for index in reversed(range(len(pieces))):
            if not (phase := pieces[index].phase):
                pieces[index] = pieces[index]._replace(phase=following)
            elif phase != COMMUNICATION:
                following = "optimizer" if phase == "optimizer" else "forward"
        self.steps.append(pieces)
