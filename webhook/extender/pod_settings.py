"""The chart's labels, annotations, security contexts and pull secrets, for the pods that the extender creates."""

import msgspec

from webhook.cluster import kinds
from webhook.cluster.client import ApiError, Client, ignoring
from webhook.inspection.installation import SETTINGS_MAP, ConfigMap
from webhook.model.meta import Json, Wire

_KEY = "own-pods.json"


class PodSettings(Wire, frozen=True):
    pod_labels: dict[str, str] = {}
    pod_annotations: dict[str, str] = {}
    pod_security_context: Json | None = None
    container_security_context: Json | None = None
    image_pull_secrets: tuple[Json, ...] = ()

    def applied_to(self, pod: Json) -> Json:
        """The pod's own labels and annotations win, because closeknit and autoscalers act on them."""
        meta, spec = dict(pod["metadata"]), dict(pod["spec"])
        meta["labels"] = self.pod_labels | meta["labels"]
        meta["annotations"] = self.pod_annotations | meta.get("annotations", {})
        spec["imagePullSecrets"] = list(self.image_pull_secrets)
        if self.pod_security_context is not None:
            spec["securityContext"] = self.pod_security_context
        if self.container_security_context is not None:
            context = {"securityContext": self.container_security_context}
            spec["containers"] = [container | context for container in spec["containers"]]
        return pod | {"metadata": meta, "spec": spec}


def read_pod_settings(client: Client) -> PodSettings | None:
    """None if there are none that the extender may read, as when it is run by hand. Raises ApiError."""
    with ignoring(403):
        if config := client.find(kinds.path("ConfigMap", client.namespace, SETTINGS_MAP), ConfigMap):
            try:
                return msgspec.json.decode(config.data.get(_KEY, "{}"), type=PodSettings)
            except msgspec.DecodeError as error:
                raise ApiError(422, f"{_KEY} in ConfigMap {SETTINGS_MAP} is not valid: {error}") from error
    return None
