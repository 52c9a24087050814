"""The status that a kubelet would report for a pod."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from sandbox.api import STRATEGIC_MERGE_PATCH, Api, Object

FINISHED = ("Succeeded", "Failed")


class ContainerState(NamedTuple):
    started: bool = True
    ready: bool = True
    restarts: int = 0
    exit_code: int | None = None


def live(
    pod: Object, address: str, phase: str = "Running", states: Mapping[str, ContainerState] | None = None
) -> Object:
    """Containers with no state given are simulated: an init container has completed, any other is ready."""
    status = _status(pod, phase, states or {}, ContainerState())
    return status | {"podIP": address, "podIPs": [{"ip": address}]}


def finished(pod: Object, phase: str) -> Object:
    return _status(pod, phase, {}, ContainerState(ready=False, exit_code=0 if phase == "Succeeded" else 1))


def write(api: Api, pod: Object, status: Object, if_unchanged: bool = False) -> None:
    metadata = pod["metadata"]
    precondition = "resourceVersion" if if_unchanged else "uid"
    patch = {"metadata": {precondition: metadata[precondition]}, "status": status}
    # A strategic merge keeps the conditions that others wrote.
    api.patch("Pod", metadata["name"], patch, metadata["namespace"], "status", STRATEGIC_MERGE_PATCH)


def is_sidecar(init_container: Object) -> bool:
    return init_container.get("restartPolicy") == "Always"


def _status(pod: Object, phase: str, states: Mapping[str, ContainerState], default: ContainerState) -> Object:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    start = pod["status"].get("startTime", now)
    completed = ContainerState(exit_code=0)
    init = [
        _container(spec, states.get(spec["name"], default if is_sidecar(spec) else completed), start, now)
        for spec in pod["spec"].get("initContainers", ())
    ]
    main = [_container(spec, states.get(spec["name"], default), start, now) for spec in pod["spec"]["containers"]]
    ready = phase == "Running" and all(container["ready"] for container in init + main)
    conditions = {"Initialized": phase != "Pending", "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "startTime": start,
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": now} for kind, holds in conditions.items()
        ],
        "initContainerStatuses": init,
        "containerStatuses": main,
    }


def _container(spec: Object, state: ContainerState, start: str, now: str) -> Object:
    detail: Object
    if state.exit_code is not None:
        reason = "Error" if state.exit_code else "Completed"
        detail = {"terminated": {"exitCode": state.exit_code, "reason": reason, "startedAt": start, "finishedAt": now}}
    elif state.started:
        detail = {"running": {"startedAt": start}}
    else:
        detail = {"waiting": {"reason": "CrashLoopBackOff" if state.restarts else "ContainerCreating"}}
    return {
        "name": spec["name"],
        "image": spec["image"],
        "imageID": "",
        "ready": state.ready,
        "started": "running" in detail,
        "restartCount": state.restarts,
        "state": detail,
    }
