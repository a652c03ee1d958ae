"""Traces of real PyTorch trainings, which are in scripts/torch_faults.py, and what their comparison says."""

from importlib.util import find_spec

import pytest

from kit.traced import Traces
from pytest_fluxperf.explain.collecting import with_noise
from pytest_fluxperf.explain.explanation import explain
from pytest_fluxperf.explain.trace import LARGEST_BYTES, read_trace, write_trace

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("explain-torch")]

SCRIPT = "torch_faults.py"
# The healthy training, the fault that is added to it, and the stage, step and module that must be named.
FAULTS = [
    ("plain", "rate", "settings", 1, None),
    ("plain", "bf16", "settings", 1, None),
    ("plain+long", "schedule", "settings", 9, None),
    ("plain", "seed", "initial weights", 1, "stem"),
    ("plain", "order", "inputs", 1, None),
    ("plain", "labels", "inputs", 1, None),
    ("plain", "epsilon", "forward", 1, "blocks.1.norm"),
    ("plain", "half", "forward", 1, "blocks.1.act"),
    ("plain", "scale", "forward", 1, "blocks.1"),
    ("plain", "loss", "forward", 1, None),
    ("plain", "detach", "backward", 1, "blocks.1"),
    ("plain", "cut", "backward", 1, "blocks.1"),
    ("plain", "frozen", "backward", 1, "blocks.1.up"),
    ("plain", "clip", "optimizer", 1, None),
    ("plain", "clamp", "optimizer", 1, None),
    ("plain", "renamed+tanh", "forward", 1, "blocks.1.act"),
    ("plain", "layout+clip", "optimizer", 1, None),
    ("plain+bf16", "tanh", "forward", 1, "blocks.1.act"),
    ("plain+checkpoint+accumulation", "gradient", "backward", 1, "blocks.1.act"),
    ("plain+reentrant", "gradient", "backward", 1, "blocks.1.act"),
    ("in_parts", "scale", "forward", 1, "blocks.1"),
    ("compiled+long", "epsilon", "forward", 1, ""),
]
HARMLESS = ["plain+rounding", "plain+layout", "plain+foreach", "plain+reentrant", "plain+selective"]
SLOWDOWNS = [("sort", "aten::sort", "blocks.1"), ("pause", "host code", "blocks.1"), ("sleep", "data loading", None)]
COMPARED = [
    *("plain+long", "plain+checkpoint+accumulation", "plain+reentrant", "plain+selective", "plain+scaler"),
    *("compiled+long", "two_ranks+long", "plain+profiler"),
]
BROKEN = ["broken+fingerprints", "broken+timing"]
LIGHTNING = ["lightning", "lightning+check+epsilon"] if find_spec("lightning") else []


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    names = [name for healthy, fault, *_ in FAULTS for name in (healthy, f"{healthy}+{fault}")]
    names += [*HARMLESS, *COMPARED, *BROKEN, *LIGHTNING, *(f"plain+{fault}" for fault, *_ in SLOWDOWNS)]
    names += [
        "two_ranks+long+pause+order",
        "plain+unseeded",
        "plain+unseeded+again",
        "plain+bf16+scale",
        "plain+scaler+low",
    ]
    return Traces(SCRIPT, tmp_path_factory.mktemp("torch"), names, {"time_steps": 6})


@pytest.fixture(scope="module")
def untraced(tmp_path_factory):
    return Traces(SCRIPT, tmp_path_factory.mktemp("untraced"), COMPARED)


def place_of(explanation):
    return explanation.loss and (explanation.loss.stage, explanation.loss.step, explanation.loss.module)


@pytest.mark.parametrize(("healthy", "fault", "stage", "step", "module"), FAULTS)
def test_the_first_thing_that_differs_is_named(traces, healthy, fault, stage, step, module):
    assert place_of(explain(traces[healthy], traces[f"{healthy}+{fault}"], ["loss"])) == (stage, step, module)


@pytest.mark.parametrize("name", HARMLESS)
def test_another_way_to_compute_the_same_is_not_blamed(traces, name):
    assert traces[name].steps[0].events
    assert explain(traces["plain"], traces[name]).loss is None


@pytest.mark.parametrize("name", COMPARED)
def test_losses_random_numbers_and_compiled_graphs_are_those_of_a_run_without_it(traces, untraced, name):
    assert traces.returned(name) == untraced.returned(name)
    assert not any("Error" in problem for problem in traces[name].problems)


