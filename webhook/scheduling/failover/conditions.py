"""The conditions and Events that are due on running delay-bound pods."""

from collections.abc import Container

from webhook.model.records import BACKUP_UNAVAILABLE, Record
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Event, StatusKey, StatusUpdate


class Conditions:
    def __init__(self) -> None:
        self._told: dict[StatusKey, Record] = {}  # until the watch has shown it, it counts before the pod's own
        self._updates: dict[StatusKey, StatusUpdate] = {}
        self._untaken: dict[StatusKey, None] = {}

    def keep_only(self, uids: Container[str]) -> None:
        self._told = {key: record for key, record in self._told.items() if key[0] in uids}

    def was_told(self, uid: str, condition: str) -> bool:
        return (uid, condition) in self._told

    def see(self, uid: str, old: Record | None, new: Record | None) -> bool:
        """Takes one condition of a pod, before and after. Returns whether someone else may have changed it."""
        known = new or old
        if known is None or old == new:
            return False
        told = self._told.get((uid, known.type))
        if told is None:
            return True
        if told in (old, new):  # otherwise our own write is still to come
            del self._told[uid, known.type]
        return told == old

    def tell(self, pod: PodInfo, record: Record, seen: Record | None) -> None:
        if record != self._told.get((pod.uid, record.type), seen):
            self._told[pod.uid, record.type] = record
            is_warning = record.reason in ("NoBackup", BACKUP_UNAVAILABLE)
            event = Event(record.reason, record.message) if is_warning else None
            self._add(StatusUpdate(pod, record.type, record, seen, event=event))

    def warn(self, pod: PodInfo, reason: str, message: str) -> None:
        self._add(StatusUpdate(pod, reason, event=Event(reason, message)))

    def take_stale(self) -> list[StatusKey]:
        untaken, self._untaken = list(self._untaken), {}
        return untaken

    def update(self, key: StatusKey) -> StatusUpdate | None:
        return self._updates.get(key)

    def note_written(self, update: StatusUpdate) -> None:
        if self._updates.get(update.key) is update:
            del self._updates[update.key]

    def _add(self, update: StatusUpdate) -> None:
        self._updates[update.key] = update
        self._untaken[update.key] = None
