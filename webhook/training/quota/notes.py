"""Which workloads' stored waits have to be written or removed."""

import dataclasses
import math
from collections.abc import Iterable, Mapping

from webhook.model.workloads import Ref, Workload
from webhook.training.quota.turns import Turns

SETTLE_SECONDS = 1.0
RETRY_SECONDS = 4.0


class Notes:
    def __init__(self) -> None:
        self._since: dict[tuple[Ref, str], float] = {}
        self._woken: dict[Ref, tuple[str, float]] = {}  # the wait that was removed, and when to repeat that

    @property
    def is_settling(self) -> bool:
        return bool(self._since)

    def due(
        self, turns: Turns, workloads: Iterable[Workload], refusals: Mapping[Ref, str], now: float
    ) -> list[tuple[Workload, str]]:
        """The most pressing first. `refusals` are those that /mutate has given since the last call."""
        turns, workloads = _by_object(turns), _objects(workloads)
        refusals = {ref.stored: text for ref, text in refusals.items()}
        before, self._since = self._since, {}
        place = {ref: position for position, ref in enumerate(turns.refused)}
        self._woken = {ref: entry for ref, entry in self._woken.items() if ref in turns.allowed}
        removed, added, changed = [], [], []
        for workload in sorted(workloads, key=lambda workload: place.get(workload.ref, -1)):
            ref, stored = workload.ref, workload.quota_wait
            text = turns.refused.get(ref) or turns.lagging.get(ref, "")
            # Even a refusal that no longer holds is stored, since only its removal ends the controller's backoff.
            if not stored and (refusal := turns.refused.get(ref) or refusals.get(ref)):
                added.append((workload, refusal))
            elif stored and not text:
                removed.append((workload, ""))
                self._woken.setdefault(ref, (stored, now + RETRY_SECONDS))
            elif text != stored:  # a quota's status lags, and its holders change, in every burst of pods
                since = self._since[ref, text] = before.get((ref, text), now)
                if now - since >= SETTLE_SECONDS:
                    changed.append((workload, text))
            elif not text and ref in self._woken and now >= self._woken[ref][1]:
                # The one try that the removal brought may have failed, on a conflict or on a cache that was behind.
                added.append((workload, self._woken[ref][0]))
                self._woken[ref] = "", math.inf
        return removed + added + changed


def _objects(workloads: Iterable[Workload]) -> list[Workload]:
    """The leaders of a LeaderWorkerSet have one StatefulSet, and so one note."""
    stored = {workload.ref.stored: workload for workload in workloads}
    return [each if each.ref == ref else dataclasses.replace(each, ref=ref) for ref, each in stored.items()]


def _by_object(turns: Turns) -> Turns:
    """That StatefulSet waits only if none of its leaders has its turn, and then gives the first one's reason."""
    allowed = {ref.stored: count for ref, count in turns.allowed.items()}
    refused: dict[Ref, str] = {}
    for ref, text in turns.refused.items():
        if ref.stored not in allowed:
            refused.setdefault(ref.stored, text)
    return Turns(allowed, refused, {ref.stored: text for ref, text in turns.lagging.items()})
