"""A NumPy archive of values. It holds plain arrays and JSON that describes them, and never a pickle."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.engine.comparing import dtype_name
from pytest_fluxperf.workloads.paddle_api.lines.values import DTYPES, numpy_lacks

VERSION = 1


def as_array(tensor: Any) -> Any:
    """Convert a tensor to a NumPy array, in float32 if NumPy lacks its dtype."""
    return (tensor.float() if numpy_lacks(dtype_name(tensor)) else tensor).cpu().numpy(force=True)


def pack(content: dict[str, Any]) -> bytes:
    """Return the bytes of an archive that holds `content`, which may contain tensors and complex numbers."""
    arrays: dict[str, Any] = {}

    def describe(value: Any) -> Any:
        if torch.is_tensor(value):
            arrays[f"array_{len(arrays)}"] = as_array(value)
            return {"$array": f"array_{len(arrays) - 1}", "dtype": dtype_name(value)}
        return {"$complex": [value.real, value.imag]} if isinstance(value, complex) else repr(value)

    text = json.dumps({"version": VERSION, **content}, default=describe)
    buffer = io.BytesIO()
    np.savez(buffer, content=np.frombuffer(text.encode(), np.uint8), **arrays)
    return buffer.getvalue()


def unpack(data: bytes, source: str, device: str) -> dict[str, Any]:
    """Return the content of an archive, with its tensors on `device`. `source` names the archive in errors."""
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:

            def restore(node: dict[str, Any]) -> Any:
                if "$array" in node:
                    dtype = getattr(torch, DTYPES[DTYPES.index(node["dtype"])])
                    return torch.from_numpy(arrays[node["$array"]]).to(device, dtype)
                return complex(*node["$complex"]) if "$complex" in node else node

            content: dict[str, Any] = json.loads(arrays["content"].tobytes(), object_hook=restore)
            version = content["version"]
    except (ValueError, KeyError, TypeError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise FluxperfError(f"{source} is damaged, or is no result of fluxperf ({error}); upload it again") from error
    if version != VERSION:
        raise FluxperfError(f"{source} has the format {version}, which a later fluxperf wrote; upgrade this one")
    return content
