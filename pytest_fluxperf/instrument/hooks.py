"""Puts hooks around a framework's functions, in such a way that an error in a hook never reaches the script."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Sized
from contextlib import suppress
from threading import get_ident
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .importing import when_imported

if TYPE_CHECKING:
    Hook = Generator[None, Any, None]
    """A running hook. It yields once, while the real function runs, and is then sent the result or `RAISED`.

    A hook that needs no result may return before it yields, or be a plain function.
    """

RAISED = object()
"""What a hook is sent if the real function has raised an exception."""


class Hooks:
    """The hooks on one framework. The first error in any of them turns them all off."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error, self._is_on = on_error, True
        self._busy_threads: set[int] = set()
        self.set_compiler: Callable[[Any], Any] = id
        """Sets the compiler that gets each Python frame, and returns the one before. It is off while a hook runs."""
        self.is_compiling: Callable[[], bool] = bool
        """Says whether a compiler is tracing the call. The hook is then left out, so that the graph stays the same."""

    def wrap(self, owner: Any, name: str, hook: Callable[..., Hook | None], unless: Sized = ()) -> None:
        """Run `hook` around each call of a module's function or a class's method, with the same arguments.

        While `unless` has an item, the hook is left out. That costs far less than a hook which returns at once.
        """
        if original := _without_hook(owner, name):
            setattr(owner, name, self.wrapped(original, hook, unless))

    def wrap_outermost(self, owner: Any, name: str, hook: Callable[..., None], running: list[None]) -> None:
        """Run `hook` before each call that is not inside another. `running` has an item while such a call lasts."""
        if original := _without_hook(owner, name):
            setattr(owner, name, self.wrapped_outermost(original, hook, running))

    def wrapped(
        self, original: Callable[..., Any], hook: Callable[..., Hook | None], unless: Sized = ()
    ) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            running = None if self.is_compiling() or unless else self.run(hook, args, kwargs)
            if running is None:
                return original(*args, **kwargs)
            result = RAISED
            try:
                result = original(*args, **kwargs)
                return result
            finally:
                # `next` takes the StopIteration with which the hook ends. Catching that in Python is far slower.
                self.run(next, (map(running.send, (result,)), None), {})

        wrapper._fluxperf_hook = True  # type: ignore[attr-defined]
        return wrapper

    def wrapped_outermost(
        self, original: Callable[..., Any], hook: Callable[..., None], running: list[None]
    ) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self.is_compiling() or running:
                return original(*args, **kwargs)
            self.run(hook, args, kwargs)
            try:
                running.append(None)
                return original(*args, **kwargs)
            finally:
                running.clear()

        wrapper._fluxperf_hook = True  # type: ignore[attr-defined]
        return wrapper

    def when_imported(self, name: str, function: Callable[[ModuleType], None]) -> None:
        """Call `function` with a module once it is imported. Only a hook, or a function given to `call`, may ask."""

        def call(module: ModuleType) -> None:
            if get_ident() in self._busy_threads:
                function(module)
            else:
                self.call(function, module)

        when_imported(name, call)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of the instrument, out of the compiler's sight. After an error, return None."""
        results: list[Any] = []
        self.run(lambda: results.append(function(*args)), (), {})
        return results[0] if results else None

    def run(self, hook: Callable[..., Hook | None], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hook | None:
        """Run a hook out of the compiler's sight. Return it if it has yielded, and so waits for a result."""
        # The instrument's own calls of the framework are not hooked.
        thread = get_ident()
        if not self._is_on or thread in self._busy_threads:
            return None
        self._busy_threads.add(thread)
        set_compiler = self.set_compiler
        compiler = set_compiler(None)
        try:
            running = hook(*args, **kwargs)
            return running if running is None or next(running, RAISED) is None else None
        except Exception as error:
            # A script's signal handler may raise its exception while a hook runs. That one belongs to the script.
            if _comes_from_a_signal_handler(error):
                raise
            self._is_on = False
            with suppress(Exception):
                self._on_error(error)
            return None
        finally:
            if compiler is not None:
                set_compiler(compiler)
            self._busy_threads.discard(thread)


def _without_hook(owner: Any, name: str) -> Any:
    """Return the function, unless it is missing or has a hook already, as an inherited method may."""
    function = getattr(owner, name, None)
    return None if hasattr(function, "_fluxperf_hook") else function


def _comes_from_a_signal_handler(error: Exception) -> bool:
    import signal
    import traceback

    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
