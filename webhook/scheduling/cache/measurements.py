"""Which of the agents' readings count at this moment."""

from collections.abc import Callable

from webhook.model.measurements import Report


class Measurements:
    """Each method returns whether `measured` has changed."""

    def __init__(self, is_up: Callable[[str], bool]) -> None:
        self._is_up = is_up
        self.reports: dict[str, Report] = {}
        self.measured: dict[str, dict[str, int | None]] = {}
        self._fresh: set[str] = set()

    def see(self, node: str, report: Report | None, now: float) -> bool:
        self.reports.pop(node, None)
        self.reports |= {node: report} if report else {}
        return self._update(node, now)

    def node_came_or_went(self, node: str, now: float) -> bool:
        concerned = [name for name, report in self.reports.items() if name == node or node in report.peers]
        return sum(self._update(name, now) for name in concerned) > 0

    def expire(self, now: float) -> list[str]:
        """Returns the nodes whose measurements have gone stale."""
        return [name for name in list(self._fresh) if self.reports[name].is_stale(now) and self._update(name, now)]

    def _update(self, node: str, now: float) -> bool:
        report, old = self.reports.get(node), self.measured.pop(node, {})
        fresh = report is not None and not report.is_stale(now)
        (self._fresh.add if fresh else self._fresh.discard)(node)
        new: dict[str, int | None] = {}
        for peer, reading in report.peers.items() if report else ():
            if not self._is_up(node) or not self._is_up(peer):
                # An anchor stands for a place, so one that is down keeps its last good delays.
                new |= {} if reading.microseconds is None else {peer: reading.microseconds}
            elif fresh and reading.state != "remembered":
                new[peer] = reading.microseconds if reading.live else None
        self.measured |= {node: new} if new else {}
        return new != old
