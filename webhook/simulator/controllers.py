"""Stands in for Kubernetes' controllers: the Jobs and pods that a workload makes."""

import copy
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

from webhook.model.meta import Json, typed
from webhook.model.pods import Pod
from webhook.model.volumes import VolumeClaim
from webhook.model.workloads import (
    COMPLETION_INDEX,
    DEPLOYMENT,
    JOB,
    JOBSET_PREFIX,
    LEADER,
    LEADER_WORKER_SET,
    SCHEDULED_TIME,
    STATEFUL_SET,
    Workload,
    exclusive_topology,
    ordinal_of,
)
from webhook.model.workloads.leader_worker_set import GROUP_KEY, group_number
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import node_rules
from webhook.scheduling.cache.cache import why_not_admitted
from webhook.simulator import leader_worker_sets
from webhook.simulator.defaults import NODE_FAILURES

_RANDOM = "xxxxx"  # where a real name has random letters
_JOB_KEY = JOBSET_PREFIX + "job-key"
_TEMPLATE_HASH = "plan"
_NEXT_TICK = "9999-01-01T00:00:00Z"  # the same for every CronJob, and after any real tick
_DAEMON_TOLERATIONS = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")


def children(kind: str, raw: Json) -> list[tuple[str, Json]]:
    """The objects that make the pods, each with its kind. A CronJob is taken to run once."""
    meta, spec = raw["metadata"], raw["spec"]
    if kind == "CronJob":
        made = _beside(meta, f"{meta['name']}-{_RANDOM}", {}) | {"annotations": {SCHEDULED_TIME: _NEXT_TICK}}
        return [(JOB, copy.deepcopy(spec["jobTemplate"]) | {"metadata": made})]
    if kind == "JobSet":
        entries = spec["replicatedJobs"]
        return [(JOB, _replica(raw, entry, number)) for entry in entries for number in range(entry.get("replicas", 1))]
    if kind == LEADER_WORKER_SET:
        return [(STATEFUL_SET, made) for made in leader_worker_sets.stateful_sets(raw)]
    return [(kind, raw)]


def is_surplus(pod: Pod, workload: Workload, position: int) -> bool:
    """Whether a scale-down removes it. `position` counts the workload's pods from the oldest."""
    if not workload.indexed:
        return position >= workload.wanted
    ordinal = ordinal_of(pod.metadata, workload.ref.kind) or 0
    return not 0 <= ordinal - workload.first_ordinal < workload.size


def missing_pods(kind: str, raw: Json, workload: Workload, present: Sequence[Pod]) -> Iterator[Json]:
    """`present` includes the pods that have finished."""
    name = workload.ref.name
    running = [pod for pod in present if not pod.finished]
    count = max(0, workload.wanted - len(running))
    if workload.ref.kind == LEADER:
        yield from (_numbered_pod(kind, raw, group_number(workload.ref) or 0) for _ in range(count))
        return
    if not workload.indexed:
        for serial in range(count):
            yield _pod(kind, raw, f"{name}-{str(serial).rjust(len(_RANDOM), 'x')}")
        return
    done = [pod for pod in present if kind == JOB and pod.status.phase == "Succeeded"]
    taken = {ordinal_of(pod.metadata, kind) for pod in (*running, *done)}
    free = (ordinal for ordinal in itertools.count(workload.first_ordinal) if ordinal not in taken)
    for ordinal in itertools.islice(free, count):
        yield _numbered_pod(kind, raw, ordinal)


def daemon_pods(raw: Json, nodes: Iterable[NodeInfo], present: Sequence[Pod]) -> Iterator[Json]:
    covered = {pod.spec.node_name for pod in present}
    tolerations = [{"key": f"node.kubernetes.io/{key}", "operator": "Exists"} for key in _DAEMON_TOLERATIONS]
    tolerations += [{"key": key, "operator": "Exists", "effect": "NoExecute"} for key in NODE_FAILURES]
    for node in nodes:
        made = _pod("DaemonSet", raw, f"{raw['metadata']['name']}-{node.name}")
        made["spec"]["tolerations"] = [*made["spec"].get("tolerations", ()), *tolerations]
        if node.name not in covered and not why_not_admitted(node_rules(typed(made, Pod)), node):
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            made["spec"].setdefault("affinity", {})["nodeAffinity"] = required
            yield made


