"""Every eviction has a cause that the manual gives, and achieves what it was for."""

from tests.soak.checks import lifecycle
from tests.soak.pods import PREFIX, TASKS
from tests.soak.state import LAG

_REASONS = ("EvictionByEvictionAPI", "PreemptionByScheduler")
# A fault or a deletion this close to an eviction, in seconds, may undo its purpose.
_BEFORE, _AFTER = 10, 15


class Evictions:
    def __init__(self, state, report):
        self._state, self._report = state, report
        self._preemptions = []  # (time, victim, the pending pods of higher priority)
        self._moves = []  # (time, pod)

    def check_cause(self, now, victim):
        if victim.component or victim.condition("DisruptionTarget", "reason") not in _REASONS:
            return
        if victim.uid in self._state.drained:
            return
        lifecycle.check_eviction(victim, self._report)
        pending = self._state.pending()
        preemptors = [pod for pod in pending if pod.priority > victim.priority]
        if victim.job and self._is_part_bound(victim):
            self._count("evictions from part-bound jobs", victim)
        elif any(_may_move(victim, pod) for pod in pending):
            self._count("moves", victim)
            self._moves.append((now, victim))
        elif preemptors:
            self._count("preemptions", victim)
            self._preemptions.append((now, victim, preemptors))
        elif self._cause_may_have_left(now, victim):
            self._report.excused("needless-eviction", f"{victim}, just as a possible cause of it was deleted")
        else:
            text = f"{victim} on {victim.node}: no pending pod may preempt or move it, and its job is whole"
            self._report.violation("needless-eviction", victim.uid, text)

    def check_outcomes(self):
        for at, victim, preemptors in self._preemptions:
            if not any(pod.node == victim.node and pod.priority > victim.priority for pod in self._bound_after(at)):
                text = f"no pod of higher priority took {victim.node} from {victim}"
                self._wasted("wasted-preemption", at, victim, {pod.job for pod in preemptors}, text)
        for at, moved in self._moves:
            if not any(pod.app == moved.app for pod in self._bound_after(at)):
                self._wasted("lost-by-move", at, moved, {moved.app}, f"{moved} was moved, and never ran again")

    def _is_part_bound(self, victim):
        """Some other task has no node, whether or not it has a pod."""
        others = [pod for pod in self._state.members(victim.job) if pod.node and pod.uid != victim.uid]
        return len(others) < int(victim.labels[TASKS]) - 1

    def _cause_may_have_left(self, now, victim):
        """A pod that was pending a moment ago may have been deleted while the eviction was on its way."""
        just_left = [pod for at, pod in self._state.withdrawals if now < at + LAG]
        if victim.job and any(pod.job == victim.job for pod in just_left):
            return True
        return any(pod.priority > victim.priority or _may_move(victim, pod) for pod in just_left)

    def _count(self, cause, victim):
        self._report.counts[cause] += 1
        self._report.log(f"evicted {victim} from {victim.node}, counted in {cause}")

    def _bound_after(self, since):
        return [pod for at, pod in self._state.bindings if at > since]

    def _wasted(self, rule, at, victim, beneficiaries, text):
        deleted = any(self._state.was_ended(each, at - LAG, at + _AFTER) for each in beneficiaries)
        if deleted or self._state.had_fault(at - _BEFORE, at + _AFTER):
            self._report.excused(rule, text)
        else:
            self._report.violation(rule, victim.uid, text)


def _may_move(victim, pending):
    if not victim.is_delay_bound or victim.annotations.get(PREFIX + "movable") == "false":
        return False
    return pending.is_delay_bound and pending.namespace == victim.namespace and pending.priority >= victim.priority
