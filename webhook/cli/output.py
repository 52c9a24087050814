"""Prints as kubectl does: plain tables when piped, JSON and YAML, and one line for an error."""

import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

import click
import msgspec

from webhook.model.refusal import quoted
from webhook.model.resources import Resources, described
from webhook.views.words import age

if TYPE_CHECKING:
    from webhook.views.obstacles import Holder
    from webhook.views.pod_rows import PodRow

NONE, UNKNOWN = "<none>", "<unknown>"
GOOD, WARN, BAD = "green", "yellow", "red"
_GAP = "   "


class Styled(NamedTuple):
    text: str
    colour: str | int | None = None
    background: int | None = None
    bold: bool = False


Cell = str | int | Styled | None


def printable(text: str) -> str:
    """Text from a cluster or a file must not steer the terminal, or start a line of its own."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def line(*cells: Cell) -> None:
    """click ends the command quietly if the reader of a pipe has gone."""
    click.echo("".join(map(_painted, cells)).rstrip(" "))


def notes(remarks: Iterable[str]) -> None:
    for remark in remarks:
        aside(f"Note: {remark}.")


def aside(text: str) -> None:
    click.echo(printable(text), err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]], indent: str = "") -> None:
    """Never cut or wrapped, so that grep and awk see whole rows. An empty cell reads <none>."""
    filled = [[NONE if cell in (None, "") else cell for cell in row] for row in rows]
    _aligned([[Styled(title, bold=True) for title in header], *filled], indent)


def records(rows: Iterable[Mapping[str, Cell]]) -> None:
    """A table of rows that all have the same titles."""
    if listed := list(rows):
        table(list(listed[0]), [list(row.values()) for row in listed])


def pod_columns(pod: "PodRow | None", now: float) -> dict[str, Cell]:
    if pod is None:
        return dict.fromkeys(("READY", "STATUS", "RESTARTS"))
    status = Styled(pod.status, BAD if pod.is_failing else None)
    return {"READY": pod.ready, "STATUS": status, "RESTARTS": pod.restarts_text(now)}


def amounts(resources: Resources) -> str:
    """With no space, so that it is one field to awk."""
    return described(resources).replace(", ", ",").replace(" ", "=")


def holder(found: "Holder") -> str:
    return f"{found.name} ({described(found.amounts) or 'pod slots'}{', planned' if found.planned else ''})"


def since(moment: datetime | None, now: float) -> str | None:
    return None if moment is None else age(now - moment.timestamp())


def scope_text(namespace: str) -> str:
    return f"namespace {namespace}" if namespace else "any namespace"


def not_found(what: str, name: str, namespace: str | None, present: Iterable[str]) -> click.ClickException:
    """Exit status 1, as from kubectl. `namespace` is None for what has none."""
    where = "" if namespace is None else f" in {scope_text(namespace)}"
    names = sorted(set(present))
    hint = ": -A looks in all" if namespace else ""
    longer = [other for other in names if name and other.startswith(name)]
    if guesses := longer or get_close_matches(name.lower(), names, 1):
        hint = f": did you mean {guesses[0]}?"
    return click.ClickException(printable(f"there is no {what} {quoted(name)}{where}{hint}"))


def fields(pairs: Iterable[tuple[str, Cell]]) -> None:
    """As `kubectl describe` prints them. Empty ones are left out."""
    _aligned([(f"{name}:", value) for name, value in pairs if value not in (None, "")], "")


def document(form: str | None, value: object) -> bool:
    """Prints structs, dataclasses and plain values if `form` is json or yaml, and says whether it did."""
    if form == "json":
        click.echo(json.dumps(msgspec.to_builtins(value), indent=2))
    elif form == "yaml":
        import yaml

        plain = msgspec.json.decode(msgspec.json.encode(value))  # tuples and shared parts would get tags and anchors
        click.echo(yaml.safe_dump(plain, sort_keys=False), nl=False)
    return form in ("json", "yaml")


def _aligned(rows: Sequence[Sequence[Cell]], indent: str) -> None:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = ((cell, " " * (width - _width(cell)) + _GAP) for cell, width in zip(row, widths, strict=True))
        line(indent, *(part for pair in padded for part in pair))


def _text(cell: Cell) -> str:
    if cell is None:
        return ""
    return printable(cell.text if isinstance(cell, Styled) else str(cell))


def _width(cell: Cell) -> int:
    text = _text(cell)
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _painted(cell: Cell) -> str:
    if isinstance(cell, Styled) and has_colour():
        return click.style(_text(cell), fg=cell.colour, bg=cell.background, bold=cell.bold or None)
    return _text(cell)
