"""What came of one line."""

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
"""The fault, if there is one, need not be Paddle's."""


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""
    gradients: bool = False
    """Whether they were compared."""
    errors: list[dict[str, Any]] = field(default_factory=list)
    """The largest differences, for `tol.csv` or `stable.csv`."""
    timings: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    output: str = ""
    """What the frameworks printed."""

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode() + b"\n"

    @classmethod
    def decode(cls, data: bytes) -> "Outcome":
        return cls(**json.loads(data))


class Settled(Exception):
    """Ends a line early, with its verdict."""

    def __init__(self, verdict: Verdict, detail: str) -> None:
        super().__init__(detail)
        self.outcome = Outcome(verdict, detail)
