"""Turns the bytes of a user's file into text."""

import json


def encoding_of(data: bytes) -> str:
    """Return the encoding of a file that starts with `data`: the one that its byte order mark names, or else UTF-8.

    NUL bytes among the first four are taken for UTF-16 or UTF-32.
    """
    # The standard library does this, since workloads also run in interpreters that have only their own packages.
    return json.detect_encoding(data)


def decode(data: bytes, errors: str = "replace") -> str:
    """Return a whole file as text, without its byte order mark."""
    return data.decode(encoding_of(data), errors)
