"""A pod's Events."""

from collections.abc import Iterable
from datetime import datetime

from webhook.inspection.reader import Reader
from webhook.model.meta import Object, Wire
from webhook.model.pods import Pod
from webhook.views.explain.report import EventRow


class _Series(Wire, frozen=True):
    last_observed_time: datetime | None = None


class Event(Object, frozen=True):
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    series: _Series | None = None

    @property
    def at(self) -> datetime | None:
        """kube-scheduler writes the newer kind of Event, which has no lastTimestamp."""
        repeated = self.series.last_observed_time if self.series else None
        return repeated or self.last_timestamp or self.metadata.creation_timestamp


def read_events(reader: Reader, pod: Pod) -> list[Event]:
    query = {"fieldSelector": f"involvedObject.uid={pod.metadata.uid}"}
    return reader.want("Event", Event, pod.metadata.namespace, query=query, loss="they are left out")


def latest_of_each_reason(events: Iterable[Event]) -> list[EventRow]:
    """Oldest first."""

    def when(row: EventRow) -> float:
        return row.time.timestamp() if row.time else 0

    rows = sorted((EventRow(event.at, event.type, event.reason, event.message) for event in events), key=when)
    return sorted({row.reason: row for row in rows}.values(), key=when)
