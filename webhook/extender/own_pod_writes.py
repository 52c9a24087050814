"""Creates and deletes guard, stand-in and placeholder pods, and tells the scheduler when one is refused."""

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, ApiError, Client, ignoring
from webhook.extender.claim_templates import claim_template
from webhook.extender.own_pods import guard_pod, placeholder_pod, stand_in_pod
from webhook.extender.pod_settings import PodSettings, read_pod_settings
from webhook.model import keys
from webhook.model.meta import Json, Object
from webhook.model.workloads import POD
from webhook.placement.devices.objects import Requests
from webhook.scheduling.actions import Guard, Placeholder, StandIn
from webhook.scheduling.scheduler import Scheduler


class OwnPodWrites:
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

    def touch_guard(self, name: str, wall_time: float) -> None:
        """A kube-scheduler that has restarted ignores a gated pod's nomination until the pod changes."""
        touched = {"metadata": {"annotations": {keys.RETRY: f"{wall_time:.3f}"}}}
        with ignoring(404):
            self._client.patch(self._path(name, "status"), touched, MERGE)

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
        """A pod with a controller does not block a drain. This one is the chart's, so an uninstall removes the pod."""
        owner = self._client.find(kinds.path("PriorityClass", name=keys.PLACEHOLDER_CLASS), Object)
        reference = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "controller": True}
        return [reference | {"name": owner.metadata.name, "uid": owner.metadata.uid}] if owner else []
