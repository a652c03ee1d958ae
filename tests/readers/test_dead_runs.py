"""What the gate needs to find a dead run: every NaN, the gradient norm, and the steps that have no loss."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.cases.loader import cases_below
from pytest_fluxperf.launch.command import STEPS, log_name
from pytest_fluxperf.metrics.method import CURRENT, FIRST_RELEASE, Method
from pytest_fluxperf.metrics.sources.run_files import RunFiles
from readers import samples
from readers.samples import TRACEBACK, diffusers, frame, megatron, read, series, trainer

DIALECTS = {
    "tqdm": lambda loss: diffusers(loss=loss),
    "huggingface": lambda loss: trainer(20, 20, every=1, loss=loss),
    "buffered": lambda loss: trainer(20, 20, every=1, loss=loss, buffered=True),
    "megatron": lambda loss: megatron(range(1, 21), 20, loss=loss),
    "torchtitan": lambda loss: "".join(samples.torchtitan(n, f"{n:02},000", loss(n)) for n in range(1, 21)),
    "mllog": lambda loss: "".join(samples.mllog({"loss": loss(n)}, step=n) for n in range(1, 21)),
}


def non_finite_step(log, **options):
    found = read(log, **options).readings.non_finite_loss
    return found and found[0]


@settings(max_examples=80)
@given(
    first=st.sampled_from(list(DIALECTS.values())),
    second=st.sampled_from(list(DIALECTS.values())),
    between=st.sampled_from(["\n", "\n" + TRACEBACK, "\nNum processes: 1\n"]),
    step=st.integers(1, 20),
    value=st.sampled_from([math.nan, math.inf]),
    method=st.sampled_from([FIRST_RELEASE, CURRENT]),
)
def test_nan_of_an_earlier_launch_is_kept_in_any_dialect(first, second, between, step, value, method):
    healthy = second(lambda n: 1.5)
    broken = first(lambda n: value if n == step else 2.5)
    assert non_finite_step(broken + between + healthy, method=method) == step
    assert non_finite_step(first(lambda n: 2.5) + between + healthy, method=method) is None


def test_figures_are_still_those_of_the_last_launch():
    log = megatron(loss=lambda step: math.nan) + megatron()
    assert (series(log), non_finite_step(log)) == (series(megatron()), 1)


@pytest.mark.parametrize("text", ["nan", "NaN", "-inf"])
def test_nan_that_the_next_frame_replaces_is_kept(text):
    shown = {5: [text, "1"]}
    log = "".join(frame(n, 9, n, f"loss={loss}") for n in range(10) for loss in shown.get(n, [n, n + 0.5]))
    assert non_finite_step(log) in (5, 6)


@given(
    frames=st.lists(st.tuples(st.sampled_from([0, 0, 1, 1, 3]), st.booleans()), min_size=2, max_size=12),
    place=st.integers(0, 11),
    early_frames=st.integers(0, 3),
)
def test_nan_in_any_frame_of_a_step_is_kept(frames, place, early_frames):
    log = frame(0, 99, 0) + "".join(frame(0, 99, 0, f"loss=9.{n}") for n in range(early_frames))
    count, loss = 1, "1"
    for index, (advance, is_new) in enumerate(frames):
        count += advance
        loss = "nan" if index == place % len(frames) else index if is_new or loss == "nan" else loss
        log += frame(count, 99, count, f"loss={loss}")
    assert non_finite_step(log) is not None


def test_placeholder_in_the_opening_frame_is_no_nan():
    log = frame(0, 3, 0, "loss=nan") + frame(1, 3, 1, "loss=nan") + frame(1, 3, 1, "loss=2")
    assert non_finite_step(log) is None


def test_nan_between_two_of_megatrons_lines_is_kept():
    assert non_finite_step(megatron([10]) + megatron([20]).replace("iterations:   0", "iterations:   1")) == 20


def test_nan_after_the_trainers_last_loss_shows_in_its_mean():
    assert non_finite_step(trainer(34, 34).replace("'train_loss': 7.0", "'train_loss': nan")) == 34


def case_in(folder, keys=""):
    (folder / "net.yaml").write_text(f"network: net\ncommand: train\n{keys}")
    return cases_below(folder, []).popitem()[1]["cpu"]


def test_nan_on_another_node_is_kept(tmp_path):
    (tmp_path / log_name(0)).write_text(megatron())
    (tmp_path / log_name(1)).write_text(megatron(loss=lambda step: math.nan if step == 4 else 1))
    readings = RunFiles(case_in(tmp_path, "nodes: 2\ndevices: 2"), tmp_path, CURRENT).finish()
    assert (readings.non_finite_loss[0], readings.last_loss) == (4, 11)


@pytest.mark.parametrize(
    ("recorded", "chosen"), [(None, "steps"), ("steps", "steps"), ("megatron",) * 2, ("tqdm",) * 2, ("paddle", "steps")]
)
def test_reader_of_the_baseline_is_chosen_if_it_finds_steps(tmp_path, recorded, chosen):
    (tmp_path / log_name(0)).write_bytes((diffusers() + "\n" + megatron()).encode())
    (tmp_path / STEPS).write_text('{"step": 77}\n')
    files = RunFiles(case_in(tmp_path), tmp_path, Method(version=2, reader=recorded))
    assert files.finish().last_step == {"steps": 77, "megatron": 10, "tqdm": 20}[chosen]


@pytest.mark.parametrize("text", ["nan", "inf"])
@pytest.mark.parametrize(
    "log",
    [
        megatron().replace("norm: 2.5", "norm: VALUE"),
        trainer().replace("'grad_norm': 1.5", "'grad_norm': VALUE"),
        trainer().replace("'grad_norm': 1.5", "'grad_norm': 'VALUE'"),
        *(diffusers().replace("lr=5e-5", f"{key}=VALUE") for key in ("grad_norm", "gnorm", "train/grad_norm")),
        "".join(frame(n, 3, n, label="loss: 1.5, grad norm: VALUE") for n in (1, 2, 3)),
        samples.mmengine(1, 50).replace("loss:", "grad_norm: VALUE  loss:"),
        samples.torchtitan(1, "01").replace("tps:", "grad_norm: VALUE  tps:"),
        samples.paddle_speech().replace("avg_reader_cost", "global_grad_norm: VALUE, avg_reader_cost"),
        samples.mllog({"loss": 1, "grad_norm": "VALUE"}, step=1),
    ],
    ids=range(11),
)
def test_gradient_norm_has_one_name_and_keeps_values_that_are_not_finite(log, text):
    assert {str(value) for value in series(log.replace("VALUE", text), "grad_norm").values()} == {text}


def test_series_keeps_its_printed_name_beside_the_usual_one():
    log = diffusers().replace("lr=5e-5", "max_grad_norm=1, gnorm=2, loss_scaling=1024")
    names = ("gnorm", "grad_norm", "loss_scale")
    assert [series(log, name)[20] for name in names] == [2, 2, 1024]


@pytest.mark.parametrize(
    "log",
    [
        megatron([1, 2]) + megatron([3, 4]).replace("lm loss", "other"),
        diffusers(4, 4, loss=lambda step: step if step < 3 else "None"),
    ],
)
def test_step_without_a_loss_is_still_a_step(log):
    assert (list(read(log).readings.steps), list(series(log))) == ([1, 2, 3, 4], [1, 2])


def test_only_bars_skip_steps_by_design():
    assert [read(log).readings.has_gaps_by_design for log in (diffusers(), trainer(), megatron())] == [
        True,
        True,
        False,
    ]
