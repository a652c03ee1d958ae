"""Reads a component, a layer and a role from the name of an adapter's tensor, as each trainer spells them."""

import re

from pytest_fluxperf.workloads.lora_merge.files.hub import TRANSFORMER

PEFT_PREFIX = "base_model.model."

# Kohya numbers T5 as the third text encoder, and OneTrainer as the second.
_PREFIXES = {
    TRANSFORMER: r"(?:transformer|unet|(?:model\.)?diffusion_model)\.|(?:lora_unet|lora_transformer|lycoris)_",
    "text_encoder": r"(?:text_encoder|text_encoders\.clip_l\.transformer)\.|lora_te1?_",
    "text_encoder_2": r"(?:text_encoder_2|text_encoders\.t5xxl\.transformer)\.|lora_te[23]_",
}
# A state dict that was saved by hand still has the adapter's name, `default`, in its keys.
_ROLES = {
    "down": r"(?:lora_A(?:\.\w+)?|(?:lora_|lora\.|lora_linear_layer\.)?down)\.weight",
    "up": r"(?:lora_B(?:\.\w+)?|(?:lora_|lora\.|lora_linear_layer\.)?up)\.weight",
    "up_bias": r"lora_B(?:\.\w+)?\.bias",
    "magnitude": r"lora_magnitude_vector(?:\.\w+)?(?:\.weight)?|dora_scale",
    "alpha": r"alpha",
    "weight_change": r"(?:scale\.)?diff|w_norm",
    "bias_change": r"diff_b|b_norm",
    "weight": r"(?:base_layer\.)?weight|scale",
    "bias": r"(?:base_layer\.)?bias",
}
_PREFIX = re.compile("|".join(f"(?P<{component}>{start})" for component, start in _PREFIXES.items()))
_ROLE = re.compile(r"(?P<layer>.+?)\.(?:" + "|".join(f"(?P<{role}>{end})" for role, end in _ROLES.items()) + ")")
# torch.compile, activation checkpointing and FSDP add these words to the names of tensors.
_WRAPPERS = re.compile(r"(?<![^.])(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_BFL_NAME = re.compile(
    r"(?:(?:double|single)_blocks|(?:img|txt|time|vector|guidance)_in|final_layer(?!_norm))(?:[._]|$)"
)


def component_of(name: str) -> tuple[str, str]:
    """Return the component that a tensor is for, and the rest of the tensor's name."""
    name = _WRAPPERS.sub("", name).removeprefix(PEFT_PREFIX)
    prefix = _PREFIX.match(name)
    return (str(prefix.lastgroup), name[prefix.end() :]) if prefix else (TRANSFORMER, name)


def layer_and_role(key: str) -> tuple[str, str] | None:
    """Split a name that has no prefix, such as `proj_out.lora_A.weight` into `proj_out` and `down`."""
    match = _ROLE.fullmatch(key)
    return (match["layer"], str(match.lastgroup)) if match else None


def is_bfl_name(layer: str) -> bool:
    """Return whether the name is from Black Forest Labs' own model, which Kohya, ComfyUI, XLabs and fal train."""
    return bool(_BFL_NAME.match(layer))
