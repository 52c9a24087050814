"""Pods that cannot share a node: host ports, and required anti-affinity per node."""

from webhook.model.pods import PodTerm
from webhook.placement.pods import HostPort, PodInfo

_NAME_LABEL = "kubernetes.io/metadata.name"


def clash(one: PodInfo, other: PodInfo) -> bool:
    return (
        any(_same_port(mine, theirs) for mine in one.ports for theirs in other.ports)
        or any(_selects(term, one.namespace, other) for term in one.repels)
        or any(_selects(term, other.namespace, one) for term in other.repels)
    )


def _same_port(one: HostPort, other: HostPort) -> bool:
    return one[:2] == other[:2] and (one.address == other.address or "0.0.0.0" in (one.address, other.address))


def _selects(term: PodTerm, home: str, pod: PodInfo) -> bool:
    if term.label_selector is None or not term.label_selector.matches(pod.labels):
        return False
    if term.namespace_selector is None:
        return pod.namespace in (term.namespaces or (home,))
    # Only a namespace's name is known here. kube-scheduler refuses what that misses, and the job is planned again.
    selector = term.namespace_selector
    selected = selector.keys <= {_NAME_LABEL} and selector.matches({_NAME_LABEL: pod.namespace})
    return selected or pod.namespace in term.namespaces
