"""Turns the rows of a table into the steps and the figures of a run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from statistics import median

from pytest_fluxperf.metrics.parsing.epochs import RestartingSteps
from pytest_fluxperf.metrics.parsing.fields import number, total_of
from pytest_fluxperf.metrics.parsing.figure_names import (
    add_metrics,
    as_metrics,
    comes_after_the_stop,
    figure_name,
    names_a_figure,
    names_evaluation,
)
from pytest_fluxperf.metrics.parsing.groups import clock_seconds, values_in, whole_number
from pytest_fluxperf.metrics.parsing.logged_launch import LoggedLaunch, ReadOptions
from pytest_fluxperf.metrics.readers import Step
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.step_collector import StepCollector
from pytest_fluxperf.metrics.tables.columns import Columns, columns_of
from pytest_fluxperf.metrics.tables.formats import TENSORBOARD, Row, Table

# The Trainer's last row has these, and a `train_loss` that is the mean of the run and no step's loss.
_RUNTIME, _MEAN_LOSS = "train_runtime", "train_loss"


def readings_of(table: Table, given: Mapping[str, str], options: ReadOptions) -> Readings:
    """Return the last launch in a table. Raise ValueError, with the reason and the fix, if it has no steps."""
    if not table.rows:
        raise ValueError("it has no rows; name a TensorBoard, CSV, JSON Lines or trainer_state.json file")
    rows, closing = _without_closing_figures(table.rows)
    columns = columns_of(rows, given)
    reading = _Reading(table, columns, options)
    reading.take(rows)
    if (launch := reading.steps.launch) is None:
        raise ValueError("no row has both a whole step number and a loss; name their columns as 'step' and 'loss'")
    return reading.finish(launch, closing)


def figures_in(table: Table) -> dict[str, float | None]:
    """Return the last evaluation's figures in a table that has no training, such as Keras's `validation` folder."""
    return {figure_name(key): number(text) for row in table.rows for key, text in row.items() if names_a_figure(key)}


class _Reading:
    def __init__(self, table: Table, columns: Columns, options: ReadOptions) -> None:
        self._table, self._columns, self._options = table, columns, options
        self._all_launches = Readings()
        self.steps = StepCollector(options, self._all_launches)
        self._figures: dict[str, float | None] = {}
        # Keras numbers the events of its tag `epoch_loss` by the epoch.
        self._has_only_epochs = "step" not in columns.groups or columns.groups.get("loss") == "epoch_loss"
        self._epoch_clocks: list[float] = []

    def take(self, rows: Sequence[Row]) -> None:
        for index, (row, step) in enumerate(self._numbered(rows)):
            before = self.steps.launch
            if step:
                self.steps.take(step, index, {})
            if (launch := self.steps.launch) is not before:
                self._figures.clear()
            if any(map(names_evaluation, row)):
                self.steps.note_evaluation()
            if launch and not comes_after_the_stop(launch.readings.last_step, launch.readings.total, self._options):
                figures = self._columns.figures.items()
                self._figures |= {name: number(row[column]) for name, column in figures if column in row}

    def finish(self, launch: LoggedLaunch, closing: Row) -> Readings:
        readings = launch.readings
        self.steps.close()
        launch.note_loss(readings.steps[-1], number(closing.get(_MEAN_LOSS, "")) or 0)
        if (runtime := number(closing.get(_RUNTIME, ""))) and "seconds" not in readings.series:
            self._time_by_runtime(launch, runtime)
        launch.finish()
        if self._has_only_epochs:
            readings.counts = "epochs"
            launch.warn("the file has a row for each epoch, so its steps are epochs, and it gives no throughput")
            if times := [later - earlier for earlier, later in pairwise(self._epoch_clocks) if later > earlier]:
                self._figures["epoch_seconds"] = median(times)
        add_metrics(readings, as_metrics(self._figures, self._options))
        readings.reader, readings.non_finite_loss = self._table.kind, self._all_launches.non_finite_loss
        readings.problems += self._table.problems
        return readings

    def _time_by_runtime(self, launch: LoggedLaunch, runtime: float) -> None:
        """Give all steps the mean time of the run, which is all that the Trainer's state says about time."""
        steps, rows = launch.readings.steps, self._table.rows
        if self._table.is_resumed or not (0 < runtime < math.inf and steps[-1]):
            return
        launch.put(steps[-1], {"seconds": runtime / steps[-1]})
        if any("eval_runtime" in row for row in takewhile(lambda row: _RUNTIME not in row, rows)):
            launch.warn("the speed is from the Trainer's train_runtime, which includes its evaluations")

    def _numbered(self, rows: Sequence[Row]) -> Iterator[tuple[Row, Step | None]]:
        """Yield each row with its step, or with None if it does not say how far the training is."""
        groups, counting, shift = self._columns.groups, RestartingSteps(), self._shift(rows)
        epochs = [number(row.get(groups.get("epoch", ""), "")) or 0.0 for row in rows]
        # Fractions of an epoch stand beside steps that never start again.
        may_restart = not self._has_only_epochs and all(map(float.is_integer, epochs))
        last, offset = None, 0
        for row, epoch in zip(rows, epochs, strict=True):
            texts = {name: row[column] for name, column in groups.items() if column in row}
            printed, total = self._position(row)
            if printed is not None and any(column in row for column in self._columns.of_training):
                offset = counting.offset(epoch, printed, total) if may_restart else 0
                last = self._step(offset + printed + shift, total and offset + total, row, texts)
                yield row, last
            elif printed is not None and last and self._is_on_the_same_axis(row, offset + printed + shift, last):
                # Such a row has an evaluation, a further series, or the last step of the run.
                timing = {name: text for name, text in texts.items() if name in ("seconds", "ms", "rate")}
                values = self._further(row) | ({} if any(map(names_evaluation, row)) else values_in(timing))
                yield row, replace(last, number=offset + printed + shift, values=values, clock=None)
            else:
                yield row, None

    def _further(self, row: Row) -> dict[str, float | None]:
        return {name: number(row[column]) for name, column in self._columns.series.items() if column in row}

    def _step(self, step: int, total: int | None, row: Row, texts: Mapping[str, str]) -> Step:
        values = values_in({name: text for name, text in texts.items() if name not in ("step", "epoch", "total")})
        rank, world_size = (whole_number(values.pop(name, None)) for name in ("rank", "world_size"))
        if self._columns.loss_parts:
            values["loss"] = total_of([row.get(column, "") for column in self._columns.loss_parts])
        clock = None if "seconds" in values else clock_seconds(texts.get("elapsed"))
        if self._has_only_epochs:
            self._epoch_clocks += [] if clock is None else [clock]
            values.pop("seconds", None)
            clock = None
        return Step(step, self._further(row) | values, total=total, clock=clock, rank=rank, world_size=world_size)

    def _position(self, row: Row) -> tuple[int | None, int | None]:
        """Return the step that a row gives, and the total. ms-swift writes both in one cell, as `10/438`."""
        groups = self._columns.groups
        step, _, total = row.get(groups.get("step") or groups["epoch"], "").partition("/")
        total = row.get(groups.get("total", ""), total)
        return whole_number(number(step)), whole_number(number(total)) or self._table.total

    def _shift(self, rows: Sequence[Row]) -> int:
        """Return 1 if the steps count from 0, as Lightning's do: 0, 1, 2 or 49, 99, 149."""
        training = (row for row in rows if any(column in row for column in self._columns.of_training))
        steps: list[int] = []
        for step, _ in map(self._position, training):
            if step is not None and step not in steps:
                steps.append(step)
            if len(steps) == 3:
                break
        if len(steps) < 2:
            # Lightning gives no total.
            has_total = self._table.total or "total" in self._columns.groups
            return int(steps == [0] or (not has_total and any(step % 10 == 9 for step in steps)))
        interval = steps[1] - steps[0]
        # Steps 1, 3 and 5 may as well count from 1.
        is_one_short = interval > 2 and all(step % interval == interval - 1 for step in steps)
        return int(steps[:2] == [0, 1] or is_one_short)

    def _is_on_the_same_axis(self, row: Row, step: int, last: Step) -> bool:
        """Return whether a row without a loss numbers its step as the training's rows do."""
        reached = self.steps.launch.readings.steps[-1] if self.steps.launch else last.number
        if self._table.kind != TENSORBOARD:
            # Lightning numbers a test one step after the training's last.
            return step == reached or (step > reached and not any(key.startswith("test") for key in row))
        # Each tag may count something else, such as epochs. The Trainer's tags all count steps.
        return step == reached or (step > reached and any(key.endswith(("/epoch", _RUNTIME)) for key in row))


def _without_closing_figures(rows: Sequence[Row]) -> tuple[list[Row], Row]:
    """Return the rows without the Trainer's figures for the whole run, and the figures that follow the last loss."""
    kept, closing = [], Row()
    for row in rows:
        runtime = next((key for key in (_RUNTIME, f"train/{_RUNTIME}") if key in row), None)
        if runtime:
            mean_loss = runtime.replace(_RUNTIME, _MEAN_LOSS)
            closing = {_RUNTIME: row[runtime], _MEAN_LOSS: row.get(mean_loss, "")}
            row = {key: text for key, text in row.items() if key != mean_loss}
        elif "loss" in row or "train/loss" in row:
            closing = {}
        kept.append(row)
    return kept, closing
