"""Tells a user's tolerations of a failed node from those that the API server adds before it calls any webhook.

DefaultTolerationSeconds appends one for not-ready and then one for unreachable, each unless the pod has its own.
Their seconds are flags of the API server, which no API shows. So a plugin that changes only those seconds is noticed
if it runs after closeknit's webhook, which is then called again, but not if it runs before.
"""

from collections.abc import Callable, Iterable

from webhook.admission.patching import Patch
from webhook.admission.review import writers
from webhook.model import keys
from webhook.model.meta import Json
from webhook.model.pods import Pod, Toleration
from webhook.model.workloads import Ref, owner_of

TemplateOf = Callable[[Ref], Pod | None]  # None if the workload is gone, or of a kind that closeknit does not read

_FAILURES = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_USUAL_SECONDS = 300


def mark_for_failover(patch: Patch, pod: Pod, raw: Json, template_of: TemplateOf, seconds: int) -> None:
    """Lets the extender delete the pod from a failed node after so many seconds, unless someone chose another time."""
    lasting = ",".join(str(each.toleration_seconds) for each in _of_failures(pod.spec.tolerations))
    first = pod.metadata.annotations.get(keys.FIRST_TOLERATIONS, lasting)
    if first != lasting or has_own_toleration(pod, raw, template_of):
        patch.drop_keys("annotations", [keys.FAILOVER_AFTER])
    else:
        patch.set(("metadata", "annotations", keys.FAILOVER_AFTER), str(seconds))
        patch.set(("metadata", "annotations", keys.FIRST_TOLERATIONS), lasting)


def has_own_toleration(pod: Pod, raw: Json, template_of: TemplateOf) -> bool:
    """Whether someone chose how long the pod stays on a failed node. Only a doubtful case reads the workload."""
    found = _of_failures(pod.spec.tolerations)
    if tuple(each.key for each in found) != _FAILURES or not all(map(_looks_default, found)):
        return bool(found)
    # managedFields shows whether the pod's creator sent any tolerations, but not which.
    if sent := [writer.fields_v1.get("f:spec", {}) for writer in writers(raw)]:
        if not any("f:tolerations" in spec for spec in sent):
            return False
        if pod.spec.tolerations[0] in found:
            return True
    template = template_of(owner_of(pod.metadata))
    if template is None:
        return any(each.toleration_seconds != _USUAL_SECONDS for each in found)
    return bool(_of_failures(template.spec.tolerations))


def default_positions(pod: Pod, template: Pod, longer_than: int) -> list[int]:
    """Where the pod has the API server's tolerations, if they last longer than so many seconds."""
    return [
        position
        for position, toleration in enumerate(pod.spec.tolerations)
        if _looks_default(toleration)
        and (toleration.toleration_seconds or 0) > longer_than
        and toleration not in template.spec.tolerations
    ]


def _looks_default(toleration: Toleration) -> bool:
    key, seconds = toleration.key, toleration.toleration_seconds
    added = Toleration(key, "Exists", "", "NoExecute", seconds)
    return key in _FAILURES and seconds is not None and toleration == added


def _of_failures(tolerations: Iterable[Toleration]) -> list[Toleration]:
    return [each for each in tolerations if each.key in ("", *_FAILURES) and each.effect in ("", "NoExecute")]
