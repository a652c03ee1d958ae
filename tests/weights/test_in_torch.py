"""The tracker and the gate together, on small PyTorch trainings in this process."""

import gc
import json
import math
import random
import weakref

import pytest

from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.gate import weights as gate
from pytest_fluxperf.instrument import weights_access
from pytest_fluxperf.instrument.weights import is_reported, tracker_for

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.framework

TOLERANCE = Tolerance(rel=0.15)


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def tracked():
    """Return a tracker and the list that its reports go to, each after a trip through JSON."""
    reports = []
    return tracker_for("torch", lambda r: reports.append(json.loads(json.dumps(r, allow_nan=False))), 0), reports


def update(tracker, optimizer, loss):
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    tracker.before_update(optimizer)
    optimizer.step()


def train(steps=20, rate=lambda step: 1e-3, seed=0, blocks=3, dtype=torch.float32, prepare=None, condition=1.0):
    """Train residual blocks on a target that depends on a condition, and return the reports."""
    torch.manual_seed(seed)
    model = torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in range(blocks)).to(dtype)
    optimizer = torch.optim.AdamW(model.parameters())
    if prepare:
        prepare(model)
    tracker, reports = tracked()
    for step in range(1, steps + 1):
        inputs, given = torch.randn(2, 8, 32).to(dtype)
        hidden = inputs + condition * given
        for block in model:
            hidden = hidden + block(hidden).tanh() / blocks
        optimizer.param_groups[0]["lr"] = rate(step)
        update(tracker, optimizer, (hidden - given).square().mean())
        tracker.after_step(step)
    tracker.finish(steps)
    return reports


def headlines(baseline, reports, whole_run=True, **changes):
    fingerprint = gate.fingerprint_of(baseline, None).model_copy(update=changes)
    checks = gate.check_weights(fingerprint, reports, TOLERANCE, whole_run=whole_run)
    assert checks
    assert {check.failure for check in checks} == {"weights"}
    return [check.headline for check in checks if not check.passed]


def zero_gradients(block):
    for weight in block.parameters():
        weight.register_hook(torch.zeros_like)


def test_same_training_passes_even_an_exact_tolerance():
    fingerprint = gate.fingerprint_of(train(), 20)

    checks = gate.check_weights(fingerprint, train(), Tolerance(), whole_run=True)

    assert (fingerprint.step, fingerprint.final_step) == (8, 20)
    assert {check.metric: check.passed for check in checks} == dict.fromkeys(
        ("weights_trained", "weights_size", "weights_direction", "weights_final_trained", "weights_final_size"), True
    )


@pytest.mark.parametrize(
    ("fault", "headline"),
    [
        ({"rate": lambda step: 0.0}, "the weights did not move by step 8"),
        ({"rate": lambda step: 2e-3}, "the weights moved twice as far as the baseline's by step 8"),
        ({"rate": lambda step: 5e-4}, "the weights moved 0.5"),
        ({"rate": lambda step: 1e-3 * (step <= 10)}, "as far as the baseline's by step 20"),
        ({"rate": lambda step: math.nan if step == 18 else 1e-3}, "the weights are not finite at step 20"),
        ({"condition": 0.0}, "the weights moved another way: "),
        (
            {"prepare": lambda model: model[1].requires_grad_(False)},
            "other parameters are trained than before: 4 tensors with 2,112 weights, and in the baseline 6 tensors",
        ),
    ],
)
def test_fault_fails_and_is_named(fault, headline):
    assert headline in headlines(train(), train(**fault))[0]


def test_one_dead_block_in_57_fails_though_weight_decay_still_moves_it():
    healthy = train(8, blocks=57)
    dead = train(8, blocks=57, prepare=lambda model: zero_gradients(model[20]))

    assert all(dead[-1]["optimizers"][0]["pieces"])
    start = "other parameters are trained than before: tensors 41 to 42 of 114"
    assert headlines(healthy, dead) == [f"{start} stopped moving"]
    assert headlines(dead, healthy) == [f"{start} began to move"]


def test_one_dead_block_in_57_shows_in_a_flat_partition_that_is_stepped_group_by_group():
    def zero(dead):
        """Step as DeepSpeed's ZeRO does: one flat tensor for each group, and one group at a time."""
        torch.manual_seed(0)
        flats = [torch.randn(size).mul(0.02).requires_grad_() for size in (57 * 4096, 500)]
        optimizer = torch.optim.AdamW([{"params": [flat]} for flat in flats])
        groups, (tracker, reports) = optimizer.param_groups, tracked()
        for step in range(1, 9):
            for flat, group in zip(flats, groups, strict=True):
                flat.grad = torch.randn_like(flat)
                if dead:
                    flat.grad[20 * 4096 : 21 * 4096] = 0
                optimizer.param_groups = [group]
                tracker.before_update(optimizer)
                optimizer.step()
            tracker.after_step(step)
        return reports

    healthy = zero(dead=False)

    assert healthy[-1]["optimizers"][0]["weights"] == 57 * 4096 + 500
    assert headlines(healthy, zero(dead=True)) == [
        "other parameters are trained than before: pieces 91 to 94 of 271 stopped moving"
    ]


