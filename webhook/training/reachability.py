"""Whether a Service that the user named can make a task's address work."""

from collections.abc import Iterable, Mapping, Sequence

from webhook.model import keys
from webhook.model.objects import Service
from webhook.model.selectors import has_labels
from webhook.model.workloads import JOBSET_PREFIX, LWS_PREFIX, Workload
from webhook.training.members import Member, valid_members

_ADDED_LABELS = ("batch.kubernetes.io/", "statefulset.kubernetes.io/", "apps.kubernetes.io/", JOBSET_PREFIX, LWS_PREFIX)
_ADDED_LEGACY_LABELS = ("job-name", "controller-uid", "controller-revision-hash", "pod-template-hash")


def is_controllers_label(key: str) -> bool:
    """Controllers add these to pods, so a selector may use them though the template lacks them."""
    return key.startswith(_ADDED_LABELS) or key in _ADDED_LEGACY_LABELS


def service_faults(run: Sequence[Workload], services: Mapping[tuple[str, str], Service], *, has_all: bool) -> list[str]:
    """A Service that is not in `services` is a fault only with `has_all`, and not for a JobSet, which makes its own."""
    faults = []
    for workload, member in valid_members(run):
        service = services.get((workload.ref.namespace, member.reached_through))
        is_known = service is not None or (has_all and workload.replica is None)
        if is_known and not member.uses_our_service and (fault := service_fault(workload, member, service, run)):
            faults.append(f"{workload.ref}: {fault}")
    return faults


def service_fault(
    workload: Workload, member: Member, service: Service | None, run: Iterable[Workload] = ()
) -> str | None:
    """What is wrong and how to fix it, or None."""
    name = member.reached_through
    if workload.is_expected or (service is None and workload.is_in_group):
        return None  # a LeaderWorkerSet makes its Services as it goes, and a fault of one shows on the leader
    if service is None:
        if member.service:
            port = f" with port {member.port}" if member.port else ""
            return f"Service {name} does not exist: create it{port}, selecting this workload's pod"
        label = workload.template.metadata.labels[keys.JOB] or '""'
        return (
            f"Service {name} does not exist, so the tasks' names do not resolve: create it with clusterIP: None, "
            f"publishNotReadyAddresses: true and the selector {keys.JOB}: {label}"
        )
    headless = service.spec.cluster_ip == "None"
    if not member.service and not headless:
        return f"Service {name} is not headless, so the tasks' names do not resolve: recreate it with clusterIP: None"
    if fault := _selector_fault(workload, service):
        return f"Service {name} {fault}"
    if member.service and (other := _also_selected(workload, service, run)):
        return f"Service {name} also selects the pods of {other.ref}: narrow its selector to this workload's pod"
    if member.service and member.port and not headless and (fault := _port_fault(workload, member.port, service)):
        return f"Service {name} {fault}: give it port: {member.port} and targetPort: {member.port}"
    if workload.template.spec.has_probe and not service.spec.publish_not_ready_addresses:
        return (
            f"Service {name} lists only ready pods, and a task may not be ready until it reaches its peers: "
            "set publishNotReadyAddresses: true"
        )
    return None


def _selector_fault(workload: Workload, service: Service) -> str | None:
    if not service.spec.selector:
        return "has no selector: make it select this workload's pods"
    labels = workload.template.metadata.labels | dict([workload.job.selector] if workload.job else [])
    for key, value in service.spec.selector.items():
        added = key not in labels and is_controllers_label(key)
        if not added and labels.get(key) != value:
            return f"selects {key}={value}, which this workload's pods lack: change its selector, or add the label"
    return None


def _also_selected(workload: Workload, service: Service, run: Iterable[Workload]) -> Workload | None:
    others = (other for other in run if other.ref != workload.ref and other.wanted)
    return next((other for other in others if has_labels(other.template.metadata.labels, service.spec.selector)), None)


def _port_fault(workload: Workload, port: int, service: Service) -> str | None:
    served = next((entry for entry in service.spec.ports if entry.port == port), None)
    if served is None:
        return f"does not serve the task's port {port}"
    named = [p.name for c in workload.template.spec.containers for p in c.ports if p.container_port == port]
    if served.target_port not in (0, port, *named):
        return f"remaps port {port} to {served.target_port}"
    return None
