"""What tracing asks of a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ..hooks import Hooks


class Span(NamedTuple):
    """Something that the profiler recorded on the host. The times are in nanoseconds."""

    kind: str
    """One of:

    - `step`, `module`, `backward` or `optimizer`: a marker of ours;
    - `data`: a data loader makes a batch;
    - `operator` or `communication`;
    - `transfer`: communication on a thread of its own;
    - `node`: the backward pass of one operator;
    - `compiled`: a compiled graph;
    - `other`: anything else, such as a marker of the script.
    """
    name: str
    start: int
    end: int
    device: int = 0
    """The time of the kernels that it launched itself."""
    sequence: int = -1
    """The number that an operator shares with its node."""


class Profiler(Protocol):
    """A profiler that is running."""

    def marker(self, name: str) -> AbstractContextManager[Any]: ...

    def stop(self) -> None: ...

    def spans(self) -> list[Span]:
        """Write the profiler's own file, and return what it has recorded."""


class Access(Protocol):
    """A tensor must also have `shape`, `dtype`, `reshape`, slices, products, `sum`, `max`, `abs` and `tolist`."""

    name: str
    module_class: type

    def rank(self) -> int: ...

    def wrap_backward(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        """Put the hook around each backward pass. Its first argument is the loss, or a list of losses."""

    def wrap_loaders(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        """Put the hook around each fetch of a batch."""

    def wrap_profilers(self, hooks: Hooks, hook: Callable[..., Any]) -> None:
        """Put the hook around the making of a profiler."""

    def when_compiler_is_imported(self, hooks: Hooks, function: Callable[[Any], None]) -> None: ...

    def start_profiler(self, stem: str) -> Profiler:
        """Start a profiler whose own file has a path that starts with `stem`."""

    def is_running_eagerly(self) -> bool:
        """Return whether operators run now, and are not being captured into a graph."""

    def computes_gradients(self) -> bool: ...

    def children(self, module: Any) -> Iterable[tuple[str, Any]]: ...

    def wrapped_module(self, module: Any) -> Any:
        """Return the module inside a wrapper, such as that of data parallelism, or else None."""

    def own_weights(self, module: Any) -> Iterable[tuple[str, Any]]:
        """Return the module's parameters and buffers, without those of its children."""

    def is_tensor(self, value: Any) -> bool: ...

    def has_history(self, tensor: Any) -> bool:
        """Return whether the tensor was computed from trained weights."""

    def wants_gradient(self, tensor: Any) -> bool: ...

    def gradient(self, weight: Any) -> Any: ...

    def values(self, tensor: Any) -> Any:
        """Return this rank's part of the tensor without its history, or None if it has no values to read."""

    def reading(self) -> AbstractContextManager[Any]:
        """Return a block whose operators the script's modes, such as mixed precision, do not see."""

    def as_float(self, tensor: Any) -> Any:
        """Return the tensor in float32, with all values below -1e9 raised to that. A mask has such values."""

    def constant(self, values: Sequence[float], like: Any) -> Any:
        """Return a float32 tensor on the device of `like`."""

    def follow_gradients(
        self, tensors: Sequence[Any], maker: str | None, user: str | None, note: Callable[[str | None, Any], None]
    ) -> None:
        """Have `note` called in the backward pass with each gradient that leaves a module, and with that module.

        The tensors pass from the code of the module `maker` to that of the module `user`.
        """

    def trained_weights(self, optimizer: Any) -> list[Any]: ...

    def optimizer_settings(self, optimizer: Any) -> list[dict[str, Any]]:
        """Return the settings of each of the optimizer's groups."""

    def flags(self) -> dict[str, Any]:
        """Return the settings that hold for the whole process, and for mixed precision at this moment."""
