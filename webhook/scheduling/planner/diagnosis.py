"""Finds out, with figures, why pods do not fit. Each check returns its Wait, or None to pass to the next."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set

from webhook.model import bounds, keys, names
from webhook.model.bounds import Bound
from webhook.model.words import counted
from webhook.model.workloads import DAEMON_SET, JobKey
from webhook.placement.anchors import anchor_pods
from webhook.placement.levels import domain_name
from webhook.placement.pods import PodInfo, PodSignature
from webhook.placement.topology import Path
from webhook.scheduling.cache.cache import ClusterCache, why_not_admitted
from webhook.scheduling.cache.reservations import StarvedJob, Withheld
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.fit import SPREAD, VOLUMES, FitProblem, by_rules, slots_by_domain
from webhook.scheduling.planner.relations import keys_of, rule_of
from webhook.scheduling.planner.spread_order import MAX_CONSTRAINTS
from webhook.scheduling.waits import Cause, Wait, because

_MAX_CLAIMS = 3


def diagnose(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait:
    wait = _cause(problem, pods, snapshot)
    return wait._replace(remark=wait.remark or _refused_claims(problem))


def _cause(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait:
    for signature in dict.fromkeys(pod.spec.signature for pod in pods):
        if not problem.allowed[signature]:
            pod = problem.samples[signature]
            wait = _no_admitting_node(problem, pod) or _out_of_bounds(problem, pod)
            return wait or _no_permitted_node(problem, pod, pods, snapshot)
    if problem.has_too_many_spreads:
        return because(Cause.TOO_MANY_SPREADS, most=MAX_CONSTRAINTS)
    if snapshot.withheld != Withheld() and problem.can_place(pods, Snapshot(problem.cache)):
        return _reserved(problem, snapshot)
    if problem.has_spread and _without(SPREAD, problem, pods).can_place(pods, snapshot):
        return _too_skewed(problem, pods, snapshot)
    if problem.volumes.classes and _without(VOLUMES, problem, pods).can_place(pods, snapshot):
        return because(Cause.NO_LOCAL_VOLUMES, needed=len(pods), classes=", ".join(problem.volumes.classes))
    if wait := _no_affinity_domain(problem, pods, snapshot):
        return wait
    if wait := _for_groups(problem, pods, snapshot):
        return wait
    if wait := _no_domain(problem, pods, snapshot):
        is_only = _without(keys.WITHIN, problem, pods).can_place(pods, snapshot)
        return wait._replace(only_obstacle=keys.WITHIN if is_only else "")
    return _no_capacity(problem, pods, snapshot)


def _without(key: str, problem: FitProblem, pods: Sequence[PodInfo]) -> FitProblem:
    return FitProblem(problem.cache, pods, problem.placed, problem.filter_results, ignoring=key)


def _reserved(problem: FitProblem, snapshot: Snapshot) -> Wait:
    withheld = snapshot.withheld.for_older_jobs
    if not withheld:
        return because(Cause.RESERVED_FOR_REPLACEMENTS)
    usable = [node for node in withheld if any(node in nodes for nodes in problem.allowed.values())]
    # On a node that is withheld, the first in the queue is surely ahead of these pods.
    starved = problem.cache.reservations.by_owner(StarvedJob)
    rows = (rows[node] for rows in starved.values() for node in rows.keys() & usable)
    first = min(rows, key=lambda row: row.rank, default=None)
    remark = f"That is job {first.owner.namespaced_name}." if first and isinstance(first.owner, JobKey) else ""
    return because(Cause.RESERVED_FOR_OLDER_JOB)._replace(remark=remark)


def _refused_claims(problem: FitProblem) -> str:
    """kube-scheduler does not tell the extender why it leaves a node out, but a volume is the usual cause."""
    for signature, result in problem.filter_results.items():
        claims = [name for name in signature.claims if names.is_object_name(name)]
        if result.refused and claims and signature in problem.samples:
            refused, mounted = counted(len(result.refused), "node"), ", ".join(claims[:_MAX_CLAIMS])
            return f"kube-scheduler rules out {refused} with capacity for pods that mount the volume claim {mounted}."
    return ""


def _no_admitting_node(problem: FitProblem, pod: PodInfo) -> Wait | None:
    if problem.admitting(pod):
        return None
    nodes = problem.cache.nodes.values()
    causes = Counter(why_not_admitted(pod.spec.node_rules, node) or "are refused by kube-scheduler" for node in nodes)
    return because(Cause.NO_ADMITTING_NODE, pod=pod.name, nodes=len(nodes), causes=causes)


def _out_of_bounds(problem: FitProblem, pod: PodInfo) -> Wait | None:
    cache, admitting = problem.cache, problem.admitting(pod)
    for bound in pod.spec.intent.anchored:
        anchors = cache.anchors.nodes(bound, pod)
        known = {node: delay for node, delay in cache.nearest(bound, pod).within().items() if node in admitting}
        if not anchors:
            return _no_anchor_pod(cache, pod, bound)
        if not known and cache.anchors.names_node(bound, pod.namespace) and bound.name not in cache.nodes:
            cause = Cause.NO_ANCHOR_NAMED if bound.kind == bounds.BY_NAME else Cause.NO_ANCHOR_NODE
            return because(cause, name=bound.name)
        if not known:
            return because(Cause.UNKNOWN_DELAY, anchor=bound.anchor)
        delay, node = min((delay, node) for node, delay in known.items())
        if delay > bound.limit:
            cause = Cause.DAEMON_TOO_FAR if pod.controller == DAEMON_SET else Cause.TOO_FAR
            return _stale(cache, pod, admitting) or because(cause, bound=bound, node=node, delay=delay)
    reach = cache.reach(pod)
    if reach is not None and admitting.isdisjoint(reach):
        return _stale(cache, pod, admitting) or because(Cause.CONFLICTING_BOUNDS, bounds=pod.spec.intent.anchored)
    return None


def _no_anchor_pod(cache: ClusterCache, pod: PodInfo, bound: Bound) -> Wait:
    selectors = cache.anchors.selectors(pod.namespace)
    if anchor_pods(bound.kind, bound.name, [pod], selectors):
        return because(Cause.OWN_ANCHOR, anchor=bound.anchor)
    if bound.kind != "service":
        return because(Cause.NO_ANCHOR_POD, anchor=bound.anchor)
    if bound.name not in selectors:
        return because(Cause.NO_SERVICE, anchor=bound.anchor)
    return because(Cause.NO_SELECTED_POD if selectors[bound.name] else Cause.NO_SELECTOR, anchor=bound.anchor)


def _not_measured(problem: FitProblem, pod: PodInfo, snapshot: Snapshot) -> Wait | None:
    """An anchor's own nodes need no measurement. That they are full is not the cause if all others lack one."""
    cache, anchored = problem.cache, pod.spec.intent.anchored
    if not anchored:
        return None
    others = problem.admitting(pod).difference(cache.reach(pod) or (), cache.down)
    placeholders = cache.placeholders_on(others & cache.placeholders.keys())
    with_capacity = snapshot.without(placeholders).slots(pod.request, others).keys()
    if wait := _stale(cache, pod, with_capacity):
        return wait
    for bound in anchored if with_capacity else ():
        distances = cache.nearest(bound, pod)
        if bound.limit and distances.within().keys() <= distances.nodes:
            return because(Cause.ONLY_ANCHOR_KNOWN, anchor=bound.anchor)
    return None


