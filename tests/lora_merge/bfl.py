"""Flux in Black Forest Labs' layout, and adapters for it under the names that each trainer gives them."""

import re

from lora_merge.bench import torch, weights_in

DOUBLE = {
    "img_mod.lin": "norm1.linear",
    "img_attn.qkv": "attn.to_q attn.to_k attn.to_v",
    "img_attn.proj": "attn.to_out.0",
    "img_attn.norm.query_norm": "attn.norm_q",
    "img_attn.norm.key_norm": "attn.norm_k",
    "img_mlp.0": "ff.net.0.proj",
    "img_mlp.2": "ff.net.2",
    "txt_mod.lin": "norm1_context.linear",
    "txt_attn.qkv": "attn.add_q_proj attn.add_k_proj attn.add_v_proj",
    "txt_attn.proj": "attn.to_add_out",
    "txt_attn.norm.query_norm": "attn.norm_added_q",
    "txt_attn.norm.key_norm": "attn.norm_added_k",
    "txt_mlp.0": "ff_context.net.0.proj",
    "txt_mlp.2": "ff_context.net.2",
}
SINGLE = {
    "modulation.lin": "norm.linear",
    "linear1": "attn.to_q attn.to_k attn.to_v proj_mlp",
    "linear2": "proj_out",
    "norm.query_norm": "attn.norm_q",
    "norm.key_norm": "attn.norm_k",
}
OUTER = {
    "img_in": "x_embedder",
    "txt_in": "context_embedder",
    "final_layer.linear": "proj_out",
    "final_layer.adaLN_modulation.1": "norm_out.linear",
    **{
        f"{theirs}_in.{side}_layer": f"time_text_embed.{ours}_embedder.linear_{number}"
        for theirs, ours in {"time": "timestep", "vector": "text", "guidance": "guidance"}.items()
        for number, side in enumerate(["in", "out"], 1)
    },
}
XLABS = {"img_attn.qkv": "qkv_lora1", "txt_attn.qkv": "qkv_lora2", "img_attn.proj": "proj_lora1"}
XLABS |= {"txt_attn.proj": "proj_lora2", "linear2": "proj_lora"}


def layout(weights):
    """The weights of a diffusers transformer, as BFL's model holds them."""
    layers = {name: [own] for name, own in OUTER.items()}
    for theirs, ours, table in (("double", "", DOUBLE), ("single", "single_", SINGLE)):
        for block in {key.split(".")[1] for key in weights if key.startswith(f"{ours}transformer_blocks.")}:
            for name, own in table.items():
                layers[f"{theirs}_blocks.{block}.{name}"] = [
                    f"{ours}transformer_blocks.{block}.{x}" for x in own.split()
                ]
    result = {
        f"{name}.{end}": torch.cat([weights[f"{layer}.{end}"] for layer in own])
        for name, own in sorted(layers.items())
        for end in ("weight", "bias")
        if f"{own[0]}.{end}" in weights
    }
    # BFL's last modulation gives the shift first, and diffusers' gives the scale first.
    return result | {key: w.roll(len(w) // 2, 0) for key, w in result.items() if "adaLN" in key}


def shapes_of(weights):
    return {key.removesuffix(".weight"): w.shape for key, w in weights.items() if key.endswith(".weight")}


def shapes_in(pipeline):
    return shapes_of(layout(weights_in(pipeline / "transformer")))


def lora(shapes, layers=".*", alphas=True):
    """An adapter with Kohya's endings for the chosen matrices. The layers differ in rank and in alpha."""
    torch.manual_seed(0)
    tensors = {}
    for number, (layer, shape) in enumerate(shapes.items()):
        if len(shape) == 2 and re.fullmatch(layers, layer):
            rank = 2 + number % 3
            tensors[f"{layer}.lora_down.weight"] = torch.randn(rank, shape[1]) / 10
            tensors[f"{layer}.lora_up.weight"] = torch.randn(shape[0], rank) / 10
            tensors |= {f"{layer}.alpha": torch.tensor(0.7 + number % 5)} if alphas else {}
    return tensors


def plus(weights, tensors, alpha=None):
    """The weights plus an adapter in the same layout, by plain arithmetic."""
    result = dict(weights)
    for layer in shapes_of(weights):
        weight, bias = f"{layer}.weight", f"{layer}.bias"
        if (down := tensors.get(f"{layer}.lora_down.weight")) is not None:
            scale = float(tensors.get(f"{layer}.alpha", alpha or len(down))) / len(down)
            result[weight] = result[weight] + scale * (tensors[f"{layer}.lora_up.weight"].float() @ down.float())
        if (lengths := tensors.get(f"{layer}.dora_scale")) is not None:
            result[weight] = result[weight] * lengths / result[weight].norm(dim=int(len(lengths) > 1), keepdim=True)
        for end, key in {"diff": weight, "diff_b": bias, "lora_up.bias": bias}.items():
            result |= {key: result[key] + tensors[f"{layer}.{end}"]} if f"{layer}.{end}" in tensors else {}
        result[weight] = tensors.get(f"{layer}.scale", result[weight])
    return result


def kohya(tensors, prefix="lora_unet_"):
    def flat(key):
        layer, end = re.fullmatch(r"(.*?)\.(lora_\w+\.weight|\w+)", key).groups()
        return f"{prefix}{layer.replace('.', '_')}.{end}"

    return {flat(key): tensor for key, tensor in tensors.items()}


def comfy(tensors, prefix="diffusion_model."):
    return {prefix + key: tensor for key, tensor in tensors.items()}


def peft_endings(tensors, prefix=""):
    return {prefix + key.replace("lora_down", "lora_A").replace("lora_up", "lora_B"): w for key, w in tensors.items()}


def xlabs(tensors):
    def renamed(key):
        block, layer, end = re.fullmatch(r"(\w+\.\d+)\.(.*)\.lora_(\w+\.weight)", key).groups()
        return f"{block}.processor.{XLABS[layer]}.{end}"

    return {renamed(key): tensor for key, tensor in tensors.items()}


def control_extras(shapes):
    """What a Control LoRA holds beside the matrices: a bias for each layer, and new norms."""
    return {
        f"{layer}.{'lora_up.bias' if len(shape) == 2 else 'scale'}": torch.rand(shape[0]) / (len(shape) ** 4)
        for layer, shape in shapes.items()
    }
