"""The values that a task's container will find in closeknit's variables."""

import re

from msgspec import to_builtins

from webhook.model import keys
from webhook.model.frameworks import FRAMEWORKS
from webhook.model.intent import intent_of
from webhook.model.meta import Json
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.training.variables import receivers, variables

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_ENTRY = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")


def environment(pod: Pod, raw: Json | None) -> dict[str, str]:
    """Of the first container that gets them. One whose value is not known yet is left out."""
    if keys.OWN_CONTAINERS not in pod.metadata.annotations:
        return {}
    try:
        intent = intent_of(pod)
        chosen = receivers(pod, intent)
        container = chosen[0]
    except (Refusal, IndexError):
        return {}
    ours = {entry["name"]: entry for entry in variables(FRAMEWORKS[intent.framework], chosen, "", 0, None)}
    if raw:
        containers = (*raw["spec"]["containers"], *raw["spec"].get("initContainers", ()))
        entries = next(found.get("env", ()) for found in containers if found.get("name", "") == container.name)
    else:  # of an existing pod's valueFrom we keep only that it is there
        entries = [ours.get(v.name, {}) if v.value_from else to_builtins(v) for v in container.env]
    values: dict[str, str] = {}
    for entry in entries:
        name = entry.get("name", "")
        if not entry.get("valueFrom"):
            values[name] = _REFERENCE.sub(lambda m: values.get(m[1], m[0]) if m[1] else "$", entry.get("value", ""))
        elif value := _field(pod, entry["valueFrom"].get("fieldRef")):
            values[name] = value
    return {name: values[name] for name in ours if name in values}


def _field(pod: Pod, reference: object) -> str | None:
    meta, path = pod.metadata, str(reference.get("fieldPath")) if isinstance(reference, dict) else ""
    if match := _ENTRY.fullmatch(path):
        return (meta.labels if match[1] == "labels" else meta.annotations).get(match[2])
    plain = {"metadata.name": meta.name, "metadata.namespace": meta.namespace, "spec.nodeName": pod.spec.node_name}
    return plain.get(path)