@pytest.mark.parametrize(("fault", "name", "module"), SLOWDOWNS)
def test_what_has_grown_most_comes_first(traces, fault, name, module):
    explanation = explain(traces["plain+long"], traces[f"plain+{fault}"], ["throughput"])
    first = explanation.speed[0]
    assert (first.name, first.module, explanation.loss) == (name, module, None)
    assert (first.calls_before, first.calls_after) == {"sort": (0, 1), "pause": (0, 0), "sleep": (1, 1)}[fault]


def test_the_backward_pass_is_timed_in_the_module_of_its_forward_pass(traces):
    rows = traces["plain+long"].timing.rows
    assert ("aten::gelu_backward", "backward", "Net:blocks.2.act", 1) in {(*row[:3], row.calls) for row in rows}
    assert (traces.folder / "plain+long" / "profile0.json.gz").exists()


def test_a_compiled_graph_has_a_name_of_its_own(traces):
    assert "compiled code" in {row.name for row in traces["compiled+long"].timing.rows}


def test_a_rank_that_is_slow_or_has_other_data_is_named(traces):
    explanation = explain(traces["two_ranks+long"], traces["two_ranks+long+pause+order"])
    assert (explanation.straggler, explanation.speed[0].module) == (1, "blocks.1")
    assert (explanation.loss.stage, explanation.loss.rank) == ("inputs", 1)


@pytest.mark.parametrize(
    ("name", "place"), [("bf16", None), ("scaler", None), ("bf16+scale", ("forward", 1, "blocks.1"))]
)
def test_another_platform_is_allowed_its_precision(traces, name, place):
    ported = traces[f"plain+{name}"].model_copy(update={"platform": "ascend-910b3"})
    assert place_of(explain(traces["plain"], ported, ["reference"])) == place


def test_an_update_that_the_scaler_now_skips_is_named(traces):
    assert place_of(explain(traces["plain+scaler+low"], traces["plain+scaler"])) == ("optimizer", 1, None)


def test_an_unseeded_training_is_called_that(traces):
    repeated = with_noise(traces["plain+unseeded"], traces["plain+unseeded+again"])
    explanation = explain(repeated, traces["plain"], ["loss"])
    assert explanation.loss is None
    assert "Two runs of the same code differ (step 1, initial weights, in stem of Net)" in "".join(explanation.notes)


@pytest.mark.skipif(not LIGHTNING, reason="needs lightning")
def test_lightnings_check_before_the_training_is_left_out(traces):
    assert place_of(explain(*map(traces.__getitem__, LIGHTNING), ["loss"])) == ("forward", 1, "net.blocks.1.norm")


def test_an_error_in_one_part_leaves_the_training_and_the_other_part_alone(traces, untraced):
    assert [traces.returned(name) for name in BROKEN] == [untraced.returned("plain+long")] * 2
    without_numbers, without_time = map(traces.__getitem__, BROKEN)
    assert (bool(without_numbers.timing), bool(without_numbers.steps[0].events)) == (True, False)
    assert (bool(without_time.timing), bool(without_time.steps[0].events)) == (False, True)
    assert without_time.problems[0].startswith("tracing the time ended at step 4 with ZeroDivisionError")


def test_the_module_that_made_the_first_nan_is_named_at_any_step(tmp_path):
    places = {
        "plain+nan": ("forward", 14, "blocks.1.act"),
        "plain+nan+raises": ("forward", 14, "blocks.1.act"),
        "plain+nan_gradient": ("backward", 9, "blocks.1.act"),
        # The scaler's gradients overflow in the first steps, which does no harm.
        "plain+scaler+nan": ("forward", 14, "blocks.1.act"),
        "two_ranks+long+nan": ("forward", 14, "blocks.1.act"),
    }
    traces = Traces(SCRIPT, tmp_path, places, {"finds_non_finite": True, "number_steps": 1})
    assert {name: place_of(explain(None, traces[name], ["non-finite"])) for name in places} == places
    assert traces["two_ranks+long+nan"].non_finite.rank == 1


@pytest.mark.slow
def test_the_stored_trace_of_fluxs_depth_is_small_and_still_names_a_deep_module(tmp_path):
    pytest.importorskip("peft")
    traces = Traces(SCRIPT, tmp_path, ["flux", "flux+epsilon"], {"number_steps": 1, "time_steps": 3})
    write_trace(path := tmp_path / "trace.json", traces["flux"])
    stored = read_trace(path)
    assert path.stat().st_size <= LARGEST_BYTES
    assert stored.timing.rows
    assert any(event.kind == "gradient" for event in stored.steps[0].events)
    place = place_of(explain(stored, traces["flux+epsilon"], ["loss"]))
    assert place == ("forward", 1, "single_transformer_blocks.30.attn.norm_k")
