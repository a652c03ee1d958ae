"""Keeps the values of variables that look secret out of everything that fluxperf writes."""

import base64
import html
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

# Whole words only: TOKENIZERS_PARALLELISM and max_tokens are no secrets.
_SECRET_NAME = re.compile(
    r"(?:^|[^a-z])(?:[a-z]*(?:token|secret|password|passwd|passphrase)|(?:api|access|secret|private)?key"
    r"|secrets|keys|pass|pwd(?!$)|credentials?|auth|authorization|cookie|pat|ak|sk)(?:$|[^a-z])|[^a-z]pwd$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# Secrets that are a part of a longer text, by the word that is added to the name of their variable.
_EMBEDDED = (
    ("PASSWORD", _URL_PASSWORD),
    # A token often stands in the place of a URL's user name. A short name, or one with a password, is a real name.
    ("USER", re.compile(r"https?://([^/\s:@]{10,})(?::|:x-oauth-basic)?@")),
    ("USER", re.compile(r"://([^/\s:@]{20,})(?::[^/\s]*)?@")),
    # These names are fewer than those above, since `--eos_token=...` and `--key=input_ids` hold no secret.
    (
        "TOKEN",
        re.compile(
            r"(?:(?:password|passwd|secret|signature|(?:api|access|account)[-_]?key"
            r"|(?:hf|hub|access|auth|api|private|security)[-_]?token|(?:^|--|[?&;\s])(?:token|sig)|[?&]key)="
            r"|\bBearer )([^\s&;,'\"]+)",
            re.IGNORECASE,
        ),
    ),
)
# A shorter value, as in USE_TOKEN=1, would match inside ordinary numbers and words.
_SHORTEST = 6
# A line of a secret that has several, such as a private key, is hidden by itself if it has this length.
_SHORTEST_LINE = 16
_PLAIN = {"false", "enabled", "disabled", "default"}

_STRING_ESCAPES: tuple[Callable[[str], str], ...] = (
    # Python's repr. With the added `"`, it escapes `'`, as it does in a longer text that has both quotes.
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],
    lambda text: ascii(text)[1:-1],
    lambda text: repr(os.fsencode(text))[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
)
_ESCAPES: tuple[Callable[[str], str], ...] = (
    *_STRING_ESCAPES,
    # Some servers escape the slash in JSON.
    lambda text: text.replace("/", r"\/"),
    lambda text: quote(os.fsencode(text)),
    lambda text: quote(os.fsencode(text), safe=""),
    lambda text: quote_plus(os.fsencode(text)),
    # The shell: shlex.quote, `set -x`, `printf %q` and `export -p`.
    lambda text: text.replace("'", "'\"'\"'"),
    lambda text: text.replace("'", r"'\''"),
    lambda text: re.sub(r"[^\w@%+=:./~#-]", r"\\\g<0>", text),
    lambda text: re.sub(r'["$`\\]', r"\\\g<0>", text),
    # YAML and HTML.
    lambda text: text.replace("'", "''"),
    html.escape,
)


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Return whether a variable or param with this name is taken to hold a secret."""
    return bool(_SECRET_NAME.search(name)) and not name.lower().endswith(("_file", "_path", "_dir", "_sock"))


class Redactor:
    """Replaces each secret value with `${NAME}`, the variable that holds it."""

    def __init__(self, variables: Iterable[tuple[str, str]], words: Iterable[str] = ()) -> None:
        """Find the secrets in pairs of a name and a value, and in the `words` of commands."""
        variables = list(variables)
        found: dict[str, str] = {}
        for name, value in variables:
            if is_secret(name) and _can_be_hidden(value):
                found.setdefault(value, name)
        # The login name is also a part of paths, which must stay as they are.
        public = {value for name, value in variables if name in ("USER", "LOGNAME")}
        self._containers: set[str] = set()
        """The variables that are no secret themselves, but have one as a part of their value."""
        for name, value in variables:
            parts = {part: kind for part, kind in _embedded(value) if part not in found and part not in public}
            if value not in found and (parts or _URL_PASSWORD.search(value)):
                found[value] = name
                self._containers.add(name)
            found |= {part: f"{name}_{kind}" for part, kind in parts.items()}
        for part, kind in (pair for word in words for pair in _embedded(word) if pair[0] not in public):
            found.setdefault(part, f"COMMAND_{kind}")
        forms = {form: name for value, name in found.items() for form in _forms_of(value)} | found
        self.names: Mapping[str, str] = dict(sorted(forms.items(), key=lambda item: (-len(item[0]), item[0])))
        """The name for each form of each secret. The longest comes first, since it may contain a shorter one."""

    def __call__(self, text: str) -> str:
        for value, name in self.names.items():
            text = text.replace(value, f"${{{name}}}")
        return text

    def only_secret_parts(self, text: str) -> str:
        """Replace the secrets, but keep the rest of a value that holds one, such as the host and path of a URL."""
        for value, name in self.names.items():
            if name not in self._containers:
                text = text.replace(value, f"${{{name}}}")
        return text


def _can_be_hidden(value: str) -> bool:
    return len(value) >= _SHORTEST and value.lower() not in _PLAIN


@lru_cache(maxsize=4096)
def _embedded(text: str) -> tuple[tuple[str, str], ...]:
    """Return each secret that is a part of the text, with its kind. A placeholder such as `{params.x}` is none."""
    found = ((part, kind) for kind, pattern in _EMBEDDED for part in pattern.findall(text))
    return tuple((part, kind) for part, kind in found if _can_be_hidden(part) and not part.startswith(("{", "${")))


@lru_cache(maxsize=1024)
def _forms_of(value: str) -> frozenset[str]:
    """Return the ways in which a program may print the value."""
    lines = (line.strip() for line in value.splitlines())
    plain = {value, value.strip(), unquote(value), *(line for line in lines if len(line) >= _SHORTEST_LINE)}
    escaped = {escape(text) for text in plain for escape in _ESCAPES}
    # A message that holds an escaped value may itself be logged as JSON, or be shown by repr.
    twice = {escape(text) for text in escaped for escape in _STRING_ESCAPES}
    return frozenset(filter(_can_be_hidden, {*plain, *escaped, *twice, *_base64_forms(value)}))


def _base64_forms(value: str) -> Iterator[str]:
    """Yield what base64 makes of the value wherever it stands in a longer text, as in a header for basic auth."""
    data = os.fsencode(value)
    # Three bytes become four characters, so there are three ways in which the groups can fall.
    for start in range(3):
        whole_groups = data[start : start + (len(data) - start) // 3 * 3]
        yield base64.b64encode(whole_groups).decode()
