"""Explains, with figures, why pods do not fit. Each check returns its Wait, or None to pass to the next."""

from collections import Counter
from collections.abc import Iterable, Sequence

from webhook.model import bounds, keys
from webhook.model.bounds import milliseconds
from webhook.model.resources import described
from webhook.placement.pods import PodInfo, PodSignature
from webhook.placement.topology import Path
from webhook.scheduling.cache.cache import why_not_admitted
from webhook.scheduling.cache.snapshot import Reserved, Snapshot
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.relations import keys_of, rule_of
from webhook.scheduling.waits import Reason, Wait, counted


def explain(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait:
    signatures = Counter(pod.spec.signature for pod in pods)
    for signature in signatures:
        if not problem.allowed[signature]:
            pod = problem.samples[signature]
            return _no_admitting_node(problem, pod) or _out_of_bounds(problem, pod) or _no_labelled_node(problem, pod)
    if snapshot.reserved != Reserved() and problem.place(pods, Snapshot(problem.cache, Reserved())):
        whom = "a job that has waited longer" if snapshot.reserved.claimed else "pods that are being replaced"
        return Wait(Reason.RoomKept, f"The free room is kept for {whom}.")
    return (
        _no_affinity_domain(problem, pods, snapshot)
        or _no_domain(problem, pods, snapshot)
        or _no_room(problem, pods, snapshot)
    )


def _no_admitting_node(problem: FitProblem, pod: PodInfo) -> Wait | None:
    if problem.admitting(pod):
        return None
    nodes = problem.cache.nodes.values()
    causes = Counter(why_not_admitted(pod.spec.node_rules, node) or "are refused by kube-scheduler" for node in nodes)
    listed = "; ".join(f"{count} {cause}" for cause, count in causes.most_common())
    return Wait(
        Reason.NoNode, f"Pod {pod.name} may use none of the {counted(len(nodes), 'node')}: {listed or 'add one'}."
    )


def _out_of_bounds(problem: FitProblem, pod: PodInfo) -> Wait | None:
    cache, admitting = problem.cache, problem.admitting(pod)
    for bound in pod.spec.intent.anchored:
        anchors = cache.anchor_nodes(bound, pod)
        known = {node: delay for node, delay in cache.nearest(anchors).items() if node in admitting}
        if not anchors:
            return Wait(Reason.NoAnchor, f"{bound.anchor} does not exist, or has no pod on a working node.")
        if not known and cache.names_node(bound, pod.namespace) and bound.name not in cache.nodes:
            what = "node, and no placed workload or pod," if bound.kind == bounds.BY_NAME else "node"
            return Wait(Reason.NoAnchor, f"There is no {what} named {bound.name}.")
        if not known:
            return Wait(Reason.OutOfBounds, f"No delay to {bound.anchor} is known from any node that the pod may use.")
        delay, node = min((delay, node) for node, delay in known.items())
        if delay > bound.limit:
            text = f"No node that the pod may use is within {bound}; the nearest, {node}, is at {milliseconds(delay)}."
            return Wait(Reason.OutOfBounds, text)
    reach = cache.reach(pod)
    if reach is not None and admitting.isdisjoint(reach):
        return Wait(Reason.OutOfBounds, f"No node is within all of: {', '.join(map(str, pod.spec.intent.anchored))}.")
    return None


def _no_labelled_node(problem: FitProblem, pod: PodInfo) -> Wait:
    intent = pod.spec.intent
    if problem.admitting(pod) <= problem.cache.down:
        return Wait(Reason.NoNode, f"Every node that pod {pod.name} may use is down.")
    if intent.within and (pinned := problem.pinned_domain(intent.within)):
        name = _named(problem, intent.within, pinned)
        return Wait(Reason.NoDomain, f"The job is in {intent.within} {name}, which has no node left for it.")
    if intent.within and problem.admitting(pod).isdisjoint(problem.cache.topology.domains(intent.within)):
        return Wait(
            Reason.NoDomain, f"{keys.WITHIN} is {intent.within}, but no node that the job may use has that label."
        )
    if problem.peer_limit is not None:
        return Wait(
            Reason.OutOfBounds, f"No node is within {milliseconds(problem.peer_limit)} of the job's other pods."
        )
    if problem.cache.settings.cloud_only and not intent.bounds:
        return Wait(Reason.NoNode, "Pods with no delay bound go only to cloud nodes here, and it may use none.")
    return Wait(Reason.NoNode, f"No node meets all of pod {pod.name}'s rules at once.")


def _no_affinity_domain(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait | None:
    for signature, needed in _kinds(pod for pod in pods if pod.spec.together).most_common():
        pod, slots = problem.samples[signature], problem.slots(signature, snapshot)
        labels = keys_of(rule_of(pod.spec.affinity))
        room: Counter[Path] = Counter()
        for node, domain in problem.label_domains(labels, slots).items():
            room[domain] += slots[node]
        if (most := max(room.values(), default=0)) < needed:
            what = f"{counted(needed, 'pod')} of {pod.owner} in one domain of {' and '.join(labels)}"
            return Wait(Reason.NoDomain, f"By their pod affinity, the job needs {what}; the roomiest holds {most}.")
    return None


def _no_domain(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait | None:
    level = next((pod.spec.intent.within for pod in pods if pod.spec.intent.within), None)
    if level is None:
        return None
    domains = problem.cache.topology.domains(level)
    signatures = _kinds(pod for pod in pods if pod.spec.intent.within == level)
    text = (
        f"The job needs {counted(signatures.total(), 'pod')} of {len(signatures)} kinds in one {level}; none holds all."
    )
    for signature, needed in signatures.most_common():
        room: Counter[tuple[str, ...]] = Counter()
        for node, count in problem.slots(signature, snapshot).items():
            room[domains[node]] += count
        domain, holds = min(room.items(), key=lambda entry: (-entry[1], entry[0]), default=((), 0))
        if holds < needed:
            what = counted(needed, "pod" if len(signatures) == 1 else problem.samples[signature].spec.intent.role)
            if pinned := problem.pinned_domain(level):
                name = _named(problem, level, pinned)
                text = f"The job is in {level} {name}, which has room for {holds} of the {what} to come."
            else:
                found = (
                    f"the roomiest, {_named(problem, level, domain)}, holds {holds}"
                    if room
                    else "none has room for any"
                )
                text = f"The job needs {what} in one {level}; {found}."
            break
    else:
        if len(signatures) == 1:
            return None
    relaxed = FitProblem(problem.cache, pods, problem.placed, problem.filter_results, ignore_within=True)
    if relaxed.place(pods, snapshot):
        text += f" Only {keys.WITHIN} is in the way, so the cluster autoscaler will not add nodes for it."
    return Wait(Reason.NoDomain, text)


def _kinds(pods: Iterable[PodInfo]) -> Counter[PodSignature]:
    """Pods that differ only in their volumes count as one kind."""
    first: dict[bytes, PodSignature] = {}
    return Counter(first.setdefault(pod.spec.signature.rules, pod.spec.signature) for pod in pods)


def _named(problem: FitProblem, level: str, domain: Path) -> str:
    """Its own name, or its whole path if another has that name too."""
    others = {path for node, path in problem.cache.topology.domains(level).items() if node in problem.cache.nodes}
    return "/".join(domain) if any(other != domain and other[-1] == domain[-1] for other in others) else domain[-1]


def _no_room(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait:
    signatures = _kinds(pods)
    for signature, needed in signatures.most_common():
        holds, pod = sum(problem.slots(signature, snapshot).values()), problem.samples[signature]
        if holds >= needed:
            continue
        near = " and ".join(map(str, pod.spec.intent.anchored))
        where = (
            f"the {counted(len(problem.allowed[signature]), 'node')} {f'within {near}' if near else 'that it may use'}"
        )
        size = described(pod.request) or "a pod slot"
        if pod.ports:
            size += f" and host port {min(pod.ports)}" if len(pod.ports) == 1 else f" and {len(pod.ports)} host ports"
        if pod.job is None:
            return Wait(Reason.NoRoom, f"The pod needs {size}; there is no room on {where}.")
        what = counted(needed, "pod" if len(signatures) == 1 else pod.spec.intent.role)
        return Wait(Reason.NoRoom, f"The job needs {what}, each with {size}; there is room for {holds} on {where}.")
    if problem.peer_limit is not None:
        limit = milliseconds(problem.peer_limit)
        return Wait(
            Reason.OutOfBounds,
            f"No nodes known to be within {limit} of each other have room for {counted(len(pods), 'pod')}.",
        )
    text = f"There is room for each kind of the job's {len(pods)} pods, but not for all together"
    has_affinity = any(pod.spec.affinity or pod.domain_anti_affinity for pod in pods)
    return Wait(Reason.NoRoom, f"{text}, given their affinity and anti-affinity." if has_affinity else f"{text}.")
