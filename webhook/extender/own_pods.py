"""The manifests of guard, stand-in and placeholder pods. All pass the restricted Pod Security level."""

from collections.abc import Iterable

import msgspec

from webhook.extender.claim_templates import claiming
from webhook.model import keys, names
from webhook.model.meta import Json
from webhook.model.quantity import written
from webhook.model.resources import Resources
from webhook.placement.pods import HOSTNAME
from webhook.placement.rules.clashes import clash
from webhook.scheduling.actions import Guard, Placeholder, StandIn
from webhook.scheduling.podgroup.stand_ins import priority_class_of

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_DEVICES = "guard.closeknit.io/devices"  # the chart's policy finds a guard by this label, and reads this annotation
_PART_OF = "app.kubernetes.io/part-of"
_OF_DAEMON_SETS = "pod-template-generation"  # a label that every pod of a DaemonSet has


def guard_pod(guard: Guard, image: str, owners: list[Json]) -> Json:
    pod = _pod(guard.name, keys.GUARD, dict(guard.request), image, owners)
    if guard.admits is not None:
        pod["spec"] |= {"nodeName": guard.node, "priorityClassName": guard.priority_class}
        others = _all_pods_but(guard.admits)
        if guard.devices:
            pod["metadata"]["labels"][_DEVICES] = ""
            pod["metadata"]["annotations"][_DEVICES] = " ".join(guard.devices)
            # Otherwise a pod that the policy refuses would get this node again and again, even if another is free.
            pod["spec"]["affinity"] = {"podAntiAffinity": {_PREFERRED: [{"weight": 100, "podAffinityTerm": others}]}}
        else:
            pod["spec"]["affinity"] = {"podAntiAffinity": {_REQUIRED: [others]}}
        return pod
    # The gate keeps its scheduler from ever trying it, and a failed try would clear its nomination.
    pod["spec"] |= {"schedulerName": guard.scheduler, "schedulingGates": [{"name": keys.PREFIX + keys.GUARD}]}
    # A LimitRange's default limit may be below the request, which is invalid. A limit cannot harm what never runs.
    resources = pod["spec"]["containers"][0]["resources"]
    resources["limits"] = resources["requests"]
    if guard.priority_class:
        pod["spec"]["priorityClassName"] = guard.priority_class
    return pod


def stand_in_pod(stand_in: StandIn, image: str, owners: list[Json]) -> Json:
    """It has a guard's label, so that after a rollback an older extender deletes it instead of placing it."""
    pod = _pod(stand_in.name, keys.GUARD, {**stand_in.request, keys.MARKER_RESOURCE: 0}, image, owners)
    future, rules = stand_in.future, stand_in.future.spec.node_rules
    meta, spec = pod["metadata"], pod["spec"]
    meta["annotations"]["kubernetes.io/description"] = f"Asks for a node for pod {future.namespace}/{future.name}."
    spec |= {
        "schedulerName": keys.SCHEDULER,
        "priorityClassName": priority_class_of(future),
        "nodeSelector": dict(rules.selector),
        "tolerations": msgspec.to_builtins(rules.tolerations),
        "affinity": {"nodeAffinity": {_REQUIRED: msgspec.to_builtins(rules.affinity)}} if rules.affinity else {},
        **claiming(stand_in.devices),
    }
    resources = spec["containers"][0]["resources"]
    resources["limits"] = resources["requests"]  # as for a guard
    if future.job and clash(future, future):  # anti-affinity also replaces host ports, which Pod Security forbids
        meta["labels"][_PART_OF] = names.digest(tuple(future.job), 10)
        stand_ins = {"labelSelector": {"matchLabels": {_PART_OF: meta["labels"][_PART_OF]}}}
        tasks = {"labelSelector": {"matchLabels": dict([future.job.selector])}, "namespaces": [future.namespace]}
        terms = [term | {"topologyKey": HOSTNAME} for term in (stand_ins, tasks)]
        spec["affinity"]["podAntiAffinity"] = {_REQUIRED: terms}
    return pod


def placeholder_pod(placeholder: Placeholder, image: str, owners: list[Json]) -> Json:
    """It is scheduled like any pod: spec.nodeName would overcommit a node that has just filled up."""
    pod = _pod(placeholder.name, keys.PLACEHOLDER, {**placeholder.request, keys.MARKER_RESOURCE: 0}, image, owners)
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [placeholder.node]}]}
    pod["spec"] |= {
        "schedulerName": keys.SCHEDULER,
        "affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [on_node]}}},
        **claiming(placeholder.devices),
    }
    if placeholder.priority_class:
        pod["spec"]["priorityClassName"] = placeholder.priority_class
    return pod


def _all_pods_but(labels: Iterable[tuple[str, str]]) -> Json:
    """An affinity term for all pods except tasks, daemons, closeknit's own and those with one of the labels."""
    lacks: list[Json] = [{"key": key, "operator": "DoesNotExist"} for key in (keys.JOB, _OF_DAEMON_SETS)]
    for key, value in ((keys.MANAGED_BY, keys.MANAGER), *labels):
        lacks.append({"key": key, "operator": "NotIn", "values": [value]})
    return {"topologyKey": HOSTNAME, "namespaceSelector": {}, "labelSelector": {"matchExpressions": lacks}}


def _pod(name: str, component: str, request: Resources, image: str, owners: list[Json]) -> Json:
    amounts = {resource: written(resource, units) for resource, units in request.items() if resource != "pods"}
    container = {
        "name": "pause",
        "image": image,
        "resources": _resources(amounts),
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    labels = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: component}
    # Without these annotations Karpenter, which does not read matchFields, would take a placeholder to be movable.
    return {
        "metadata": {"name": name, "labels": labels, "annotations": {**keys.NO_SCALE_DOWN}, "ownerReferences": owners},
        "spec": {
            "containers": [container],
            "tolerations": [{"operator": "Exists"}],  # the pods that it stands for have been checked against the taints
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }


def _resources(amounts: dict[str, str]) -> Json:
    """Limits only where the API demands them: a small memory limit would keep even `pause` from starting."""
    limited = {name: amount for name, amount in amounts.items() if "/" in name or name.startswith("hugepages-")}
    return {"requests": amounts, "limits": limited}
