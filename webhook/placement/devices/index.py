"""Adds devices to what nodes have and to what pods ask for."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model.devices import CLASS_PREFIX
from webhook.model.resources import Resources, add
from webhook.placement.devices.objects import (
    ClaimInfo,
    ClassInfo,
    Demand,
    DeviceObjectInfo,
    Requests,
    Selection,
    SliceInfo,
    TemplateInfo,
)
from webhook.placement.devices.supply import NOT_LOCAL, SHAREABLE, UNREADABLE, DeviceSupply
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import Claimed, PodInfo, PodSignature, shared_request

MAX_SELECTIONS = 64  # with selectors. Each is counted on every node
MAX_SELECTIONS_OF_POD = 4  # so that no one pod holds the scheduler's lock for long

_SHARED_CLAIM = Demand((), ("shared ResourceClaims",))
_UNKNOWN_TEMPLATE = Demand((), ("unknown ResourceClaimTemplates",))
_UNKNOWN_CLASS = "unknown DeviceClasses"
UNKNOWN = frozenset([*_UNKNOWN_TEMPLATE.unmodelled, _UNKNOWN_CLASS])


class Changed(NamedTuple):
    nodes: list[NodeInfo]
    pods: list[PodInfo]


class DeviceIndex:
    """A node's amount is its free devices, and those that its pods' requests count. So no binding changes it."""

    def __init__(self, objects: Iterable[DeviceObjectInfo] = (), pods: Iterable[PodInfo] = ()) -> None:
        self._supply = DeviceSupply()
        self._classes: dict[str, ClassInfo] = {}
        self._resources: dict[str, str] = {}  # by class
        self._templates: dict[tuple[str, str], TemplateInfo] = {}
        self._claims: dict[tuple[str, str], ClaimInfo] = {}
        self._allocated: dict[str, dict[tuple[str, str], ClaimInfo]] = {}  # by node
        self._nodes: dict[str, NodeInfo] = {}
        # The pods with claims, each with the claims, templates and selections on which its request rests.
        self._pods: dict[str, tuple[PodInfo, set[Hashable]]] = {}
        self._samples: set[str] = set()  # those that stand for pods to come
        self._users: dict[Hashable, set[str]] = {}
        self._stale_nodes: set[str] = set()
        self._stale_pods: set[str] = set()
        for each in objects:
            self.set_object(None, each)
        for pod in pods:
            self.set_pod(pod.uid, pod)

    @property
    def has_classes(self) -> bool:
        return bool(self._classes)

    def set_object(self, old: DeviceObjectInfo | None, new: DeviceObjectInfo | None) -> None:
        match new or old:
            case ClassInfo() as known:
                self._set_class(known.name, known if new else None)
            case SliceInfo() as known:
                self._set_slice(known, is_present=new is not None)
            case TemplateInfo() as known:
                self._templates.pop((known.namespace, known.name), None)
                if new:
                    self._templates[known.namespace, known.name] = known
                self._stale_pods.update(self._users.get((known.namespace, known.name), ()))
            case ClaimInfo() as known:
                self._set_claim((known.namespace, known.name), known if new else None)

    def set_node(self, name: str, node: NodeInfo | None) -> NodeInfo | None:
        """Returns it with its devices. `take_changed` gives it again when they change, as it does for a pod."""
        self._nodes.pop(name, None)
        if node:
            node = self._nodes[name] = self.node(node)
        return node

    def set_pod(self, uid: str, pod: PodInfo | None) -> PodInfo | None:
        for key in self._pods.pop(uid)[1] if uid in self._pods else ():
            self._users[key].remove(uid)
            if not self._users[key]:
                del self._users[key]
        if pod is None or pod.claimed is None:
            return pod
        demands = self._demands(pod.namespace, pod.claimed)
        selections = {selection for demand in demands for selection, _ in demand.requests}
        names = {name for claim in pod.claimed.claims for name in (claim.name, claim.template) if name}
        used: set[Hashable] = {*selections, *((pod.namespace, name) for name in names)}
        for key in used:
            self._users.setdefault(key, set()).add(uid)
        selective = sorted(selection for selection in selections if not selection.is_plain)
        for selection in selective[:MAX_SELECTIONS_OF_POD] if pod.scheduling else ():
            self._track(selection)
        pod = self.pod(pod)
        self._pods[uid] = pod, used
        return pod

    def set_sample(self, uid: str, pod: PodInfo | None) -> None:
        """Registers a pod that does not exist yet, so that nodes count the devices that its selectors match."""
        self._samples.discard(uid)
        if self.set_pod(uid, pod):
            self._samples.add(uid)

    def take_changed(self) -> Changed:
        """The nodes and pods whose amounts are no longer those that were last returned."""
        changed = Changed([], [])
        while self._stale_pods:
            if (known := self._pods.get(self._stale_pods.pop())) is None:
                continue
            pod = self.set_pod(known[0].uid, known[0])
            if pod and pod != known[0] and pod.uid not in self._samples:
                changed.pods.append(pod)
        for name in sorted(self._stale_nodes & self._nodes.keys()):
            old = self._nodes[name]
            node = self.set_node(name, old)
            if node and node != old:
                changed.nodes.append(node)
        self._stale_nodes.clear()
        return changed

    def node(self, node: NodeInfo) -> NodeInfo:
        if not (self._classes or node.devices):
            return node
        listed = {resource: units for resource, units in node.allocatable.items() if resource not in node.devices}
        # Where a device plugin offers a resource, kube-scheduler takes it from there.
        devices = {resource: units for resource, units in self._amounts(node.name).items() if resource not in listed}
        return dataclasses.replace(node, allocatable=listed | devices, devices=frozenset(devices))

    def pod(self, pod: PodInfo) -> PodInfo:
        if pod.claimed is None:
            return pod
        request = self.request(pod.namespace, pod.claimed)
        if pod.scheduling is None:
            return replace(pod, request=request)
        unmodelled = self.unmodelled(pod.namespace, pod.claimed)
        rules, claims = pod.claimed.signature or pod.spec.signature
        if unmodelled:
            claims += tuple(f"device claim {claim.template or claim.name}" for claim in pod.claimed.claims)
        signature = PodSignature(rules + repr(request).encode(), claims)
        spec = replace(pod.spec, signature=signature, unmodelled_devices=unmodelled)
        return replace(pod, request=request, scheduling=spec)

    def request(self, namespace: str, claimed: Claimed) -> Resources:
        request = dict(claimed.request)
        for name, resource in self._resources.items():
            if resource != CLASS_PREFIX + name and (units := claimed.request.get(CLASS_PREFIX + name)):
                add(request, {resource: units})
        for demand in self._demands(namespace, claimed):
            add(request, self._request(demand))
        return shared_request(tuple(sorted(request.items())))

    def unmodelled(self, namespace: str, claimed: Claimed) -> tuple[str, ...]:
        causes: set[str] = set()
        for demand in self._demands(namespace, claimed):
            causes.update(demand.unmodelled, *(self._doubts(selection) for selection, _ in demand.requests))
        return tuple(sorted(causes))

    def on_node(self, node: str, request: Resources) -> Resources:
        """The request without the selectors that match every device of their class on this node."""
        if node not in self._nodes or not self._nodes[node].devices:
            return request
        supply = self._supply
        implied = {each.resource for each in supply.tracked if supply.matches_all(each, node)}
        implied.difference_update(self._resources.values())
        return {resource: units for resource, units in request.items() if resource not in implied}

    def as_claim(self, request: Resources, node: str = "") -> tuple[Resources, Requests]:
        """What a pod must ask for to have that request: resources of its container, and devices of a claim."""
        rest, claimed = dict(request), []
        served = self._nodes[node].devices if node in self._nodes else frozenset()
        for selection in sorted(self._supply.tracked, key=lambda selection: (selection.is_plain, selection)):
            resource, count = self._resources[selection.device_class], rest.pop(selection.resource, 0)
            if selection.is_plain and resource in served:  # a claim needs no feature gate
                count = max(count, rest.get(resource, 0))
            if count > 0:
                claimed.append((selection, count))
                if resource != selection.resource:
                    add(rest, {resource: count}, -1)
        return {resource: units for resource, units in rest.items() if units > 0}, tuple(claimed)

    def of_same_classes(self, node: str, request: Resources) -> set[str]:
        """The node's devices, free or not, of each class that the request asks for. Each is driver/pool/name."""
        classes = (name for name, resource in self._resources.items() if request.get(resource, 0) > 0)
        matching = (self._supply.matching(Selection(name)) for name in classes)
        return {"/".join(device.id) for by_node in matching for device in by_node.get(node, ())}

    def claim_owners(self, node: str) -> set[str]:
        return {claim.owner for claim in self._allocated.get(node, {}).values() if claim.owner}

    def can_reallocate(self, node: str) -> bool:
        """Whether each device in use there would be free if its pod left. A driver may withdraw or taint one."""
        taken = {device for claim in self._allocated.get(node, {}).values() for device in claim.devices}
        return not taken or taken <= self._supply.usable(node)

    def beyond_request(self, uid: str, node: str) -> Resources:
        """A request for all of a node's devices counts as one. These are the others that it was given."""
        beyond: dict[str, int] = {}
        for claim in self._allocated.get(node, {}).values():
            requests = claim.demand.requests if uid and claim.owner == uid and not claim.demand.unmodelled else ()
            for name in [selection.device_class for selection, _ in requests if selection.takes_all][:1]:
                others = len(claim.devices) - sum(count for _, count in requests)
                add(beyond, {self._resources.get(name, CLASS_PREFIX + name): others})
        return beyond

    def without_subsets(self, amounts: Resources) -> dict[str, int]:
        """Drops the resources that stand for selectors, so that each device is counted once."""
        of_classes = self._resources.values()
        return {name: units for name, units in amounts.items() if name in of_classes or CLASS_PREFIX not in name}

    def _demands(self, namespace: str, claimed: Claimed) -> list[Demand]:
        """A pod's claim outlives its template, so the claim is looked up first."""
        demands = []
        for claim in claimed.claims:
            known = self._claims.get((namespace, claim.name)) or self._templates.get((namespace, claim.template))
            if not claim.template:
                demands.append(_SHARED_CLAIM)
            else:
                demands.append(known.demand if known else _UNKNOWN_TEMPLATE)
        return demands

    def _request(self, demand: Demand) -> dict[str, int]:
        request: dict[str, int] = {}
        for selection, count in demand.requests:
            if self._doubts(selection) & {_UNKNOWN_CLASS, SHAREABLE, NOT_LOCAL}:
                continue
            tracked = selection if selection in self._supply.tracked else Selection(selection.device_class)
            add(request, {self._resources[selection.device_class]: count, tracked.resource: count})
        return request

    def _doubts(self, selection: Selection) -> frozenset[str]:
        if selection.device_class not in self._classes:
            return frozenset([_UNKNOWN_CLASS])
        own = self._supply.doubts(selection) if selection in self._supply.tracked else {UNREADABLE}
        return self._supply.doubts(Selection(selection.device_class)) | own

    def _amounts(self, node: str) -> Resources:
        claims, supply = self._allocated.get(node, {}).values(), self._supply
        taken = {device for claim in claims for device in claim.devices}
        amounts: dict[str, int] = {}
        for claim in claims:
            if claim.owner:
                add(amounts, self._request(claim.demand))
        for selection in sorted(supply.tracked, key=lambda selection: not selection.is_plain):
            devices = supply.matching(selection).get(node, ())
            free = sum(not device.is_tainted and device.id not in taken for device in devices)
            of_class = self._resources[selection.device_class]
            if selection.is_plain:
                # Only an extended resource asks for devices that are not the node's own.
                add(amounts, {of_class: free + len(supply.matching(selection).get("", ()))})
                amounts[selection.resource] = amounts[of_class]
            elif selection.takes_all:
                add(amounts, {selection.resource: int(0 < free == len(devices))})
            elif supply.matches_all(selection, node):
                amounts[selection.resource] = amounts[of_class]  # so any victim of the class frees a matching device
            else:
                add(amounts, {selection.resource: free})
        return {resource: units for resource, units in amounts.items() if units}

    def _track(self, selection: Selection) -> None:
        supply = self._supply
        if selection in supply.tracked or selection.device_class not in self._classes:
            return
        if len(supply.tracked) - len(self._classes) >= MAX_SELECTIONS:
            unused = next((each for each in supply.tracked if not each.is_plain and each not in self._users), None)
            if unused is None:
                return
            self._stale_nodes.update(supply.matching(unused), self._allocated)
            supply.untrack(unused)
        supply.track(selection, selection.selectors)
        self._stale_nodes.update(supply.matching(selection), self._allocated)
        self._stale_pods.update(self._users.get(selection, ()))

    def _set_class(self, name: str, new: ClassInfo | None) -> None:
        old = self._classes.pop(name, None)
        if new:
            self._classes[name] = new
        if not (old and new and old.selectors == new.selectors):
            for selection in [each for each in self._supply.tracked if each.device_class == name]:
                self._supply.untrack(selection)
            if new:
                self._supply.track(Selection(name), new.selectors)
        # Of the classes that give one extended resource name, Kubernetes takes the newest, and then the first by name.
        self._resources = {}
        for each in sorted(self._classes.values(), key=lambda each: (-each.created, each.name)):
            is_named = each.extended_resource and each.extended_resource not in self._resources.values()
            self._resources[each.name] = each.extended_resource if is_named else CLASS_PREFIX + each.name
        self._stale_nodes.update(self._nodes)
        self._stale_pods.update(self._pods)

    def _set_slice(self, changed: SliceInfo, *, is_present: bool) -> None:
        supply = self._supply
        before = [supply.doubts(selection) for selection in supply.tracked]
        nodes = supply.set_slice(changed, is_present=is_present)
        if before != [supply.doubts(selection) for selection in supply.tracked]:
            self._stale_pods.update(self._pods)
            self._stale_nodes.update(self._nodes)
        self._stale_nodes.update(self._nodes if "" in nodes else nodes)

    def _set_claim(self, key: tuple[str, str], new: ClaimInfo | None) -> None:
        old = self._claims.pop(key, None)
        if old and old.node:
            del self._allocated[old.node][key]
            if not self._allocated[old.node]:
                del self._allocated[old.node]
        if new:
            self._claims[key] = new
        if new and new.node:
            self._allocated.setdefault(new.node, {})[key] = new
        self._stale_nodes.update(claim.node for claim in (old, new) if claim)
        self._stale_pods.update(self._users.get(key, ()))
