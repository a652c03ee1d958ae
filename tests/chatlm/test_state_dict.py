"""Models that are one file of weights, saved as ChatLM-mini saves them."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatlm.stages import MARKS, torch
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.params import SHAPE
from pytest_fluxperf.workloads.chatlm.t5 import model, state_dict

pytestmark = MARKS


@pytest.fixture(scope="module")
def tokenizer(tiny):
    return model.load_tokenizer(str(tiny))


@pytest.fixture(scope="module")
def network(tiny, tokenizer):
    return model.load_model(str(tiny), tokenizer)


@pytest.fixture
def file(network, tmp_path):
    path = tmp_path / "chat_small_t5.best.bin"
    torch.save(network.state_dict(), path)
    return path


def logits(network):
    ids = torch.tensor([[5, 9, 40, 1]])
    return network(input_ids=ids, labels=ids).logits


def test_state_dict_trains_and_answers_as_its_folder_does(stages, network, file, tmp_path):
    shutil.copytree(stages.corpus / "tokenizer", tmp_path / "tokenizer")
    shape = {name: getattr(network.config, name) for name in SHAPE}
    from_params = stages.run("sft", model=file, steps=2, dropout=0, **shape)
    assert from_params.series() == stages.run("sft", steps=2).series()
    assert (from_params.folder / "model" / "model.safetensors").exists()
    config = stages.write("shape.json", network.config.to_diff_dict())
    assert stages.run("infer", model=file, config_file=config, steps=1).named("output")["prompt-4"] == "兔子爱吃青草。"


@pytest.mark.filterwarnings("error:.*config")
def test_adapter_of_a_state_dict_names_no_model_to_look_up_on_the_hub(stages, file):
    report = stages.run("dpo", model=file, tokenizer=stages.tiny, lora_rank=2, steps=1)
    assert not json.loads((report.folder / "adapter" / "adapter_config.json").read_text())["base_model_name_or_path"]


@pytest.mark.parametrize("prefix", ["", "model.", "module.model."])
def test_sizes_come_from_the_weights_under_any_wrapper(network, tokenizer, file, prefix):
    torch.save(network.state_dict(prefix=prefix), file)
    loaded = model.load_model(str(file), tokenizer)
    assert torch.equal(logits(loaded), logits(network))
    assert loaded.lm_head.weight is loaded.shared.weight


def test_safetensors_file_with_one_name_for_the_embedding_loads(network, tokenizer, tmp_path):
    from safetensors.torch import save_model

    save_model(network, tmp_path / "model.safetensors")
    assert torch.equal(logits(model.load_model(str(tmp_path / "model.safetensors"), tokenizer)), logits(network))


def test_config_beside_the_file_is_used_unless_params_give_the_shape(network, tokenizer, file):
    config = network.config.to_diff_dict() | {"dropout_rate": 0.25}
    file.with_name("model_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert model.load_model(str(file), tokenizer).config.dropout_rate == 0.25
    assert model.load_model(str(file), tokenizer, shape={"d_model": 64}).config.dropout_rate == 0.1


class Marker:
    """Unpickling this writes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_code_in_the_file_is_not_run(tokenizer, file, tmp_path):
    torch.save({"shared.weight": Marker(tmp_path / "ran")}, file)
    with pytest.raises(FluxperfError, match="holds more than tensors"):
        model.load_model(str(file), tokenizer)
    assert not (tmp_path / "ran").exists()


NORM = "decoder.final_layer_norm.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: {"model": weights, "epoch": 3}, "is not the state dict of a T5"),
        (lambda weights: {k: v for k, v in weights.items() if k != NORM}, f"lacks 1 weights, such as {NORM}"),
        (lambda weights: weights | {NORM: torch.ones(3)}, f"{NORM} has another size"),
        (lambda weights: weights | {"head.weight": torch.ones(1)}, "a T5 has not, such as head.weight"),
        (lambda weights: weights | {"q.lora_A.default.weight": torch.ones(1)}, "an adapter that is not merged"),
    ],
    ids=["nested", "too-few", "other-size", "too-many", "adapter"],
)
def test_weights_that_are_not_one_whole_t5_are_refused(network, tokenizer, file, change, message):
    torch.save(change(network.state_dict()), file)
    with pytest.raises(FluxperfError, match=message):
        model.load_model(str(file), tokenizer)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"d_model": 64, "num_layers": 2}', r"num_layers is 1 in the weights of .*best\.bin, but 2 in .*shape\.json"),
        ('{"d_model": 64, "feed_forward_proj": "relu"}', "feed_forward_proj is gated-gelu in the weights"),
        ('{"d_model": 64, "dropout_rate": "much"}', r"shape\.json is not the config of a T5"),
        ('{"d_model": 64, "feed_forward_proj": "gated-gleu"}', r"shape\.json is not the config of a T5 .*gleu"),
        ('{\n"d_model": 64,,', r"shape\.json:2: not valid JSON"),
        ("[]", "is not the config of a T5"),
    ],
)
def test_config_that_does_not_fit_is_named(tokenizer, file, tmp_path, config, message):
    (tmp_path / "shape.json").write_text(config)
    with pytest.raises(FluxperfError, match=message):
        model.load_model(str(file), tokenizer, config_file=str(tmp_path / "shape.json"))


def test_wrong_params_and_paths_are_named(tiny, tokenizer, file):
    with pytest.raises(FluxperfError, match=r"num_heads is 4 in the weights of .*, but 8 in the params"):
        model.load_model(str(file), tokenizer, shape={"num_heads": 8})
    with pytest.raises(FluxperfError, match="has its own config, and 'd_ff' is only for a state dict"):
        model.load_model(str(tiny), tokenizer, shape={"d_ff": 8})
    with pytest.raises(FluxperfError, match="there is no tokenizer in"):
        model.load_tokenizer(str(file))
    with pytest.raises(FluxperfError, match=r"there is no file .*absent\.bin"):
        model.load_tokenizer(str(file.with_name("absent.bin")))


def test_any_damaged_file_gets_a_message(file):
    whole = file.read_bytes()

    @settings(max_examples=60)
    @given(st.binary() | st.integers(0, len(whole) - 30).map(lambda size: whole[:size]))
    def check(data):
        file.write_bytes(data)
        with pytest.raises(FluxperfError, match=r"best\.bin"):
            state_dict.read(file)

    check()
