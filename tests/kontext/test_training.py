"""The trainer, in this process, on the tiny pipeline."""

import math
import shutil
import sys
from dataclasses import replace

import pytest

pytest.importorskip("diffusers")

import torch
from diffusers import FluxKontextPipeline
from PIL import Image
from safetensors.torch import load_file

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.kontext import adapter, batches, flow, model, tiny
from pytest_fluxperf.workloads.kontext.pairs import load_pairs

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("kontext")]

CPU = torch.device("cpu")
ADAPTER = "pytorch_lora_weights.safetensors"


def first_batch(settings):
    pipeline = model.load_pipeline(settings)
    return pipeline, next(batches.stream(settings, load_pairs(settings.params), pipeline, 0, CPU))


@pytest.mark.parametrize(
    "other_way",
    [
        {"cache_latents": False},
        {"gradient_checkpointing": True},
        {"batch_size": 1, "grad_accum": 2},
        {"dataloader_num_workers": 1},
        {"checkpointing_steps": 1},
        {"npu_flash_attention": True},
    ],
    ids=lambda way: list(way)[-1],
)
def test_way_of_computing_leaves_the_losses_as_they_are(losses, other_way):
    assert losses(**other_way) == pytest.approx(losses(), rel=1e-4)


@pytest.mark.parametrize(
    "setting",
    [
        {"seed": 1},
        {"lora_alpha": 8},
        {"guidance_scale": 1},
        {"max_grad_norm": 1e-8},
        {"weight_decay": 10},
        {"lr_warmup_steps": 3},
        {"lr_scheduler": "linear"},
        {"lora_layers": "to_q, to_v"},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_setting_reaches_the_training(losses, setting):
    assert losses(**setting) != pytest.approx(losses(), rel=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_near_full_and_trains_float32_weights(losses, tmp_path, precision):
    full, half = losses(), losses(precision=precision)

    assert half == pytest.approx(full, rel=0.03)
    assert half != pytest.approx(full, rel=1e-6)
    assert {weight.dtype for weight in load_file(tmp_path / ADAPTER).values()} == {torch.float32}


def test_frozen_weights_are_loaded_in_the_precision_of_the_case(settings):
    pipeline = model.load_pipeline(settings(precision="bf16"))

    assert {pipeline.transformer.dtype, pipeline.vae.dtype, pipeline.text_encoder.dtype} == {torch.bfloat16}


def test_gradient_checkpointing_computes_each_block_twice(settings):
    settings = settings(gradient_checkpointing=True)
    pipeline, batch = first_batch(settings)
    adapter.attach(pipeline.transformer, settings.params)
    calls = []
    pipeline.transformer.transformer_blocks[0].register_forward_pre_hook(lambda *_: calls.append(1))

    flow.Objective(pipeline, settings.params, CPU).loss(pipeline.transformer, batch).backward()

    assert len(calls) == 2


def test_transformer_is_given_what_the_pipeline_gives_it_at_inference(settings):
    settings = settings(cache_latents=False, batch_size=1)
    pipeline, batch = first_batch(settings)
    row = load_pairs(settings.params)[batches.draws_by_batch(settings, 64, 0)[0][0].row]
    calls = []
    pipeline.transformer.register_forward_pre_hook(lambda _, __, inputs: calls.append(inputs), with_kwargs=True)

    # Sampling starts from pure noise.
    flow.Objective(pipeline, settings.params, CPU).loss(pipeline.transformer, replace(batch, sigma=torch.ones(1)))
    edit(pipeline, (row["condition"][None] + 1) / 2, row["caption"], latents=batch.noise)

    ours, theirs = calls
    for name in ours.keys() - {"return_dict"}:
        torch.testing.assert_close(ours[name], theirs[name], rtol=1e-4, atol=1e-4, msg=name)


def test_loss_is_zero_for_the_velocity_that_the_scheduler_steps_to_the_target_with(settings):
    settings = settings()
    pipeline, batch = first_batch(settings)

    def oracle(hidden_states, timestep, **_):
        noisy, condition = hidden_states.chunk(2, dim=1)
        return (torch.cat([(noisy - batch.target) / timestep[:, None, None], condition], dim=1),)

    assert flow.Objective(pipeline, settings.params, CPU).loss(oracle, batch) < 1e-8


def edit(pipeline, picture, caption, **arguments):
    size = {"height": 16, "width": 16, "max_area": 16 * 16, "_auto_resize": False}
    return pipeline(
        picture, caption, num_inference_steps=1, max_sequence_length=8, output_type="latent", **size, **arguments
    ).images


def test_load_lora_weights_gives_the_model_that_was_trained(losses, inputs, tmp_path, monkeypatch):
    trained, save = [], adapter.save
    monkeypatch.setattr(
        adapter, "save", lambda transformer, folder: (trained.append(transformer), save(transformer, folder))
    )
    losses(rank=8, lora_alpha=2, lora_layers="x_embedder to_q to_out.0 proj_out")
    pipeline = FluxKontextPipeline.from_pretrained(inputs["model_name"])

    def picture():
        return edit(pipeline, Image.new("RGB", (16, 16), "red"), "light it", generator=torch.Generator().manual_seed(0))

    plain = picture()
    pipeline.load_lora_weights(str(tmp_path), weight_name=ADAPTER)
    loaded = picture()
    (pipeline.transformer,) = trained

    torch.testing.assert_close(loaded, picture())
    assert not torch.allclose(loaded, plain, atol=1e-2)


def test_checkpoint_holds_the_adapter_of_its_step_and_no_frozen_weights(losses, tmp_path):
    losses(steps=2)
    at_step_2 = load_file(tmp_path / ADAPTER)

    losses(steps=5, checkpointing_steps=2)

    assert sorted(path.name for path in tmp_path.glob("checkpoint-*")) == ["checkpoint-2", "checkpoint-4"]
    assert {path.name for path in (tmp_path / "checkpoint-2").iterdir()} == {
        ADAPTER,
        "optimizer.bin",
        "random_states_0.pkl",
        "state.json",
    }
    torch.testing.assert_close(load_file(tmp_path / "checkpoint-2" / ADAPTER), at_step_2)


def test_trainer_reads_one_value_from_the_device_in_a_step(losses):
    reads = []

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            waits = function.__name__ in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__format__")
            if waits and sys._getframe(1).f_globals["__name__"].startswith("pytest_fluxperf"):
                reads.append(function.__name__)
            return function(*args, **kwargs or {})

    def count(steps):
        reads.clear()
        with Counting():
            losses(steps=steps, grad_accum=2, cache_latents=False)
        return len(reads)

    assert count(3) - count(1) == 2


def test_ranks_share_out_the_samples_of_one_device(settings):
    (whole,) = batches.draws_by_batch(settings(batch_size=6, steps=1), 4, 0)
    shares = [batches.draws_by_batch(settings(batch_size=3, devices=2, steps=1), 4, rank)[0] for rank in (0, 1)]

    assert sorted(shares[0] + shares[1]) == sorted(whole)
    assert sorted(draw.row for draw in whole[:4]) == [0, 1, 2, 3]
    assert len({draw.seed for draw in whole}) == 6


def test_model_loads_by_hub_name(losses, inputs, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--lab--tiny", "0" * 40
    shutil.copytree(inputs["model_name"], repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    assert losses(model_name="lab/tiny") == losses()


def test_model_without_guidance_trains(losses, tmp_path):
    FluxKontextPipeline(**tiny.parts(guidance_embeds=False)).save_pretrained(tmp_path / "unguided")

    assert all(map(math.isfinite, losses(model_name=str(tmp_path / "unguided"))))


def test_fill_model_is_refused(losses, tmp_path):
    FluxKontextPipeline(**tiny.parts(in_channels=48, out_channels=16)).save_pretrained(tmp_path / "fill")

    with pytest.raises(FluxperfError, match="takes 48 channels, and its VAE gives 16"):
        losses(model_name=str(tmp_path / "fill"))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model_name": "/no/such/folder"}, "cannot load the model '/no/such/folder'; set 'params.model_name'"),
        ({"model_name": "lab/absent"}, "cannot load the model 'lab/absent'; set 'params.model_name'"),
        ({"resolution": 18}, "'params.resolution' cannot be 18; write a multiple of 4"),
        ({"lora_layers": "to_q, proj_mpl"}, "no linear layer 'proj_mpl'; did you mean 'proj_mlp'"),
    ],
)
def test_bad_param_is_named_with_its_fix(losses, params, message):
    with pytest.raises(FluxperfError, match=message):
        losses(**params)


def test_diffusers_that_ignores_the_precision_is_refused(losses, monkeypatch):
    from diffusers import FluxKontextPipeline

    load = FluxKontextPipeline.from_pretrained
    monkeypatch.setattr(FluxKontextPipeline, "from_pretrained", lambda name, **ignored: load(name))
    with pytest.raises(FluxperfError, match=r"as torch\.float32, and the case's precision is bf16"):
        losses(precision="bf16")