def test_shortened_run_is_not_judged_by_its_end():
    assert headlines(train(), train(rate=lambda step: 1e-3 * (step <= 10)), whole_run=False) == []


@pytest.mark.parametrize(("steps", "still", "expected"), [(1, 0, 1), (5, 0, 5), (9, 0, 8), (130, 70, 96), (40, 35, 40)])
def test_fingerprint_is_taken_early_once_the_weights_have_moved(steps, still, expected):
    reports = train(steps, blocks=1, rate=lambda step: 1e-3 * (step > still))

    assert gate.fingerprint_of(reports, steps).step == expected
    assert gate.unfit_weights(reports, steps) is None


@pytest.mark.parametrize(
    ("rate", "headline"),
    [(0.0, "the weights did not move in 5 steps"), (math.nan, "the weights are not finite at step 1")],
)
def test_weights_that_stay_or_are_not_finite_are_never_recorded(rate, headline):
    reports = train(5, rate=lambda step: rate)

    assert gate.fingerprint_of(reports, 5) is None
    assert gate.unfit_weights(reports, 5).headline == headline


def test_script_with_no_seed_does_not_repeat_and_is_gated_by_size_alone():
    baseline = train(seed=0)
    fingerprint = gate.fingerprint_of(baseline, 20)

    assert gate.repeats(fingerprint, train(gate.reported_by(fingerprint), seed=0), TOLERANCE)
    assert not gate.repeats(fingerprint, train(seed=1), TOLERANCE)
    assert not gate.repeats(fingerprint, [], TOLERANCE)
    assert [headlines(baseline, train(seed=seed), repeats=False) for seed in range(1, 6)] == [[]] * 5
    assert "as far" in headlines(baseline, train(seed=1, rate=lambda step: 2e-3), repeats=False)[0]
    assert "did not move" in headlines(baseline, train(seed=1, rate=lambda step: 0.0), repeats=False)[0]


def test_bf16_weights_are_followed():
    baseline = train(dtype=torch.bfloat16)

    assert headlines(baseline, train(dtype=torch.bfloat16)) == []
    assert "as far" in headlines(baseline, train(dtype=torch.bfloat16, rate=lambda step: 2e-3))[0]


def test_group_that_is_added_later_is_followed_from_the_step_after_a_multiple_of_eight():
    first, later = (torch.zeros(4, requires_grad=True) for _ in range(2))
    optimizer, (tracker, reports) = torch.optim.SGD([first], 1.0), tracked()
    for step in range(1, 31):
        if step == 20:
            optimizer.add_param_group({"params": [later]})
        update(tracker, optimizer, (first + later).sum())
        if step >= tracker.next_step:
            tracker.after_step(step)
    tracker.finish(30)
    assert [report["step"] for report in reports] == [1, 8, 16, 30]
    assert reports[-1]["optimizers"][0]["pieces"] == [30, 6]


def test_no_report_falls_among_the_steps_that_the_tracker_lets_pass():
    weight, (tracker, reports) = torch.zeros(4, requires_grad=True), tracked()
    tracker.before_update(torch.optim.SGD([weight], 1.0))
    for step in range(1, 1000):
        if step >= tracker.next_step:
            tracker.after_step(step)
    assert [report["step"] for report in reports] == list(filter(is_reported, range(1, 1000)))


def test_optimizer_that_joins_late_is_judged_by_itself_at_the_end():
    def gan(critic_rate, joins=12):
        torch.manual_seed(0)
        networks = torch.nn.Linear(64, 64), torch.nn.Linear(4, 4)
        first, second = (
            torch.optim.Adam(net.parameters(), rate) for net, rate in zip(networks, (1e-3, critic_rate), strict=True)
        )
        tracker, reports = tracked()
        for step in range(1, 17):
            update(tracker, first, networks[0](torch.ones(64)).sum())
            if step >= joins:
                update(tracker, second, networks[1](torch.ones(4)).sum())
            tracker.after_step(step)
        tracker.finish(16)
        return reports

    assert headlines(gan(1e-4), gan(1e-4)) == []
    assert headlines(gan(1e-4), gan(2e-4)) == [
        "the weights of optimizer 2 moved twice as far as the baseline's by step 16"
    ]
    assert headlines(gan(1e-4), gan(1e-4, joins=99)) == ["the weights of optimizer 2 did not move by step 16"]


