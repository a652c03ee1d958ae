"""Makes steps of a framework's events. Its public methods are the hooks, or the parts of them that frameworks share.

An update is one call of an optimizer, or of a loss scaler that may skip it. A step ends when every optimizer has made
an update, or else just before one of them makes its second.

A large step pushes this code out of the CPU's caches, and each line is then slow. So what runs in every step tests its
conditions before it calls anything. `benchmarks/instrument_cost.py` measures it.
"""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from collections.abc import Callable
from threading import get_ident
from time import perf_counter, time
from typing import TYPE_CHECKING, Any

from .batches import Batches
from .clock import StepClock
from .hooks import RAISED, Hooks
from .report import Framework, Number, Report, Step

if TYPE_CHECKING:
    from .hooks import Hook
    from .report import Losses

_RANK_VARIABLES = ("RANK", "PADDLE_TRAINER_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_UPDATES_BEFORE_A_WARNING = 20


class Recorder:
    def __init__(self, path: str, framework: Framework) -> None:
        self._path, self._framework = path, framework
        self.hooks = Hooks(lambda error: self._report.write_error(error))
        self._optimizers: set[int] = set()
        """The identities of the optimizers that exist."""
        self.after_step: list[Callable[[int], None]] = []
        """Functions that are called with the number of each step that has ended. Their time is no step time."""
        self.before_update: list[Callable[[Any], None]] = []
        self.after_update: list[Callable[[Any], None]] = []
        """Functions that are called with each optimizer just before its step, and just after it."""
        self.waits_for_the_device: Callable[[int], bool] | None = None
        """Says of a step's number whether its time must include all the work that it has given to the device."""
        self.updating: set[int] = set()
        """The optimizers whose update is running. A block without gradients needs no hook then."""
        self.in_backward: list[None] = []
        """It has an item while a backward pass runs. Gradient checkpointing calls `backward` within `backward`."""
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(lambda: self.hooks.call(self._note_crash))
        self._report.write(imported=framework.name)

    def _reset(self) -> None:
        """Start afresh. A forked child may train too, and must not report its parent's steps."""
        self._report, self._clock, self._batches = Report(self._path, self._framework), StepClock(), Batches()
        self._steps = self._updates_without_backward = 0
        self._step = Step()
        """The latest step, up to its latest update."""
        self._part = Step()
        """What has happened since that update. The next update shows which step it belongs to."""
        self._updated: set[int] = set()
        """The optimizers that have made an update in the open step."""
        self.updating.clear()
        self.in_backward.clear()
        self._is_in_optimizer = self._has_closure_run = False
        self._evaluated_model: Callable[[], Any] | None = None
        self._evaluation_blocks: set[int] = set()
        self._thread = get_ident()

    def add_optimizer(self, optimizer: Any) -> None:
        if not self._optimizers and not self._report.has_started:
            self._report.write(optimizer=type(optimizer).__name__)
            self._clock = StepClock()
        self._optimizers.add(id(optimizer))
        weakref.finalize(optimizer, self._optimizers.discard, id(optimizer))

    def backward(self, losses: Losses) -> None:
        """Note that a backward pass begins. A loss that is known to be unscaled has a scale of 1."""
        clock = self._clock
        self._thread, self._evaluated_model, clock.has_begun = get_ident(), None, True
        if clock.is_paused:
            clock.resume()
        if self._batches.doubtful:
            self._batches.accept_doubtful()
        # L-BFGS calls its closure many times in one update. The first call gives the step's loss.
        if not self._has_closure_run:
            self._part.backwards += 1
            self._part.losses += losses
        self._has_closure_run = bool(self.updating)

    def gradients_without_backward(self, *args: Any, **kwargs: Any) -> None:
        """Note that the script computes gradients as values. Its steps are then counted, and have no loss."""
        self._part.has_gradients = True

    def set_scale(self, scale: Number | float) -> None:
        """Give the loss scale to the losses since the last update that are not known to be unscaled."""
        self._part.losses = tuple((loss, scale if known is None else known) for loss, known in self._part.losses)

    def optimizer_step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Hook:
        """Note an optimizer's step. It may run inside a scaler's step, or inside that of another optimizer."""
        if self._is_in_optimizer:
            self.updating.add(id(optimizer))
            return
        is_outermost, tracker = self._begin_update(optimizer), self._report.tracker
        if self.before_update or (tracker and id(optimizer) not in tracker.settled):
            start = perf_counter()
            for function in (*([tracker.before_update] if tracker else ()), *self.before_update):
                function(optimizer)
            self._clock.own_seconds += perf_counter() - start
        self._is_in_optimizer = True
        result = yield
        self._is_in_optimizer = False
        for function in self.after_update:
            function(optimizer)
        if is_outermost:
            self._end_update(result)

    def update(self, optimizer: Any) -> Hook:
        """Note a call that runs an optimizer any number of times, as a loss scaler does once or not at all."""
        if self._begin_update(optimizer):
            self._end_update((yield))

    def fetch(self, dataset: Any, is_first: bool, has_gradients: bool, size: Callable[[Any], int]) -> Hook:
        """Note that a data loader is asked for a batch. `size` gives the samples in that batch, or 0."""
        if get_ident() != self._thread:
            return
        key, clock, batches = id(dataset), self._clock, self._batches
        if key not in batches.training_sets and batches.training_sets:
            # A new data set is for evaluation, unless the steps go on fetching from it.
            if not clock.has_begun and self._is_occasional(key):
                self._pause()
        elif has_gradients and not (self._evaluated_model and self._is_evaluating):
            clock.begin_fetch()
        batch = yield
        if batch is RAISED:
            # The epoch is over, and its evaluation may follow.
            self._clock.has_begun = bool(self._part.backwards)
            return
        samples = size(batch)
        if has_gradients:
            if is_first and not self._part.backwards:
                batches.forget(key)
            if self._clock.is_paused:
                batches.doubtful.append((key, samples))
            else:
                batches.add(key, samples)

    def switch_mode(self, model: Any, to_training: bool) -> None:
        """Note that a model goes from training mode to evaluation mode, or back."""
        if get_ident() != self._thread:
            return
        if to_training:
            if self._evaluated_model and self._evaluated_model() is model:
                self._pause()
                self._evaluated_model = None
                self._batches.accept_doubtful()
        elif self._is_occasional(type(model)) or (self._batches.training_sets and not self._clock.has_begun):
            self._evaluated_model = self._evaluated_model or weakref.ref(model)
            self._pause()

    def enter_no_grad(self, block: Any, *args: Any) -> None:
        """Note the start of a block without gradients. It is evaluation if it runs between steps, and only at times."""
        clock = self._clock
        if (clock.has_begun and not clock.is_paused) or get_ident() != self._thread:
            return
        if clock.is_occasional(_calling_place()) or (clock.is_paused and self._batches.doubtful):
            self._batches.doubtful.clear()
            self._evaluation_blocks.add(id(block))
            self._pause()

    def exit_no_grad(self, block: Any, *args: Any, **kwargs: Any) -> None:
        if id(block) in self._evaluation_blocks:
            self._evaluation_blocks.remove(id(block))
            # A block may hold whole steps, which turn the gradients on again.
            if self._clock.is_paused:
                self._pause()

    def save(self, *args: Any, **kwargs: Any) -> Hook:
        if get_ident() == self._thread and not self.in_backward:
            self._pause()
            yield
            self._pause()

    def write_everything(self) -> None:
        """Wait for the figures of all steps so far, and write them. The process is about to be ended."""
        self._report.finish()

    @property
    def _is_evaluating(self) -> bool:
        model = self._evaluated_model() if self._evaluated_model else None
        return model is not None and not model.training

    def _is_occasional(self, key: Any) -> bool:
        return self._clock.is_occasional(key, recent_steps=1)

    def _pause(self) -> None:
        # The last steps should not have to wait for the end of a long evaluation.
        if not self._clock.is_paused:
            start = perf_counter()
            self._report.flush()
            self._clock.own_seconds += perf_counter() - start
        self._clock.pause()

    def _begin_update(self, optimizer: Any) -> bool:
        """Return whether this call starts an update, and is not inside one."""
        is_outermost = not self.updating
        if is_outermost:
            if not self._report.has_started:
                self._start()
            if id(optimizer) in self._updated:
                self._end_step()
        self.updating.add(id(optimizer))
        return is_outermost

    def _end_update(self, result: Any) -> None:
        updated, self._has_closure_run = self.updating.copy(), False
        self.updating.clear()
        part = self._part
        if result is RAISED:
            return
        if not (part.backwards or part.has_gradients or self._updated):
            self._note_update_without_backward()
            return
        if self.waits_for_the_device and self.waits_for_the_device(self._steps + 1):
            self._framework.wait_for_the_device()
        part.seconds, part.paused_seconds = self._clock.split()
        part.ended_at = time()
        if (on_device := self._framework.device_seconds()) is not None:
            part.device_seconds = (on_device,)
        part.samples = self._batches.take(part.backwards or int(part.has_gradients))
        if self._updated:
            part.put_after(self._step)
        self._step, self._part = part, Step()
        self._updated |= updated
        if self._updated >= self._optimizers:
            self._end_step()

    def _end_step(self) -> None:
        start = perf_counter()
        step = self._step
        self._updated.clear()
        step.number = self._steps = self._steps + 1
        self._clock.step += 1
        self._report.add(step)
        for function in self.after_step:
            function(step.number)
        self._clock.own_seconds += perf_counter() - start

    def _note_update_without_backward(self) -> None:
        self._updates_without_backward += 1
        if self._updates_without_backward == _UPDATES_BEFORE_A_WARNING:
            self._report.write(
                warning="the instrument counts no step for the optimizer steps that follow no call of backward()"
            )

    def _start(self) -> None:
        start = perf_counter()
        # This is registered late, so that it runs before the framework shuts its device down.
        atexit.register(lambda: self.hooks.call(self._finish))
        # multiprocessing ends a forked process with `os._exit`, which skips `atexit`.
        os._exit = self.hooks.wrapped(os._exit, self._finish)
        self._report.start()
        self._clock.own_seconds += perf_counter() - start

    def _note_crash(self) -> None:
        """Report an uncaught exception, since a launch script may hide the exit status."""
        if hasattr(sys, "last_value"):
            self._report.write(crashed_at=time())

    def _finish(self, *args: Any, **kwargs: Any) -> None:
        if self._report.pid == os.getpid() and self._report.has_started:
            if self._updated:
                self._end_step()
            self._report.has_started = False
            self._report.finish()


def rank_from_variables() -> int:
    """Return the rank that a launcher has given to a process that has joined no process group."""
    text = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
    return int(text) if text.isdigit() else 0


def _calling_place() -> tuple[Any, ...]:
    """Return the place in the script that has called the hooked function.

    It takes two frames, since the first is the same for all functions that have a decorator such as `no_grad()`.
    """
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name != "wrapper":
        frame = frame.f_back
    caller = frame.f_back or frame
    outer = caller.f_back or caller
    return id(caller.f_code), caller.f_lasti, id(outer.f_code), outer.f_lasti
