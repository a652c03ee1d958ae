"""A run that resumes from a checkpoint gives the losses of the unbroken one."""

import pytest

pytest.importorskip("diffusers")

from kit.project import REPOSITORY
from pytest_fluxperf.errors import FluxperfError

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("kontext")]


@pytest.mark.parametrize(
    "recipe",
    [{"lr_scheduler": "cosine", "lr_warmup_steps": 3, "grad_accum": 2}, {"precision": "bf16", "cache_latents": False}],
    ids=["schedule", "bf16"],
)
def test_resumed_run_has_the_losses_and_the_adapter_of_the_unbroken_one(losses, tmp_path, recipe):
    whole = losses(steps=5, checkpointing_steps=2, **recipe)
    adapter = tmp_path / "pytorch_lora_weights.safetensors"
    trained = pytest.importorskip("safetensors.torch").load(adapter.read_bytes())
    assert losses(steps=5, resume_from_checkpoint=str(tmp_path), **recipe) == whole[4:]
    # A checkpoint of the first release has no state.json.
    (tmp_path / "checkpoint-2/state.json").unlink()
    assert losses(steps=5, resume_from_checkpoint=str(tmp_path / "checkpoint-2"), **recipe) == whole[2:]
    resumed = pytest.importorskip("safetensors.torch").load(adapter.read_bytes())
    assert all(weight.equal(resumed[name]) for name, weight in trained.items())


def test_checkpoint_of_the_second_release_resumes(losses):
    recipe = {"steps": 5, "rank": 1, "lora_layers": ["x_embedder"]}
    stored = REPOSITORY / "tests/release/second/checkpoints/kontext"
    assert losses(resume_from_checkpoint=str(stored), **recipe) == pytest.approx(losses(**recipe)[2:], rel=1e-5)


def test_resumed_run_may_split_its_steps_another_way(losses, tmp_path):
    whole = losses(steps=3, checkpointing_steps=1)
    resumed = losses(steps=3, batch_size=1, grad_accum=2, resume_from_checkpoint=str(tmp_path / "checkpoint-1"))
    assert resumed == pytest.approx(whole[1:], rel=1e-4)


def test_checkpoint_that_does_not_fit_is_refused_and_a_new_rate_counts(losses, tmp_path):
    whole, folder = losses(checkpointing_steps=2), tmp_path / "checkpoint-2"

    def resume(**given):
        return losses(**{"resume_from_checkpoint": str(folder), **given})

    faster = resume(learning_rate=0.1)
    assert (faster[0], faster[1] != whole[3]) == (whole[2], True)
    for given, message in [
        ({"seed": 1}, "its seed is 0, and this run's is 1"),
        ({"batch_size": 4}, "its samples_per_step is 2"),
        ({"steps": 2}, "nothing would be checked"),
        ({"resume_from_checkpoint": str(tmp_path / "typo")}, "no whole checkpoint in .*typo"),
    ]:
        with pytest.raises(FluxperfError, match=message):
            resume(**given)
    (folder / "optimizer.bin").write_bytes(b"")
    with pytest.raises(FluxperfError, match="cannot resume from"):
        resume()