def test_size_is_the_length_of_the_whole_update_though_few_weights_are_read():
    torch.manual_seed(0)
    tensors = [torch.zeros(shape, requires_grad=True) for shape in ((1024, 1024), (512, 3, 3, 64), (1024,), (), (0,))]
    optimizer, (tracker, reports) = torch.optim.SGD(tensors, 1.0), tracked()
    # Only every fourth column moves, which a stride that divides the row would always hit or always miss.
    columns = (torch.arange(1024) % 4 == 0) * tensors[0]

    update(tracker, optimizer, sum((t * torch.randn_like(t)).sum() for t in (columns, *tensors[1:])))
    tracker.after_step(1)

    (report,) = reports[0]["optimizers"]
    assert report["size"] == pytest.approx(math.hypot(*(t.norm().item() for t in tensors)), rel=0.05)
    assert report["changed"] < 9000


def test_memory_format_mixed_types_and_masks_do_not_change_the_report():
    def report(memory_format):
        torch.manual_seed(0)
        tensors = [
            torch.randn(64, 32, 3, 3).contiguous(memory_format=memory_format),
            torch.randn(40).bfloat16(),
            torch.randn(40, dtype=torch.complex64),
            torch.tensor([0.0, -math.inf]),
        ]
        optimizer, (tracker, reports) = torch.optim.SGD(tensors, 0.1), tracked()
        for tensor in tensors:
            tensor.grad = torch.randn(tensor.shape).to(tensor.dtype)
        tracker.before_update(optimizer)
        optimizer.step()
        tracker.after_step(1)
        return reports

    plain = report(torch.contiguous_format)

    assert all(plain[0]["optimizers"][0]["pieces"])
    assert report(torch.channels_last) == plain


def test_tracker_draws_no_random_numbers_and_changes_no_weight():
    model = torch.nn.Linear(200, 200)
    optimizer, (tracker, reports) = torch.optim.SGD(model.parameters(), 1.0), tracked()
    before = random.getstate(), torch.get_rng_state().tolist(), model.weight._version, model.weight.tolist()

    tracker.before_update(optimizer)
    tracker.after_step(1)
    tracker.finish(3)

    assert [report["step"] for report in reports] == [1, 3]
    assert (random.getstate(), torch.get_rng_state().tolist(), model.weight._version, model.weight.tolist()) == before


def test_deleted_model_is_freed_and_its_last_weights_are_still_reported():
    weight = torch.zeros(4, requires_grad=True)
    optimizer, (tracker, reports) = torch.optim.SGD([weight], 1.0), tracked()
    for step in range(1, 4):
        update(tracker, optimizer, weight.sum())
        tracker.after_step(step)

    alive = weakref.ref(weight)
    del weight, optimizer
    gc.collect()
    tracker.finish(3)

    assert alive() is None
    assert (reports[-1]["step"], reports[-1]["optimizers"][0]["size"]) == (3, 6.0)


def test_new_optimizer_at_every_step_does_not_grow_the_list_of_optimizers():
    weight, (tracker, reports) = torch.zeros(4, requires_grad=True), tracked()
    for step in range(1, 17):
        update(tracker, torch.optim.SGD([weight], 1.0), weight.sum())
        tracker.after_step(step)

    assert [optimizer["tensors"] for optimizer in reports[-1]["optimizers"]] == [1, 1, 1, 13]


def test_report_waits_for_its_copy_and_a_step_never_does(monkeypatch):
    class Event:
        arrived = waited = False

        def query(self):
            return Event.arrived

        def synchronize(self):
            Event.waited = True

    monkeypatch.setattr(weights_access.TorchAccess, "_to_host", lambda self, values: (values, Event()))
    weight, (tracker, reports) = torch.zeros(4, requires_grad=True), tracked()
    optimizer = torch.optim.SGD([weight], 1.0)
    for step in range(1, 10):
        update(tracker, optimizer, weight.sum())
        tracker.after_step(step)
    assert reports == []

    Event.arrived = True
    tracker.poll()

    assert [(report["step"], report["optimizers"][0]["size"]) for report in reports] == [(1, 2.0), (8, 16.0)]
    assert not Event.waited


def test_error_is_reported_once_and_never_raised():
    tracker, reports = tracked()
    for step in (1, 2):
        tracker.before_update(torch.nn.Identity())
        tracker.after_step(step)
    tracker.finish(2)

    assert len(reports) == 1
    assert "param_groups" in gate.tracking_error(reports)
    assert gate.fingerprint_of(reports, 2) is None


def test_sample_and_directions_never_change_since_baselines_depend_on_them():
    tensors = [torch.zeros(shape, requires_grad=True) for shape in ((300, 200), (5000,), (7,))]
    optimizer, (tracker, reports) = torch.optim.SGD(tensors, 1.0), tracked()

    update(tracker, optimizer, sum((t.flatten() * (torch.arange(t.numel()) % 11 - 5)).sum() for t in tensors))
    tracker.after_step(1)

    (stored,) = gate.fingerprint_of(reports, 1).updates
    assert (stored.size, stored.direction[:6], stored.moved) == (806.3, (6, 281, 153, 137, -37, -163), ("8" * 22,))
