"""No job stays part-bound, and no pod waits long without a reason."""

from tests.soak.installation import GIVE_BACK_AFTER
from tests.soak.state import OUTAGE

_LONGEST_PART_BOUND = GIVE_BACK_AFTER + 100
_LONGEST_WITHOUT_REASON = 45


class Waits:
    """Its clock, `_uptime`, stands still while a killed scheduler comes back."""

    def __init__(self, state, report):
        self._state, self._report = state, report
        self._uptime, self._checked_at = 0.0, None
        self._part_bound_since, self._pending_since = {}, {}

    def check(self, now):
        if self._checked_at is not None:
            self._uptime += max(0.0, now - max(self._checked_at, self._state.scheduler_killed_at + OUTAGE))
        self._checked_at = now
        self._check_jobs()
        self._check_reasons()

    def _check_jobs(self):
        before, self._part_bound_since = self._part_bound_since, {}
        for job, pods in self._state.jobs().items():
            pending = [pod for pod in pods if not pod.node]
            if not 0 < len(pending) < len(pods):
                continue
            since = self._part_bound_since[job] = before.get(job, self._uptime)
            if self._uptime > since + _LONGEST_PART_BOUND:
                text = f"{job} has been part-bound for {_LONGEST_PART_BOUND} s: {pending[0].says('Planned')}"
                self._report.violation("part-bound", job, text)

    def _check_reasons(self):
        for pod in self._state.pending():
            since = self._pending_since.setdefault(pod.uid, self._uptime)
            has_reason = "Planned" in pod.conditions or pod.condition("PodScheduled", "message")
            if not has_reason and self._uptime > since + _LONGEST_WITHOUT_REASON:
                text = f"{pod} has waited {_LONGEST_WITHOUT_REASON} s and gives no reason"
                self._report.violation("no-reason", pod.app, text)
