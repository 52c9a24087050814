"""What closeknit reads of Kueue: its keys on workloads and pods, and the way from a queue to its flavors."""

from webhook.model.meta import Meta, Object, Wire
from webhook.model.pods import Named, Pod

QUEUE_NAME = "kueue.x-k8s.io/queue-name"
BY_PARENT = "kueue.x-k8s.io/pod-suspending-parent"  # on the pods of a StatefulSet or a Deployment that is queued
STOPPING = "kueue.x-k8s.io/stopping"  # on a Job, from its suspension until its template is restored
_ADMISSION_GATE = "kueue.x-k8s.io/admission"
_TOPOLOGY_GATE = "kueue.x-k8s.io/topology"
_TOPOLOGY_ANNOTATIONS = (
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-unconstrained-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology-constraints",
)


class _LocalQueueSpec(Wire, frozen=True):
    cluster_queue: str = ""


class LocalQueue(Object, frozen=True):
    spec: _LocalQueueSpec = _LocalQueueSpec()


class _ResourceGroup(Wire, frozen=True):
    flavors: tuple[Named, ...] = ()


class _ClusterQueueSpec(Wire, frozen=True):
    resource_groups: tuple[_ResourceGroup, ...] = ()


class ClusterQueue(Object, frozen=True):
    spec: _ClusterQueueSpec = _ClusterQueueSpec()

    @property
    def flavors(self) -> list[str]:
        return [flavor.name for group in self.spec.resource_groups for flavor in group.flavors]


class _FlavorSpec(Wire, frozen=True):
    topology_name: str = ""


class ResourceFlavor(Object, frozen=True):
    spec: _FlavorSpec = _FlavorSpec()


def queue_of(*metas: Meta) -> str:
    """The first LocalQueue that any of these objects names. Empty if none does."""
    return next((meta.labels[QUEUE_NAME] for meta in metas if meta.labels.get(QUEUE_NAME)), "")


def asks_for_topology(pod: Pod) -> bool:
    return any(key in pod.metadata.annotations for key in _TOPOLOGY_ANNOTATIONS)


def has_assigned_topology(pod: Pod) -> bool:
    # Every pod that Kueue queues by itself gets both gates, whether or not the cluster has a topology.
    return pod.spec.has_gate(_TOPOLOGY_GATE) and not pod.spec.has_gate(_ADMISSION_GATE)
