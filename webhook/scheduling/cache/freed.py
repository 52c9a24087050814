"""Capacity that has been freed since the queue last looked."""

import math
from dataclasses import dataclass, field

from webhook.model.resources import Resources, add
from webhook.placement.pods import PodInfo


@dataclass(eq=False)
class Freed:
    node: str
    amount: dict[str, int] = field(default_factory=dict)
    priority: float = -math.inf  # the highest of the pods that left. Infinite if more has changed than that
    is_amount_only: bool = True  # otherwise a label, a taint, a host port or an anti-affinity may have changed too


class FreedCapacity:
    def __init__(self) -> None:
        self._nodes: dict[str, Freed] = {}

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def add(self, node: str, amount: Resources | None = None, priority: float = math.inf) -> None:
        """With no amount, anything about the node may have changed."""
        freed = self._nodes.setdefault(node, Freed(node))
        freed.priority = max(freed.priority, priority)
        if amount is None:
            freed.is_amount_only = False
        else:
            add(freed.amount, amount)

    def add_pod(self, pod: PodInfo, node: str, priority: float = math.inf) -> None:
        self.add(node, None if pod.ports or pod.host_anti_affinity else pod.request, priority)

    def take(self) -> dict[str, Freed]:
        nodes, self._nodes = self._nodes, {}
        return nodes
