"""Says what is traced at which step, and writes each part to this rank's file as one line of JSON.

The numbers and the time have hooks of their own, so an error in one part leaves the other, and the instrument, alone.
"""

from __future__ import annotations

import atexit
import json
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..hooks import Hooks
from ..recorder import Recorder
from .access import Access
from .names import Names
from .non_finite import NonFinite
from .numbers import Numbers
from .observer import ModuleObserver
from .timing import Timing

if TYPE_CHECKING:
    from ..hooks import Hook

# The profiler writes 40 MB for each step of FLUX, which has 14,000 events.
_EVENTS_OF_A_DEEP_MODEL, _TIME_STEPS_OF_A_DEEP_MODEL = 5000, 6


class TracePlan(NamedTuple):
    folder: str
    number_steps: int = 3
    """The first steps, which get fingerprints. The step after them is the profiler's warm-up."""
    time_steps: int = 12
    finds_non_finite: bool = False
    """Go on until the loss or the weights are not finite, and measure no time."""


def file_name(rank: int) -> str:
    return f"rank{rank}.jsonl"


class Tracer:
    def __init__(self, access: Access, recorder: Recorder, plan: TracePlan) -> None:
        self._access, self._recorder, self._plan = access, recorder, plan
        self._number_hooks = Hooks(partial(self._note_error, "numbers"))
        self._time_hooks = Hooks(partial(self._note_error, "time"))
        self._own_hooks = Hooks(partial(self._note_error, "steps"))
        self._reset()

    def install(self) -> None:
        """Put the hooks in place. They stay for good, since a compiler would compile again if they went."""
        access, recorder, hooks = self._access, self._recorder, self._own_hooks
        hooks.call(access.when_compiler_is_imported, hooks, self._hide_from_compiler)
        hooks.call(access.wrap_profilers, hooks, self._give_way_to_profiler)
        calls: Any = access.module_class
        calls.__call__ = hooks.wrapped(calls.__call__, self._call)
        hooks.call(access.wrap_backward, hooks, partial(self._forward_to, "backward"))
        hooks.call(access.wrap_loaders, hooks, self._fetch)
        recorder.before_update.append(partial(hooks.call, self._before_update))
        recorder.after_update.append(partial(hooks.call, self._after_update))
        recorder.after_step.append(partial(hooks.call, self._end_step))
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Start afresh. A forked child may train too, and must not write its parent's trace."""
        access = self._access
        self._names = Names(access)
        self._numbers, self._non_finite = Numbers(access), NonFinite(access)
        self._observer = ModuleObserver(access, self._number_hooks, self._names)
        self._observer.listeners = [self._numbers, self._non_finite]
        self._timing: Timing | None = None
        self._settings: dict[str, Any] = {}
        self._optimizers: dict[int, int] = {}
        self._step, self._rank = 1, 0
        self._has_started = self._is_done = self._script_has_profiler = False

    def _hide_from_compiler(self, compiler: Any) -> None:
        known = self._recorder.hooks
        for hooks in (self._own_hooks, self._number_hooks, self._time_hooks):
            hooks.is_compiling, hooks.set_compiler = known.is_compiling, known.set_compiler

    def _call(self, module: Any, /, *args: Any, **kwargs: Any) -> Hook | None:
        if self._is_done or not self._access.is_running_eagerly():
            return None
        # Another thread loads data or runs a replica, unless it is the one that does the backward pass on a GPU.
        thread = threading.current_thread()
        if thread is not threading.main_thread() and not isinstance(thread, threading._DummyThread):
            return None
        if not self._has_started:
            self._start()
        return self._forward_to("call", module, *args, **kwargs)

    def _fetch(self, *args: Any, **kwargs: Any) -> Hook | None:
        is_wanted = self._observer.listeners and threading.current_thread() is threading.main_thread()
        return _guarded(self._number_hooks, self._observer.fetch, args, kwargs) if is_wanted else None

    def _forward_to(self, method: str, /, *args: Any, **kwargs: Any) -> Hook | None:
        """Hand a call to the part that is being taken."""
        if self._timing:
            return _guarded(self._time_hooks, getattr(self._timing, method), args, kwargs)
        if self._observer.listeners and self._access.is_running_eagerly():
            return _guarded(self._number_hooks, getattr(self._observer, method), args, kwargs)
        return None

    def _start(self) -> None:
        self._has_started = True
        # This is registered late, so that it runs before the framework shuts its device down.
        atexit.register(self._own_hooks.call, self._finish)
        # multiprocessing ends a forked process with `os._exit`, which skips `atexit`.
        os._exit = self._own_hooks.wrapped(os._exit, self._finish)

    def _before_update(self, optimizer: Any) -> None:
        if self._is_done:
            return
        if not self._has_started:
            self._start()
        self._number_hooks.call(self._note_settings, optimizer)
        self._forward_to("before_update", optimizer)

    def _after_update(self, optimizer: Any) -> None:
        self._forward_to("after_update", optimizer)

    def _note_settings(self, optimizer: Any) -> None:
        number = self._optimizers.setdefault(id(optimizer), len(self._optimizers))
        label = f"optimizer {number + 1}" if number else "optimizer"
        self._settings[label] = type(optimizer).__name__
        groups = self._access.optimizer_settings(optimizer)
        # Some scripts have a group for each tensor.
        for index, group in enumerate(groups[:8]):
            for name, value in group.items():
                if self._observer.listeners and self._access.is_tensor(value) and value.ndim == 0:
                    value = float(value)
                if _is_plain(value):
                    self._settings[f"{label}, group {index + 1}: {name}" if index else f"{label}: {name}"] = value

    def _end_step(self, step: int) -> None:
        if self._is_done:
            return
        plan, self._step = self._plan, step + 1
        if step == 1:
            self._rank = self._access.rank()
            self._settings.update(self._observer.flags)
            if len(self._numbers.events) > _EVENTS_OF_A_DEEP_MODEL:
                plan = self._plan = plan._replace(time_steps=min(plan.time_steps, _TIME_STEPS_OF_A_DEEP_MODEL))
        if step <= plan.number_steps + 1 + plan.time_steps:
            self._write(step=step, settings=self._settings, events=self._numbers.events)
        self._settings = {}
        if self._non_finite.has_done_harm:
            self._write(non_finite={"step": step, **(self._non_finite.origin or {})})
            self._observer.listeners = []
        self._numbers.start_step()
        self._non_finite.start_step()
        if step >= plan.number_steps and self._observer.listeners:
            # The old one holds weights that the script may want to free.
            self._numbers = Numbers(self._access)
            self._observer.listeners = [self._non_finite] if plan.finds_non_finite else []
        if plan.finds_non_finite:
            if not self._observer.listeners:
                self._finish()
        else:
            self._time_hooks.call(self._time_step, step)
            if step > plan.number_steps + plan.time_steps or (step >= plan.number_steps and not self._timing):
                self._finish()

    def _time_step(self, step: int) -> None:
        if self._timing:
            self._timing.end_step()
        elif step == self._plan.number_steps and self._script_has_profiler:
            self._write(problem="the time was not traced, since the script runs a profiler of its own")
        elif step == self._plan.number_steps:
            self._timing = Timing(self._access, self._names, os.path.join(self._plan.folder, f"profile{self._rank}"))

    def _give_way_to_profiler(self, *args: Any, **kwargs: Any) -> None:
        """End the time part, since the script's own profiler would fail beside another."""
        self._script_has_profiler = True
        if self._timing:
            self._write(problem="the time was traced only until the script started a profiler of its own")
            self._finish()

    def _finish(self, *args: Any, **kwargs: Any) -> None:
        if self._is_done:
            return
        self._is_done, self._observer.listeners = True, []
        origin = self._non_finite.origin
        # A script may raise an error at a NaN, so that its step never ends. A loader's worker has no step at all.
        if origin and self._plan.finds_non_finite:
            self._rank = self._rank if self._step > 1 else self._access.rank()
            self._write(non_finite={"step": self._step, **origin})
        elif self._step == 1:
            return
        self._time_hooks.call(self._finish_timing)
        self._write(done=self._access.name)

    def _finish_timing(self) -> None:
        timing, self._timing = self._timing, None
        if timing:
            timing.stop()
        if table := timing and timing.table():
            self._write(timing=table)
        elif not (self._plan.finds_non_finite or self._script_has_profiler):
            self._write(problem=f"the time was not traced, since the run ended after step {self._step - 1}")

    def _note_error(self, part: str, error: Exception) -> None:
        # The error's own text may quote a tensor.
        text = f"{type(error).__name__}: {str(error).partition('tensor(')[0].partition('Tensor(')[0][:200]}"
        self._write(problem=f"tracing the {part} ended at step {self._step} with {text}")
        if part == "numbers":
            # Half a step would look like a model that has lost some modules.
            self._numbers.start_step()
            self._observer.listeners = []
            return
        timing, self._timing = self._timing, None
        if part == "steps":
            self._write(done=self._access.name)
        if timing:
            timing.stop()

    def _write(self, **record: Any) -> None:
        with open(os.path.join(self._plan.folder, file_name(self._rank)), "ab", buffering=0) as file:
            file.write(json.dumps({"pid": os.getpid(), **record}).encode() + b"\n")


def _guarded(hooks: Hooks, hook: Callable[..., Hook | None], args: Any, kwargs: Any) -> Hook | None:
    """Return the running hook in a form whose errors go to `hooks`. A plain function is just called."""

    def run(running: Hook) -> Hook:
        if hooks.call(next, running, False) is None:
            hooks.call(next, map(running.send, ((yield),)), None)

    running = hooks.call(partial(hook, *args, **kwargs))
    return run(running) if running else None


def _is_plain(value: Any) -> bool:
    """Return whether a setting is made of numbers alone. A text might be a path or a secret."""
    if isinstance(value, (list, tuple)):
        return len(value) <= 4 and all(isinstance(one, (int, float)) for one in value)
    return value is None or isinstance(value, (int, float))
