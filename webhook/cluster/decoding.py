"""Reads the API server's JSON, which may be nested ten times deeper than Python can follow.

Anyone who can write an object can nest its managedFields that deeply, and a whole page of a list would go with it.
"""

import re
from typing import TypeVar

import msgspec

T = TypeVar("T")

_MAX_DEPTH = 100  # no field that closeknit reads lies anywhere near this deep
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except RecursionError:
        return msgspec.json.decode(_without_depths(bytes(data)), type=kind)


def _without_depths(data: bytes) -> bytes:
    """Empties each array and object that is nested too deeply."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in b"[{":
            depth += 1
            if depth == _MAX_DEPTH:
                kept.append(data[start : token.end()])
                start = len(data)
        elif token[0] in b"]}":
            if depth == _MAX_DEPTH:
                start = token.start()
            depth -= 1
    return b"".join([*kept, data[start:]])
