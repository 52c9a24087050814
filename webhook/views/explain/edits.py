"""Advice that changes a pod template, worded for what Kubernetes lets the user do with that workload."""

from typing import NamedTuple

from webhook.model.workloads import JOB, JOBSET_PREFIX, POD
from webhook.placement.pods import PodInfo


class Change(NamedTuple):
    text: str
    is_edit: bool = True  # of the pod template


def fixed_kind(pod: PodInfo) -> str | None:
    """What has to be recreated for any change of the pod's template. None if its workload can be edited."""
    if JOBSET_PREFIX + "jobset-name" in pod.labels:
        return "JobSet"
    if pod.owner.kind == JOB:
        return JOB
    return "pod" if pod.owner.kind == POD and not pod.controller else None


def edit(pod: PodInfo, text: str) -> str:
    kind = fixed_kind(pod)
    return f"Recreate the {kind} and {text[:1].lower()}{text[1:]}" if kind else text


def how_to_edit(pod: PodInfo, changes: list[str]) -> str | None:
    kind = fixed_kind(pod)
    if not any(change.startswith(f"Recreate the {kind} ") for change in changes):
        return None
    what = "A pod's placement" if kind == "pod" else f"A {kind}'s pod template"
    return f"{what} cannot be edited. Change the manifest, then run: kubectl replace --force -f FILE"
