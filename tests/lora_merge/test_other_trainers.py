"""Files of other trainers give what plain arithmetic gives in their own layout, and what diffusers gives."""

import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from lora_merge import bfl
from lora_merge.bench import LAYER, MARKS, amend, assert_same, diffusers, rewrite, tiny, torch, weights_in

pytestmark = MARKS
QKV, LINEAR1 = "double_blocks.0.img_attn.qkv", "single_blocks.0.linear1"
XLABS_LAYERS = r".*(_attn\.\w+|linear2)"


@pytest.fixture
def base(bench):
    return weights_in(bench.base / "transformer")


@pytest.fixture
def shapes(base):
    return bfl.shapes_of(bfl.layout(base))


def merged(bench, tensors, *flags):
    bench.merge("--dtype=float32", "--overwrite", *flags, adapter=bench.save(tensors))
    return weights_in(bench.output)


def sparse(tensors):
    """Kohya's `split_qkv` trains each piece alone, and saves the pieces along a diagonal."""
    up = torch.block_diag(*(torch.randn(64, 2) / 10 for _ in range(3)))
    return tensors | {f"{QKV}.lora_up.weight": up, f"{QKV}.lora_down.weight": torch.randn(6, 64) / 10}


@pytest.mark.parametrize(
    ("spell", "choice"),
    [
        (bfl.kohya, {}),
        (bfl.comfy, {}),
        (partial(bfl.peft_endings, prefix="diffusion_model."), {"alphas": False}),
        (partial(bfl.peft_endings, prefix="base_model.model."), {"alphas": False}),
        (bfl.xlabs, {"layers": XLABS_LAYERS, "alphas": False}),
    ],
    ids=["kohya", "comfyui", "ai-toolkit", "fal", "xlabs"],
)
def test_every_layer_in_bfls_layout_is_merged_with_its_own_alpha(bench, base, shapes, spell, choice):
    # Scaling these in their own type, as the converters do, would be off by up to 0.4%.
    tensors = {key: tensor.bfloat16() for key, tensor in sparse(bfl.lora(shapes, **choice)).items()}
    assert_same(bfl.layout(merged(bench, spell(tensors))), bfl.plus(bfl.layout(base), tensors))
    assert bench.info["Adapter tensors"] == str(len(tensors))


@pytest.mark.parametrize(
    "spell",
    [partial(bfl.kohya, prefix="lora_transformer_"), bfl.kohya, partial(bfl.peft_endings, prefix="diffusion_model.")],
    ids=["onetrainer", "kohya", "prefix"],
)
def test_every_layer_in_diffusers_layout_is_merged_without_the_converters(bench, base, spell, monkeypatch):
    monkeypatch.setattr("pytest_fluxperf.workloads.lora_merge.adapters.places._in_diffusers", None)
    tensors = bfl.lora(bfl.shapes_of(base))
    assert_same(merged(bench, spell(tensors)), bfl.plus(base, tensors))


def test_xlabs_single_block_changes_the_attention_rows_of_linear1_only(bench, base):
    down, up = torch.randn(2, 64), torch.randn(3 * 64, 2)
    name = "single_blocks.0.processor.qkv_lora"
    padded = {f"{LINEAR1}.lora_down.weight": down, f"{LINEAR1}.lora_up.weight": torch.cat([up, torch.zeros(256, 2)])}
    ours = merged(bench, {f"{name}.down.weight": down, f"{name}.up.weight": up})
    assert_same(bfl.layout(ours), bfl.plus(bfl.layout(base), padded))


@pytest.mark.parametrize("axis", [0, 1], ids=["columns", "rows"])
def test_dora_scale_is_merged_along_either_axis_and_across_joined_layers(bench, base, shapes, axis):
    tensors = bfl.lora(shapes)
    for layer, shape in shapes.items():
        tensors |= {f"{layer}.dora_scale": torch.rand(shape).mean(axis, keepdim=True)} if len(shape) == 2 else {}
    assert_same(bfl.layout(merged(bench, bfl.kohya(tensors))), bfl.plus(bfl.layout(base), tensors))


