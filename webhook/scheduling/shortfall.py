"""Explains, with figures, why pods do not fit. Each check returns its Wait, or None to pass to the next."""

from collections import Counter
from collections.abc import Iterable, Sequence

from webhook.model import bounds, keys
from webhook.model.bounds import milliseconds
from webhook.model.resources import described
from webhook.placement.pods import PodInfo, Shape
from webhook.placement.topology import Path
from webhook.scheduling.fitting import Fitting
from webhook.scheduling.relations import keys_of, rule_of
from webhook.scheduling.site import why_not_admitted
from webhook.scheduling.view import Reserved, View
from webhook.scheduling.waits import Reason, Wait, counted


def explain(fitting: Fitting, pods: Sequence[PodInfo], view: View) -> Wait:
    shapes = Counter(pod.asked.shape for pod in pods)
    for shape in shapes:
        if not fitting.allowed[shape]:
            pod = fitting.samples[shape]
            return _no_admitting_node(fitting, pod) or _out_of_bounds(fitting, pod) or _no_labelled_node(fitting, pod)
    if view.reserved != Reserved() and fitting.place(pods, View(fitting.site, Reserved())):
        whom = "a job that has waited longer" if view.reserved.claimed else "pods that are being replaced"
        return Wait(Reason.RoomKept, f"The free room is kept for {whom}.")
    return _no_affinity_domain(fitting, pods, view) or _no_domain(fitting, pods, view) or _no_room(fitting, pods, view)


def _no_admitting_node(fitting: Fitting, pod: PodInfo) -> Wait | None:
    if fitting.admitting(pod):
        return None
    nodes = fitting.site.nodes.values()
    causes = Counter(why_not_admitted(pod.asked.node_rules, node) or "are refused by kube-scheduler" for node in nodes)
    listed = "; ".join(f"{count} {cause}" for cause, count in causes.most_common())
    return Wait(
        Reason.NoNode, f"Pod {pod.name} may use none of the {counted(len(nodes), 'node')}: {listed or 'add one'}."
    )


def _out_of_bounds(fitting: Fitting, pod: PodInfo) -> Wait | None:
    site, admitting = fitting.site, fitting.admitting(pod)
    for bound in pod.asked.intent.anchored:
        anchors = site.anchor_nodes(bound, pod)
        known = {node: delay for node, delay in site.nearest(anchors).items() if node in admitting}
        if not anchors:
            return Wait(Reason.NoAnchor, f"{bound.anchor} does not exist, or has no pod on a working node.")
        if not known and site.names_node(bound, pod.namespace) and bound.name not in site.nodes:
            what = "node, and no placed workload or pod," if bound.kind == bounds.BY_NAME else "node"
            return Wait(Reason.NoAnchor, f"There is no {what} named {bound.name}.")
        if not known:
            return Wait(Reason.OutOfBounds, f"No delay to {bound.anchor} is known from any node that the pod may use.")
        delay, node = min((delay, node) for node, delay in known.items())
        if delay > bound.limit:
            text = f"No node that the pod may use is within {bound}; the nearest, {node}, is at {milliseconds(delay)}."
            return Wait(Reason.OutOfBounds, text)
    reach = site.reach(pod)
    if reach is not None and admitting.isdisjoint(reach):
        return Wait(Reason.OutOfBounds, f"No node is within all of: {', '.join(map(str, pod.asked.intent.anchored))}.")
    return None


def _no_labelled_node(fitting: Fitting, pod: PodInfo) -> Wait:
    intent = pod.asked.intent
    if fitting.admitting(pod) <= fitting.site.down:
        return Wait(Reason.NoNode, f"Every node that pod {pod.name} may use is down.")
    if intent.within and (pinned := fitting.pinned_domain(intent.within)):
        name = _named(fitting, intent.within, pinned)
        return Wait(Reason.NoDomain, f"The job is in {intent.within} {name}, which has no node left for it.")
    if intent.within and fitting.admitting(pod).isdisjoint(fitting.site.topology.domains(intent.within)):
        return Wait(
            Reason.NoDomain, f"{keys.WITHIN} is {intent.within}, but no node that the job may use has that label."
        )
    if fitting.peer_limit is not None:
        return Wait(
            Reason.OutOfBounds, f"No node is within {milliseconds(fitting.peer_limit)} of the job's other pods."
        )
    if fitting.site.settings.cloud_only and not intent.bounds:
        return Wait(Reason.NoNode, "Pods with no delay bound go only to cloud nodes here, and it may use none.")
    return Wait(Reason.NoNode, f"No node meets all of pod {pod.name}'s rules at once.")


