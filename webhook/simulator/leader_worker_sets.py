"""Stands in for LeaderWorkerSet's controller and webhook. Workers that would come late are made with their leader."""

import copy
import hashlib
from collections.abc import Iterator

from webhook.model.meta import Json, Meta, typed
from webhook.model.workloads import LWS_PREFIX
from webhook.model.workloads.leader_worker_set import (
    EXCLUSIVE_TOPOLOGY,
    GROUP_KEY,
    SUBDOMAIN_POLICY,
    LeaderWorkerSet,
    index_in_group,
)
from webhook.model.workloads.owners import LWS_NAME, LWS_WORKER_INDEX


def stateful_sets(raw: Json) -> Iterator[Json]:
    """The leaders', and then the workers' of each group."""
    source, group = typed(raw, LeaderWorkerSet), raw["spec"]["leaderWorkerTemplate"]
    name, size = source.metadata.name, source.spec.leader_worker_template.size
    annotations = source.added_annotations
    if key := source.metadata.annotations.get(EXCLUSIVE_TOPOLOGY):
        annotations[EXCLUSIVE_TOPOLOGY] = key

    def stateful_set(own: str, template: Json, labels: Json, **spec: object) -> Json:
        meta = template.get("metadata", {})
        meta = {
            "labels": meta.get("labels", {}) | labels | {LWS_NAME: name},
            "annotations": meta.get("annotations", {}) | annotations,
        }
        spec |= {"podManagementPolicy": "Parallel", "volumeClaimTemplates": group.get("volumeClaimTemplates", [])}
        spec["template"] = {"metadata": meta, "spec": copy.deepcopy(template["spec"])}
        return {"metadata": {"name": own, "namespace": source.metadata.namespace}, "spec": spec}

    leader = group.get("leaderTemplate", group["workerTemplate"])
    yield stateful_set(name, leader, {LWS_WORKER_INDEX: "0"}, replicas=source.spec.replicas, serviceName=name)
    for number in range(source.spec.replicas if size > 1 else 0):
        own = f"{name}-{number}"
        service = own if SUBDOMAIN_POLICY in annotations else name
        yield stateful_set(
            own, group["workerTemplate"], {}, replicas=size - 1, serviceName=service, ordinals={"start": 1}
        )


def label(pod: Json) -> str | None:
    """Edits a pod of either StatefulSet. Returns the topology key of which its group wants a domain to itself."""
    meta = pod["metadata"]
    index = index_in_group(typed(meta, Meta))
    if index is None:
        return None
    leader = meta["name"].rpartition("-")[0] if index else meta["name"]
    meta["labels"] |= {
        LWS_WORKER_INDEX: str(index),
        LWS_PREFIX + "group-index": leader.rpartition("-")[2],
        GROUP_KEY: hashlib.sha1(f"{meta['namespace']}/{leader}".encode(), usedforsecurity=False).hexdigest(),
    }
    if SUBDOMAIN_POLICY in meta["annotations"]:
        pod["spec"]["subdomain"] = leader
    key: str | None = meta["annotations"].get(EXCLUSIVE_TOPOLOGY)
    return key
