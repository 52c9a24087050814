"""The Events that `explain` shows."""

from collections.abc import Iterable

from webhook.inspection.events import Event
from webhook.views.explain.report import EventRow


def latest_of_each_reason(events: Iterable[Event]) -> list[EventRow]:
    """Oldest first."""
    latest = {event.reason: event for event in sorted(events, key=lambda event: event.seconds)}
    ordered = sorted(latest.values(), key=lambda event: event.seconds)
    return [EventRow(event.at, event.type, event.reason, event.message) for event in ordered]
