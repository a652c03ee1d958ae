"""The workload's params, and the stages that use each of them."""

from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pytest_fluxperf.cases.values import Model, as_list, folded

TRAINING = ("pretrain", "sft", "dpo")
PREFERENCE_FIGURES = ("loss", "reward_margin", "reward_accuracy", "chosen_log_prob", "rejected_log_prob")
LATENCIES = {f"latency_p{percent}_seconds": percent for percent in (50, 90, 99)}
SHAPE = ("d_model", "d_ff", "d_kv", "num_heads", "num_layers", "num_decoder_layers", "feed_forward_proj")

_TRAINING_PARAMS = (
    *("train_file", "validation_file", "test_file", "shuffle_buffer", "epochs"),
    *("optimizer", "learning_rate", "schedule", "peak_factor", "warmup_steps", "weight_decay", "max_grad_norm"),
    *("log_every", "save_every", "keep_checkpoints", "resume_from"),
)
# For each stage, the params that it needs and those that it may have.
_STAGE_PARAMS = {
    "pretrain": (("tokenizer", "train_file"), (*_TRAINING_PARAMS, *SHAPE, "dropout")),
    "sft": (("model", "train_file"), (*_TRAINING_PARAMS, "dropout")),
    "dpo": (("model", "train_file"), (*_TRAINING_PARAMS, "beta", "lora_rank", "lora_alpha", "lora_layers")),
    "infer": (("model", "prompts_file"), ()),
    "serve": (("model", "prompts_file"), ()),
}
_COMMON_PARAMS = ("stage", "tokenizer", "max_length", "seed")

# Empty text, such as `${VAR:-}` gives, means that the param is not set.
Location = Annotated[str | None, BeforeValidator(lambda value: value or None)]
Layers = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=list[str] | str)
]


class Params(Model):
    stage: Annotated[Literal["pretrain", "sft", "dpo", "infer", "serve"], BeforeValidator(folded)]
    model: Location = None
    """The T5 to start from: a folder, such as a checkpoint, or a hub name."""
    tokenizer: Location = None
    """A folder or a hub name. By default, the model's."""
    max_length: Annotated[int, Field(ge=2)] = 256
    """The most tokens in a prompt, and in a response."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 23333

    d_model: PositiveInt = 768
    d_ff: PositiveInt = 3072
    d_kv: PositiveInt = 64
    """The width of one head."""
    num_heads: PositiveInt = 12
    num_layers: PositiveInt = 10
    """The number of the encoder's layers."""
    num_decoder_layers: PositiveInt = 10
    feed_forward_proj: Annotated[Literal["relu", "gated-gelu"], BeforeValidator(folded)] = "relu"
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The dropout rate. By default it is the model's own, or 0.1 for a new model."""

    train_file: Location = None
    validation_file: Location = None
    """A file that is evaluated at the end, and at each checkpoint to rank the checkpoints."""
    test_file: Location = None
    """A file that is evaluated at the end."""
    prompts_file: Location = None
    shuffle_buffer: PositiveInt | None = None
    """The number of rows to shuffle at a time. By default, the whole file."""
    epochs: PositiveInt = 1

    optimizer: Annotated[Literal["adamw", "adafactor"], BeforeValidator(folded)] = "adamw"
    learning_rate: PositiveFloat = 1e-5
    schedule: Annotated[Literal["linear", "one-cycle", "constant"], BeforeValidator(folded)] = "linear"
    peak_factor: Annotated[float, Field(ge=1)] = 50
    """One-cycle rises from the learning rate to this many times that."""
    warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegativeFloat = 0
    max_grad_norm: PositiveFloat = 1

    log_every: PositiveInt = 50
    save_every: PositiveInt | None = None
    keep_checkpoints: PositiveInt | None = None
    """How many of the best checkpoints stay, beside the latest. By default, all."""
    resume_from: Location = None
    """A checkpoint, or a folder of them, of which the latest is taken."""

    beta: PositiveFloat = 0.1
    lora_rank: PositiveInt | None = None
    """Train an adapter of this rank, and merge it at the end. By default, all weights are trained."""
    lora_alpha: PositiveInt = 16
    lora_layers: Layers = ("q", "v")

    @property
    def held_out(self) -> dict[str, str]:
        """Return the files to evaluate. Each key is the first word of that file's metrics."""
        files = {"validation": self.validation_file, "test": self.test_file}
        return {split: file for split, file in files.items() if file}

    @model_validator(mode="after")
    def _fit_the_stage(self) -> "Params":
        needed, optional = _STAGE_PARAMS[self.stage]
        if missing := [name for name in needed if getattr(self, name) is None]:
            raise ValueError(f"the stage '{self.stage}' needs '{missing[0]}'; add it")
        changed = [name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default]
        if unused := [name for name in changed if name not in (*_COMMON_PARAMS, *needed, *optional)]:
            raise ValueError(f"the stage '{self.stage}' does not use '{unused[0]}'; remove it")
        for name, partner, present in (
            ("lora_alpha", "lora_rank", self.lora_rank),
            ("lora_layers", "lora_rank", self.lora_rank),
            ("keep_checkpoints", "save_every", self.save_every),
            ("peak_factor", "schedule: one-cycle", self.schedule == "one-cycle"),
        ):
            if name in changed and not present:
                raise ValueError(f"'{name}' has no effect without '{partner}'; add that, or remove it")
        return self
