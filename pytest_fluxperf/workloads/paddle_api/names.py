"""How the tables name an API: without `paddle.`, and with `F` for `nn.functional`."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")


def rows(prefix: str, table: Mapping[str, T]) -> dict[str, T]:
    """A key may hold several names, with spaces between them."""
    return {prefix + name: row for names, row in table.items() for name in names.split()}


def candidates(api: str) -> Iterator[str]:
    """A method falls back on the function of its name, and an in-place API on the one that copies."""
    name = api.removeprefix("paddle.").replace("nn.functional.", "F.")
    for form in (name, name[:-1]) if name.endswith("_") and not name.endswith("__") else (name,):
        yield form
        bare = form.removeprefix("Tensor.")
        if "." not in bare:
            yield from (f"{space}{bare}" for space in ("", "Tensor.", "linalg.", "signal.", "F."))
