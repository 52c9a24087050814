"""The variables that a task's containers get."""

from collections.abc import Sequence

from webhook.model import keys
from webhook.model.framework import COUNT, LEADER_HOST, RANK, SIZE, Framework, GpuCount, Value, no_claims
from webhook.model.intent import Intent, own_containers
from webhook.model.layout import Layout
from webhook.model.meta import Json
from webhook.model.pods import Container, Pod
from webhook.model.refusal import Refusal, bad_value

_OF_THE_JOB = {"POD_RANK": RANK, "JOB_SIZE": SIZE, "JOB_LEADER": LEADER_HOST}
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


def variables(
    framework: Framework,
    containers: Sequence[Container],
    role: str,
    index: int,
    layout: Layout | None,
    claimed: GpuCount = no_claims,
) -> list[Json]:
    """With no `layout` yet, what depends on it refers to annotations, which are set when the gate is lifted."""

    def source(value: Value | str) -> Json | None:
        if isinstance(value, str):
            return {"value": value}
        if layout is None:
            return _field(f"metadata.annotations['{value.annotation}']")
        known = value.of(layout, role, index)
        return None if known is None else {"value": str(known)}

    sources = {"POD_TASK": source(role), "POD_INDEX": source(str(index)), "POD_COUNT": source(COUNT)}
    sources["POD_NAME"] = _field("metadata.name")
    values = {**_OF_THE_JOB, **framework.variables_for(containers, claimed)}
    sources |= {name: source(value) for name, value in values.items()}
    return [{"name": name} | found for name, found in sources.items() if found]


def late_annotations(framework: Framework, role: str, index: int, layout: Layout) -> dict[str, str]:
    """The values for a pod that was admitted before its job was complete."""
    annotations = {}
    for value in (COUNT, *_OF_THE_JOB.values(), *framework.variables.values()):
        known = value.of(layout, role, index)
        annotations[value.annotation] = value.if_left_out if known is None else str(known)
    return annotations


def receivers(template: Pod, intent: Intent) -> tuple[Container, ...]:
    """The template's containers that get the variables."""
    if intent.containers is None:
        return own_containers(template)
    present = {container.name: container for container in template.spec.containers + template.spec.init_containers}
    for name in intent.containers:
        if name not in present:
            raise bad_value(keys.CONTAINERS, name, f"one of the template's containers: {', '.join(present)}")
    return tuple(present[name] for name in dict.fromkeys(intent.containers))


def _field(path: str) -> Json:
    return {"valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}}
