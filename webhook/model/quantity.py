"""Resource quantities. The client library's parser accepts `1K` and `NaN`, which the API server does not."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from webhook.model.refusal import bad_value

Quantity = str | int | float

NANO = 10**9
_LARGEST = (2**63 - 1) * NANO
_FORM = re.compile(
    r"([+-]?(?:[0-9]{1,400}(?:\.[0-9]{0,400})?|\.[0-9]{1,400}))(?:[eE]([+-]?[0-9]{1,18})|([KMGTPE]i|[numkMGTPE])?)"
)
_MAX_EXPONENT = 1000  # past it, any such number is over the largest value or under the smallest
_SUFFIXES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{suffix + "i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}


@lru_cache(maxsize=4096)
def nanos(quantity: Quantity) -> int:
    """The value in billionths, rounded away from zero."""
    match = _FORM.fullmatch(str(quantity).strip())
    if match is None:
        raise bad_value("quantity", str(quantity), "a number with an optional suffix, such as 500m or 2Gi")
    number, exponent, suffix = match.groups()
    power = max(-_MAX_EXPONENT, min(int(exponent or 0), _MAX_EXPONENT))
    value = Fraction(number) * Fraction(10) ** power * _SUFFIXES[suffix]
    size = min(math.ceil(abs(value) * NANO), _LARGEST)
    return size if value >= 0 else -size


def scheduler_units(resource: str, amount: int) -> int:
    """Billionths as kube-scheduler compares them: millicores, or whole units, rounded up."""
    return -(-amount // (NANO // 1000 if resource == "cpu" else NANO))


def written(resource: str, units: int) -> str:
    """Scheduler units as a quantity."""
    if resource == "cpu":
        return f"{units}m" if units % 1000 else str(units // 1000)
    for power, suffix in ((4, "Ti"), (3, "Gi"), (2, "Mi")):
        if units and units % 1024**power == 0:
            return f"{units // 1024**power}{suffix}"
    return str(units)
