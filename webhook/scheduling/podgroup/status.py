"""What each pod's status should say. A plan is lasting state: a restarted extender reads it back from there."""

import re

from webhook.model import keys
from webhook.model.meta import Condition
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.podgroup.group import PodGroup, PreemptionKind, Report
from webhook.scheduling.waits import Reason, counted

_PLANNED = re.compile(r"Planned on node (\S+?)\.?$")


def planned_on(node: str) -> Condition:
    return Condition(keys.PLACEMENT_CONDITION, "True", "Planned", f"Planned on node {node}.")


def planned_node(condition: Condition | None) -> str | None:
    match = _PLANNED.match(condition.message) if condition and condition.status == "True" else None
    return match[1] if match else None


def awaited_node(condition: Condition | None) -> str | None:
    """The planned node, whether or not it has room yet."""
    match = _PLANNED.search(condition.message) if condition else None
    return match[1] if match else None


def last_written(group: PodGroup, pod: PodInfo) -> Report:
    seen = pod.spec.planned
    plain = seen and Condition(seen.type, seen.status, seen.reason, seen.message)
    return group.written.get(pod.uid) or Report(plain, pod.nominated, 0)


def needs_record(group: PodGroup, pod: PodInfo, nominated: str) -> bool:
    """Whether a binding must wait for the write: after a restart, the job's other pods would depend on this node."""
    hold, intent = group.holds.get(pod.uid), pod.spec.intent
    tied = group.is_job and (pod.spec.intent.within is not None or intent.peers is not None or pod.spec.together)
    return tied and hold is not None and hold.node not in (nominated, planned_node(last_written(group, pod).condition))


def released_report(group: PodGroup, pod: PodInfo, node: str) -> Report:
    return last_written(group, pod)._replace(condition=planned_on(node))


def unwritten_reports(group: PodGroup) -> dict[str, Report]:
    may_bind = group.may_bind
    woken: set[PodSignature] = set()
    reports = {}
    for pod in sorted(group.pods.values(), key=lambda pod: pod.spec.rank):
        if pod.terminating or pod.scheduler not in group.schedulers or pod.spec.gated:
            continue
        old = last_written(group, pod)
        new = _for_bound(pod, old) if pod.node else _for_pending(group, pod, old, may_bind, woken)
        if new != old:
            reports[pod.uid] = new
    return reports


def _for_bound(pod: PodInfo, old: Report) -> Report:
    return old if old.condition is None else old._replace(condition=planned_on(pod.node))


def _for_pending(group: PodGroup, pod: PodInfo, old: Report, may_bind: bool, woken: set[PodSignature]) -> Report:
    """Of each shape only one pod is woken to check a plan: every such call costs a pass over all nodes."""
    hold, signature, preemption = group.holds.get(pod.uid), pod.spec.signature, group.preemption
    if hold and hold.assumed_at is not None and hold.is_inherited and pod.spec.tried:
        taken_back = group.shown if group.broken else None
        return Report(_waiting(*taken_back) if taken_back else planned_on(hold.node), hold.node, group.attempt)
    if hold and hold.assumed_at is not None:
        is_due = old.condition or needs_record(group, pod, old.nominated)
        return released_report(group, pod, hold.node) if is_due else old
    if hold and group.is_firm and may_bind and signature in group.confirmed:
        if not pod.spec.tried and old.condition is None:  # it is still in kube-scheduler's queue
            return old._replace(nominated=hold.node)
        return Report(planned_on(hold.node), hold.node, group.attempt)

    condition = old.condition
    if hold and preemption and preemption.victims and preemption.cleared_at is None and not group.unchecked:
        text = f"Waiting for {counted(len(preemption.victims), 'pod')} to leave. Planned on node {hold.node}."
        condition = _waiting(Reason.MakingRoom, text)
    elif group.shown and (hold is None or not group.whole):
        condition = _waiting(*group.shown)
    elif planned_node(condition) or (condition and condition.reason == Reason.MakingRoom.name):
        condition = _waiting(Reason.Unconfirmed, "Waiting for kube-scheduler to accept a plan.")
    wake = signature not in woken and (signature not in group.confirmed if hold else group.retries > 0)
    if wake:
        woken.add(signature)
    # A lone pod's nomination is kube-scheduler's own, unless we wrote it with a plan.
    theirs = not group.is_job and (
        preemption.means is PreemptionKind.SCHEDULER if preemption else not planned_node(old.condition)
    )
    return Report(condition, old.nominated if theirs else "", group.attempt if wake else old.attempt)


def _waiting(reason: Reason, message: str) -> Condition:
    return Condition(keys.PLACEMENT_CONDITION, "False", reason.name, message)
