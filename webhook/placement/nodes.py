"""What placement keeps of a node."""

from dataclasses import dataclass

from webhook.model.objects import Node, Taint
from webhook.model.resources import Resources, amounts_of

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


@dataclass(frozen=True, slots=True)
class NodeInfo:
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]  # those that keep pods off; a cordon is one
    allocatable: Resources
    down: bool = False
    devices: frozenset[str] = frozenset()  # those of its resources that come from ResourceSlices

    def allocates(self, request: Resources) -> bool:
        """Whether kube-scheduler has to allocate devices here for that request."""
        return not self.devices.isdisjoint(request)

    @property
    def cordoned(self) -> bool:
        return _CORDON in self.taints

    @property
    def is_cloud(self) -> bool:
        return self.labels.get("kubernetes.io/role") == "cloud" or "node-role.kubernetes.io/cloud" in self.labels


def node_info(node: Node) -> NodeInfo:
    taints = [taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule"]
    if node.spec.unschedulable and _CORDON not in taints:
        taints.append(_CORDON)
    return NodeInfo(
        name=node.metadata.name,
        labels=node.metadata.labels,
        taints=tuple(taints),
        allocatable=amounts_of(node.status.allocatable or node.status.capacity),
        down=node.is_down,
    )
