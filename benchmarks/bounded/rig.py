"""One Scheduler, fed by hand, whose clock follows this thread's CPU time."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from benchmarks import manifests
from sandbox.api import Object
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.objects import Node
from webhook.model.pods import Pod
from webhook.model.workloads import CONTROLLERS, JOB, Controller, Workload
from webhook.placement.nodes import node_info
from webhook.placement.pods import PodInfo, pod_info
from webhook.scheduling.actions import Actions
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.settings import Settings

NAMESPACE = "closeknit"
_EPOCH = 1_800_000_000.0


class Cost(NamedTuple):
    """In CPU seconds."""

    total: float
    longest_lock: float


class _TimedLock:
    def __init__(self) -> None:
        self.longest = self._taken_at = 0.0

    def __enter__(self) -> None:
        self._taken_at = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self.longest = max(self.longest, time.thread_time() - self._taken_at)


class Rig:
    def __init__(self, nodes: Iterable[Object], **settings: Any) -> None:
        self._skipped = 0.0
        self._serials = count()
        self.workloads: dict[str, Workload] = {}
        self.scheduler = Scheduler(Settings(namespace=NAMESPACE, dedicated=True, **settings), self)
        self._lock = vars(self.scheduler)["_lock"] = _TimedLock()
        self.nodes = {made["metadata"]["name"]: node_info(typed(made, Node)) for made in nodes}
        for node in self.nodes.values():
            self.scheduler.see_node(None, node)
        self.scheduler.resume()

    def monotonic(self) -> float:
        return self._skipped + time.thread_time()

    def time(self) -> float:
        return _EPOCH + self.monotonic()

    def pod(self, name: str, template: Object, node: str = "", namespace: str = "default", **meta: Any) -> PodInfo:
        """Shows the scheduler a new pod. It is closeknit's if the template has one of closeknit's keys."""
        metadata = template.get("metadata", {}) | meta | {"name": name, "namespace": namespace}
        found = (*metadata.get("labels", ()), *metadata.get("annotations", ()))
        ours = {"schedulerName": keys.SCHEDULER} if any(key.startswith(keys.PREFIX) for key in found) else {}
        spec = ours | template["spec"] | {"nodeName": node}
        info = pod_info(typed({"metadata": metadata, "spec": spec, "status": template.get("status", {})}, Pod))
        assert info is not None
        info = replace(info, uid=f"uid-{next(self._serials)}", created=self.time(), bound_at=self.time())
        self.scheduler.see_pod(None, info)
        return info

    def job(self, made: Object, nodes: Sequence[str] = (), *, is_tried: bool = False) -> list[PodInfo]:
        """An Indexed Job from `manifests.job`, and its pods: bound to `nodes`, or else pending."""
        name = made["metadata"]["name"]
        source = typed(made | {"metadata": {"name": name, "namespace": "default", "uid": name}}, Controller)
        self.workloads[name] = dataclasses.replace(CONTROLLERS[JOB](source), created=self.time())
        self.scheduler.see_workload(None, self.workloads[name])
        bound = dict(enumerate(nodes))
        return [self.task(made, index, bound.get(index, ""), is_tried) for index in range(made["spec"]["completions"])]

    def task(self, made: Object, index: int, node: str = "", is_tried: bool = False) -> PodInfo:
        name, template = made["metadata"]["name"], made["spec"]["template"]
        conditions = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}] if is_tried else []
        annotations = {"batch.kubernetes.io/job-completion-index": str(index)}
        return self.pod(
            f"{name}-{index}",
            template | {"status": {"conditions": conditions}},
            node,
            annotations=template["metadata"].get("annotations", {}) | annotations,
            ownerReferences=[{"apiVersion": "batch/v1", "kind": JOB, "name": name, "controller": True}],
        )

    def bind(self, pod: PodInfo, node: str) -> PodInfo:
        bound = replace(pod, node=node, bound_at=self.time())
        self.scheduler.see_pod(pod, bound)
        return bound

    def skip(self, seconds: float) -> None:
        self._skipped += seconds

    def settle(self, seconds: float = 0.3) -> Actions:
        """Lets time pass, and does what the extender's background would. Status writes succeed at once."""
        self.skip(seconds)
        while self.scheduler.step():
            pass
        for key in self.scheduler.take_stale_statuses():
            if update := self.scheduler.status_update(key):
                self.scheduler.status_written(update)
        return self.scheduler.actions()

    def timed(self, action: Callable[[], object]) -> Cost:
        self._lock.longest, began = 0.0, time.thread_time()
        action()
        return Cost(time.thread_time() - began, self._lock.longest)


def annotated(made: Object, annotations: Mapping[str, str]) -> Object:
    """The workload, with closeknit's keys on its pod template."""
    made["spec"]["template"]["metadata"]["annotations"] = {keys.PREFIX + key: annotations[key] for key in annotations}
    return made


def plain(cpu: str, priority: int = 0) -> Object:
    """The template of a pod that has not opted in."""
    return {"spec": {"containers": [manifests.container(cpu, "128Mi")], "priority": priority}}
