"""When to make Kubernetes count a quota's pods again.

The API server charges a pod before it stores it, and refunds nothing if that fails, as when a StatefulSet asks twice
for one name. The quota controller counts again only every 5 minutes, or when a pod goes. So one idle pod is deleted.
"""

from collections.abc import Mapping

from webhook.model.workloads import JobKey
from webhook.training.quota.turns import Release

FIRST_SECONDS = 2.0  # the status is also ahead while pods are being made, and behind just after some have gone
_MAX_SECONDS = 300.0


class Recounts:
    def __init__(self) -> None:
        self._since: dict[JobKey, tuple[Release, float]] = {}
        self._delays: dict[JobKey, float] = {}

    def due(self, wanted: Mapping[JobKey, Release], now: float) -> list[JobKey]:
        """A job whose quota stays wrong backs off, for as long as this object is kept."""
        before, self._since, due = self._since, {}, []
        for job, release in wanted.items():
            old, since = before.get(job, (release, now))
            if old != release:
                since = now
            delay = self._delays.get(job, FIRST_SECONDS)
            if now - since < delay:
                self._since[job] = release, since
            else:
                self._delays[job] = min(2 * delay, _MAX_SECONDS)
                due.append(job)
        return due
