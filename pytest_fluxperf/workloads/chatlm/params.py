"""The workload's params, and the stages that use each of them."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pytest_fluxperf.cases.values import Model, as_list, folded, fraction, typed_as

TRAINING = ("pretrain", "sft", "dpo")
PREFERENCE_FIGURES = ("loss", "reward_margin", "reward_accuracy", "chosen_log_prob", "rejected_log_prob")
LATENCIES = {f"latency_p{percent}_seconds": percent for percent in (50, 90, 99)}
SHAPE = ("d_model", "d_ff", "d_kv", "num_heads", "num_layers", "num_decoder_layers", "feed_forward_proj")

_TRAINING_PARAMS = (
    *("train_file", "validation_file", "test_file", "shuffle_buffer", "epochs"),
    *("optimizer", "learning_rate", "schedule", "peak_factor", "warmup_steps", "weight_decay", "max_grad_norm"),
    *("scale_parameter", "warmup_ratio", "log_every", "save_every", "keep_checkpoints", "resume_from"),
)
_BLEU_PARAMS = ("bleu", "bleu_rows")
_LORA_PARAMS = ("lora_alpha", "lora_layers", "lora_dropout", "lora_bias")
# For each stage, the params that it needs and those that it may have.
_STAGE_PARAMS = {
    "pretrain": (("tokenizer", "train_file"), (*_TRAINING_PARAMS, *_BLEU_PARAMS, "dropout")),
    "sft": (("model", "train_file"), (*_TRAINING_PARAMS, *_BLEU_PARAMS, "config_file", "dropout", "freeze_encoder")),
    "dpo": (
        ("model", "train_file"),
        (*_TRAINING_PARAMS, *_BLEU_PARAMS, *_LORA_PARAMS, "config_file", "beta", "lora_rank"),
    ),
    "infer": (("model", "prompts_file"), (*_BLEU_PARAMS, "config_file", "test_file")),
    "serve": (("model", "prompts_file"), ("config_file",)),
}
_COMMON_PARAMS = ("stage", "tokenizer", "max_length", "seed", *SHAPE)

# Empty text, such as `${VAR:-}` gives, means that the param is not set.
Location = Annotated[str | None, BeforeValidator(lambda value: value or None)]
Layers = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=list[str] | str)
]


class Params(Model):
    stage: Annotated[Literal["pretrain", "sft", "dpo", "infer", "serve"], BeforeValidator(folded)]
    model: Location = None
    """The T5 to start from: a folder, such as a checkpoint, a hub name, or a state dict, such as a `.bin` file."""
    config_file: Location = None
    """The config of a state dict, as JSON. By default, the one beside it."""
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
    freeze_encoder: bool = False
    """Train only the decoder. The embedding, which the output layer shares, is frozen too."""

    train_file: Location = None
    validation_file: Location = None
    """A file that is evaluated at the end, and at each checkpoint to rank the checkpoints."""
    test_file: Location = None
    """A file that is evaluated at the end."""
    bleu: bool = False
    """Answer the prompts of the test file, and report their BLEU-4 as `test_bleu4`."""
    bleu_rows: PositiveInt | None = None
    """Answer only this many of its first rows. By default, all."""
    prompts_file: Location = None
    shuffle_buffer: PositiveInt | None = None
    """The number of rows to shuffle at a time. By default, the whole file."""
    epochs: PositiveInt = 1

    optimizer: Annotated[Literal["adamw", "adafactor"], BeforeValidator(folded)] = "adamw"
    scale_parameter: bool = True
    """Whether Adafactor's rate is a share of each weight's size. transformers' Trainer turns this off."""
    learning_rate: PositiveFloat = 1e-5
    schedule: Annotated[Literal["linear", "one-cycle", "constant"], BeforeValidator(folded)] = "linear"
    peak_factor: Annotated[float, Field(ge=1)] = 50
    """One-cycle rises from the learning rate to this many times that."""
    warmup_steps: NonNegativeInt = 0
    warmup_ratio: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None, BeforeValidator(fraction), typed_as("string", "number", "null")
    ] = None
    """The warm-up as a share of the steps of all epochs, in place of `warmup_steps`. One-cycle peaks at its end."""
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
    lora_dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    """The dropout rate of the adapter's inputs."""
    lora_bias: Annotated[Literal["none", "all"], BeforeValidator(folded)] = "none"
    """`all` also trains the only biases that a T5 has: its two tables of relative position biases."""

    @property
    def shape(self) -> dict[str, Any]:
        """Return the params of the model's shape that differ from their defaults."""
        return {name: getattr(self, name) for name in self._changed() if name in SHAPE}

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
        changed = self._changed()
        if unused := [name for name in changed if name not in (*_COMMON_PARAMS, *needed, *optional)]:
            raise ValueError(f"the stage '{self.stage}' does not use '{unused[0]}'; remove it")
        for name, partner, present in (
            *((name, "lora_rank", self.lora_rank) for name in _LORA_PARAMS),
            ("scale_parameter", "optimizer: adafactor", self.optimizer == "adafactor"),
            ("bleu", "test_file", self.test_file),
            ("bleu_rows", "bleu: true", self.bleu),
            ("test_file", "bleu: true", self.bleu or self.stage in TRAINING),
            ("keep_checkpoints", "save_every", self.save_every),
            ("peak_factor", "schedule: one-cycle", self.schedule == "one-cycle"),
        ):
            if name in changed and not present:
                raise ValueError(f"'{name}' has no effect without '{partner}'; add that, or remove it")
        for name, rivals in (("warmup_ratio", ("warmup_steps",)), ("config_file", SHAPE)):
            if name in changed and (both := [rival for rival in rivals if rival in changed]):
                raise ValueError(f"'{name}' and '{both[0]}' cannot both be set; remove one")
        return self

    def _changed(self) -> list[str]:
        """Return the names of the params that differ from their defaults."""
        return [name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default]
