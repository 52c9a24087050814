"""Required affinity and anti-affinity between pods. To these rules a domain is one value of one node label."""

from collections.abc import Iterable, Mapping, Sequence, Set

from webhook.model.pods import PodTerm
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo

Placed = Iterable[tuple[PodInfo, str]]


def selects(term: PodTerm, home: str, pod: PodInfo) -> bool:
    """For anti-affinity. If namespace labels matter, kube-scheduler refuses the node, and the job is replanned."""
    return term.selects(home, pod.namespace, pod.labels, if_unknown=False)


def attracts(terms: Sequence[PodTerm], home: str, pod: PodInfo) -> bool:
    """To kube-scheduler, a pod counts for an affinity only if it meets all of the terms."""
    return all(term.selects(home, pod.namespace, pod.labels, if_unknown=True) for term in terms)


def apart_keys(one: PodInfo, other: PodInfo) -> set[str]:
    """The node labels, other than the host name, in whose domains the two cannot both run."""
    keys = {term.topology_key for term in one.domain_anti_affinity if selects(term, one.namespace, other)}
    return keys | {term.topology_key for term in other.domain_anti_affinity if selects(term, other.namespace, one)}


def taken_domains(pod: PodInfo, others: Placed, nodes: Mapping[str, NodeInfo]) -> dict[str, set[str]]:
    """For each node label, the values that anti-affinity between the pod and the others rules out."""
    taken: dict[str, set[str]] = {}
    for other, node in others:
        if node in nodes and other.uid != pod.uid and (pod.domain_anti_affinity or other.domain_anti_affinity):
            for key in apart_keys(pod, other) & nodes[node].labels.keys():
                taken.setdefault(key, set()).add(nodes[node].labels[key])
    return taken


def clear_of(pod: PodInfo, others: Placed, nodes: Mapping[str, NodeInfo], among: Set[str]) -> Set[str]:
    """Those nodes that are in no such domain."""
    for key, values in taken_domains(pod, others, nodes).items():
        among = {node for node in among if node not in nodes or nodes[node].labels.get(key) not in values}
    return among


def beside(
    terms: Sequence[PodTerm], home: str, others: Placed, nodes: Mapping[str, NodeInfo], among: Set[str]
) -> Set[str] | None:
    """Those nodes that share each term's domain with a pod that the terms select. None if there is no such pod."""
    found = [nodes[node].labels for other, node in others if node in nodes and attracts(terms, home, other)]
    values = {t.topology_key: {labels[t.topology_key] for labels in found if t.topology_key in labels} for t in terms}
    if not any(values.values()):
        return None
    return {node for node in among if node in nodes and all(nodes[node].labels.get(k) in values[k] for k in values)}


def labelled(terms: Sequence[PodTerm], nodes: Mapping[str, NodeInfo], among: Set[str]) -> Set[str]:
    """Those nodes that are in a domain of each term."""
    keys = {term.topology_key for term in terms}
    return {node for node in among if node in nodes and keys <= nodes[node].labels.keys()}
