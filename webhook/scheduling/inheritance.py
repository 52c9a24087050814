"""Takes up the plan that a job's pods record, after a restart.

The last extender may have handed out any of those nodes, and the binding may still be on its way. So each counts as
given until kube-scheduler asks about the pod again.
"""

from collections.abc import Iterable

from webhook.scheduling.fitting import Fitting
from webhook.scheduling.group import Group, Hold
from webhook.scheduling.relations import keys_of, rule_of
from webhook.scheduling.reports import planned_node
from webhook.scheduling.site import Site
from webhook.scheduling.view import Reserved, View


def recorded_holds(group: Group, now: float) -> list[Hold]:
    nodes = ((pod, planned_node(pod.asked.planned) or pod.nominated) for pod in group.pending if group.is_job)
    return [Hold(pod, node, released_at=now, is_inherited=True) for pod, node in nodes if node]


def is_sound(site: Site, group: Group) -> bool:
    """The room may have gone meanwhile, or the writes of a new plan may have replaced only part of an old one."""
    holds, placed = group.holds.values(), group.placed
    for level in filter(None, {hold.pod.asked.intent.within for hold in holds}):
        if (
            len({site.topology.domains(level).get(node) for pod, node in placed if pod.asked.intent.within == level})
            > 1
        ):
            return False
    fitting = Fitting(site, [hold.pod for hold in holds], placed)
    for terms in (pod.asked.affinity for pod in fitting.samples.values() if pod.asked.together):
        nodes = {node for pod, node in placed if pod.asked.affinity == terms}
        if len(set(fitting.label_domains(keys_of(rule_of(terms)), nodes).values())) > 1:
            return False
    allowed, view = fitting.allowed, View(site, Reserved())
    if not all(hold.node in allowed[hold.pod.asked.shape] and view.is_intact(hold.pod, hold.node) for hold in holds):
        return False
    has_begun = len(placed) > len(holds)
    return has_begun or not (any(site.is_shunned(hold.pod) for hold in holds) or _could_be_tighter(site, group))


def _could_be_tighter(site: Site, group: Group) -> bool:
    def domains(nodes: Iterable[str]) -> list[int]:
        paths = set(map(site.topology.path, nodes))
        return [len({path[: depth + 1] for path in paths}) for depth in range(len(site.topology.levels))]

    used = domains(node for _, node in group.placed)
    if max(used, default=1) == 1:
        return False
    pods = list(group.pending)
    afresh = Fitting(site, pods).place(pods, View(site, Reserved(), group.placed))
    return afresh is not None and domains(afresh.values()) < used