def claim_templates(raw: Json) -> dict[str, VolumeClaim]:
    """A StatefulSet's, by name."""
    templates = typed(raw["spec"].get("volumeClaimTemplates", ()), tuple[VolumeClaim, ...])
    return {template.metadata.name: template for template in templates}


def _numbered_pod(kind: str, raw: Json, ordinal: int) -> Json:
    host = f"{raw['metadata']['name']}-{ordinal}"
    made = _pod(kind, raw, host if kind == STATEFUL_SET else f"{host}-{_RANDOM}")
    meta = made["metadata"]
    made["spec"]["hostname"] = host
    if kind == STATEFUL_SET:
        made["spec"]["subdomain"] = raw["spec"].get("serviceName", "")
        meta["labels"] |= {"statefulset.kubernetes.io/pod-name": host, "apps.kubernetes.io/pod-index": str(ordinal)}
        if claims := claim_templates(raw):
            kept = [volume for volume in made["spec"].get("volumes") or () if volume.get("name") not in claims]
            own = [{"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{host}"}} for name in claims]
            made["spec"]["volumes"] = own + kept
        if key := leader_worker_sets.label(made):
            _make_exclusive(made, key, GROUP_KEY, {})
    else:
        meta["labels"][COMPLETION_INDEX] = meta["annotations"][COMPLETION_INDEX] = str(ordinal)
    return made


def _pod(kind: str, raw: Json, name: str) -> Json:
    template, owner = copy.deepcopy(raw["spec"]["template"]), raw["metadata"]["name"]
    given = template.get("metadata", {})
    labels = given.get("labels", {})
    if kind == DEPLOYMENT:
        kind, owner, labels["pod-template-hash"] = "ReplicaSet", f"{owner}-{_TEMPLATE_HASH}", _TEMPLATE_HASH
    elif kind == JOB:
        labels |= {"job-name": owner, "batch.kubernetes.io/job-name": owner}
    reference = {"apiVersion": "batch/v1" if kind == JOB else "apps/v1", "kind": kind, "name": owner}
    meta = _beside(raw["metadata"], name, labels) | {
        "annotations": given.get("annotations", {}),
        "ownerReferences": [reference | {"controller": True}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": template["spec"]}


def _replica(jobset: Json, entry: Json, number: int) -> Json:
    name, network = jobset["metadata"]["name"], jobset["spec"].get("network", {})
    labels = {
        JOBSET_PREFIX + "jobset-name": name,
        JOBSET_PREFIX + "replicatedjob-name": entry["name"],
        JOBSET_PREFIX + "job-index": str(number),
        JOBSET_PREFIX + "replicatedjob-replicas": str(entry.get("replicas", 1)),
    }
    spec = {"completionMode": "Indexed"} | copy.deepcopy(entry["template"]["spec"])
    spec["suspend"] = jobset["spec"].get("suspend", False)
    spec["template"].setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    if network.get("enableDNSHostnames", True):
        spec["template"]["spec"]["subdomain"] = network.get("subdomain") or name
    meta = _beside(jobset["metadata"], f"{name}-{entry['name']}-{number}", labels)
    around = (jobset["metadata"], entry["template"].get("metadata", {}))
    if key := exclusive_topology({k: v for each in around for k, v in each.get("annotations", {}).items()}):
        own = hashlib.sha1(f"{meta['namespace']}/{meta['name']}".encode(), usedforsecurity=False).hexdigest()
        spec["template"]["metadata"]["labels"][_JOB_KEY] = own
        _make_exclusive(spec["template"], key, _JOB_KEY, {"namespaceSelector": {}})
    return {"metadata": meta, "spec": spec}


def _make_exclusive(template: Json, key: str, label: str, scope: Json) -> None:
    """The real webhooks give these rules to pod 0, and have the others follow it. That comes to the same domains."""
    own = template["metadata"]["labels"][label]
    others = [{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": [own]}]
    selectors = {"podAffinity": {"matchLabels": {label: own}}, "podAntiAffinity": {"matchExpressions": others}}
    for kind, selector in selectors.items():
        rules = template["spec"].setdefault("affinity", {}).setdefault(kind, {})
        term = {"topologyKey": key, "labelSelector": selector} | scope
        rules.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)


def _beside(meta: Json, name: str, labels: Json) -> Json:
    return {"name": name, "namespace": meta["namespace"], "labels": labels}