def _stale(cache: ClusterCache, pod: PodInfo, nodes: Set[str]) -> Wait | None:
    """Looks for one of the nodes that only measurements which no longer count keep out of the pod's bounds."""
    possible, lapsed = nodes - cache.down, dict[str, Bound]()
    for bound in pod.spec.intent.anchored:
        distances = cache.nearest(bound, pod)
        were_near = {
            node
            for anchor in distances.nodes
            for node in possible & cache.delays.partners.get(anchor, set())
            if cache.delays.between(node, anchor) is None and _was_within(cache, node, anchor, bound.limit)
        }
        near = distances.within(bound.limit).keys()
        lapsed |= dict.fromkeys(were_near - near, bound)
        possible = were_near | (near & possible)
    node = min(lapsed.keys() & possible, default=None)
    return because(Cause.STALE_DELAY, node=node, bound=lapsed[node]) if node else None


def _was_within(cache: ClusterCache, one: str, other: str, limit: int) -> bool:
    reports = cache.delays.reports
    readings = (reports[a].peers.get(b) for a, b in ((one, other), (other, one)) if a in reports)
    delays = [reading.microseconds for reading in readings if reading and reading.microseconds is not None]
    return bool(delays) and max(delays) <= limit


def _no_permitted_node(problem: FitProblem, pod: PodInfo, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait:
    cache, level = problem.cache, pod.spec.intent.within
    if problem.admitting(pod) <= cache.down:
        return because(Cause.NODES_DOWN, pod=pod.name)
    group = problem.task_groups.of(pod)
    if group and _without(keys.GROUP_WITHIN, problem, [pod]).allowed[pod.spec.signature]:
        if problem.task_groups.pinned_domain(pod) is None:
            return because(Cause.UNLABELLED, key=keys.GROUP_WITHIN, level=group.level)
        if wait := _for_groups(problem, pods, snapshot):
            return wait
    if level and (pinned := problem.pinned_domain(level)):
        return because(Cause.NO_NODE_IN_DOMAIN, level=level, domain=_named(problem, level, pinned))
    if level and problem.admitting(pod).isdisjoint(cache.topology.domains(level)):
        return because(Cause.UNLABELLED, key=keys.WITHIN, level=level)
    if problem.peer_limit is not None:
        return because(Cause.FAR_FROM_PEERS, limit=problem.peer_limit)
    if cache.settings.cloud_only and not pod.spec.intent.bounds:
        return because(Cause.NO_CLOUD_NODE)
    return because(Cause.CONFLICTING_RULES, pod=pod.name)


def _too_skewed(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait:
    """Names the domain that holds the others back: the one that can reach the lowest count."""
    skews = problem.spreading(pods, snapshot).skews
    rules = [f"maxSkew {each.constraint.spread.max_skew} over {each.constraint.spread.topology_key}" for each in skews]
    wait = because(Cause.TOO_SKEWED, needed=len(pods), rules=list(dict.fromkeys(rules)))
    spread, domains, reachable = skews[0].constraint.spread, skews[0].domains, dict(skews[0].counts)
    if len(skews) > 1 or len(_kinds(pods)) > 1:
        return wait
    if not reachable:
        return wait._replace(remark="No node that the pods may use has that label.")
    if len(reachable) < spread.min_domains:
        return wait._replace(remark=f"Its minDomains is {spread.min_domains}, and the nodes are in {len(reachable)}.")
    for node, count in problem.slots(pods[0].spec.signature, snapshot).items():
        if node in domains:
            reachable[domains[node]] += count
    least, domain = min((count, domain) for domain, count in reachable.items())
    return wait._replace(remark=f"Domain {domain_name(domain)} can have at most {counted(least, 'matching pod')}.")


def _no_affinity_domain(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait | None:
    for signature, needed in _kinds(pod for pod in pods if pod.spec.together).most_common():
        pod, slots = problem.samples[signature], problem.slots(signature, snapshot)
        labels = keys_of(rule_of(pod.spec.affinity))
        available = max(slots_by_domain(slots, problem.label_domains(labels, slots)).values(), default=0)
        if available < needed:
            return because(Cause.NO_AFFINITY_DOMAIN, needed=needed, owner=pod.owner, labels=labels, available=available)
    return None


def _for_groups(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait | None:
    group = next(filter(None, map(problem.task_groups.of, pods)), None)
    if group is None:
        return None
    kinds = by_rules(pods).values()
    waits = (_no_group_domain(problem, alike, snapshot, is_only_kind=len(kinds) == 1) for alike in kinds)
    wait = next(filter(None, waits), None)
    if not _without(keys.GROUP_WITHIN, problem, pods).can_place(pods, snapshot):
        return wait
    wait = wait or because(Cause.NOT_IN_GROUPS, needed=len(pods), level=group.level)
    return wait._replace(only_obstacle=keys.GROUP_WITHIN)


def _no_group_domain(
    problem: FitProblem, alike: Sequence[PodInfo], snapshot: Snapshot, *, is_only_kind: bool
) -> Wait | None:
    needs, intent = problem.task_groups.needs(alike), alike[0].spec.intent
    if needs is None:
        return None
    slots: dict[str, int] = {}
    for signature in {pod.spec.signature for pod in alike}:
        slots |= problem.slots(signature, snapshot)
    domains = problem.cache.topology.domains(needs.level)
    capacity = slots_by_domain(slots, domains)
    for pod in alike:
        domain = problem.task_groups.pinned_domain(pod)
        if domain == ():
            return because(Cause.GROUP_UNLABELLED, pod=pod.name, level=needs.level)
        if domain and capacity[domain] < needs.pinned[domain]:
            facts = {"pod": pod.name, "needed": needs.pinned[domain], "available": capacity[domain]}
            return because(
                Cause.GROUP_DOMAIN_FULL, level=needs.level, domain=_named(problem, needs.level, domain), **facts
            )
    alternatives = [slots_by_domain(part, domains) for part in problem.alternatives(alike[0], slots)]
    for size in sorted(needs.sizes, reverse=True):
        available = max(needs.available(size, each) for each in alternatives)
        if available < needs.wanted(size):
            return because(
                Cause.TOO_FEW_GROUP_DOMAINS,
                needed=needs.wanted(size),
                size=size,
                noun="pod" if is_only_kind else intent.role,
                level=needs.level,
                available=available,
                within=intent.within,
            )
    return None


def _no_domain(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait | None:
    level = next((pod.spec.intent.within for pod in pods if pod.spec.intent.within), None)
    if level is None:
        return None
    kinds = _kinds(pod for pod in pods if pod.spec.intent.within == level)
    for signature, needed in kinds.most_common():
        slots = slots_by_domain(problem.slots(signature, snapshot), problem.cache.topology.domains(level))
        best, available = min(slots.items(), key=lambda entry: (-entry[1], entry[0]), default=((), 0))
        if available >= needed:
            continue
        noun = "pod" if len(kinds) == 1 else problem.samples[signature].spec.intent.role
        facts = {"level": level, "needed": needed, "noun": noun, "available": available}
        if pinned := problem.pinned_domain(level):
            return because(Cause.OWN_DOMAIN_FULL, domain=_named(problem, level, pinned), **facts)
        if slots:
            return because(Cause.DOMAINS_TOO_SMALL, domain=_named(problem, level, best), **facts)
        return because(Cause.DOMAINS_FULL, **facts)
    if len(kinds) == 1:
        return None
    return because(Cause.NO_DOMAIN_FOR_ALL, needed=kinds.total(), kinds=len(kinds), level=level)


def _no_capacity(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Wait:
    kinds = _kinds(pods)
    for signature, needed in kinds.most_common():
        available, pod = sum(problem.slots(signature, snapshot).values()), problem.samples[signature]
        if available < needed:
            return _not_measured(problem, pod, snapshot) or because(
                Cause.NO_CAPACITY_FOR_JOB if pod.job else Cause.NO_CAPACITY_FOR_POD,
                needed=needed,
                noun="pod" if len(kinds) == 1 else pod.spec.intent.role,
                request=pod.request,
                ports=pod.ports,
                available=available,
                nodes=len(problem.allowed[signature]),
                bounds=pod.spec.intent.anchored,
            )
    if problem.peer_limit is not None:
        return because(Cause.NO_NEAR_NODES, limit=problem.peer_limit, needed=len(pods))
    has_affinity = any(pod.spec.affinity or pod.domain_anti_affinity for pod in pods)
    return because(Cause.NOT_WITH_AFFINITY if has_affinity else Cause.NOT_ALL_TOGETHER, needed=len(pods))


def _kinds(pods: Iterable[PodInfo]) -> Counter[PodSignature]:
    return Counter({alike[0].spec.signature: len(alike) for alike in by_rules(pods).values()})


def _named(problem: FitProblem, level: str, domain: Path) -> str:
    """The domain's own name, or its whole path if another domain has that name too."""
    domains = problem.cache.topology.domains(level)
    namesakes = (node for node, other in domains.items() if other[-1] == domain[-1] and other != domain)
    return "/".join(domain) if any(node in problem.cache.nodes for node in namesakes) else domain[-1]
