"""Archives made from a mapping of names to bytes."""

import io
import struct
import tarfile
import zipfile
import zlib

import pytest


def need_libarchive():
    try:
        import libarchive  # noqa: F401
    except (ImportError, OSError, AttributeError):
        pytest.skip("needs libarchive")


def files_of(folder):
    return {f"{folder.name}/{path.relative_to(folder)}": path.read_bytes() for path in sorted(folder.rglob("*.wav"))}


def as_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def as_tar(files):
    """A pair in place of bytes is a link's type and target."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (entry.type, entry.linkname), data = data, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def as_rar(files):
    """RAR 4 as made on Windows, without compression: no free program writes the format."""

    def block(kind, flags, body):
        rest = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(rest) & 0xFFFF) + rest

    blocks = [b"Rar!\x1a\x07\x00", block(0x73, 0, bytes(6))]
    for name, data in files.items():
        path = name.replace("/", "\\").encode()
        head = struct.pack("<IIBIIBBHI", len(data), len(data), 2, zlib.crc32(data), 0x50210000, 29, 0x30, len(path), 32)
        blocks += [block(0x74, 0x8000, head + path), data]
    return b"".join([*blocks, block(0x7B, 0x4000, b"")])
