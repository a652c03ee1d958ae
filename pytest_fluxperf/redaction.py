"""Keeps the values of variables that look secret out of everything that fluxperf writes."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

# Whole words only: TOKENIZERS_PARALLELISM and max_tokens are no secrets.
_SECRET_NAME = re.compile(
    r"(?:^|[^a-z])(?:[a-z]*(?:token|secret|password|passwd|passphrase)|(?:api|access|secret|private)?key"
    r"|secrets|keys|pass|pwd(?!$)|credentials?|auth|authorization|cookie|pat|ak|sk)(?:$|[^a-z])|[^a-z]pwd$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# A shorter value, as in USE_TOKEN=1, would match inside ordinary numbers and words.
_SHORTEST = 6
_PLAIN = {"false", "enabled", "disabled", "default"}


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Return whether a variable or param with this name is taken to hold a secret."""
    return bool(_SECRET_NAME.search(name)) and not name.lower().endswith(("_file", "_path", "_dir", "_sock"))


class Redactor:
    """Replaces each secret value with `${NAME}`, the variable that holds it."""

    def __init__(self, variables: Iterable[tuple[str, str]]) -> None:
        found: dict[str, str] = {}
        for name, value in variables:
            if is_secret(name) and len(value) >= _SHORTEST and value.lower() not in _PLAIN:
                found.setdefault(value, name)
            elif password := _URL_PASSWORD.search(value):
                found.setdefault(value, name)
                if len(password[1]) >= _SHORTEST:
                    found.setdefault(password[1], f"{name}_PASSWORD")
        # The longest comes first, so that a secret which contains another is replaced as a whole.
        self.names: Mapping[str, str] = dict(sorted(found.items(), key=lambda item: -len(item[0])))

    def __call__(self, text: str) -> str:
        for value, name in self.names.items():
            text = text.replace(value, f"${{{name}}}")
        return text
