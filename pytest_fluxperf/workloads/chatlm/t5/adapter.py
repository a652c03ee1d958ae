"""The LoRA adapter, and its merge into the model."""

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import T5ForConditionalGeneration

from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads.chatlm.data.batches import Batch
from pytest_fluxperf.workloads.chatlm.params import Params
from pytest_fluxperf.workloads.chatlm.training.objectives import log_probs

# The limit is in nats for each token. Rounding in float32 causes an error of about 1e-6.
_LARGEST_ERROR = 1e-3


def attach(model: T5ForConditionalGeneration, params: Params) -> PeftModel:
    # The output layer is the embedding too, so an adapter could not be merged into it.
    known = {name.rpartition(".")[2] for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
    known.discard("lm_head")
    # peft ignores a name that matches nothing, as long as another name matches.
    if unknown := [name for name in params.lora_layers if name not in known]:
        raise FluxperfError(f"'params.lora_layers' cannot have '{unknown[0]}'; {suggest(unknown[0], known)}")
    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM",
        r=params.lora_rank,
        lora_alpha=params.lora_alpha,
        lora_dropout=params.lora_dropout,
        target_modules=list(params.lora_layers),
        # peft's own bias="all" trains these tables in old releases, and nothing in a T5 in new ones. It also changes
        # them in place, where this trains copies, so that the model without its adapter is still DPO's reference.
        modules_to_save=["relative_attention_bias"] if params.lora_bias == "all" else None,
    )
    return get_peft_model(model, config)


@torch.no_grad()
def merge(adapted: PeftModel, sample: Batch, probe: Probe) -> T5ForConditionalGeneration:
    """Merge the adapter, and check that the sample's scores stay the same. `adapted` cannot be used afterwards."""
    before = log_probs(adapted.eval(), sample)
    merged = adapted.merge_and_unload()
    error = ((log_probs(merged, sample) - before).abs() / sample.responses.mask.sum(dim=1)).max().item()
    detail = f"largest difference {error:.2g} nats a token, and the limit is {_LARGEST_ERROR:g}"
    probe.check("merged model agrees with the adapter", error <= _LARGEST_ERROR, detail)
    return merged
