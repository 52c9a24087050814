"""The variables that a task's containers get."""

from webhook.model import keys
from webhook.model.intent import Intent, own_containers
from webhook.model.meta import Json
from webhook.model.pods import Container, Pod
from webhook.model.refusal import Refusal, bad_value
from webhook.training.tf_config import TaskCluster

NAMES = ("POD_TASK", "POD_INDEX", "POD_COUNT", "POD_NAME", "TF_CONFIG")
MAX_CONTAINERS = 128  # real tasks have a few, and each makes /mutate's reply longer


def check_containers(pod: Pod) -> None:
    """Limits the number of a task's containers. Call it before anything else reads them."""
    if keys.JOB not in pod.metadata.labels:
        return
    count = len(pod.spec.containers) + len(pod.spec.init_containers)
    if count > MAX_CONTAINERS:
        raise Refusal(f"a task's {count} containers are more than the limit of {MAX_CONTAINERS}")
    for key in (keys.CONTAINERS, keys.OWN_CONTAINERS):
        listed = pod.metadata.annotations.get(key, "")
        if listed.count(",") > MAX_CONTAINERS:
            raise bad_value(key, listed, f"at most {MAX_CONTAINERS} names")


def variables(role: str, index: int, cluster: TaskCluster | None) -> list[Json]:
    """With no `cluster` yet, POD_COUNT and TF_CONFIG refer to annotations, which are set when the gate is lifted."""
    entries: list[Json] = [
        {"name": "POD_TASK", "value": role},
        {"name": "POD_INDEX", "value": str(index)},
        {"name": "POD_COUNT"} | ({"value": str(cluster.count(role))} if cluster else _annotation(keys.POD_COUNT)),
        {"name": "POD_NAME"} | _field("metadata.name"),
    ]
    if cluster is None:
        entries.append({"name": "TF_CONFIG"} | _annotation(keys.TF_CONFIG))
    elif tf_config := cluster.tf_config(role, index):
        entries.append({"name": "TF_CONFIG", "value": tf_config})
    return entries


def late_annotations(role: str, index: int, cluster: TaskCluster) -> dict[str, str]:
    """The values for a pod that was admitted before its job was complete."""
    return {
        # The variable can no longer be taken away, and TensorFlow reads {} as it reads none.
        keys.TF_CONFIG: cluster.tf_config(role, index) or "{}",
        keys.POD_COUNT: str(cluster.count(role)),
    }


def receivers(template: Pod, intent: Intent) -> tuple[Container, ...]:
    """The template's containers that get the variables."""
    if intent.containers is None:
        return own_containers(template)
    present = {container.name: container for container in template.spec.containers + template.spec.init_containers}
    for name in intent.containers:
        if name not in present:
            raise bad_value(keys.CONTAINERS, name, f"one of the template's containers: {', '.join(present)}")
    return tuple(present[name] for name in dict.fromkeys(intent.containers))


def _annotation(key: str) -> Json:
    return _field(f"metadata.annotations['{key}']")


def _field(path: str) -> Json:
    return {"valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}}