def test_differences_that_comfyui_extracts_are_added(bench, base, shapes):
    tensors = {
        f"{key.removesuffix('.weight')}.diff" if key.endswith("weight") else f"{key[:-5]}.diff_b": torch.rand_like(w)
        for key, w in bfl.layout(base).items()
    }
    assert_same(bfl.layout(merged(bench, bfl.comfy(tensors))), bfl.plus(bfl.layout(base), tensors))


@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")
def test_what_diffusers_can_load_is_merged_as_it_fuses_it(bench, base, shapes):
    pipeline = diffusers.FluxFillPipeline.from_pretrained(bench.base)
    files = {
        # At this width it cannot split `linear1`. It drops some alphas outside the blocks, and OneTrainer's MLPs.
        "kohya": bfl.kohya(sparse(bfl.lora(shapes, r"(?!.*linear1).*_blocks.*"))),
        "comfyui": bfl.comfy(bfl.lora(shapes, "double_blocks.*", alphas=False)),
        "xlabs": bfl.xlabs(bfl.lora(shapes, XLABS_LAYERS, alphas=False)),
        "onetrainer": bfl.kohya(bfl.lora(bfl.shapes_of(base), r".*\.attn\..*"), "lora_transformer_"),
    }
    for name, tensors in files.items():
        pipeline.load_lora_weights(bench.folder, weight_name=bench.save(tensors, name).name, adapter_name=name)
    pipeline.set_adapters(list(files), [1, 0.5, -0.75, 2])
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    adapters = [bench.folder / f"{name}.safetensors" for name in files]
    bench.merge("--dtype=float32", "--strength", "1", "0.5", "-0.75", "2", adapter=adapters)
    assert_same(weights_in(bench.output), pipeline.transformer.state_dict())


@pytest.fixture(scope="module")
def full_size():
    """FLUX.1's weights, without their values."""
    with torch.device("meta"):
        return diffusers.FluxTransformer2DModel(guidance_embeds=True).state_dict()


@pytest.mark.parametrize("family", ["kohya", "fal", "control"])
def test_files_of_the_real_width_and_depth_are_read_as_diffusers_reads_them(full_size, family):
    from pytest_fluxperf.workloads.lora_merge.adapters import adapter, matching, names, updates
    from pytest_fluxperf.workloads.lora_merge.files import base, stored

    shapes = bfl.shapes_of(bfl.layout(full_size))
    if family == "kohya":
        file = bfl.kohya(bfl.lora(shapes, ".*_blocks.*"))
    elif family == "fal":
        file = bfl.peft_endings(bfl.lora(shapes, ".*_blocks.*|final_layer.linear", alphas=False), "base_model.model.")
    else:
        # diffusers also swaps the halves of this layer's lora_A, which is wrong unless they are equal.
        equal_halves = {"final_layer.adaLN_modulation.1.lora_down.weight": torch.randn(1, 3072).repeat(2, 1)}
        equal_halves["final_layer.adaLN_modulation.1.lora_up.weight"] = torch.randn(6144, 2)
        file = bfl.peft_endings(bfl.lora(shapes, alphas=False) | equal_halves | bfl.control_extras(shapes))
    theirs = diffusers.FluxPipeline.lora_state_dict(dict(file))

    held = partial(stored.StoredTensor.of, Path())
    component = base.Component("transformer", Path(), "", {name: held(name, w) for name, w in full_size.items()})
    tensors = {names.component_of(name)[1]: held(name, tensor) for name, tensor in file.items()}
    matched = matching.match_lora(adapter.ComponentAdapter(Path(), tensors, {}, "", False, None), component, print)
    for name, (update,) in matched.updates.items():
        stem = f"transformer.{name.rpartition('.')[0]}"
        if isinstance(update, updates.LowRank):
            ours = update.scale * update.up.whole() @ update.down.whole()[:, 0]
            expected = theirs.pop(f"{stem}.lora_B.weight") @ theirs.pop(f"{stem}.lora_A.weight")[:, 0]
        else:
            ours, expected = update.by.whole(), theirs.pop(f"{stem}.{'lora_B.bias' if 'bias' in name else 'weight'}")
        assert torch.allclose(ours, expected, atol=1e-6), name
    assert not theirs


