"""Live reads of what a pod's claims ask for. A cache could lack a template that was applied just before the pod."""

from webhook.cluster import kinds, listing
from webhook.cluster.client import Client
from webhook.model import names
from webhook.model.devices import DeviceClaim, DeviceClass, ResourceClaim, ResourceClaimTemplate
from webhook.model.meta import Object


class LiveClaims:
    is_complete = True

    def __init__(self, client: Client) -> None:
        self._client = client

    def find(self, kind: str, namespace: str, name: str) -> DeviceClaim | None:
        if not names.is_dns_name(name):
            return None
        path = kinds.path(kind, namespace, name)
        if kind == "ResourceClaim":
            if claim := self._client.find(path, ResourceClaim):
                return claim.spec.devices
        elif template := self._client.find(path, ResourceClaimTemplate):
            return template.spec.spec.devices
        # A cluster from before 1.34 may have it in another version, and its pods must not wait for this one.
        return None if self._client.find(kinds.root(kind), Object) else DeviceClaim()

    def extended_resources(self) -> list[tuple[str, str]]:
        classes = listing.objects(self._client, kinds.path("DeviceClass"), {}, DeviceClass)
        return [(each.metadata.name, each.spec.extended_resource_name) for each in classes]
