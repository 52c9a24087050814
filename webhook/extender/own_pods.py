"""Guards, stand-ins and placeholders: their manifests, which pass the restricted Pod Security level, and writes."""

import msgspec

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, ApiError, Client, ignoring
from webhook.extender.holding_devices import claim_template, claiming, keeping_out_all_but
from webhook.extender.pod_settings import PodSettings, read_pod_settings
from webhook.model import keys, names
from webhook.model.meta import Json, Object
from webhook.model.quantity import written
from webhook.model.resources import Resources
from webhook.model.workloads import POD
from webhook.placement.devices.objects import Requests
from webhook.placement.pods import HOSTNAME
from webhook.placement.rules.clashes import clash
from webhook.scheduling.actions import Guard, Placeholder, StandIn
from webhook.scheduling.podgroup.stand_ins import priority_class_of
from webhook.scheduling.scheduler import Scheduler

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PART_OF = "app.kubernetes.io/part-of"


class OwnPods:
    def __init__(self, client: Client, scheduler: Scheduler, image: str) -> None:
        self._client = client
        self._scheduler = scheduler
        self._image = image
        self._settings: PodSettings | None = None  # read once, since the chart restarts the extender when they change

    def place_guard(self, guard: Guard) -> None:
        """Raises ApiError. A refusal also calls off the evictions that needed the guard."""
        status = self._path(guard.name, "status")
        nomination = {"status": {"nominatedNodeName": guard.node} if guard.admits is None else {}}
        try:
            with ignoring(404):  # nominating comes first, because a full quota refuses even a pod that exists already
                self._client.patch(status, nomination, MERGE)
                return
            self._create(guard_pod(guard, self._image, self._owners()), ())
            self._client.patch(status, nomination, MERGE)
        except ApiError as error:
            if error.is_final:
                self._scheduler.guard_refused(guard, str(error).replace(guard.name, "guard"))
            raise

    def create_placeholder(self, placeholder: Placeholder, *, dry_run: bool = False) -> bool:
        """False if it is refused."""
        try:
            self._create(
                placeholder_pod(placeholder, self._image, self._owners()), placeholder.devices, dry_run=dry_run
            )
        except ApiError as error:
            if not error.is_final:
                raise
            self._scheduler.placeholder_refused(placeholder, str(error))
            return False
        return True

    def create_stand_in(self, stand_in: StandIn) -> None:
        try:
            self._create(stand_in_pod(stand_in, self._image, self._owners()), stand_in.devices)
        except ApiError as error:
            if error.is_final:
                self._scheduler.stand_in_refused(stand_in.name)
            raise

    def delete(self, name: str) -> None:
        self._client.delete(self._path(name))

    def _create(self, pod: Json, devices: Requests, *, dry_run: bool = False) -> None:
        self._settings = self._settings or read_pod_settings(self._client)
        if self._settings:
            pod = self._settings.applied_to(pod)
        if devices:
            path = kinds.path("ResourceClaimTemplate", self._client.namespace)
            with ignoring(409):
                self._client.create(path, claim_template(devices, pod["metadata"]["ownerReferences"]), dry_run=dry_run)
        with ignoring(409):
            self._client.create(self._path(), pod, dry_run=dry_run)

    def _path(self, name: str = "", subresource: str = "") -> str:
        return kinds.path(POD, self._client.namespace, name, subresource)

    def _owners(self) -> list[Json]:
        """With a controller, a pod does not block a drain. With this one, it goes when the chart does."""
        owner = self._client.find(kinds.path("PriorityClass", name=keys.PLACEHOLDER_CLASS), Object)
        reference = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "controller": True}
        return [reference | {"name": owner.metadata.name, "uid": owner.metadata.uid}] if owner else []


