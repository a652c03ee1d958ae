"""The shard layout and the reading of patterns, against the libraries that define them."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from lora_merge.bench import MARKS, assert_same, peft, safetensors, torch, weights_in

pytestmark = MARKS

shapes = st.lists(st.integers(0, 5), max_size=4)
kinds = st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8])
names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8)
words = st.sampled_from(["attn", "to_q", "q", "0", "10", "ff"])
layers = st.lists(words, min_size=1, max_size=4).map(".".join)
patterns = st.tuples(st.sampled_from(["", "^", ".*", r"\d+\.", "ff|"]), layers, st.sampled_from(["", "$", ".*"]))
spans = st.tuples(st.integers(0, 5), st.integers(1, 5)).map(lambda pair: range(pair[0], sum(pair)))
PREFIXES = {
    **dict.fromkeys(["", "base_model.model.", "transformer.", "model.diffusion_model.", "lora_unet_"], "transformer"),
    **dict.fromkeys(["text_encoder.", "lora_te_", "lora_te1_", "text_encoders.clip_l.transformer."], "text_encoder"),
    **dict.fromkeys(
        ["text_encoder_2.", "lora_te2_", "lora_te3_", "text_encoders.t5xxl.transformer."], "text_encoder_2"
    ),
}
ENDINGS = {
    **dict.fromkeys(["lora_A.weight", "lora_A.default.weight", "lora.down.weight", "down.weight"], "down"),
    **dict.fromkeys(["lora_B.weight", "lora_up.weight", "lora_linear_layer.up.weight"], "up"),
    **dict.fromkeys(["dora_scale", "lora_magnitude_vector", "lora_magnitude_vector.weight"], "magnitude"),
    **dict.fromkeys(["weight", "scale", "base_layer.weight"], "weight"),
    **dict.fromkeys(["diff", "scale.diff", "w_norm"], "weight_change"),
    "alpha": "alpha",
    "lora_B.bias": "up_bias",
    "diff_b": "bias_change",
    "base_layer.bias": "bias",
}


@settings(max_examples=40)
@given(st.dictionaries(names, st.tuples(shapes, kinds), min_size=1, max_size=8), st.integers(1, 1500))
def test_any_tensors_are_read_and_written_as_safetensors_does_and_within_the_limit(described, limit):
    from pytest_fluxperf.workloads.lora_merge.files import stored
    from pytest_fluxperf.workloads.lora_merge.output import shards, streaming, writing

    tensors = {name: (torch.rand(shape) * 100).to(kind) for name, (shape, kind) in described.items()}
    with tempfile.TemporaryDirectory() as text:
        folder = Path(text)
        (folder / "out").mkdir()
        safetensors.save_file(tensors, folder / "in.safetensors")
        read, _ = stored.read_weights(folder / "in.safetensors")
        laid = shards.lay_out([streaming.Transfer(tensor, (), tensor.dtype) for tensor in read.values()], "m", limit)
        writing.write_shards({folder / "out" / shard.name: shard for shard in laid}, torch.device("cpu"))
        assert_same(weights_in(folder / "out"), tensors)
        for shard in laid:
            assert (folder / "out" / shard.name).stat().st_size == shard.nbytes
            assert shard.nbytes <= limit or len(shard.contents) == 1
            assert all(offset % transfer.dtype.itemsize == 0 for transfer, offset in shard.contents)


@given(layers, st.sampled_from(sorted(PREFIXES)), st.sampled_from(sorted(ENDINGS)))
def test_any_name_is_split_into_what_it_was_made_of(layer, prefix, ending):
    from pytest_fluxperf.workloads.lora_merge.adapters.names import component_of, layer_and_role

    component, key = component_of(f"{prefix}{layer}.{ending}")
    assert (component, layer_and_role(key)) == (PREFIXES[prefix], (layer, ENDINGS[ending]))


@given(st.lists(spans, min_size=1, max_size=3), st.data())
def test_any_selected_rows_are_the_rows_that_indexing_gives(chosen, data):
    from pytest_fluxperf.workloads.lora_merge.files.stored import StoredTensor

    matrix = torch.arange(20).reshape(10, 2)
    expected = matrix[[row for span in chosen for row in span]]
    start = data.draw(st.integers(0, len(expected) - 1))
    stop = data.draw(st.integers(start + 1, len(expected)))
    assert torch.equal(
        StoredTensor.of(Path(), "", matrix).select(chosen).rows(range(start, stop)), expected[start:stop]
    )


@settings(max_examples=200)
@given(st.lists(patterns.map("".join), max_size=4), layers)
def test_patterns_choose_the_rank_that_peft_chooses(keys, layer):
    from pytest_fluxperf.workloads.lora_merge.adapters.lora_config import LoraSettings

    ranks = {key: rank for rank, key in enumerate(keys, 1)}
    expected = ranks.get(peft.utils.other.get_pattern_key(ranks, layer), 99)
    assert LoraSettings(r=99, rank_pattern=ranks).rank_of(layer) == expected
