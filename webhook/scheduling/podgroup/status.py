"""What each pod of a group should say in its status, and what it has been told so far.

A plan is lasting state: a restarted extender reads it back from the pods.
"""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from webhook.model import keys
from webhook.model.records import Record
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.actions import Event, StatusKey, StatusUpdate
from webhook.scheduling.planner.inputs import PreemptionKind
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.waits import Cause, Reason, Wait, because

_LAG_SECONDS = 0.5  # a refused node that we cannot explain often has a binding that our watch has yet to show
_SIBLINGS_SECONDS = 2.0  # most waits for the rest of a job are over sooner
_LATEST = 2**33  # giveBackAfter can be set to what is past any date
_HARMLESS = (Reason.MakingRoom.name, Reason.WaitingForPods.name)


class PodStatus(NamedTuple):
    record: Record | None
    nominated: str
    wake_serial: int


@dataclass
class _GroupStatus:
    shown: Wait | None = None
    shown_record: Record | None = None
    show_at: float = 0.0
    written: dict[str, PodStatus] = field(default_factory=dict)  # it counts before the pod's, as the watch may lag
    unwritten: dict[str, PodStatus] = field(default_factory=dict)


class StatusTracker:
    def __init__(self) -> None:
        self._groups: dict[PodGroup, _GroupStatus] = {}
        self._changed: dict[PodGroup, None] = {}

    def note_change(self, group: PodGroup) -> None:
        if not group.pods:
            self._groups.pop(group, None)
            self._changed.pop(group, None)
            return
        status = self._of(group)
        if group.phase is Phase.SCHEDULED:
            status.shown, status.shown_record, status.show_at = None, None, 0.0
        self._changed[group] = None

    def forget_pod(self, group: PodGroup, uid: str) -> None:
        self._of(group).written.pop(uid, None)
        self._of(group).unwritten.pop(uid, None)

    def forget_all(self) -> None:
        """Another extender may have written since."""
        self._groups.clear()

    def note_nomination_cleared(self, group: PodGroup, uid: str) -> None:
        written = self._of(group).written
        if uid in written:
            written[uid] = written[uid]._replace(nominated="")

    def nomination(self, group: PodGroup, uid: str) -> str:
        """The last one written, which kube-scheduler may have seen before we do."""
        written = self._of(group).written.get(uid)
        return written.nominated if written else ""

    def show_at(self, group: PodGroup) -> float:
        """When the group's wait is due to be shown. Figures change often, so only a new reason is shown at once."""
        status, wait = self._of(group), group.wait
        if wait == status.shown:
            return math.inf
        if wait is None:
            return 0.0
        refusals = [result.at + _LAG_SECONDS for result in group.state.filter_results.values() if result.refused]
        if wait.reason is not Reason.WaitingForPods and (status.shown is None or status.shown.reason != wait.reason):
            return max(refusals, default=0.0)
        if wait.reason is Reason.WaitingForPods and status.shown is None:  # a large job's pods keep coming for longer
            return max([status.show_at, group.grew_at + _SIBLINGS_SECONDS, *refusals])
        return max([status.show_at, *refusals])

    def show_wait(self, group: PodGroup, now: float) -> None:
        status, wait = self._of(group), group.wait
        if wait and wait.reason is Reason.WaitingForPods and status.shown is None and status.show_at == 0:
            status.show_at = now + _SIBLINGS_SECONDS
        if now >= self.show_at(group):
            status.shown, status.shown_record = wait, _waiting(wait) if wait else None
            status.show_at = now + 3 + len(group.unbound) / 10
            self._changed[group] = None

    def take_stale(self, now: float) -> list[StatusKey]:
        """The pods of changed groups whose status is behind."""
        stale = []
        for group in sorted(self._changed, key=lambda group: group.arrival):
            self.show_wait(group, now)
            self._of(group).unwritten = self._differences(group)
            stale += [(uid, keys.PLACEMENT_CONDITION) for uid in self._of(group).unwritten]
        self._changed.clear()
        return stale

    def unwritten_nominations(self, group: PodGroup, most: int) -> list[StatusKey]:
        uids = (uid for uid, status in self._of(group).unwritten.items() if status.nominated)
        return [(uid, keys.PLACEMENT_CONDITION) for uid in islice(uids, most)]

    def before_binding(self, group: PodGroup, pod: PodInfo, node: str, nominated: str) -> bool:
        """Whether the binding must wait for a write, which is then the pod's next update."""
        unwritten = self._of(group).unwritten
        if not self._must_record(group, pod, nominated):
            unwritten.pop(pod.uid, None)
            return False
        unwritten[pod.uid] = self._current(group, pod)._replace(record=planned_on(node))
        return True

    def update(self, group: PodGroup, pod: PodInfo) -> StatusUpdate | None:
        old, new = self._current(group, pod), self._of(group).unwritten.get(pod.uid)
        if new is None or new == old:
            return None
        record, event = new.record if new.record != old.record else None, None
        if record and (record.status == "False" or record.reason == keys.GIVING_BACK):
            event = Event(record.reason, record.message, is_warning=record.reason not in _HARMLESS)
        return StatusUpdate(
            pod,
            keys.PLACEMENT_CONDITION,
            record,
            old.record,
            nominated=new.nominated if not pod.node and (new.nominated or old.nominated) else None,
            wakes=new.wake_serial != old.wake_serial or (new.nominated != old.nominated and pod.spec.tried),
            wake_serial=new.wake_serial,
            event=event,
        )

    def note_written(self, group: PodGroup, update: StatusUpdate) -> None:
        if update.pod.uid in group.pods:
            written = PodStatus(update.record or update.replaces, update.nominated or "", update.wake_serial)
            self._of(group).written[update.pod.uid] = written
            self._changed[group] = None

    def _of(self, group: PodGroup) -> _GroupStatus:
        if group not in self._groups and group.pods:
            self._groups[group] = _GroupStatus()
        return self._groups.get(group) or _GroupStatus()

    def _current(self, group: PodGroup, pod: PodInfo) -> PodStatus:
        return self._of(group).written.get(pod.uid) or PodStatus(pod.spec.planned, pod.nominated, 0)

    def _must_record(self, group: PodGroup, pod: PodInfo, nominated: str) -> bool:
        """Whether, after a restart, the job's other pods would depend on a node that the pod does not yet name."""
        planned, intent = group.plan.get(pod.uid), pod.spec.intent
        is_tied = (
            intent.within or intent.group_within or intent.peers is not None or pod.spec.together or pod.spec.spreads
        )
        if not (group.is_job and is_tied) or planned is None:
            return False
        return planned.node not in (nominated, planned_node(self._current(group, pod).record))

    def _differences(self, group: PodGroup) -> dict[str, PodStatus]:
        woken: set[PodSignature] = set()
        differences, releases_at = {}, group.state.releases_at
        has_spread = group.is_job and any(pod.spec.spreads for pod in group.unbound.values())
        for pod in sorted(group.pods.values(), key=lambda pod: pod.spec.rank):
            if pod.terminating or pod.scheduler not in group.schedulers or pod.spec.gated:
                continue
            old = self._current(group, pod)
            if pod.node and releases_at is not None:  # one pod speaks for the job
                new, releases_at = old._replace(record=_releasing(pod.node, releases_at)), None
            elif pod.node:
                is_right = old.record is None or (planned_node(old.record), old.record.reason) == (pod.node, "Planned")
                new = old if is_right else old._replace(record=planned_on(pod.node))
            else:
                new = self._for_bindable(group, pod, old) or self._for_waiting(group, pod, old, woken)
                if has_spread:  # kube-scheduler counts nominated pods in the skew, so they would block each other
                    new = new._replace(nominated="")
            if new != old:
                differences[pod.uid] = new
        return differences

    def _for_bindable(self, group: PodGroup, pod: PodInfo, old: PodStatus) -> PodStatus | None:
        planned, serial = group.plan.get(pod.uid), group.history.wake_serial
        if planned is None:
            return None
        if planned.is_recovered and pod.spec.tried:
            taken_back = self._of(group).shown_record if group.state.is_invalid else None
            return PodStatus(taken_back or planned_on(planned.node), planned.node, serial)
        if planned.is_assumed:
            is_due = old.record or self._must_record(group, pod, old.nominated)
            return old._replace(record=planned_on(planned.node)) if is_due else old
        is_confirmed = pod.spec.signature in group.state.assignment.confirmed
        if not (group.follows_plan and group.phase is Phase.BINDING and is_confirmed):
            return None
        if not pod.spec.tried and old.record is None:  # the pod is still in kube-scheduler's queue
            return old._replace(nominated=planned.node)
        return PodStatus(planned_on(planned.node), planned.node, serial)

    def _for_waiting(self, group: PodGroup, pod: PodInfo, old: PodStatus, woken: set[PodSignature]) -> PodStatus:
        """Only one pod of each signature is woken to check a plan, as each attempt costs a pass over all nodes."""
        state, preemption, shown = group.state, group.preemption, self._of(group).shown_record
        planned, signature, record = group.plan.get(pod.uid), pod.spec.signature, old.record
        if planned and preemption and preemption.victims and group.is_clearing and not state.unchecked:
            record = _waiting(because(Cause.VICTIMS_TERMINATING, victims=len(preemption.victims), node=planned.node))
            # A new annotation wakes the pod, and only a pod with no job needs its node after a restart.
            record = record if group.is_job else record._replace(node=planned.node)
        elif shown and (planned is None or not state.is_complete):
            record = shown
        elif record and (record.status == "True" or record.reason == Reason.MakingRoom.name):
            record = _waiting(because(Cause.UNCONFIRMED))

        needs_attempt = signature not in state.assignment.confirmed if planned else state.wakes > 0
        serial = old.wake_serial
        if needs_attempt and signature not in woken:
            woken.add(signature)
            serial = group.history.wake_serial
        # The nomination of a pod with no job is kube-scheduler's own, unless it came with a plan of ours.
        is_theirs = preemption.kind is PreemptionKind.SCHEDULER if preemption else not planned_node(old.record)
        return PodStatus(record, old.nominated if is_theirs and not group.is_job else "", serial)


def planned_on(node: str) -> Record:
    return Record(keys.PLACEMENT_CONDITION, "True", "Planned", f"Planned on node {node}.", node)


def _releasing(node: str, at: float) -> Record:
    time = datetime.fromtimestamp(min(at, _LATEST), UTC)
    text = (
        f"Planned on node {node}. The job lacks a task. Unless that has a node by {time:%Y-%m-%d %H:%M:%S} UTC, "
        "the job releases its nodes, and all its pods are scheduled again."
    )
    return Record(keys.PLACEMENT_CONDITION, "True", keys.GIVING_BACK, text, node)


def planned_node(record: Record | None) -> str:
    return record.node if record and record.status == "True" else ""


def _waiting(wait: Wait) -> Record:
    return Record(keys.PLACEMENT_CONDITION, "False", wait.reason.name, wait.message)
