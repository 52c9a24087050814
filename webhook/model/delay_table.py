"""A declared matrix of round trips, read from CSV as people and spreadsheets save it."""

import csv
import io
import math
import re
from decimal import Decimal
from itertools import pairwise

from webhook.model.refusal import Refusal, quoted

# (row name, column name) to microseconds.
DelayTable = dict[tuple[str, str], int]

_Row = tuple[int, list[str]]
_CELL = re.compile(r"([0-9]{0,9}[.,]?[0-9]{1,20}(?:e[+-]?[0-9]{1,2})?)\s*(us|µs|μs|ms|s)?")
_MICROSECONDS = {"us": 1, "µs": 1, "μs": 1, "ms": 1000, None: 1000, "s": 1_000_000}
_UNKNOWN = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "#n/a", "nan", "null", "none"}


def parse_delay_table(text: str) -> DelayTable:
    """Raises Refusal, with the line, for a cell that is not a delay."""
    rows = max((_rows(text, delimiter) for delimiter in ",;\t|"), key=_width)
    start = _header_position(rows)
    (line, header), body = rows[start], rows[start + 1 :]
    margin = min(next(i for i, cell in enumerate(cells) if cell) for _, cells in body)
    columns = header[margin + 1 :]
    _check_unique([(line, name) for name in columns if name], "column")
    _check_unique([(number, cells[margin]) for number, cells in body if any(cells[margin + 1 :])], "row")
    decimal_comma = any(re.search(r"(^0,|,([0-9]{1,2}|[0-9]{4,})\b)", cell) for _, cells in body for cell in cells)

    table: DelayTable = {}
    for line, cells in body:
        name = cells[margin]
        for position, cell in enumerate(cells[margin + 1 :]):
            if cell.lower() in _UNKNOWN:
                continue
            if not name:
                raise Refusal(f"line {line}: the row has no name in its first column")
            if position >= len(columns) or not columns[position]:
                raise Refusal(f"line {line}: {quoted(cell)} has no column name above it; is a decimal comma unquoted?")
            table[name.lower(), columns[position].lower()] = _microseconds(cell, line, decimal_comma)
    if not table:
        raise Refusal("the table holds no delay")
    return table


def _rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise Refusal(f"line {reader.line_num}: {error}") from error
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith(("#", "sep="))]


def _width(rows: list[_Row]) -> tuple[int, int]:
    """The right delimiter is the one under which the most cells read as delays, and the most rows split."""
    delays = sum(_CELL.fullmatch(cell.lower()) is not None for _, cells in rows for cell in cells[1:])
    return sum(len(cells) > 1 for _, cells in rows), delays


def _header_position(rows: list[_Row]) -> int:
    """Rows above the header are a title. Blank cells beside a title tell it from a header."""
    for position, ((_, cells), (_, below)) in enumerate(pairwise(rows)):
        names = sum(map(bool, cells[1:]))
        if names > 1 or (names == 1 and sum(map(bool, below[1:])) <= 1):
            return position
    raise Refusal("expected a matrix in ms whose first row and first column name nodes or domains")


def _check_unique(named: list[tuple[int, str]], what: str) -> None:
    seen = set()
    for line, name in named:
        if name.lower() in seen:
            raise Refusal(f"line {line}: there are two {what}s named {quoted(name)}")
        seen.add(name.lower())


def _microseconds(cell: str, line: int, decimal_comma: bool) -> int:
    match = _CELL.fullmatch(cell.lower())
    if match is None:
        raise Refusal(f"line {line}: {quoted(cell)} is not a delay: expected a number of ms, or a blank for unknown")
    if "," in cell and not decimal_comma:
        raise Refusal(f"line {line}: {quoted(cell)} could be a decimal or thousands: write it with a point, or none")
    return math.ceil(Decimal(match[1].replace(",", ".")) * _MICROSECONDS[match[2]])
