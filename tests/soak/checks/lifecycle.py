"""A job's attempts never overlap, a crash is counted once, and no Job pays for a pod that closeknit stops."""

import json

from tests.soak.pods import PREFIX


def check_binding(pod, state, report):
    if pod.attempt is None:
        return
    for other in state.pods.values():
        runs = other.node and not other.finished and other.node not in state.closed_at
        if other.job == pod.job and other.attempt not in (None, pod.attempt) and runs:
            text = f"{pod} of attempt {pod.attempt} is bound while {other} of attempt {other.attempt} runs"
            report.violation("overlap", pod.job, text)


def check_eviction(victim, report):
    if victim.job and victim.is_tracked:
        report.violation("counted", victim.uid, f"{victim} was evicted with the finalizer by which its Job counts it")


def check_count(job, workloads, state, report):
    """`workloads` are the job's, as the cluster has them."""
    stored = (each["metadata"].get("annotations", {}).get(PREFIX + "job-status", "{}") for each in workloads)
    restarts = max((json.loads(text).get("restarts", 0) for text in stored), default=0)
    report.counts["restarts"] += restarts
    if restarts > state.crashes[job]:
        report.violation("restarts", job, f"{job} has counted {restarts} restarts for {state.crashes[job]} crashes")
