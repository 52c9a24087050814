"""Kueue's queues and native PodGroups, as admission reads them."""

from webhook.model.meta import typed
from webhook.model.native_groups import NativeGroup


class Neighbours:
    """Only the queue `racked` has a topology, and only the PodGroup `g` may exist."""

    def __init__(self, group=None, scheduler=None, error=None):
        self.group, self.scheduler, self.error = group, scheduler, error
        self.reads = 0

    def assigns_topology(self, namespace, queue):
        return self._read(queue == "racked")

    def pod_group(self, namespace, name):
        return self._read(typed(self.group, NativeGroup) if self.group and name == "g" else None)

    def scheduler_of_group(self, namespace, name):
        return self._read(self.scheduler)

    def _read(self, answer):
        self.reads += 1
        if self.error:
            raise self.error
        return answer


def made_by(kind, manifest):
    owner = {"apiVersion": "batch/v1", "kind": kind, "name": "parent", "uid": "parent", "controller": True}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [owner]}}
