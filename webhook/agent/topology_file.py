"""A node's place as its admin wrote it down: one `key=value` a line."""

import re
from pathlib import Path

from webhook.agent.labels import SHORT_NAMES, Labels, SourceError, checked_value
from webhook.inputs.files import read_text
from webhook.model import names
from webhook.model.refusal import Refusal, quoted

_ENTRY = re.compile(r"([^=:]+?)\s*[=:]\s*(.*)")
_QUOTED = re.compile(r"""(["'])(.*)\1""")
_COMMENT = re.compile(r"(^|\s)#.*")
# Whoever controls the node writes this file, so it may not set the labels that grant roles or trust.
_RESERVED = re.compile(r"(?!topology\.kubernetes\.io/)(.*\.)?(kubernetes|k8s)\.io/.*")


def read(path: Path) -> Labels:
    try:
        text = read_text(path)
    except Refusal as refusal:
        raise SourceError(str(refusal)) from refusal
    if not text.strip():  # as it is for a moment while it is rewritten
        raise SourceError(f"{path} is empty: to have no labels, leave a comment in it")
    labels: Labels = {}
    for number, line in enumerate(text.splitlines(), 1):
        if entry := _COMMENT.sub("", line).strip():
            try:
                key, value = _label(entry)
                if labels.setdefault(key, value) != value:
                    raise SourceError(f"{key} is already set to {labels[key]}")
            except SourceError as error:
                raise SourceError(f"{path}: line {number}: {error}") from None
    return labels


def _label(entry: str) -> tuple[str, str]:
    if not (match := _ENTRY.fullmatch(entry)):
        raise SourceError(f"{quoted(entry)} is not key=value, such as rack=r7")
    name, value = match.groups()
    key = SHORT_NAMES.get(name.lower(), name)
    # A bare word is a valid label key too, but far more often it is a misspelt short name.
    if "/" not in key or not names.is_label_key(key):
        raise SourceError(f"{quoted(name)} is not {', '.join(SHORT_NAMES)} or a label key such as example.com/hall")
    if _RESERVED.fullmatch(key):
        raise SourceError(f"{key} is reserved for Kubernetes and its admins: set it with kubectl label")
    in_quotes = _QUOTED.fullmatch(value)
    return key, checked_value(name, in_quotes[2] if in_quotes else value)
