"""A pod is bound only to an open node that has room for it, within its domain and its delay bound."""

from tests.soak.state import LAG
from tests.soak.topology import delay, domain


def check(now, pod, state, report, mode):
    _check_capacity(now, pod, state, report, mode)
    if not pod.component and now > state.closed_at.get(pod.node, now) + LAG:
        report.violation("closed-node", pod.uid, f"{pod} was bound to {pod.node}, which takes no pods")
    if pod.within:
        domains = {domain(task.node, pod.within) for task in (pod, *state.members(pod.job)) if task.node}
        if len(domains) > 1 or None in domains:
            report.violation("within", pod.job, f"{pod} on {pod.node} puts its job in the {pod.within}s {domains}")
    if pod.anchor and (distance := _delay_to_anchor(now, pod, state)) > pod.max_delay:
        text = f"{pod} on {pod.node} is {distance} ms from {pod.anchor}, over {pod.max_delay}"
        report.violation("max-delay", pod.uid, text)


def _check_capacity(now, pod, state, report, mode):
    free = state.free(pod.node)
    lacking = [name for name in (*pod.requests, "pods") if free[name] < 0]
    if not lacking:
        return
    text = f"{pod} overcommits {', '.join(lacking)} on {pod.node}"
    just_bound = [other for at, other in state.bindings if other.node == pod.node and now < at + LAG]
    # Two schedulers can give away the same room at the same moment. A real kubelet would refuse one of the pods.
    if mode == "second" and any(other.spec["schedulerName"] != pod.spec["schedulerName"] for other in just_bound):
        report.excused("overcommit", text)
    else:
        report.violation("overcommit", pod.uid, text)


def _delay_to_anchor(now, pod, state):
    kind, _, name = pod.anchor.partition("/")
    if kind == "node":
        return delay(pod.node, name)
    if kind == "peers":
        return max((delay(pod.node, task.node) for task in state.members(pod.job) if task.node), default=0)
    just_left = [other for at, other in state.departures if now < at + LAG]
    anchors = [other for other in (*state.running(), *just_left) if other.app == (pod.namespace, name)]
    return min((delay(pod.node, anchor.node) for anchor in anchors), default=float("inf"))