def test_control_lora_widens_the_base_and_takes_a_plain_lora_along(bench):
    from pytest_fluxperf.workloads.lora_merge.request import Request
    from pytest_fluxperf.workloads.lora_merge.verification import verify

    shutil.rmtree(bench.base)
    diffusers.FluxPipeline(**tiny.parts()).save_pretrained(bench.base)
    base = bfl.layout(weights_in(bench.base / "transformer"))
    style = bfl.lora(bfl.shapes_of(base), "img_in")
    base["img_in.weight"] = torch.cat([base["img_in.weight"], torch.zeros(64, 16)], 1)
    control = bfl.lora(bfl.shapes_of(base), alphas=False) | bfl.control_extras(bfl.shapes_of(base))
    files = [bench.save(bfl.kohya(style)), bench.save(bfl.peft_endings(control), "depth")]
    done = bench.merge("--dtype=float32", "--save_full_pipeline", adapter=files)
    assert "takes 32 channels and needs FluxControlPipeline" in done.err
    assert "was trained on 16 input channels, and changes the first of 32" in done.err

    pipeline = diffusers.DiffusionPipeline.from_pretrained(bench.output)
    style["img_in.lora_down.weight"] = torch.nn.functional.pad(style["img_in.lora_down.weight"], (0, 16))
    assert_same(bfl.layout(pipeline.transformer.state_dict()), bfl.plus(bfl.plus(base, control), style))
    size = {"height": 16, "width": 16, "max_sequence_length": 8, "num_inference_steps": 1, "output_type": "pt"}
    assert pipeline("a cat", control_image=torch.rand(1, 3, 16, 16), **size).images.shape == (1, 3, 16, 16)
    assert [check.passed for check in verify(Request(str(bench.base), files, bench.output, True, "float32"))] == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("spell", "clip", "t5"),
    [
        (bfl.kohya, "lora_te1_", "lora_te3_"),
        (bfl.kohya, "lora_te1_", "lora_te2_"),
        (bfl.comfy, "text_encoders.clip_l.transformer.", "text_encoders.t5xxl.transformer."),
    ],
    ids=["kohya", "onetrainer", "comfyui"],
)
def test_parts_for_both_text_encoders_are_merged(bench, shapes, spell, clip, t5):
    def encoders(folder):
        first = {
            f"text_model.{key.removeprefix('text_model.')}": w for key, w in weights_in(folder / "text_encoder").items()
        }
        return {clip: first, t5: weights_in(folder / "text_encoder_2")}

    base = encoders(bench.base)
    parts = {prefix: bfl.lora(bfl.shapes_of(weights)) for prefix, weights in base.items()}
    parts[clip]["text_model.final_layer_norm.diff"] = torch.rand(32)
    unused = spell(bfl.lora({"text_projection": (32, 32)}, alphas=False), clip)
    file = bench.save(spell(bfl.lora(shapes)) | spell(parts[clip], clip) | spell(parts[t5], t5) | unused)
    done = bench.merge("--dtype=float32", "--save_full_pipeline", adapter=file)
    assert "(and 1 more) is left out, since Flux does not use CLIP's projection" in done.err
    for prefix, weights in encoders(bench.output).items():
        assert_same(weights, bfl.plus(base[prefix], parts[prefix]))


@pytest.mark.parametrize("layer", ["shared", "encoder_embed_tokens"])
def test_embedding_that_t5_stores_twice_changes_in_both_places(bench, layer):
    file = bench.base / "text_encoder_2" / "model.safetensors"
    rewrite(file, lambda tensors: tensors | {"encoder.embed_tokens.weight": tensors["shared.weight"].clone()})
    before = weights_in(file.parent)["shared.weight"]
    adapter = bench.save({f"lora_te3_{layer}.diff": torch.ones_like(before)})
    bench.merge("--dtype=float32", "--save_full_pipeline", adapter=adapter)
    after = weights_in(bench.output / "text_encoder_2")
    assert all(torch.equal(after[name], before + 1) for name in ("shared.weight", "encoder.embed_tokens.weight"))


