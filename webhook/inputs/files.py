"""Reads the files that users name."""

import json
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from webhook.inputs.delay_table import parse_delay_table
from webhook.model.delay_table import DelayTable
from webhook.model.refusal import Refusal

if TYPE_CHECKING:
    from webhook.inputs.documents import Document

# Passes one file's documents on. It also takes the file's name and length.
Progress = Callable[[Iterator["Document"], str, int], Iterator["Document"]]

_STANDARD_INPUT = "-"
_MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")


def text_of(data: bytes, name: str) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it, with or without a byte order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{name}: line {line}: this is not UTF-8 text: save it as UTF-8, or a workbook as CSV") from error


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


def read_documents(
    names: Sequence[str], warnings: list[str], *, recursive: bool, progress: Progress
) -> Generator["Document", None, None]:
    """Takes what kubectl's -f takes, URLs aside: files, folders, `-`, and several of them joined by commas."""
    from webhook.inputs.documents import NotAManifest, parse_documents

    count = 0
    for name, text, is_named in _texts(names, recursive):
        if not text or text.isspace():
            warnings.append(f"{name} is empty")
        try:
            for document in progress(parse_documents(text, name), name, len(text)):
                count += 1
                yield document
        except NotAManifest:
            if is_named:
                raise
            warnings.append(f"{name} is skipped: there is no Kubernetes object in it")
    if not count:
        listed = ", ".join("standard input" if name == _STANDARD_INPUT else name for name in names)
        raise Refusal(f"{listed}: there is no Kubernetes object in it")


def _texts(names: Sequence[str], recursive: bool) -> Iterator[tuple[str, str, bool]]:
    """Each file's name and text, and whether the user named it, and not only its folder."""
    for name in names:
        if name == _STANDARD_INPUT:
            yield "standard input", text_of(sys.stdin.buffer.read(), "standard input"), True
        else:
            named = {Path(part) for part in (name, *name.split(","))}
            yield from ((str(path), read_text(path), path in named) for path in _manifest_files(name, recursive))


def _manifest_files(name: str, recursive: bool) -> Iterator[Path]:
    if not name:
        raise Refusal("the name of a file is empty")
    if "://" in name:
        raise Refusal(f"{name}: a URL is not read: download it, or pipe it to -f -")
    path = Path(name)
    try:
        if "," in name and not path.exists():
            yield from (found for part in name.split(",") for found in _manifest_files(part, recursive))
        elif path.is_dir():
            inside = sorted(path.rglob("*") if recursive else path.iterdir())
            manifests = [found for found in inside if found.suffix.lower() in _MANIFEST_SUFFIXES and found.is_file()]
            if not manifests:
                hint = "" if recursive else ": -R reads its subfolders too"
                raise Refusal(f"{name}: the folder has no .yaml, .yml or .json file{hint}")
            yield from manifests
        else:
            yield path
    except OSError as error:
        raise Refusal(f"{name}: {error.strerror}") from error