def guard_pod(guard: Guard, image: str, owners: list[Json]) -> Json:
    """The gate keeps its scheduler from ever trying it, and a failed try would clear its nomination."""
    pod = _pod(guard.name, keys.GUARD, dict(guard.request), image, owners)
    if guard.admits is not None:
        pod["spec"] |= {"nodeName": guard.node, "priorityClassName": guard.priority_class}
        pod["spec"]["affinity"] = keeping_out_all_but(guard.admits)
        return pod
    pod["spec"] |= {"schedulerName": guard.scheduler, "schedulingGates": [{"name": keys.PREFIX + keys.GUARD}]}
    # A LimitRange's default limit may be below the request, which is invalid. A limit cannot harm what never runs.
    resources = pod["spec"]["containers"][0]["resources"]
    resources["limits"] = resources["requests"]
    if guard.priority_class:
        pod["spec"]["priorityClassName"] = guard.priority_class
    return pod


def stand_in_pod(stand_in: StandIn, image: str, owners: list[Json]) -> Json:
    """It is labelled as a guard, which every release of the extender refuses to place, and deletes if unwanted."""
    pod = _pod(stand_in.name, keys.GUARD, {**stand_in.request, keys.MARKER_RESOURCE: 0}, image, owners)
    future, rules = stand_in.future, stand_in.future.spec.node_rules
    meta, spec = pod["metadata"], pod["spec"]
    meta["annotations"]["kubernetes.io/description"] = f"Asks for a node for pod {future.namespace}/{future.name}."
    spec |= {
        "schedulerName": keys.SCHEDULER,
        "priorityClassName": priority_class_of(future),
        "nodeSelector": dict(rules.selector),
        "tolerations": msgspec.to_builtins(rules.tolerations),
        "affinity": {"nodeAffinity": {_REQUIRED: msgspec.to_builtins(rules.affinity)}} if rules.affinity else {},
        **claiming(stand_in.devices),
    }
    resources = spec["containers"][0]["resources"]
    resources["limits"] = resources["requests"]  # as for a guard
    if future.job and clash(future, future):  # the restricted level allows no host port, so this has to do for that too
        meta["labels"][_PART_OF] = names.digest(*future.job)
        stand_ins = {"labelSelector": {"matchLabels": {_PART_OF: meta["labels"][_PART_OF]}}}
        tasks = {"labelSelector": {"matchLabels": dict([future.job.selector])}, "namespaces": [future.namespace]}
        terms = [term | {"topologyKey": HOSTNAME} for term in (stand_ins, tasks)]
        spec["affinity"]["podAntiAffinity"] = {_REQUIRED: terms}
    return pod


def placeholder_pod(placeholder: Placeholder, image: str, owners: list[Json]) -> Json:
    """It is scheduled like any pod: spec.nodeName would overcommit a node that has just filled up."""
    pod = _pod(placeholder.name, keys.PLACEHOLDER, {**placeholder.request, keys.MARKER_RESOURCE: 0}, image, owners)
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [placeholder.node]}]}
    pod["spec"] |= {
        "schedulerName": keys.SCHEDULER,
        "affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [on_node]}}},
        **claiming(placeholder.devices),
    }
    if placeholder.priority_class:
        pod["spec"]["priorityClassName"] = placeholder.priority_class
    return pod


def _pod(name: str, component: str, request: Resources, image: str, owners: list[Json]) -> Json:
    amounts = {resource: written(resource, units) for resource, units in request.items() if resource != "pods"}
    container = {
        "name": "pause",
        "image": image,
        "resources": _resources(amounts),
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    labels = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: component}
    # Without these annotations Karpenter, which does not read matchFields, would take a placeholder to be movable.
    return {
        "metadata": {"name": name, "labels": labels, "annotations": {**keys.NO_SCALE_DOWN}, "ownerReferences": owners},
        "spec": {
            "containers": [container],
            "tolerations": [{"operator": "Exists"}],  # the pods that it stands for have been checked against the taints
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }


def _resources(amounts: dict[str, str]) -> Json:
    """Limits only where the API demands them: a small memory limit would keep even `pause` from starting."""
    limited = {name: amount for name, amount in amounts.items() if "/" in name or name.startswith("hugepages-")}
    return {"requests": amounts, "limits": limited}
