"""Delay bounds, from the `max-delay` annotation and from `delay_` labels."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from webhook.model import keys, names
from webhook.model.refusal import Refusal, bad_value

MAX_BOUNDS = 16
NODE, PEERS = "node", "peers"
BY_NAME = ""  # a delay_ label's anchor: a node of that name, else a workload or a pod
_KINDS = (NODE, "pod", "service", "deployment", "statefulset", "daemonset", "serving")
_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_DURATION = re.compile(rf"{_NUMBER}\s*(us|[\u00b5\u03bc]s|ms|s)")
_MICROSECONDS = {"us": 1, "\u00b5s": 1, "\u03bcs": 1, "ms": 1000, "s": 1_000_000}  # micro sign, and mu
_FORM = (
    "<anchor>=<delay>, such as node/edge-1=10ms. The unit is us, ms or s; "
    f"the anchor is peers, or one of {'/, '.join(_KINDS)}/ and a name"
)


class Bound(NamedTuple):
    kind: str
    name: str
    limit: int  # round trip in microseconds, inclusive

    @property
    def anchor(self) -> str:
        return "/".join(part for part in (self.kind, self.name) if part)

    def __str__(self) -> str:
        return f"{milliseconds(self.limit)} of {self.anchor}"


def milliseconds(microseconds: int) -> str:
    return f"{Decimal(microseconds) / 1000:f} ms"


def from_annotation(text: str) -> tuple[Bound, ...]:
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if not parts:
        raise bad_value(keys.MAX_DELAY, text, _FORM)
    if re.search(r"=\s*[0-9]+,[0-9]", text):
        raise bad_value(keys.MAX_DELAY, text, "a decimal point, as in 2.5ms: a comma separates bounds")
    if len(parts) > MAX_BOUNDS:
        raise Refusal(f"{keys.MAX_DELAY}: {len(parts)} bounds are more than the limit of {MAX_BOUNDS}")
    return tuple(_bound(part) for part in parts)


def from_labels(labels: Mapping[str, str]) -> tuple[Bound, ...]:
    found = []
    for key, value in sorted(labels.items()):
        if key.startswith(keys.EDGE_DELAY_PREFIX):
            if not re.fullmatch(_NUMBER, value):
                raise bad_value(key, value, "a number of milliseconds, such as 25")
            found.append(Bound(BY_NAME, key.removeprefix(keys.EDGE_DELAY_PREFIX), int(Decimal(value) * 1000)))
    if len(found) > MAX_BOUNDS:
        raise Refusal(f"{len(found)} {keys.EDGE_DELAY_PREFIX} labels are more than the limit of {MAX_BOUNDS}")
    return tuple(found)


def _bound(text: str) -> Bound:
    anchor, _, delay = text.lower().partition("=")
    kind, _, name = (part.strip() for part in anchor.partition("/"))
    duration = _DURATION.fullmatch(delay.strip())
    if duration is None or not (anchor.strip() == PEERS or (kind in _KINDS and names.is_dns_name(name))):
        raise bad_value(keys.MAX_DELAY, text, _FORM)
    return Bound(kind, name, int(Decimal(duration[1]) * _MICROSECONDS[duration[2]]))
