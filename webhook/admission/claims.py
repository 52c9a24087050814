"""Counts the GPUs that a container gets from its pod's claims, for a framework that runs a process for each."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Protocol

from webhook.model.devices import CLASS_PREFIX, DeviceClaim, ExactRequest
from webhook.model.pods import Container, Pod
from webhook.model.refusal import Refusal, quoted
from webhook.model.resources import gpus
from webhook.model.workloads import POD, owner_of

CLAIM, TEMPLATE = "ResourceClaim", "ResourceClaimTemplate"
_MAX_READS = 32  # for one pod. A real one has a claim for each GPU and network device at most


class ClaimSource(Protocol):
    is_complete: bool  # what it does not find does not exist

    def find(self, kind: str, namespace: str, name: str) -> DeviceClaim | None: ...

    def extended_resources(self) -> Iterable[tuple[str, str]]:
        """Each DeviceClass's name, with the extended resource that it serves."""


class ClaimedGpus:
    """The GPUs that one pod claims. It reads each claim or template once."""

    def __init__(self, pod: Pod, source: ClaimSource | None) -> None:
        self._pod = pod
        self._source = source
        self._by_name = {claim.name: claim for claim in pod.spec.resource_claims}
        self._read: dict[tuple[str, str], DeviceClaim | None] = {}
        self.absent: list[str] = []

    def of(self, container: Container) -> int | None:
        """None if that is known only once the pod has a node."""
        used: dict[str, set[str]] = {}
        for use in container.resources.claims:
            used.setdefault(use.name, set()).add(use.request)
        counts = [self._in_claim(name, requests) for name, requests in used.items()]
        return None if None in counts else sum(filter(None, counts))

    def _in_claim(self, name: str, used: Collection[str]) -> int | None:
        claim = self._find(name)
        if claim is None:
            return None
        total = 0
        for request in claim.requests:
            if "" in used or request.name in used:
                counts = set(map(self._in_request, [request.exactly] if request.exactly else request.first_available))
                if len(counts) > 1 or None in counts:
                    return None
                total += sum(filter(None, counts))
        return total

    def _in_request(self, request: ExactRequest) -> int | None:
        name = request.device_class_name
        if not gpus({CLASS_PREFIX + name: 1}) and name not in self._gpu_classes:
            return 0
        return None if request.allocation_mode == "All" else request.count

    @cached_property
    def _gpu_classes(self) -> set[str]:
        served = self._source.extended_resources() if self._source else ()
        return {name for name, resource in served if gpus({resource: 1})}

    def _find(self, name: str) -> DeviceClaim | None:
        entry = self._by_name.get(name)
        if entry is None or self._source is None:  # the API server refuses a claim that the pod does not list
            return DeviceClaim()
        template = entry.resource_claim_template_name
        kind, name = key = (TEMPLATE, template) if template else (CLAIM, entry.resource_claim_name)
        if key not in self._read and len(self._read) < _MAX_READS:
            self._read[key] = self._source.find(kind, self._pod.metadata.namespace, name)
            if self._read[key] is None:
                self._miss(f"{kind} {quoted(name)}", self._source.is_complete)
        return self._read.get(key)

    def _miss(self, named: str, is_certain: bool) -> None:
        """A pod's variables cannot be added later, and it could not start yet anyway. Only some controllers retry."""
        if is_certain and owner_of(self._pod.metadata).kind != POD:
            raise Refusal(f"{named} does not exist yet, so the pod's GPUs cannot be counted")
        self.absent.append(named)