def _no_affinity_domain(fitting: Fitting, pods: Sequence[PodInfo], view: View) -> Wait | None:
    for shape, needed in _kinds(pod for pod in pods if pod.asked.together).most_common():
        pod, slots = fitting.samples[shape], fitting.slots(shape, view)
        labels = keys_of(rule_of(pod.asked.affinity))
        room: Counter[Path] = Counter()
        for node, domain in fitting.label_domains(labels, slots).items():
            room[domain] += slots[node]
        if (most := max(room.values(), default=0)) < needed:
            what = f"{counted(needed, 'pod')} of {pod.owner} in one domain of {' and '.join(labels)}"
            return Wait(Reason.NoDomain, f"By their pod affinity, the job needs {what}; the roomiest holds {most}.")
    return None


def _no_domain(fitting: Fitting, pods: Sequence[PodInfo], view: View) -> Wait | None:
    level = next((pod.asked.intent.within for pod in pods if pod.asked.intent.within), None)
    if level is None:
        return None
    domains = fitting.site.topology.domains(level)
    shapes = _kinds(pod for pod in pods if pod.asked.intent.within == level)
    text = f"The job needs {counted(shapes.total(), 'pod')} of {len(shapes)} kinds in one {level}; none holds all."
    for shape, needed in shapes.most_common():
        room: Counter[tuple[str, ...]] = Counter()
        for node, count in fitting.slots(shape, view).items():
            room[domains[node]] += count
        domain, holds = min(room.items(), key=lambda entry: (-entry[1], entry[0]), default=((), 0))
        if holds < needed:
            what = counted(needed, "pod" if len(shapes) == 1 else fitting.samples[shape].asked.intent.role)
            if pinned := fitting.pinned_domain(level):
                name = _named(fitting, level, pinned)
                text = f"The job is in {level} {name}, which has room for {holds} of the {what} to come."
            else:
                found = (
                    f"the roomiest, {_named(fitting, level, domain)}, holds {holds}"
                    if room
                    else "none has room for any"
                )
                text = f"The job needs {what} in one {level}; {found}."
            break
    else:
        if len(shapes) == 1:
            return None
    relaxed = Fitting(fitting.site, pods, fitting.placed, fitting.evidence, ignore_within=True)
    if relaxed.place(pods, view):
        text += f" Only {keys.WITHIN} is in the way, so the cluster autoscaler will not add nodes for it."
    return Wait(Reason.NoDomain, text)


def _kinds(pods: Iterable[PodInfo]) -> Counter[Shape]:
    """Pods that differ only in their volumes count as one kind."""
    first: dict[bytes, Shape] = {}
    return Counter(first.setdefault(pod.asked.shape.rules, pod.asked.shape) for pod in pods)


def _named(fitting: Fitting, level: str, domain: Path) -> str:
    """Its own name, or its whole path if another has that name too."""
    others = {path for node, path in fitting.site.topology.domains(level).items() if node in fitting.site.nodes}
    return "/".join(domain) if any(other != domain and other[-1] == domain[-1] for other in others) else domain[-1]


def _no_room(fitting: Fitting, pods: Sequence[PodInfo], view: View) -> Wait:
    shapes = _kinds(pods)
    for shape, needed in shapes.most_common():
        holds, pod = sum(fitting.slots(shape, view).values()), fitting.samples[shape]
        if holds >= needed:
            continue
        near = " and ".join(map(str, pod.asked.intent.anchored))
        where = f"the {counted(len(fitting.allowed[shape]), 'node')} {f'within {near}' if near else 'that it may use'}"
        size = described(pod.request) or "a pod slot"
        if pod.ports:
            size += f" and host port {min(pod.ports)}" if len(pod.ports) == 1 else f" and {len(pod.ports)} host ports"
        if pod.job is None:
            return Wait(Reason.NoRoom, f"The pod needs {size}; there is no room on {where}.")
        what = counted(needed, "pod" if len(shapes) == 1 else pod.asked.intent.role)
        return Wait(Reason.NoRoom, f"The job needs {what}, each with {size}; there is room for {holds} on {where}.")
    if fitting.peer_limit is not None:
        limit = milliseconds(fitting.peer_limit)
        return Wait(
            Reason.OutOfBounds,
            f"No nodes known to be within {limit} of each other have room for {counted(len(pods), 'pod')}.",
        )
    text = f"There is room for each kind of the job's {len(pods)} pods, but not for all together"
    has_affinity = any(pod.asked.affinity or pod.shuns for pod in pods)
    return Wait(Reason.NoRoom, f"{text}, given their affinity and anti-affinity." if has_affinity else f"{text}.")
