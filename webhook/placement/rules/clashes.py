"""Pods that cannot share a node: host ports, and required anti-affinity per node."""

from webhook.placement.pods import ANY_ADDRESS, HostPorts, PodInfo
from webhook.placement.rules.affinity import selects


def clash(one: PodInfo, other: PodInfo) -> bool:
    return (
        share_a_port(one.ports, other.ports)
        or any(selects(term, one.namespace, other) for term in one.host_anti_affinity)
        or any(selects(term, other.namespace, one) for term in other.host_anti_affinity)
    )


def share_a_port(one: HostPorts, other: HostPorts) -> bool:
    for port in one.keys() & other.keys():
        if ANY_ADDRESS in one[port] or ANY_ADDRESS in other[port] or not one[port].isdisjoint(other[port]):
            return True
    return False
