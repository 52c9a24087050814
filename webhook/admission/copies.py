"""Takes a copy made by `kubectl debug --copy-to` out of its job. It arrives with all that /mutate gave its original.

A copy has its original's spec and no owner. It has the labels and the annotations only if they were asked for.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator

from webhook.admission.patching import Patch
from webhook.admission.review import writers
from webhook.model import keys
from webhook.model.frameworks import FRAMEWORKS
from webhook.model.meta import Json
from webhook.model.objects import Service
from webhook.model.pods import Container, Pod
from webhook.model.selectors import has_labels
from webhook.training.reachability import is_controllers_label

ServicesIn = Callable[[str], Iterable[Service]]

# kubectl's other commands set a field manager such as kubectl-create. `kubectl debug` leaves the program's name.
_DEBUG_MANAGER = re.compile(r"kubectl(-debug|\..*)?")
_TRACES = (keys.MARKER_RESOURCE, keys.OWN_CONTAINERS, "POD_INDEX")
_IN_EVERY_TASK = ("POD_TASK", "POD_INDEX", "POD_COUNT", "POD_NAME")
_WARNING = "this copy of a task runs outside its job, with no peers, no host name and no label that a Service selects"


def is_copy(pod: Pod, raw: Json) -> bool:
    """Only the field manager tells a debug copy from a restored pod, or from a second call about the same pod."""
    meta = pod.metadata
    if meta.controller is not None:
        return False
    if keys.JOB not in meta.labels and _has_task_marks(pod):
        return True
    for writer in writers(raw):
        if writer.operation == "Update" and _DEBUG_MANAGER.fullmatch(writer.manager):
            sent = json.dumps(writer.fields_v1)
            return any(trace in sent for trace in _TRACES)
    return False


def set_free(patch: Patch, pod: Pod, services_in: ServicesIn) -> list[str]:
    """Returns warnings."""
    meta = pod.metadata
    # With the controller's labels, the original's controller would adopt the copy, and then delete one of the two.
    patch.drop_keys("labels", filter(is_controllers_label, meta.labels))
    was_task = keys.JOB in meta.labels or _has_task_marks(pod) or any(map(_has_variables, pod.spec.containers))
    if was_task or pod.spec.node_name:
        patch.drop_keys("labels", (key for key in meta.labels if key.startswith((keys.PREFIX, keys.EDGE_DELAY_PREFIX))))
        # The variables that stay may be read from annotations.
        ours = (key for key in meta.annotations if key.startswith(keys.PREFIX))
        patch.drop_keys("annotations", (key for key in ours if not key.startswith((keys.POD_COUNT, keys.VALUE_PREFIX))))
    else:  # the copy keeps its delay bound, but no controller will replace it
        patch.drop_keys("annotations", (keys.BACKUP, keys.MOVABLE, keys.MOVE_AFTER))
    if not was_task:
        return []
    _leave_services(patch, pod, services_in)
    _stop_being_a_task(patch, pod)
    return [_WARNING]


def _has_task_marks(pod: Pod) -> bool:
    return keys.OWN_CONTAINERS in pod.metadata.annotations or pod.spec.has_gate(keys.GATE)


def _has_variables(container: Container) -> bool:
    return all(map(container.variable, _IN_EVERY_TASK))


def _leave_services(patch: Patch, pod: Pod, services_in: ServicesIn) -> None:
    for field in ("hostname", "subdomain"):
        if patch.get(("spec", field)):
            patch.set(("spec", field), "")
    if labels := patch.get(("metadata", "labels")):
        selectors = (service.spec.selector for service in services_in(pod.metadata.namespace))
        patch.drop_keys("labels", (key for selector in selectors if has_labels(labels, selector) for key in selector))


def _stop_being_a_task(patch: Patch, pod: Pod) -> None:
    """Removes the variables with which the copy would join the job as a duplicate task. The others stay."""
    patch.drop_named(("spec", "schedulingGates"), keys.GATE)
    for field, containers in (("containers", pod.spec.containers), ("initContainers", pod.spec.init_containers)):
        for position, container in enumerate(containers):
            patch.drop_named(("spec", field, position, "ports"), keys.HOST_PORT_NAME)
            if _has_variables(container):
                patch.drop_named(("spec", field, position, "env"), *_joining(container))


def _joining(container: Container) -> Iterator[str]:
    """A copy may lack the annotations, so only its variables show its framework."""
    yield "JOB_LEADER"
    for framework in FRAMEWORKS.values():
        names = framework.variables_for([container])
        if all(map(container.variable, names)):
            yield from names
