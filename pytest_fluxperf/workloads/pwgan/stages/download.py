"""Fetches a file over HTTP, and goes on from where an earlier try ended."""

import json
import re
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import size

_PAUSES = (1, 4)
"""The seconds to wait before each further try, for as long as none gets further."""
_SILENCE = 60


def download(url: str, path: Path) -> None:
    """What `path` holds already is taken for the start of the file, if the server says that it is unchanged."""
    pauses, furthest = list(_PAUSES), _length(path)
    while True:
        try:
            return _fetch(url, path)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
            raise FluxperfError(f"cannot fetch {shown(url)}: {error}; correct the URL") from error
        except (httpx.TransportError, ConnectionError) as error:
            if _length(path) > furthest:
                pauses, furthest = [0, *_PAUSES], _length(path)
            if not pauses:
                kept = f", which goes on from {size(_length(path))}" if _length(path) else ""
                raise FluxperfError(f"cannot fetch {shown(url)}: {error}; check the URL and run again{kept}") from error
            print(f"{error}; trying again")
            time.sleep(pauses.pop(0))


def discard(path: Path) -> None:
    path.unlink(missing_ok=True)
    _note(path).unlink(missing_ok=True)


def shown(url: str) -> str:
    """Without the password and the query, which may hold a signature."""
    with suppress(ValueError):
        parts = urlsplit(url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return "the URL"


def _fetch(url: str, path: Path) -> None:
    known = _known(path)
    have = _length(path) if known else 0
    # Offsets count the bytes as they are sent, so the server must not compress them.
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
        headers |= {"If-Range": str(known["mark"])} if known.get("mark") else {}
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=_SILENCE) as response:
        status, span = response.status_code, response.headers.get("Content-Range", "")
        if have and status == 416 and span == f"bytes */{have}":
            return
        goes_on = status == 206 and re.fullmatch(rf"bytes {have}-\d+/{known.get('total')}", span)
        if have and status in (206, 416) and not goes_on:
            discard(path)
            raise ConnectionError("the file has changed on the server")
        if status == 429 or status >= 500:
            raise ConnectionError(f"the server answered {status} {response.reason_phrase}")
        if status != 200 and not goes_on:
            raise FluxperfError(f"cannot fetch {shown(url)}: {status} {response.reason_phrase}; correct the URL")
        if goes_on:
            print(f"resuming at {size(have)}")
        else:
            known = _begin(path, response)
        _save(response, path, known["total"])


def _begin(path: Path, response: httpx.Response) -> dict[str, int | str | None]:
    headers = response.headers
    length = "" if "Content-Encoding" in headers else headers.get("Content-Length", "")
    # A weak tag does not vouch for the bytes.
    tag = None if headers.get("ETag", "W/").startswith("W/") else headers["ETag"]
    known = {"total": int(length) if length.isdigit() else None, "mark": tag or headers.get("Last-Modified")}
    discard(path)
    write_atomically(_note(path), json.dumps(known))
    return known


def _save(response: httpx.Response, path: Path, total: int | str | None) -> None:
    said = 0.0
    with path.open("ab") as file:
        for block in response.iter_bytes():
            file.write(block)
            file.flush()
            if time.monotonic() - said > 1:
                said = time.monotonic()
                share = f" of {size(int(total))} ({file.tell() / int(total):.0%})" if total else ""
                print(f"downloaded {size(file.tell())}{share}")
        if total and file.tell() != total:
            raise ConnectionError(f"the server sent {file.tell()} of {total} bytes")
        print(f"downloaded all {size(file.tell())}")


def _note(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _known(path: Path) -> dict[str, int | str | None]:
    """The length and the validator of the file that `path` is the start of."""
    try:
        known = dict(json.loads(_note(path).read_bytes()))
    except (OSError, ValueError):
        return {}
    return known if known.get("total") else {}


def _length(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
