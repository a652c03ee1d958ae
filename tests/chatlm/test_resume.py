import json
import math
import os
import subprocess
import sys

import pytest

from chatlm.stages import MARKS, Report
from kit.project import REPOSITORY, wait_until
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm import workload
from pytest_fluxperf.workloads.chatlm.training.learner import Learner

pytestmark = MARKS


def test_killed_and_resumed_run_has_the_loss_curve_of_an_unbroken_one(stages):
    # Dropout, a shuffle buffer and short epochs all have to come out the same. The run is too long to end by itself.
    keys = {"batch_size": 16, "grad_accum": 2, "epochs": 10_000, "shuffle_buffer": 50, "dropout": 0.1}
    keys |= {"optimizer": "adafactor", "schedule": "one-cycle", "warmup_steps": 15, "save_every": 5}
    settings = stages.settings("pretrain", **keys)
    killed = Report(settings.output_dir)
    variables = {**os.environ, "FLUXPERF_STEPS": str(settings.output_dir / "steps.jsonl"), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, *workload.command(settings)[1:]], env=variables) as process:
        try:
            wait_until(lambda: len(killed.series()) >= 12 or process.poll() is not None, seconds=600)
        finally:
            process.kill()

    saved = killed.checkpoints[-1]
    resumed = stages.run("pretrain", **keys, steps=saved + 10, resume_from=killed.folder / "checkpoints")
    unbroken = stages.run("pretrain", **keys, steps=saved + 10)
    assert saved >= 10
    assert resumed.series("step")[0] == saved + 1
    assert killed.series()[:saved] + resumed.series() == pytest.approx(unbroken.series(), rel=1e-6)


@pytest.mark.parametrize(
    ("stage", "keys"),
    [
        ("sft", {"precision": "fp16"}),
        ("dpo", {}),
        ("dpo", {"lora_rank": 4}),
        ("dpo", {"lora_rank": 4, "lora_bias": "all", "lora_dropout": 0.3}),
    ],
    ids=["sft-fp16", "dpo", "dpo-lora", "dpo-lora-bias"],
)
def test_every_stage_resumes_where_it_was(stages, stage, keys):
    unbroken = stages.run(stage, steps=7, save_every=4, **keys)
    resumed = stages.run(stage, steps=7, resume_from=unbroken.folder / "checkpoints" / "step-4", **keys)
    assert resumed.series() == pytest.approx(unbroken.series()[4:], rel=1e-6)


def test_checkpoint_of_the_first_release_resumes_with_the_defaults_of_later_params(stages):
    keys = {"steps": 3, "optimizer": "adafactor"}
    unbroken = stages.run("sft", save_every=2, **keys)
    path = unbroken.folder / "checkpoints" / "step-2" / "state.json"
    state = json.loads(path.read_text())
    for name in ("scale_parameter", "freeze_encoder", "lora_bias"):
        del state["settings"][name]
    path.write_text(json.dumps(state))
    assert stages.run("sft", resume_from=path.parent, **keys).series() == pytest.approx(unbroken.series()[2:])
    with pytest.raises(FluxperfError, match="its scale_parameter is True, and this run's is False"):
        stages.run("sft", resume_from=path.parent, scale_parameter=False, **keys)


def test_checkpoint_of_the_second_release_resumes(stages):
    keys = {"steps": 5, "d_model": 4, "d_ff": 4, "d_kv": 2, "learning_rate": 0.05}
    resumed = stages.run("pretrain", resume_from=REPOSITORY / "tests/release/second/checkpoints/chatlm", **keys)
    assert resumed.series() == pytest.approx(stages.run("pretrain", **keys).series()[2:], rel=1e-4)


def test_resumed_run_takes_its_own_weight_decay(stages):
    unbroken = stages.run("sft", steps=4, save_every=2)
    decayed = stages.run("sft", steps=4, resume_from=unbroken.folder / "checkpoints" / "step-2", weight_decay=100)
    assert decayed.series()[0] == pytest.approx(unbroken.series()[2])
    assert decayed.series()[1] != pytest.approx(unbroken.series()[3], rel=0.01)


def test_loss_scale_is_resumed_too(stages):
    # So short a batch has gradients that overflow at the first scale, which then falls.
    keys = {"precision": "fp16", "batch_size": 1, "steps": 10}
    unbroken = stages.run("sft", save_every=6, **keys)
    resumed = stages.run("sft", resume_from=unbroken.folder / "checkpoints", **keys)
    assert not math.isfinite(unbroken.series("grad_norm")[0])
    assert resumed.series() == pytest.approx(unbroken.series()[6:], rel=1e-6)


def test_the_best_checkpoints_stay_and_so_does_the_latest(stages, monkeypatch):
    losses = iter([math.nan, 1.0, 3.0, 2.0, 5.0, 4.0, 4.0])
    monkeypatch.setattr(Learner, "evaluate", lambda self, rows: {"loss": next(losses)})
    validation = stages.corpus / "pretrain_validation.parquet"
    report = stages.run("pretrain", steps=6, save_every=1, keep_checkpoints=2, validation_file=validation)
    assert sorted(path.name for path in (report.folder / "checkpoints").iterdir()) == ["step-2", "step-4", "step-6"]


def test_without_a_validation_file_the_latest_checkpoints_stay(stages):
    assert stages.run("pretrain", steps=11, save_every=2, keep_checkpoints=2).checkpoints == [8, 10]


def test_saving_and_evaluating_leave_the_curve_as_it_is(stages):
    validation = stages.corpus / "pretrain_validation.parquet"
    saving = stages.run("pretrain", steps=4, save_every=2, validation_file=validation)
    assert saving.series() == stages.run("pretrain", steps=4).series()


def test_sft_starts_from_a_checkpoint_of_pretraining(stages):
    data = stages.corpus / "pretrain_validation.parquet"
    checkpoint = stages.run("pretrain", steps=3, save_every=2, validation_file=data).folder / "checkpoints" / "step-2"
    tuned = stages.run("sft", model=checkpoint, train_file=data, batch_size=32, dropout=0)
    assert tuned.series() == pytest.approx([json.loads((checkpoint / "state.json").read_text())["validation_loss"]])


def test_resume_that_would_mislead_is_refused(stages, tmp_path):
    saved = stages.run("pretrain", steps=2, save_every=2).folder / "checkpoints"

    def refusal(**keys):
        with pytest.raises(FluxperfError) as raised:
            stages.run("pretrain", **{"steps": 4, "resume_from": saved, **keys})
        return str(raised.value)

    assert "there is no checkpoint in" in refusal(resume_from=tmp_path / "absent")
    assert "its rows_per_step is 4, and this run's is 8" in refusal(grad_accum=2)
    assert "its seed is 23333, and this run's is 1" in refusal(seed=1)
    assert "nothing would be checked" in refusal(steps=2)
    (saved / "step-2" / "optimizer.pt").unlink()
    assert "only with --fluxperf-keep" in refusal()
    state = saved / "step-2" / "state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"version": 2}))
    assert "from a later fluxperf" in refusal()
