"""A declared matrix of round trips, read from CSV as people and spreadsheets save it."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from webhook.model.delay_table import DelayTable
from webhook.model.refusal import Refusal, quoted

_MICROSECONDS = {
    **dict.fromkeys(("us", "μs", "usec", "microseconds"), 1),
    **dict.fromkeys(("ms", "msec", "milliseconds"), 1000),
    **dict.fromkeys(("s", "sec", "seconds"), 1_000_000),
}
_UNIT = "|".join(_MICROSECONDS)
_CELL = re.compile(rf"\+?([.,]?[0-9][0-9.,'\u2019\s]{{0,40}}?)(e[+-]?[0-9]{{1,3}})?\s*({_UNIT})?")
_UNIT_IN_HEADING = re.compile(rf"(?:(?<!\w)[(\[]|\bin |_|^)(?!US)((?ai:{_UNIT}))(?![-\w ])")  # US is a place
_UNIT_AFTER_NAME = re.compile(rf"\s*[(\[]({_UNIT})[)\]]$")
_UNKNOWN = re.compile(r"[-:\u2013\u2014?x]*|#?n/?a|n\.a\.|nan|null|none|inf|unknown|\\n")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_NAME = re.compile(r"[a-z0-9][-a-z0-9_./]*")
_ADDRESS = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}")  # OKE names each node so
_SUMMARIES = ("total", "sum", "average", "mean", "median", "min", "max")
_EXPECTED = "a matrix in ms whose first row and first column name nodes or domains"


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Cell(NamedTuple):
    line: int
    pair: tuple[str, str]
    text: str
    number: str
    scale: Decimal


def parse_delay_table(text: str) -> DelayTable:
    """Names come out in lower case. Raises Refusal, with the line, where the table has no one meaning."""
    text = unicodedata.normalize("NFKC", text)
    rows, delimiter = max(((_rows(text, mark), mark) for mark in ",;\t|"), key=lambda found: _merit(found[0]))
    start = _header_position(rows)
    body = [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
    headings = text.splitlines()[: rows[start].line - 1]
    cells = list(_cells(rows[start], body, headings)) if body else []
    if not cells:
        raise Refusal(f"the table holds no delay: expected {_EXPECTED}")
    marks = {mark for cell in cells if (mark := _decimal_mark(cell.number))}
    if not marks and delimiter != ";":  # semicolons come from the places where 1.234 is over a thousand
        marks = {"."} if any("." in cell.number for cell in cells) else marks
    return {cell.pair: _microseconds(cell, marks) for cell in cells}


def _rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip().lower() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise Refusal(f"line {reader.line_num}: {error}") from error
    return [row for row in rows if any(row.cells) and not row.cells[0].startswith(("#", "sep="))]


def _merit(rows: list[_Row]) -> tuple[int, int]:
    """The right delimiter is the one under which the most rows split, and then the most cells read as delays."""
    delays = sum(_CELL.fullmatch(cell) is not None for row in rows for cell in row.cells[1:])
    return sum(len(row.cells) > 1 for row in rows), delays


def _header_position(rows: list[_Row]) -> int:
    """The header is the last row of names before the first delay. Rows above it are a title."""
    named = [position for position, row in enumerate(rows) if any(map(_is_name, row.cells[1:]))]
    for position, row in enumerate(rows):
        below = {next(filter(None, other.cells)) for other in rows[position + 1 :]} if position < 20 else set()
        above = [earlier for earlier in named[:20] if earlier < position]
        repeats_row_names = len(below.intersection(row.cells[1:])) > 1
        if repeats_row_names and (position in named or _names_by_number(rows[position:], is_first=not above)):
            return position
        has_delay = above and any(_CELL.fullmatch(cell) for cell in row.cells[1:])
        if has_delay and (position not in named or len(row.cells) <= len(rows[above[-1]].cells)):
            return above[-1]
    if not named:
        raise Refusal(
            f"line {rows[0].line if rows else 1}: there is no row of names: expected {_EXPECTED}. "
            "If the names are numbers, put a word such as rack in the corner"
        )
    return named[0]


def _names_by_number(rows: list[_Row], *, is_first: bool) -> bool:
    """A symmetric matrix's first row of delays repeats its first column too, so a header must show in its corner."""
    corner = rows[0].cells[0]
    if not _UNKNOWN.fullmatch(corner):
        return not _CELL.fullmatch(corner)
    # A blank corner may be the start of a blank diagonal.
    diagonal = (row.cells[position] for position, row in enumerate(rows) if position < len(row.cells))
    return is_first and any(map(_CELL.fullmatch, diagonal))


def _is_name(cell: str) -> bool:
    if _ADDRESS.fullmatch(cell):
        return True
    return not (_CELL.fullmatch(cell) or _UNKNOWN.fullmatch(cell) or cell.strip("()[]") in _MICROSECONDS)


def _names_first(header: _Row, body: list[_Row]) -> tuple[list[str], list[_Row]]:
    """The rows' names are in the column that repeats the header's, or else in the first that has anything."""
    margin = min(next(position for position, cell in enumerate(row.cells) if cell) for row in body)
    names = set(filter(_is_name, header.cells))
    matches = Counter(position for row in body for position, cell in enumerate(row.cells) if cell in names)
    first = next((position for position, count in matches.most_common(1) if count > 1), margin)

    def arranged(cells: list[str]) -> list[str]:
        return [*(cells[first : first + 1] or [""]), *cells[margin:first], *cells[first + 1 :]]

    return arranged(header.cells), [_Row(line, arranged(cells)) for line, cells in body]


