"""Reading the instrument's file, and handing it numbers that are still on a device."""

import json
import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.instrumented import source_of
from pytest_fluxperf.instrument.recorder import Recorder
from pytest_fluxperf.instrument.with_torch import TorchDevice


def lines_of(pid, rank, losses):
    yield {"pid": pid, "rank": rank, "world_size": 2, "device": "cuda:0", "uuids": [f"gpu{rank}"]}
    for step, loss in enumerate(losses, 1):
        yield {"pid": pid, "step": step, "seconds": 1.0 + rank, "loss": loss, "samples": 3 + rank}


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=6), st.randoms(), st.integers(1, 200), st.binary(max_size=9))
def test_ranks_may_write_in_any_order_and_be_read_in_any_pieces(tmp_path_factory, losses, random, size, torn):
    # As in a pipeline, only the second rank has a loss.
    ranks = [list(lines_of(7, 0, [None] * len(losses))), list(lines_of(8, 1, losses))]
    text = b""
    while waiting := [rank for rank in ranks if rank]:
        text += json.dumps(random.choice(waiting).pop(0)).encode() + b"\n"
    text += b'{"pid": 7, "st' + torn
    source = source_of(tmp_path_factory.mktemp("run"))
    for start in range(0, len(text), size):
        with source.files[0].path.open("ab") as file:
            file.write(text[start : start + size])
        source.poll()
    readings = source.finish()
    series = {name: list(one.values) for name, one in readings.series.items()}
    assert series == {"loss": losses, "seconds": [1.0] * len(losses), "samples": [7] * len(losses)}
    assert readings.uuids == ("gpu0", "gpu1")


def test_steps_of_a_later_rank_do_not_stand_in_for_the_first_while_the_run_goes_on(tmp_path):
    source = source_of(tmp_path)

    def last_step_after(lines):
        with source.files[0].path.open("a") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)
        return source.poll().last_step

    assert last_step_after(lines_of(8, 1, [1.0] * 12)) is None
    assert last_step_after(lines_of(7, 0, [1.0] * 4)) == 4


class LateGpu:
    """As much of `torch.cuda` as the instrument uses. The device does its work only when the test says so."""

    def __init__(self):
        gpu, self.queued, self.done = self, 0, 0

        class Event:
            def __init__(self, enable_timing=False):
                self.position = None

            def record(self, stream):
                self.position = gpu.queued

            def query(self):
                return self.position <= gpu.done

            def elapsed_time(self, end):
                assert end.query()
                return (end.position - self.position) * 250.0

        self.Event, self.current_stream = Event, lambda device: None
        self.device_count, self.max_memory_allocated = lambda: 1, lambda device: 4096
        self.get_device_properties = lambda index: SimpleNamespace(uuid="abc")

    def loss(self, value):
        self.queued += 1
        position = self.queued

        def item():
            assert position <= self.done, "this would read a copy that has not arrived"
            return value

        def to(target, non_blocking):
            assert non_blocking
            return SimpleNamespace(item=item)

        return SimpleNamespace(device=SimpleNamespace(type="cuda"), detach=lambda: SimpleNamespace(to=to))


@pytest.fixture
def training(tmp_path, monkeypatch):
    """A recorder in this process, with a GPU that lags behind."""
    for name in ("atexit.register", "os.register_at_fork", "pytest_fluxperf.instrument.weights.tracker_for"):
        monkeypatch.setattr(name, lambda *args, **kwargs: None)
    monkeypatch.setattr("os._exit", print)
    gpu, optimizer = LateGpu(), LateGpu()
    device = TorchDevice(SimpleNamespace(cuda=gpu, distributed=SimpleNamespace(is_available=bool)))
    recorder = Recorder(str(tmp_path / "instrument.jsonl"), device)
    recorder.add_optimizer(optimizer)
    backward = recorder.hooks.wrapped(id, lambda loss: recorder.backward(((device.read(loss), None),)))
    update = recorder.hooks.wrapped(id, recorder.optimizer_step)

    def step(loss):
        backward(gpu.loss(loss))
        update(optimizer)

    return SimpleNamespace(gpu=gpu, step=step, save=recorder.hooks.wrapped(bool, recorder.save))


def test_quick_steps_are_written_after_a_quarter_of_a_second_or_before_a_pause(tmp_path, training, monkeypatch):
    now, source, written = 0.0, source_of(tmp_path), []
    monkeypatch.setattr("pytest_fluxperf.instrument.recorder.time", lambda: now)
    monkeypatch.setattr("pytest_fluxperf.instrument.report.time", SimpleNamespace(time=lambda: now))
    training.gpu.done = math.inf
    for step in range(1, 107):
        now += 0.07
        training.step(float(step))
        written.append(source.poll().last_step)
    assert written == [*range(1, 101), 100, 100, 100, 104, 104, 104]
    training.save()
    assert list(source.finish().series["loss"].values) == list(range(1, 107))


@pytest.mark.parametrize("loss", [0.0, 0.1, -1e-300, math.inf, math.nan])
def test_a_loss_is_read_as_it_was_seen(tmp_path, training, loss):
    training.gpu.done = math.inf
    training.step(loss)
    assert repr(source_of(tmp_path).finish().series["loss"].values[0]) == repr(loss)


def test_a_step_never_waits_for_a_gpu_and_has_the_time_of_its_events(tmp_path, training):
    source = source_of(tmp_path)
    for step in range(1, 7):
        training.gpu.done = step - 3
        training.step(float(step))
    readings = source.finish()
    assert source.error is None
    assert list(readings.series["loss"].values) == [1, 2, 3]
    assert list(readings.series["seconds"].values)[1:] == [0.25, 0.25]
    assert (readings.uuids, readings.series["peak_memory_bytes"].values[-1]) == (("abc",), 4096)
