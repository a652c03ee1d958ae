"""The download of a file over HTTP, which resumes where an earlier try stopped."""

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
"""The seconds to wait before each retry. The list starts again whenever a try downloads more of the file."""
_TIMEOUT_SECONDS = 60


def download(url: str, path: Path) -> None:
    """Download a URL to `path`. Resume from what `path` already holds, if the server says the file is unchanged."""
    pauses, furthest = list(_PAUSES), _length(path)
    while True:
        try:
            return _fetch(url, path)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
            raise FluxperfError(f"cannot fetch {safe_url(url)}: {error}; correct the URL") from error
        except (httpx.TransportError, ConnectionError) as error:
            if _length(path) > furthest:
                pauses, furthest = [0, *_PAUSES], _length(path)
            if not pauses:
                kept = f", which goes on from {size(_length(path))}" if _length(path) else ""
                raise FluxperfError(
                    f"cannot fetch {safe_url(url)}: {error}; check the URL and run again{kept}"
                ) from error
            print(f"{error}; trying again")
            time.sleep(pauses.pop(0))


def discard(path: Path) -> None:
    """Delete a download and its metadata file."""
    path.unlink(missing_ok=True)
    _metadata_path(path).unlink(missing_ok=True)


def safe_url(url: str) -> str:
    """Return the URL for use in messages, without the password and the query, which may hold a signature."""
    with suppress(ValueError):
        parts = urlsplit(url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return "the URL"


def _fetch(url: str, path: Path) -> None:
    """Make one request for the rest of the file. Raise ConnectionError if another try may succeed."""
    metadata = _read_metadata(path)
    offset = _length(path) if metadata else 0
    # Offsets count the bytes as they are sent, so the server must not compress them.
    headers = {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
        headers |= {"If-Range": str(metadata["mark"])} if metadata.get("mark") else {}
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
        status, span = response.status_code, response.headers.get("Content-Range", "")
        if offset and status == 416 and span == f"bytes */{offset}":
            return
        resumes = status == 206 and re.fullmatch(rf"bytes {offset}-\d+/{metadata.get('total')}", span)
        if offset and status in (206, 416) and not resumes:
            discard(path)
            raise ConnectionError("the file has changed on the server")
        if status == 429 or status >= 500:
            raise ConnectionError(f"the server answered {status} {response.reason_phrase}")
        if status != 200 and not resumes:
            raise FluxperfError(f"cannot fetch {safe_url(url)}: {status} {response.reason_phrase}; correct the URL")
        if resumes:
            print(f"resuming at {size(offset)}")
        else:
            metadata = _begin(path, response)
        _save(response, path, metadata["total"])


def _begin(path: Path, response: httpx.Response) -> dict[str, int | str | None]:
    """Discard any partial file, then save and return the length and the validator of the new download."""
    headers = response.headers
    length = "" if "Content-Encoding" in headers else headers.get("Content-Length", "")
    # A weak ETag does not guarantee that the bytes are the same.
    tag = None if headers.get("ETag", "W/").startswith("W/") else headers["ETag"]
    metadata = {"total": int(length) if length.isdigit() else None, "mark": tag or headers.get("Last-Modified")}
    discard(path)
    write_atomically(_metadata_path(path), json.dumps(metadata))
    return metadata


def _save(response: httpx.Response, path: Path, total: int | str | None) -> None:
    last_report = 0.0
    with path.open("ab") as file:
        for block in response.iter_bytes():
            file.write(block)
            file.flush()
            if time.monotonic() - last_report > 1:
                last_report = time.monotonic()
                share = f" of {size(int(total))} ({file.tell() / int(total):.0%})" if total else ""
                print(f"downloaded {size(file.tell())}{share}")
        if total and file.tell() != total:
            raise ConnectionError(f"the server sent {file.tell()} of {total} bytes")
        print(f"downloaded all {size(file.tell())}")


def _metadata_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _read_metadata(path: Path) -> dict[str, int | str | None]:
    """Return the saved length and validator of a partial download, or an empty dict if it cannot be resumed."""
    try:
        metadata = dict(json.loads(_metadata_path(path).read_bytes()))
    except (OSError, ValueError):
        return {}
    return metadata if metadata.get("total") else {}


def _length(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
