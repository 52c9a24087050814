"""Each model-serving deployment with its true status, its address and its pods."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from webhook.model import keys
from webhook.model.intent import intent_of
from webhook.model.listed_pods import ListedPod
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.selectors import has_labels
from webhook.model.serving import Deployment, Front, FrontPort, serving_name, serving_type, serving_version
from webhook.model.workloads import LEADER_WORKER_SET, Ref, owner_of
from webhook.model.workloads.owners import LWS_NAME
from webhook.views.pod_causes import seems_lost, wait_of
from webhook.views.pod_rows import PodRow, pod_row
from webhook.views.view import View
from webhook.views.words import bound_text, natural

_PROTOCOLS = {"grpc-serving": "GRPC", "http-serving": "RESTFUL"}


class Port(View, frozen=True):
    name: str
    port: int
    node_port: int | None

    def __str__(self) -> str:
        return (
            (f"{self.name}:" if self.name else "") + (f"{self.node_port}->" if self.node_port else "") + str(self.port)
        )


class Serving(View, frozen=True):
    namespace: str
    name: str
    type: str
    version: str
    status: str
    reason: str | None
    desired: int
    available: int
    address: str | None
    ports: list[Port]
    max_delay: list[str]
    kind: str
    deployment: str
    service: str | None
    created: datetime | None
    pods: list[PodRow]
    within_bounds: int | None  # how many of its pods say so. None if none has the condition, as for the next
    backed_up: int | None
    warnings: list[str]  # on each pod that says otherwise


def matching(
    deployments: Iterable[Deployment], name: str | None = None, version: str | None = None, kind: str | None = None
) -> list[Deployment]:
    """A filter that is None matches everything. Values match whole."""
    return [
        deployment
        for deployment in deployments
        if (found := serving_name(labels := deployment.labels))
        and name in (None, found)
        and version in (None, serving_version(labels))
        and kind in (None, serving_type(labels))
    ]


def servings(deployments: Iterable[Deployment], services: Sequence[Front], pods: Iterable[ListedPod]) -> list[Serving]:
    owned: dict[Ref, list[ListedPod]] = {}
    for pod in sorted(pods, key=lambda pod: natural(pod.metadata.name)):
        meta = pod.metadata
        owner = (
            Ref(LEADER_WORKER_SET, meta.namespace, meta.labels[LWS_NAME]) if LWS_NAME in meta.labels else owner_of(meta)
        )
        owned.setdefault(owner, []).append(pod)
    found = [
        _serving(each, services, owned.get(Ref(each.kind, each.metadata.namespace, each.metadata.name), []))
        for each in deployments
    ]
    return sorted(found, key=lambda one: (one.namespace, one.name, natural(one.version), one.type, one.deployment))


def narrowing_flags(found: Sequence[Serving]) -> list[str]:
    """The flags that tell these apart."""
    columns = {"--namespace": "namespace", "--version": "version", "--type": "type"}
    return [flag for flag, column in columns.items() if len({getattr(one, column) for one in found}) > 1]


def _serving(deployment: Deployment, services: Sequence[Front], owned: list[ListedPod]) -> Serving:
    labels = deployment.labels
    pods = [pod for pod in owned if deployment.spec.selector.matches(pod.metadata.labels)]
    live = [pod for pod in pods if pod.is_live]
    front = _front(deployment, services)
    status, reason = _status(deployment, live)
    return Serving(
        namespace=deployment.metadata.namespace,
        name=serving_name(labels) or "",
        type=serving_type(labels),
        version=serving_version(labels),
        status=status,
        reason=reason,
        desired=deployment.spec.replicas,
        available=deployment.status.available_replicas,
        address=front.address if front else None,
        ports=[Port(_PROTOCOLS.get(p.name, p.name), p.port, p.node_port or None) for p in _ports(front)],
        max_delay=_bounds([deployment.spec.template, *live]),
        kind=deployment.kind,
        deployment=deployment.metadata.name,
        service=front.metadata.name if front else None,
        created=deployment.metadata.creation_timestamp,
        pods=[pod_row(pod) for pod in pods],
        within_bounds=_holding(live, keys.BOUNDS_CONDITION),
        backed_up=_holding(live, keys.BACKUP_CONDITION),
        warnings=[warning for pod in pods for warning in _warnings(pod)],
    )


def _holding(live: list[ListedPod], kind: str) -> int | None:
    if not any(pod.condition(kind) for pod in live):
        return None
    return sum(pod.holds(kind) and not seems_lost(pod) for pod in live)


def _warnings(pod: ListedPod) -> list[str]:
    if not pod.is_live:
        return []
    name = pod.metadata.name
    if lost := seems_lost(pod):
        return [f"Pod {name}: {lost} To see when it is replaced: closeknit explain -n {pod.metadata.namespace} {name}"]
    said = filter(None, map(pod.condition, (keys.BOUNDS_CONDITION, keys.BACKUP_CONDITION)))
    return [f"Pod {name}: {each.message}" for each in said if each.status != "True" and each.reason != "NotWanted"]


def _status(deployment: Deployment, live: list[ListedPod]) -> tuple[str, str | None]:
    desired, counts = deployment.spec.replicas, deployment.status
    if deployment.metadata.deletion_timestamp:
        return "TERMINATING", None
    if desired == 0:
        return "STOPPED", None
    failure = _failure(deployment, live)
    if counts.available_replicas == 0:
        return ("FAILED", failure) if failure else ("PENDING", _wait(live))
    if failure or counts.available_replicas < desired:
        return "DEGRADED", failure or _wait(live)
    return ("UPDATING", _wait(live)) if counts.updated_replicas < counts.replicas else ("RUNNING", None)


def _failure(deployment: Deployment, live: list[ListedPod]) -> str | None:
    for row in map(pod_row, live):
        if row.is_failing:
            return f"Pod {row.name} is in {row.status}."
    for condition in deployment.status.conditions:
        if (condition.type, condition.status) in (("ReplicaFailure", "True"), ("Progressing", "False")):
            return condition.message or condition.reason
    return None


def _wait(live: list[ListedPod]) -> str | None:
    for pod in live:
        if not pod.spec.node_name and (cause := wait_of(pod)) and cause.message:
            return f"Pod {pod.metadata.name} has no node: {cause.message}"
    return next((f"Pod {pod.metadata.name} is not ready." for pod in live if not pod.holds("Ready")), None)


def _bounds(sources: Iterable[Pod]) -> list[str]:
    """A template that names an alias of the scheduler shows its delay_ labels only in its pods."""
    for source in sources:
        with suppress(Refusal):
            if bounds := intent_of(source).bounds:
                return [bound_text(bound) for bound in bounds]
    return []


def _front(deployment: Deployment, services: Iterable[Front]) -> Front | None:
    """The Service that best leads to the pods: by a serving port, then the model's labels, then an outside address."""
    labels = deployment.labels

    def is_own(front: Front) -> bool:
        theirs = front.metadata.labels
        named = (theirs.get("servingName"), serving_version(theirs)) == (serving_name(labels), serving_version(labels))
        return named and ("servingType" not in theirs or serving_type(theirs) == serving_type(labels))

    def leads_here(front: Front) -> bool:
        selector = front.spec.selector
        return has_labels(deployment.spec.template.metadata.labels, selector) if selector else is_own(front)

    def rank(front: Front) -> tuple[bool, bool, bool, bool, bool]:
        serves = any(port.name in _PROTOCOLS for port in front.spec.ports)
        return serves, bool(_ports(front)), is_own(front), bool(front.outer_address), front.spec.cluster_ip != "None"

    near = (front for front in services if front.metadata.namespace == deployment.metadata.namespace)
    return max(filter(leads_here, near), key=rank, default=None)


def _ports(front: Front | None) -> list[FrontPort]:
    return [port for port in front.spec.ports if "metrics" not in port.name] if front else []
