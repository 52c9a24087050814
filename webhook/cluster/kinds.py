"""Where each kind of object lives in the API."""

from urllib.parse import quote

from webhook.model import names
from webhook.model.refusal import Refusal, quoted

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
_OWN = "/apis/closeknit.io/v1alpha1"
_RESOURCE = "/apis/resource.k8s.io/v1"
_LOCATIONS = {
    "ClusterQueue": (_KUEUE, "clusterqueues"),
    "CompositePodGroup": ("/apis/scheduling.k8s.io/v1beta1", "compositepodgroups"),
    "ConfigMap": ("/api/v1", "configmaps"),
    "Deployment": ("/apis/apps/v1", "deployments"),
    "DeviceClass": (_RESOURCE, "deviceclasses"),
    "Event": ("/api/v1", "events"),
    "Job": ("/apis/batch/v1", "jobs"),
    "LeaderWorkerSet": ("/apis/leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
    "Lease": ("/apis/coordination.k8s.io/v1", "leases"),
    "LimitRange": ("/api/v1", "limitranges"),
    "LocalQueue": (_KUEUE, "localqueues"),
    "MutatingWebhookConfiguration": (_ADMISSION, "mutatingwebhookconfigurations"),
    "Namespace": ("/api/v1", "namespaces"),
    "Node": ("/api/v1", "nodes"),
    "NodeDelay": (_OWN, "nodedelays"),
    "PersistentVolume": ("/api/v1", "persistentvolumes"),
    "PersistentVolumeClaim": ("/api/v1", "persistentvolumeclaims"),
    "Pod": ("/api/v1", "pods"),
    "PodDisruptionBudget": ("/apis/policy/v1", "poddisruptionbudgets"),
    "PodGroup": ("/apis/scheduling.k8s.io/v1beta1", "podgroups"),
    "ProbeSet": (_OWN, "probesets"),
    "PriorityClass": ("/apis/scheduling.k8s.io/v1", "priorityclasses"),
    "ResourceClaim": (_RESOURCE, "resourceclaims"),
    "ResourceClaimTemplate": (_RESOURCE, "resourceclaimtemplates"),
    "ResourceFlavor": (_KUEUE, "resourceflavors"),
    "ResourceQuota": ("/api/v1", "resourcequotas"),
    "ResourceSlice": (_RESOURCE, "resourceslices"),
    "Secret": ("/api/v1", "secrets"),
    "Service": ("/api/v1", "services"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
    "StorageClass": ("/apis/storage.k8s.io/v1", "storageclasses"),
    "ValidatingWebhookConfiguration": (_ADMISSION, "validatingwebhookconfigurations"),
}
# A cluster may serve these kinds in another version only. The fields that closeknit reads are the same in each.
_OTHER_VERSIONS = {
    **dict.fromkeys(("ClusterQueue", "LocalQueue", "ResourceFlavor"), ("v1beta1",)),
    **dict.fromkeys(("CompositePodGroup", "PodGroup"), ("v1alpha3", "v1alpha2", "v1")),
}


def root(kind: str) -> str:
    """The path of its API group and version."""
    return _LOCATIONS[kind][0]


def path(kind: str, namespace: str = "", name: str = "", subresource: str = "") -> str:
    """With no namespace: a cluster-wide object, or the objects of all namespaces."""
    for given in (namespace, name):
        if given and not names.is_object_name(given):  # quoting leaves ".." as it is, which would name another path
            raise Refusal(f"{quoted(given)} is not the name of a Kubernetes object")
    group, plural = _LOCATIONS[kind]
    scope = ["namespaces", namespace] if namespace else []
    return "/".join([group, *(quote(part, safe="") for part in (*scope, plural, name, subresource) if part)])


def paths(kind: str, namespace: str, name: str) -> list[str]:
    """Each path that an object may have, the likeliest first."""
    first, group = path(kind, namespace, name), root(kind).rpartition("/")[0]
    return [first, *(f"{group}/{version}{first.removeprefix(root(kind))}" for version in _OTHER_VERSIONS[kind])]
