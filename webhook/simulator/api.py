"""The API server's pods. The extender writes to them as it does to a real one, through a Client."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import count
from typing import TypeVar

from msgspec.structs import replace

from webhook.cluster.client import STRATEGIC, ApiError, Client
from webhook.model import keys
from webhook.model.defaults import PriorityClass
from webhook.model.devices import ResourceClaimTemplate
from webhook.model.meta import Condition, Json, typed
from webhook.model.pods import Pod, PodClaimStatus
from webhook.placement.devices.index import DeviceIndex
from webhook.placement.devices.objects import DeviceObjectInfo, device_object_info
from webhook.placement.pods import PodInfo, claimed_by, pod_info
from webhook.scheduling.clock import Clock
from webhook.simulator.defaults import set_priority

T = TypeVar("T")


class ApiServer(Client):
    def __init__(
        self, namespace: str, classes: Mapping[str, PriorityClass], clock: Clock, devices: DeviceIndex | None = None
    ) -> None:
        self.namespace = namespace
        self.devices = devices or DeviceIndex()
        self.templates: dict[str, DeviceObjectInfo] = {}  # of placeholders' claims
        self.template_watchers: list[Callable[[None, DeviceObjectInfo], None]] = []
        self.pods: dict[str, Pod] = {}  # by UID, as are the next five
        self.infos: dict[str, PodInfo] = {}
        self.terminating: dict[str, None] = {}  # they stay until the caller, as their kubelet, removes them
        self.woken: set[str] = set()  # the extender wants them tried again. The caller empties it
        self.events: dict[str, str] = {}  # the message of each pod's last Event
        self.reasons: dict[str, str] = {}  # and its reason
        self.not_due: set[str] = set()  # deleting these has no effect yet, so the extender tries again
        self.watchers: list[Callable[[PodInfo | None, PodInfo | None], None]] = []
        self._classes = classes
        self._clock = clock
        self._own: dict[str, str] = {}  # the UIDs of the pods in closeknit's namespace, by name
        self.serials = count()

    # The Client's calls.

    def find(self, path: str, kind: type[T]) -> T | None:
        return None

    def create(self, path: str, body: Json, *, dry_run: bool = False) -> None:
        resource, meta = path.rpartition("/")[2], body["metadata"]
        if resource == "events":
            self.events[body["involvedObject"]["uid"]] = body["message"]
            self.reasons[body["involvedObject"]["uid"]] = body["reason"]
        elif resource == "pods":
            if meta["name"] in self._own:
                raise ApiError(409, "the pod exists already")
            pod = self._admitted(body, self.namespace)
            if not dry_run:
                self.put(pod)
        elif resource == "resourceclaimtemplates":
            stored = body | {"metadata": meta | {"namespace": self.namespace}}
            self.templates[meta["name"]] = template = device_object_info(typed(stored, ResourceClaimTemplate))
            self.devices.set_object(None, template)
            for watcher in self.template_watchers:
                watcher(None, template)
        elif resource == "eviction":
            pod = self._get(body["deleteOptions"]["preconditions"]["uid"])
            if not dry_run:
                self.terminate(pod.metadata.uid)
        elif self._get(meta["uid"]).spec.node_name:
            raise ApiError(409, "the pod is bound already")
        elif not dry_run:
            self.bind(meta["uid"], body["target"]["name"])

    def patch(self, path: str, body: Json, content_type: str = STRATEGIC) -> None:
        meta = body.get("metadata", {})
        uid = meta.get("uid") or self._own.get(path.split("/")[-2], "")
        self.patch_status(uid, body.get("status", {}), meta.get("annotations", {}))

    def delete(self, path: str, options: Json | None = None) -> None:
        if options is None:
            if uid := self._own.get(path.rpartition("/")[2]):
                self.remove(uid)
        elif (uid := options["preconditions"]["uid"]) in self.pods and uid not in self.not_due:
            if options.get("gracePeriodSeconds") == 0:
                self.remove(uid)
            else:
                self.terminate(uid)

    # What those calls do, and what the rest of the cluster does.

    def add(self, manifest: Json, namespace: str) -> None:
        self.put(self._admitted(manifest, namespace))

    def _admitted(self, manifest: Json, namespace: str) -> Pod:
        defaults = dict(manifest["spec"])
        if not set_priority(defaults, self._classes):
            raise ApiError(403, f"no PriorityClass with name {defaults['priorityClassName']} was found")
        given = {field: value for field, value in manifest["spec"].items() if field != "priorityClassName"}
        stamps = {"namespace": namespace, "uid": f"uid-{next(self.serials)}", "creationTimestamp": self._now()}
        return typed({"metadata": manifest["metadata"] | stamps, "spec": defaults | given}, Pod)

    def put(self, pod: Pod) -> None:
        meta = pod.metadata
        if pod.spec.resource_claims and not pod.status.resource_claim_statuses:  # its templates stand for its claims
            made = tuple(PodClaimStatus(claim.name) for claim in pod.spec.resource_claims)
            pod = replace(pod, status=replace(pod.status, resource_claim_statuses=made))
        old, new = self.infos.get(meta.uid), self.devices.pod(footprint(pod))
        self.pods[meta.uid], self.infos[meta.uid] = pod, new
        if meta.namespace == self.namespace:
            self._own[meta.name] = meta.uid
        for watcher in self.watchers:
            watcher(old, new)

    def remove(self, uid: str) -> None:
        old = self.infos.pop(uid)
        del self.pods[uid]
        self.terminating.pop(uid, None)
        if old.namespace == self.namespace:
            self._own.pop(old.name, None)
        for watcher in self.watchers:
            watcher(old, None)

    def terminate(self, uid: str) -> None:
        pod = self.pods[uid]
        if not pod.spec.node_name:
            self.remove(uid)
        elif uid not in self.terminating:
            self.terminating[uid] = None
            self.put(replace(pod, metadata=replace(pod.metadata, deletion_timestamp=self._now())))

    def bind(self, uid: str, node: str) -> None:
        pod, scheduled = self.pods[uid], Condition("PodScheduled", "True", last_transition_time=self._now())
        status = replace(pod.status, conditions=_merged(pod, (scheduled,)))
        self.put(replace(pod, spec=replace(pod.spec, node_name=node), status=status))

    def patch_status(self, uid: str, status: Json, annotations: Json) -> None:
        pod = self._get(uid)
        conditions = _merged(pod, typed(status.get("conditions", ()), tuple[Condition, ...]))
        nominated = status.get("nominatedNodeName", pod.status.nominated_node_name) or ""
        kept = {key: value for key, value in (pod.metadata.annotations | annotations).items() if value is not None}
        if keys.RETRY in annotations:
            self.woken.add(uid)
        new_status = replace(pod.status, conditions=conditions, nominated_node_name=nominated)
        self.put(replace(pod, metadata=replace(pod.metadata, annotations=kept), status=new_status))

    def _get(self, uid: str) -> Pod:
        if uid not in self.pods:
            raise ApiError(404, "there is no such pod")
        return self.pods[uid]

    def _now(self) -> datetime:
        return datetime.fromtimestamp(self._clock.time(), UTC)


def footprint(pod: Pod) -> PodInfo:
    """Also for another scheduler's pod that has no node, of which placement itself keeps nothing."""
    if info := pod_info(pod):
        return info
    info = pod_info(replace(pod, spec=replace(pod.spec, node_name="-")))
    assert info is not None
    return replace(info, node="")


def unmodelled_devices(devices: DeviceIndex, pod: Pod) -> tuple[str, ...]:
    """What its claims ask for that only kube-scheduler can judge."""
    claimed = claimed_by(pod, {})
    return devices.unmodelled(pod.metadata.namespace, claimed) if claimed else ()


def _merged(pod: Pod, new: tuple[Condition, ...]) -> tuple[Condition, ...]:
    return tuple({condition.type: condition for condition in (*pod.status.conditions, *new)}.values())
