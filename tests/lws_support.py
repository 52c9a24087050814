"""LeaderWorkerSets, and the objects that their controller and webhook make of them. It shares no code with `plan`'s."""

import copy
import hashlib
import json

from tests.affinity_support import REQUIRED
from tests.builders import template

KIND, GROUP = "LeaderWorkerSet", "leaderworkerset.x-k8s.io"
NAME, GROUP_INDEX, WORKER_INDEX, GROUP_KEY, REVISION, SIZE, EXCLUSIVE, SUBDOMAIN_POLICY = (
    f"leaderworkerset.sigs.k8s.io/{key}"
    for key in (
        *("name", "group-index", "worker-index", "group-key", "template-revision-hash"),
        *("size", "exclusive-topology", "subdomainPolicy"),
    )
)
SUBGROUP_SIZE, SUBGROUP_POLICY = (f"leaderworkerset.sigs.k8s.io/subgroup-{key}" for key in ("size", "policy-type"))
LEADER_READY = {"startupPolicy": "LeaderReady"}
UNIQUE_SUBDOMAIN = {"networkConfig": {"subdomainPolicy": "UniquePerReplica"}}


def leader_worker_set(name, replicas, size, *, leader=None, extra=None, exclusive=None, **options):
    """`options` are those of the workers' template. With `leader`, the leader has a template that differs by that."""
    options = {"job": "", "framework": "none", "labels": {"app": name}} | options

    def made(options):
        return template(**{key: value for key, value in options.items() if value is not None})

    group = {"size": size, "workerTemplate": made(options)}
    if leader is not None:
        group["leaderTemplate"] = made(options | leader)
    meta = {"name": name, "annotations": {EXCLUSIVE: exclusive} if exclusive else {}}
    spec = {"replicas": replicas, "leaderWorkerTemplate": group} | (extra or {})
    return {"apiVersion": f"{GROUP}/v1", "kind": KIND, "metadata": meta, "spec": spec}


def revision_of(lws):
    return _digest(json.dumps([lws["spec"]["leaderWorkerTemplate"], _is_unique(lws)], sort_keys=True))


def leaders_of(lws, replicas=None, partition=0):
    name, group = lws["metadata"]["name"], lws["spec"]["leaderWorkerTemplate"]
    selector = {NAME: name, WORKER_INDEX: "0"}
    made = _stateful_set(lws, name, group.get("leaderTemplate", group["workerTemplate"]), selector, lws)
    made["spec"] |= {
        "replicas": lws["spec"]["replicas"] if replicas is None else replicas,
        "serviceName": name,
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": partition}},
    }
    if _is_unique(lws):
        made["spec"]["template"]["metadata"]["annotations"][SUBDOMAIN_POLICY] = "UniquePerReplica"
    return made


def workers_of(lws, leader, domain=None):
    """`lws` is as it was in the leader's revision. `domain` is the leader's, under exclusive-topology."""
    name, group = leader["metadata"]["name"], lws["spec"]["leaderWorkerTemplate"]
    selector = {key: leader["metadata"]["labels"][key] for key in (NAME, GROUP_INDEX, GROUP_KEY)}
    made = _stateful_set(lws, name, group["workerTemplate"], selector, leader)
    service = name if _is_unique(lws) else selector[NAME]
    made["spec"] |= {"replicas": group["size"] - 1, "ordinals": {"start": 1}, "serviceName": service}
    if domain:
        made["spec"]["template"]["spec"].setdefault("nodeSelector", {})[exclusive_key(lws)] = domain
    return made


def exclusive_key(lws):
    return lws["metadata"].get("annotations", {}).get(EXCLUSIVE)


def defaulted(pod):
    """A new pod, as LeaderWorkerSet's webhook leaves it."""
    pod = copy.deepcopy(pod)
    meta, spec = pod["metadata"], pod["spec"]
    labels = meta.get("labels", {})
    if NAME not in labels:
        return pod
    ordinal = meta["name"].rpartition("-")[2]
    if labels.get(WORKER_INDEX) == "0":
        labels |= {GROUP_INDEX: ordinal, GROUP_KEY: _digest(meta["name"])}
        if SUBDOMAIN_POLICY in meta["annotations"]:
            spec["subdomain"] = meta["name"]
        if key := meta["annotations"].get(EXCLUSIVE):
            _make_exclusive(spec, key, labels[GROUP_KEY])
    else:
        labels[WORKER_INDEX] = ordinal
    for container in spec["containers"]:
        container["env"] = [{"name": "LWS_WORKER_INDEX", "value": labels[WORKER_INDEX]}, *container.get("env", [])]
    return pod


def owner_reference(made):
    meta = made["metadata"]
    named = {"apiVersion": made["apiVersion"], "kind": made["kind"], "name": meta["name"], "uid": meta.get("uid", "")}
    return named | {"controller": True, "blockOwnerDeletion": True}


def _stateful_set(lws, name, pods, selector, owner):
    pods, labels = copy.deepcopy(pods), selector | {REVISION: revision_of(lws)}
    meta = pods.setdefault("metadata", {})
    meta["labels"] = meta.get("labels", {}) | labels
    meta["annotations"] = meta.get("annotations", {}) | {SIZE: str(lws["spec"]["leaderWorkerTemplate"]["size"])}
    if key := exclusive_key(lws):
        meta["annotations"][EXCLUSIVE] = key
    if subgroups := lws["spec"]["leaderWorkerTemplate"].get("subGroupPolicy"):
        meta["annotations"][SUBGROUP_SIZE] = str(subgroups["subGroupSize"])
        meta["annotations"][SUBGROUP_POLICY] = subgroups.get("subGroupPolicyType", "LeaderWorker")
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner_reference(owner)]},
        "spec": {"podManagementPolicy": "Parallel", "selector": {"matchLabels": selector}, "template": pods},
    }


def _make_exclusive(spec, key, own):
    wanted = {
        "podAffinity": [{"key": GROUP_KEY, "operator": "In", "values": [own]}],
        "podAntiAffinity": [
            {"key": GROUP_KEY, "operator": "Exists"},
            {"key": GROUP_KEY, "operator": "NotIn", "values": [own]},
        ],
    }
    for kind, expressions in wanted.items():
        terms = spec.setdefault("affinity", {}).setdefault(kind, {}).setdefault(REQUIRED, [])
        terms.append({"topologyKey": key, "labelSelector": {"matchExpressions": expressions}})


def _is_unique(lws):
    return lws["spec"].get("networkConfig", {}).get("subdomainPolicy") == "UniquePerReplica"


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]
