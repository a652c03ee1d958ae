"""Reading what the profilers record on accelerators, up to the device's boundary, and making a typical step of it."""

import csv
import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.instrument.tracing import with_paddle
from pytest_fluxperf.instrument.tracing.access import Span
from pytest_fluxperf.instrument.tracing.timeline import Piece, steps_of
from pytest_fluxperf.instrument.tracing.torch_profiler import TorchProfiler, read_events
from pytest_fluxperf.instrument.tracing.typical import table_of
from pytest_fluxperf.instrument.tracing.with_torch_npu import NpuProfiler

# A name, its thread, its start and duration in microseconds, its sequence number, and the time of its own kernels.
STEP = [
    ("fluxperf step", 1, 0, 1, -1, 0),
    ("fluxperf module Net:head", 1, 10, 40, -1, 0),
    ("aten::linear", 1, 20, 20, 5, 0),
    ("aten::addmm", 1, 25, 10, 6, 300),
    ("fluxperf backward", 1, 60, 100, -1, 0),
    ("aten::pin_memory", 3, 65, 50, -1, 0),
    ("autograd::engine::evaluate_function: AddmmBackward0", 2, 70, 30, 6, 0),
    ("aten::mm", 2, 75, 10, -1, 500),
    ("c10d::allreduce_", 2, 110, 10, -1, 900),
    ("fluxperf step", 1, 200, 1, -1, 0),
]
CALLS = [
    Piece("aten::linear", "forward", "Net:head", 20_000, 300_000, 1),
    Piece("aten::mm", "backward", "Net:head", 10_000, 500_000, 1),
    Piece("c10d::allreduce_", "communication", None, 10_000, 900_000, 1),
]
TORCH = SimpleNamespace(_C=None, profiler=SimpleNamespace(record_function=str))


def calls_in(spans):
    (step,) = steps_of(spans)
    assert sum(piece.host for piece in step) == 200_000
    return [piece for piece in step if piece.calls]


def test_cuda_kernels_count_toward_the_operator_that_launched_them(tmp_path):
    events = []
    for number, (name, thread, start, duration, sequence, device) in enumerate(STEP):
        common = {"ph": "X", "ts": 7e12 + start + 0.125, "args": {"External id": number, "Sequence number": sequence}}
        events.append({**common, "cat": "cpu_op", "name": name, "tid": thread, "dur": duration})
        events.append({**common, "cat": "gpu_user_annotation", "name": name, "tid": 7, "dur": 999})
        events += [{**common, "cat": "kernel", "name": "gemm", "tid": 7, "dur": device / 2}] * 2

    def profile(activities):
        assert activities == ["CPU", "CUDA"]
        text = json.dumps({"traceEvents": events})
        return SimpleNamespace(start=int, export_chrome_trace=lambda path: Path(path).write_text(text))

    kinds = SimpleNamespace(CPU="CPU", CUDA="CUDA")
    torch = SimpleNamespace(
        _C=None, profiler=SimpleNamespace(record_function=str, profile=profile, ProfilerActivity=kinds)
    )
    assert calls_in(TorchProfiler(torch, str(tmp_path / "profile0"), "cuda").spans()) == CALLS
    assert [path.name for path in tmp_path.iterdir()] == ["profile0.json.gz"]


def torch_npu(analyse):
    """As much of torch_npu as tracing uses."""

    def handler(dir_name, analyse_flag):
        assert not analyse_flag

    profiler = SimpleNamespace(
        ProfilerActivity=SimpleNamespace(CPU=0, NPU=1),
        tensorboard_trace_handler=handler,
        profile=lambda *, activities, on_trace_ready: SimpleNamespace(start=int, stop=int),
        profiler=SimpleNamespace(analyse=analyse),
    )
    return SimpleNamespace(profiler=profiler)


def test_torch_npus_table_gives_the_device_time_of_the_operators_in_its_timeline(tmp_path):
    def analyse(folder):
        (output := Path(folder, "host_7_20260101_ascend_pt", "ASCEND_PROFILER_OUTPUT")).mkdir(parents=True)
        # Its times are texts, with more digits than a float has.
        events = [
            {"ph": "X", "name": name, "tid": thread, "ts": f"{1767225600000000 + start}.001", "dur": float(duration)}
            | {"cat": "cpu_op", "args": {"Sequence number": sequence}}
            for name, thread, start, duration, sequence, _ in reversed(STEP)
        ]
        (output / "trace_view.json").write_text(json.dumps([*events, {**events[1], "cat": "enqueue"}]))
        with (output / "operator_details.csv").open("w", newline="") as file:
            titles = ["Name", "Call Stack", "Device Self Duration(us)", "Device Self Duration With AICore(us)"]
            csv.writer(file).writerows([titles, *([row[0], "a;\r\nb", float(row[-1]), 0] for row in STEP)])

    assert calls_in(NpuProfiler(TORCH, torch_npu(analyse), str(tmp_path / "profile0")).spans()) == CALLS


