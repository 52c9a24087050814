"""What goes into a NodeDelay, and when it is worth a write. No I/O and no clock."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from webhook.model import keys
from webhook.model.measurements import API_VERSION, Reading
from webhook.model.meta import Json

# A NodeDelay outlives its agent. This label, the time in units of _PERIOD_SECONDS, lets a list skip the dead ones.
PERIOD = keys.PREFIX + "period"
_PERIOD_SECONDS = 600

_NOISE_MICROSECONDS = 100
_NOISE_SHARE = 0.05


def recent(now: float) -> str:
    """A label selector for the NodeDelays written in this period or the one before."""
    return f"{PERIOD}>{int(now // _PERIOD_SECONDS) - 2}"


def announcement(node: str, address: str, now: float) -> Json:
    """A body to create, or a merge patch that leaves any earlier readings as old as they are."""
    return {
        "apiVersion": API_VERSION,
        "kind": "NodeDelay",
        "metadata": {"name": node, "labels": {PERIOD: str(int(now // _PERIOD_SECONDS))}},
        "status": {"address": address},
    }


def report(node: str, address: str, now: float, readings: Sequence[Reading]) -> Json:
    live = sorted((reading.microseconds or 0, reading.node) for reading in readings if reading.live)
    described = [f"{peer} {microseconds / 1000:.2f}ms" for microseconds, peer in live] or [""]
    body = announcement(node, address, now)
    body["status"] |= {
        "measuredAt": datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "peers": msgspec.to_builtins(list(readings)),
        "summary": {
            "live": len(live),
            "silent": sum(reading.state == "silent" for reading in readings),
            "nearest": described[0],
            "farthest": described[-1],
        },
    }
    return body


def is_news(published: Sequence[Reading], current: Sequence[Reading]) -> bool:
    before = {reading.node: reading for reading in published}
    return before.keys() != {now.node for now in current} or any(_differs(before[now.node], now) for now in current)


def _differs(before: Reading, now: Reading) -> bool:
    old, new = before.microseconds or 0, now.microseconds or 0
    return before.state != now.state or abs(new - old) > max(_NOISE_MICROSECONDS, _NOISE_SHARE * old)
