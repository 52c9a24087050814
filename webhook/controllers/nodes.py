"""Which nodes are up, for the restarts of jobs."""

from collections.abc import Callable

from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.model.objects import Node


class NodeHealth:
    def __init__(self, client: Client, on_down: Callable[[str], None]) -> None:
        self._on_down = on_down
        self._down: set[str] = set()
        self.informer = Informer(client, "Node", Node, _name_if_down, self._set)

    def is_down(self, node: str) -> bool:
        """A node that has been deleted is not: Kubernetes removes its pods by itself."""
        return node in self._down

    def _set(self, old: str | None, new: str | None) -> None:
        if new:
            self._down.add(new)
            self._on_down(new)
        elif old:
            self._down.discard(old)


def _name_if_down(node: Node) -> str | None:
    return node.metadata.name if node.is_down else None
