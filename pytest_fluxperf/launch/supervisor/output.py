"""Writes a child's output to its log, without the secrets."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_TRACEBACK_STARTS = (b"Traceback (most", b"Fatal Python error", b"FatalError")


class Redaction:
    """Replaces each secret by its name."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.secrets = [(os.fsencode(value), f"${{{name}}}".encode()) for value, name in secrets.items()]

    def __call__(self, data: bytes) -> bytes:
        for secret, name in self.secrets:
            if secret in data:
                import re

                # A password of digits must not be cut out of the middle of a loss.
                pattern = rb"(?<![\d.])%s(?!\.?\d)" if secret.isdigit() else b"%s"
                data = re.sub(pattern % re.escape(secret), name, data)
        return data

    def text(self, text: str) -> str:
        return os.fsdecode(self(os.fsencode(text)))


class Log:
    """A file that is written piece by piece, with each secret replaced by its name."""

    def __init__(self, path: str, secrets: Mapping[str, str]) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._redact = Redaction(secrets)
        self._held = b""

    def write(self, data: bytes) -> None:
        data = self._redact(self._held + data)
        # If the data ends with the start of a secret, that part is held back until the next piece comes.
        keep = max((_overlap(data, secret) for secret, _ in self._redact.secrets), default=0)
        self._held = data[len(data) - keep :]
        self._put(data[: len(data) - keep])

    def close(self) -> None:
        try:
            self._put(self._held)
        finally:
            os.close(self._file)

    def _put(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._file, data) :]


def has_traceback(data: bytes, before: bytes = b"") -> bool:
    """Return whether a traceback starts in the data, or in the last bytes `before` it and goes on in the data."""
    return any(start in data or start in before[1 - len(start) :] + data[:20] for start in _TRACEBACK_STARTS)


def _overlap(data: bytes, secret: bytes) -> int:
    """Return the length of the longest end of `data` that is the start of the secret."""
    start = data.find(secret[:1], max(len(data) - len(secret) + 1, 0))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[:1], start + 1)
    return len(data) - start if start >= 0 else 0


def copy_without_secrets(source: str, target: str, secrets: Mapping[str, str]) -> None:
    from contextlib import closing

    with closing(Log(target, secrets)) as log, open(source, "rb") as file:
        while data := file.read(1 << 20):
            log.write(data)


def scrub(path: str, secrets: Mapping[str, str]) -> None:
    """Remove the secrets from a file that the run's processes have written themselves, once the run has ended."""
    if secrets and os.path.exists(path):
        copy_without_secrets(path, f"{path}.tmp", secrets)
        os.replace(f"{path}.tmp", path)


def tidy(log: str, scratch: str | None, secrets: Mapping[str, str]) -> None:
    """Keep the ranks' logs from Paddle's launcher, and none of its dumps of the environment."""
    folder = os.path.dirname(log)
    # Each node counts its ranks from 0, so those of train.1.log become workerlog.1.0 and so on.
    node = os.path.basename(log).removeprefix("train.").removesuffix("log")
    if scratch and os.path.isdir(scratch):
        import shutil

        try:
            for name in os.listdir(scratch):
                if name.startswith("workerlog."):
                    copy_without_secrets(
                        os.path.join(scratch, name), os.path.join(folder, name.replace(".", f".{node}", 1)), secrets
                    )
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    # A script may call that launcher itself.
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.startswith(("envlog.", "backup_env.")):
                os.unlink(os.path.join(parent, name))
