"""Reads the files that users name."""

import json
from pathlib import Path

from webhook.model.delay_table import DelayTable, parse_delay_table
from webhook.model.refusal import Refusal


def text_of(data: bytes, name: str) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it, with or without a byte order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{name}: line {line}: this is not UTF-8 text: save the file as UTF-8") from error


def read_text(path: Path) -> str:
    try:
        return text_of(path.read_bytes(), str(path))
    except OSError as error:
        raise Refusal(f"{path}: {error.strerror}") from error


def read_delays(path: Path | None) -> DelayTable:
    if path is None:
        return {}
    text = read_text(path)
    try:
        return parse_delay_table(text)
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from refusal