def test_an_error_that_torch_npu_has_swallowed_is_reported(tmp_path):
    with pytest.raises(RuntimeError, match=r"wrote no operator_details\.csv"):
        NpuProfiler(TORCH, torch_npu(str), str(tmp_path)).spans()


def test_paddles_kernels_count_toward_their_operator():
    def node(name, kind, start, end, *children, kernel=0):
        launch = SimpleNamespace(device_node=[SimpleNamespace(start_ns=5, end_ns=5 + kernel)])
        times = {"start_ns": start, "end_ns": end, "device_node": [], "runtime_node": [launch]}
        return SimpleNamespace(name=name, type=SimpleNamespace(name=kind), children_node=children, **times)

    matmul = node(
        "matmul dygraph", "Operator", 10, 30, node("matmul kernel launch", "DygraphKernelLaunch", 15, 20, kernel=70)
    )
    marks = [node("fluxperf step", "PythonUserDefined", start, start + 1) for start in (0, 200_000)]
    spans = with_paddle.spans_of([node("root", "", 0, 0), node("root", "", 0, 0, matmul, *marks)])
    assert calls_in(spans) == [Piece("matmul", "optimizer", None, 20, 70, 1)]


@given(st.integers(0, 2 * 10**18), st.text(max_size=9), st.booleans())
def test_a_chrome_trace_is_read_to_the_nanosecond(nanoseconds, name, is_quoted):
    time = f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"
    fields = (
        f'"ph": "X", "name": {json.dumps(name)}, "tid": 1, "dur": 2, "ts": {json.dumps(time) if is_quoted else time}'
    )
    (event,) = read_events(io.StringIO(f'[{{"ph": "M"}}, {{{fields}}}]'))
    assert (event.name, event.start, event.duration) == (name, nanoseconds, 2000)


KINDS = st.sampled_from(
    ["module", "backward", "optimizer", "data", "operator", "node", "compiled", "other", "transfer"]
)


@given(st.lists(st.tuples(KINDS, st.integers(1, 99), st.integers(0, 60), st.integers(0, 3)), max_size=12))
def test_spans_that_overlap_in_any_way_give_no_negative_time(listed):
    spans = [Span(kind, "Net:a", start, start + length, device) for kind, start, length, device in listed]
    (step,) = steps_of([Span("step", "", 0, 0), *spans, Span("step", "", 200, 200)])
    assert all(piece.host >= 0 and piece.phase for piece in step)


@pytest.mark.parametrize(
    ("milliseconds", "waiting", "typical"),
    [([1, 1, 9, 1, 1, 1], 0, 1), ([1, 9, 1, 9, 1, 9], 0, 5), ([1, 9, 1, 9, 1, 9], 0.004, 1)],
    ids=["once", "in every second step", "while others have the core"],
)
def test_a_slow_piece_counts_if_it_recurs_and_is_not_the_hosts_doing(milliseconds, waiting, typical):
    steps = [[Piece("data loading", "data loading", None, one * 10**6, 0, 1)] for one in milliseconds]
    ((*_, seconds, calls, _),) = table_of(steps, waiting)["rows"]
    assert (seconds, calls) == (pytest.approx(typical / 1000), 1)


def test_the_backward_pass_of_a_scripts_own_function_belongs_to_the_module_that_called_it():
    forward = [Span("module", "Net:a", 1, 10), Span("operator", "aten::t", 2, 3, 0, 7), Span("module", "Net:b", 10, 20)]
    own = [Span("other", "Mine", 11, 12, 0, 7), Span("node", "MineBackward", 30, 90, 0, 7)]
    (step,) = steps_of([Span("step", "", 0, 0), *forward, *own, Span("step", "", 100, 100)])
    assert {piece.module for piece in step if piece.phase == "backward"} == {"Net:b"}
