"""The outcome of checking one line: its verdict, and the details that go with it."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Verdict = Literal[
    "pass",
    "both_refuse",
    "no_kernel",
    "skip",
    "torch_error",
    "config_input",
    "config_convert",
    "config_parse",
    "paddle_bitwise",
    "paddle_accuracy",
    "paddle_error",
    "timeout",
    "oom",
    "paddle_crash",
    "paddle_cuda",
]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
FAILURES = frozenset(VERDICTS[VERDICTS.index("config_parse") :])
UNCHECKED = frozenset({"torch_error", "config_input", "config_convert"})
"""The verdicts of a line that could not be checked. They do not show that Paddle has a fault."""
OLD_NAMES = {
    "accuracy_error": "paddle_accuracy",
    "match_error": "paddle_accuracy",
    "accuracy_diff": "paddle_bitwise",
    "cuda_error": "paddle_cuda",
    "crash": "paddle_crash",
    "numpy_error": "config_input",
    "paddle_to_torch_failed": "config_convert",
}
"""The verdicts of PaddleAPITest's earlier versions, each with its later name."""


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""
    gradients: bool = False
    """Whether the gradients were compared."""
    errors: list[dict[str, Any]] = field(default_factory=list)
    """The largest differences, for `tol.csv` or `stable.csv`."""
    timings: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    output: str = ""
    """What the frameworks printed."""
    draw: int = 0
    """Which of the line's sets of input data gave the verdict. 0 is the usual data; the others hold special values."""
    script: dict[str, Any] = field(default_factory=dict)
    """The script of a failure: its `path`, the `line` that it runs, whether it `reproduces` the failure (None if it was
    not run), that `status` in words, and the native `stack` of a crash."""

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode() + b"\n"

    @classmethod
    def decode(cls, data: bytes) -> "Outcome":
        return cls(**json.loads(data))


class EarlyVerdict(Exception):
    """An exception that ends the check of a line early, because its verdict is already known."""

    def __init__(self, verdict: Verdict, detail: str) -> None:
        super().__init__(detail)
        self.outcome = Outcome(verdict, detail)
