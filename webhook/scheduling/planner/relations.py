"""Which of a job's pods must share a domain, by their required affinity to each other."""

from collections.abc import Sequence

import msgspec

from webhook.model.pods import PodTerm
from webhook.placement.packing import Together
from webhook.placement.pods import PodInfo, PodSignature
from webhook.placement.rules.affinity import attracts, selects
from webhook.scheduling.cache.cache import ClusterCache

_SEPARATOR = " "  # no label key or level has one, so these rules cannot be taken for a `within`


def kinds_of(pods: Sequence[PodInfo]) -> list[list[PodInfo]]:
    """Interchangeable pods, in rank order: of one shape, and selected by the same of the job's own rules."""
    samples = {pod.spec.signature: pod for pod in pods}.values()
    terms = [
        term for pod in samples for term in (*pod.host_anti_affinity, *pod.domain_anti_affinity, *pod.spec.affinity)
    ]
    selectors = [term.label_selector for term in terms if term.label_selector]
    read = sorted({key for selector in selectors for key in selector.keys})
    selected: dict[tuple[str | None, ...], bytes] = {}  # siblings seldom differ in a label that is read
    kinds: dict[object, list[PodInfo]] = {}
    for pod in sorted(pods, key=lambda pod: pod.spec.rank):
        values = tuple(map(pod.labels.get, read))
        if values not in selected:
            selected[values] = bytes(selector.matches(pod.labels) for selector in selectors)
        kinds.setdefault((pod.spec.signature, selected[values]), []).append(pod)
    return list(kinds.values())


def groups_of(kinds: Sequence[Sequence[PodInfo]], placed: Sequence[PodInfo]) -> dict[int, Together]:
    """By position in `kinds`. An affinity to one of the `placed` pods has its domains already, and makes no group."""
    holders: dict[bytes, list[int]] = {}
    for index, (pod, *_) in enumerate(kinds):
        if pod.spec.affinity:
            holders.setdefault(msgspec.json.encode(pod.spec.affinity, order="sorted"), []).append(index)
    groups: dict[int, Together] = {}
    # Those that follow another kind come last, so that they find its group.
    for indexes in sorted(holders.values(), key=lambda indexes: not kinds[indexes[0]][0].spec.together):
        pod = kinds[indexes[0]][0]
        terms, home = pod.spec.affinity, pod.namespace
        if any(attracts(terms, home, other) for other in placed):
            continue
        group = Together(indexes[0], rule_of(terms))
        others = [index for index, kind in enumerate(kinds) if index not in indexes and attracts(terms, home, kind[0])]
        # Of several selected pods any would do, which `leaders_of` allows for.
        if len(others) == 1 and len(kinds[others[0]]) == 1:
            theirs = groups.setdefault(others[0], group)
            group = theirs if theirs.rule == group.rule else group
        elif not pod.spec.together:
            continue
        groups |= dict.fromkeys(indexes, group)
    return groups


def leaders_of(kinds: Sequence[Sequence[PodInfo]], placed: Sequence[PodInfo]) -> dict[int, frozenset[int]]:
    """By position in `kinds`: the other kinds, one of whose pods has to be beside each pod, unless a placed one is.

    Kinds that only wait for each other are left out, because kube-scheduler would bind none of them first.
    """
    samples = [kind[0] for kind in kinds]
    holders: dict[tuple[bytes, bool], list[int]] = {}
    for index, pod in enumerate(samples):
        if pod.spec.affinity:
            key = msgspec.json.encode(pod.spec.affinity, order="sorted"), pod.spec.together
            holders.setdefault(key, []).append(index)
    leaders: dict[int, frozenset[int]] = {}
    waiting: list[tuple[list[int], frozenset[int], bool]] = []
    for indexes in holders.values():
        pod = samples[indexes[0]]
        selected = frozenset(index for index, other in enumerate(samples) if is_led_by(pod, other))
        has_placed = any(attracts(pod.spec.affinity, pod.namespace, other) for other in placed)
        if not pod.spec.together and (selected or has_placed):
            waiting.append((indexes, selected, has_placed))
        elif selected and not has_placed:  # it may go anywhere only if it happens to be bound first
            leaders |= dict.fromkeys(indexes, selected)
    while waiting:
        blocked = {index for indexes, _, _ in waiting for index in indexes}
        ready = [
            (indexes, chosen, has_placed) for indexes, chosen, has_placed in waiting if has_placed or chosen - blocked
        ]
        if not ready:
            break
        for indexes, selected, _ in ready:
            leaders |= dict.fromkeys(indexes, selected - blocked)
        waiting = [entry for entry in waiting if entry not in ready]
    return leaders


def is_led_by(pod: PodInfo, other: PodInfo) -> bool:
    """Whether its affinity selects the other, and `groups_of` does not keep the two together for having one rule."""
    terms = pod.spec.affinity
    if not terms or (pod.spec.together and other.spec.affinity == terms):
        return False
    return attracts(terms, pod.namespace, other)


def leaders_outside(cache: ClusterCache, pods: Sequence[PodInfo], placed: Sequence[PodInfo]) -> list[PodInfo]:
    """The bound pods outside the job that an affinity selects, if it also selects leaders in the job."""
    members, found = (*pods, *placed), dict[str, PodInfo]()
    for pod in {pod.spec.signature.rules: pod for pod in pods if pod.job and pod.spec.affinity}.values():
        if not any(is_led_by(pod, other) for other in members):
            continue
        for other in (other for node in cache.nodes for other in cache.usage.bound(node)):
            is_outside = other.job != pod.job and not other.terminating
            if is_outside and all(selects(term, pod.namespace, other) for term in pod.spec.affinity):
                found[other.uid] = other
    return list(found.values())


def followers_among(pods: Sequence[PodInfo], placed: Sequence[PodInfo]) -> set[PodSignature]:
    """The pods that kube-scheduler accepts on their planned nodes only once other pods of the job are bound."""
    kinds = kinds_of(pods)
    specs = (kinds[index][0].spec for index in leaders_of(kinds, placed))
    return {spec.signature for spec in specs if not spec.together}


def rule_of(terms: Sequence[PodTerm]) -> str:
    return rule_of_keys(*sorted({term.topology_key for term in terms}))


def rule_of_keys(*keys: str) -> str:
    """Names the domains in which nodes agree on all of these labels."""
    return "".join(key + _SEPARATOR for key in keys)


def keys_of(rule: str) -> list[str]:
    return rule.split()
