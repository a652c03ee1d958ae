"""The workload's settings. Most are named as the flags of diffusers' DreamBooth scripts."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pytest_fluxperf.cases.values import Model, folded

_BLOCK_LAYERS = (
    *("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"),
    *("ff.net.0.proj", "ff.net.2", "ff_context.net.0.proj", "ff_context.net.2", "proj_mlp"),
)


def _listed(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Layers = Annotated[
    tuple[Text, ...], Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=list[str] | str)
]
Schedule = Annotated[Literal["constant", "linear", "cosine"], BeforeValidator(folded)]


class Params(Model):
    model_name: Text = "black-forest-labs/FLUX.1-Kontext-dev"
    """A hub name, or the folder of a FluxKontextPipeline."""
    dataset_name: Text = "kontext-community/relighting"
    """A hub name, or a folder that `datasets` reads."""
    image_column: Text = "output"
    """The picture to learn."""
    cond_image_column: Text = "file_name"
    """The picture that the model is given."""
    caption_column: Text = "instruction"
    resolution: PositiveInt = 1024
    """Pictures are scaled and cropped about their centre to a square of this side."""
    max_sequence_length: Annotated[int, Field(gt=0, le=512)] = 512
    """The number of T5 tokens for each caption."""
    rank: PositiveInt = 4
    lora_alpha: PositiveInt = 4
    """The adapter's output is scaled by lora_alpha / rank."""
    lora_layers: Layers = _BLOCK_LAYERS
    """The ends of the names of the layers that get an adapter."""
    guidance_scale: NonNegativeFloat = 3.5
    learning_rate: PositiveFloat = 1e-4
    lr_scheduler: Schedule = "constant"
    lr_warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegativeFloat = 1e-4
    max_grad_norm: PositiveFloat = 1.0
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    cache_latents: bool = False
    """Encode the pictures and captions once, before the first step, and free the encoders."""
    gradient_checkpointing: bool = False
    dataloader_num_workers: NonNegativeInt = 0
    checkpointing_steps: PositiveInt | None = None
    """Save the adapter and the optimizer's state every so many steps."""
    resume_from_checkpoint: str | None = None
    """A `checkpoint-N` folder to go on from, or a folder of them for the latest. Empty text means none."""
    npu_flash_attention: bool = False
    """Use torch_npu's fused attention. It has no effect on other devices."""
