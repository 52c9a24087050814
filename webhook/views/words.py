"""How the views write ages, delays, amounts and lists of names."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from webhook.model.bounds import Bound, milliseconds

if TYPE_CHECKING:
    from webhook.views.groups import GroupRule

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3600, 86400, 365 * 86400
# kubectl's steps: below this many seconds, these units.
_AGES = (
    (2 * _MINUTE, "s"),
    (10 * _MINUTE, "ms"),
    (3 * _HOUR, "m"),
    (8 * _HOUR, "hm"),
    (2 * _DAY, "h"),
    (8 * _DAY, "dh"),
    (2 * _YEAR, "d"),
    (8 * _YEAR, "yd"),
)
_UNITS = {"s": 1, "m": _MINUTE, "h": _HOUR, "d": _DAY, "y": _YEAR}


def age(seconds: float) -> str:
    """As in kubectl's AGE column."""
    left = int(max(seconds, 0))
    parts: list[str] = []
    for unit in next((units for limit, units in _AGES if left < limit), "y"):
        count, left = divmod(left, _UNITS[unit])
        if count or not parts:
            parts.append(f"{count}{unit}")
    return "".join(parts)


def figure(ms: float) -> str:
    """A delay in ms, to about three digits."""
    return f"{ms:.0f}" if ms >= 100 else f"{ms:.3g}"


def ms(value: float | None) -> str:
    """A delay in ms, to the microsecond."""
    return "unknown" if value is None else f"{value:.3f}".rstrip("0").removesuffix(".") + " ms"


def bound_text(bound: Bound) -> str:
    """As the annotation has it."""
    return f"{bound.anchor}={milliseconds(bound.limit).replace(' ', '')}"


def amount(resource: str, units: int) -> str:
    """Scheduler units, rounded for reading."""
    if resource == "cpu":
        return f"{round(units / 1000, 2):.10g}"
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for power, suffix in ((4, "Ti"), (3, "Gi"), (2, "Mi")):
            if units >= 1024**power:
                return f"{round(units / 1024**power, 1):g}{suffix}"
    return str(units)


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that puts node-2 before node-10."""
    return [(len(part), part) if place % 2 else (0, part) for place, part in enumerate(re.split("([0-9]+)", name))]


def some(names: Iterable[str], most: int = 3) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def within_text(within: Iterable[str], groups: Iterable["GroupRule"]) -> str:
    """For one cell of a table: `block,rack/8` is a job in one block, whose groups of 8 are each in one rack."""
    return ",".join([*within, *(f"{rule.within}/{rule.size or 'group'}" for rule in groups)])