def test_part_is_left_out_only_when_asked_and_that_is_recorded(bench, base, shapes):
    tensors = bfl.lora(shapes)
    clip = bfl.kohya(bfl.lora({"text_model.encoder.layers.0.mlp.fc1": (32, 32)}), "lora_te1_")
    file = bench.save(bfl.kohya(tensors) | clip | {"bundle_emb.cat.clip_l": torch.ones(1, 32)})
    assert "bundle_emb.cat.clip_l matches no layer" in bench.refusal(adapter=file)
    assert "add --save_full_pipeline, or leave that part out with --skip text_encoder" in bench.refusal(
        "--skip=bundle_emb.*", adapter=file
    )
    assert "every tensor of" in bench.refusal("--skip=*", adapter=file)
    done = bench.merge("--dtype=float32", "--skip", "bundle_emb.*", "text_encoder", "clip", adapter=file)
    assert "(and 2 more) is left out, since --skip 'text_encoder' asks for that" in done.err
    assert "--skip 'clip' leaves nothing out" in done.err
    assert bench.info["Left out"].startswith("bundle_emb.cat.clip_l, lora_te1_")
    assert_same(bfl.layout(weights_in(bench.output)), bfl.plus(bfl.layout(base), tensors))


def test_peft_folder_with_bfls_names_is_scaled_by_its_settings(bench, base, shapes):
    tensors = {f"{QKV}.lora_down.weight": torch.randn(4, 64), f"{QKV}.lora_up.weight": torch.randn(192, 4)}
    rewrite(bench.adapter_file, lambda _: bfl.peft_endings(tensors, "base_model.model."))
    amend(bench.adapter_config, target_modules=["qkv"], alpha_pattern={"img_attn.qkv": 1})
    assert "warning" not in bench.merge("--dtype=float32").err
    assert_same(bfl.layout(weights_in(bench.output)), bfl.plus(bfl.layout(base), tensors, alpha=1))


@pytest.mark.parametrize(
    ("more", "text"),
    [
        (bfl.kohya(bfl.lora({"double_blocks.1.img_attn.qkv": (192, 64)})), "(and 2 more) matches no layer"),
        (bfl.kohya(bfl.lora({"double_blocks.0.img_gate": (64, 64)})), "(and 2 more) matches no layer"),
        (bfl.kohya(bfl.lora({"down_blocks.0.attentions.0.proj_in": (64, 64)})), "(and 2 more) matches no layer"),
        ({"double_blocks.0.processor.ip_lora.down.weight": torch.ones(2, 64)}, "ip_lora.down.weight matches no layer"),
        (bfl.kohya(bfl.lora({LINEAR1: (192, 64)})), "proj_mlp.weight of the base calls for [448, 2]"),
        (bfl.kohya(bfl.lora({"img_in": (64, 96)})), "x_embedder.weight of the base calls for [2, 48]"),
        (bfl.kohya({f"{LINEAR1}.alpha": torch.ones(())}), "lacks its lora_A"),
        (bfl.kohya({f"{QKV}.dora_scale": torch.ones(64, 1)}), "has the shape [64, 1], but"),
        (bfl.kohya({f"{QKV}.diff_b": torch.ones(64)}), "of the base has [192]"),
        (bfl.kohya({f"{LINEAR1}.lokr_w1": torch.ones(4, 4)}), "belongs to LoKr"),
        (bfl.kohya(bfl.lora({LAYER: (64, 64)}), "lora_transformer_"), "the file holds two adapters"),
    ],
)
def test_no_tensor_is_dropped(bench, shapes, more, text):
    assert text in bench.refusal(adapter=bench.save(bfl.kohya(bfl.lora(shapes, QKV)) | more))


def test_missing_converters_are_named(bench, shapes, monkeypatch):
    from pytest_fluxperf.workloads.lora_merge.adapters import places

    places._ask_converter.cache_clear()
    monkeypatch.setitem(sys.modules, "diffusers.loaders.lora_conversion_utils", None)
    error = bench.refusal(adapter=bench.save(bfl.kohya(bfl.lora(shapes, QKV))))
    assert "needs diffusers' converters" in error
    assert "pip install" in error
