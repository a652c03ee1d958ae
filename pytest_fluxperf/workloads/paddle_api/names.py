"""The short API names that the tables use: `paddle.` is left out, and `nn.functional` is written as `F`."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")


def rows(prefix: str, table: Mapping[str, T]) -> dict[str, T]:
    """Return the table with one key for each API, and `prefix` before it. A key of `table` may list several names."""
    return {prefix + name: row for names, row in table.items() for name in names.split()}


def candidates(api: str) -> Iterator[str]:
    """Yield the names under which the tables may list an API, with the most exact name first.

    A method falls back on the function of the same name. An in-place API such as `abs_` falls back on `abs`.
    """
    name = api.removeprefix("paddle.").replace("nn.functional.", "F.")
    for form in (name, name[:-1]) if name.endswith("_") and not name.endswith("__") else (name,):
        yield form
        bare = form.removeprefix("Tensor.")
        if "." not in bare:
            yield from (f"{namespace}{bare}" for namespace in ("", "Tensor.", "linalg.", "signal.", "F."))