def _cells(header: _Row, body: list[_Row], headings: list[str]) -> Iterator[_Cell]:
    (corner, *columns), body = _names_first(header, body)
    body = [row for row in body if row.cells[0] not in _SUMMARIES or row.cells[0] in columns[:-1]]
    rows = {row.cells[0] for row in body}
    if corner and corner not in columns and corner in rows:
        corner, columns = "", [corner, *columns]  # written with no corner cell, as R does
    stated = [found[1].lower() for heading in (corner, *headings) if (found := _UNIT_IN_HEADING.search(heading))]
    units = [found[1] if (found := _UNIT_AFTER_NAME.search(name)) else (*stated, "ms")[0] for name in columns]
    columns = [_UNIT_AFTER_NAME.sub("", name) for name in columns]
    _check_shape(header.line, columns, body)
    with_delays = {position for row in body for position, cell in enumerate(row.cells[1:]) if _CELL.fullmatch(cell)}
    remarks = {
        position
        for position, name in enumerate(columns)
        if name and name not in rows and (name in _SUMMARIES or (with_delays and position not in with_delays))
    }

    for line, (name, *texts) in body:
        for position, text in enumerate(texts):
            if position in remarks or _UNKNOWN.fullmatch(text):
                continue
            if position >= len(columns) or not columns[position]:
                raise Refusal(f"line {line}: {quoted(text)} has no column name above it; is a decimal comma unquoted?")
            if text.strip("()[]") in _MICROSECONDS:  # a row of units
                units[position] = text.strip("()[]")
                continue
            match = _CELL.fullmatch(text)
            if match is None:
                raise Refusal(f"line {line}: {quoted(text)} is not a delay: expected a number of ms, or a blank")
            if not name:
                raise Refusal(f"line {line}: the row has no name in its first column")
            scale = Decimal("1" + (match[2] or "")) * _MICROSECONDS[match[3] or units[position]]
            pair = (_checked_name(line, _UNIT_AFTER_NAME.sub("", name)), _checked_name(header.line, columns[position]))
            yield _Cell(line, pair, text, match[1].strip(), scale)


def _checked_name(line: int, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise Refusal(f"line {line}: {quoted(name)} cannot be the name of a node, or the value of a domain's label")
    return name


def _check_shape(header_line: int, columns: list[str], body: list[_Row]) -> None:
    filled = [row for row in body if any(row.cells[1:])]
    if filled and all(len(row.cells) > 2 and _is_name(row.cells[1]) for row in filled):
        raise Refusal(f"line {filled[0].line}: the second column holds names too: expected {_EXPECTED}")
    if _lacks_row_names(columns, filled):
        raise Refusal(f"line {filled[0].line}: the rows have no names: expected {_EXPECTED}")
    for what, named in (
        ("column", [(header_line, name) for name in columns]),
        ("row", [(row.line, row.cells[0]) for row in filled]),
    ):
        seen = set()
        for line, name in named:
            if name and name in seen:
                raise Refusal(f"line {line}: there are two {what}s named {quoted(name)}")
            seen.add(name)
    if len(filled) > 2 and all(len(below.cells) == len(row.cells) - 1 for row, below in pairwise(filled)):
        raise Refusal(
            f"line {filled[1].line}: each row is shorter than the last: "
            "in the upper half of a matrix, keep the blank cells before the delays"
        )


def _lacks_row_names(columns: list[str], body: list[_Row]) -> bool:
    firsts = [row.cells[0] for row in body]
    if any(_is_name(first) or (first and first in columns) for first in firsts):
        return False
    # A few marks for an unknown delay, such as x, could also name a node.
    return any(_CELL.fullmatch(first) or not _NAME.fullmatch(first) for first in firsts)


def _decimal_mark(number: str) -> str | None:
    """None unless the number shows it by itself."""
    marks = re.findall("[.,]", number)
    return marks[-1] if marks and marks.count(marks[-1]) == 1 and not _THOUSANDS.fullmatch(number) else None


def _microseconds(cell: _Cell, marks: set[str]) -> int:
    """`marks` are the decimal marks that the table's other numbers have."""
    number, mark = cell.number, _decimal_mark(cell.number)
    if _THOUSANDS.fullmatch(number):
        if len(marks) != 1:
            plain = re.sub("[.,]", "", number)
            raise Refusal(f"line {cell.line}: {quoted(cell.text)} is ambiguous: write {plain}, or {number}0")
        (mark,) = marks
    whole, _, fraction = number.partition(mark or "\0")
    if not re.fullmatch(r"([0-9]*|[0-9]{1,3}(\D[0-9]{3})+)/[0-9]*", f"{whole}/{fraction}"):
        raise Refusal(f"line {cell.line}: {quoted(cell.text)} is not a delay: expected a number of ms, or a blank")
    exact = Decimal(f"0{re.sub('[^0-9]', '', whole)}.{fraction}") * cell.scale
    if exact > 3600 * 10**6:
        raise Refusal(f"line {cell.line}: {quoted(cell.text)} is over an hour: leave an unknown delay blank")
    return math.ceil(round(exact, 6))  # a spreadsheet's 4.000000000000001 is 4
