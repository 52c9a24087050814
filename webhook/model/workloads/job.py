"""A Job, with what a CronJob or a JobSet that made it has written on it."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from webhook.model import keys, kueue, names
from webhook.model.job_status import read_status
from webhook.model.meta import Meta
from webhook.model.workloads.controller import DEFAULT_BACKOFF_LIMIT, Controller, Spec
from webhook.model.workloads.owners import JOB, JOBSET_NAME, JOBSET_PREFIX
from webhook.model.workloads.workload import Replica, Workload, identity

SCHEDULED_TIME = "batch.kubernetes.io/cronjob-scheduled-timestamp"
_BY_HAND = "cronjob.kubernetes.io/instantiate"  # set by kubectl create job --from
_EXCLUSIVE_TOPOLOGY = "alpha." + JOBSET_PREFIX + "exclusive-topology"
_NODE_SELECTOR_STRATEGY = "alpha." + JOBSET_PREFIX + "node-selector"
_OUTCOMES = {"Complete": "Succeeded", "SuccessCriteriaMet": "Succeeded", "Failed": "Failed", "FailureTarget": "Failed"}


def from_job(source: Controller) -> Workload:
    spec, status = source.spec, source.status
    indexed = spec.completion_mode == "Indexed"
    completions = spec.parallelism if spec.completions is None else spec.completions
    ends = [condition for condition in status.conditions if condition.type in _OUTCOMES and condition.status == "True"]
    end = next((condition for condition in ends if condition.type in ("Complete", "Failed")), None)
    rules = spec.pod_failure_policy.rules
    template_annotations = spec.template.metadata.annotations
    left = completions - status.succeeded - _count_indexes(status.failed_indexes)
    return Workload(
        *identity(JOB, source.metadata),
        template=spec.template,
        size=completions if indexed else max(1, min(completions, spec.parallelism)),
        wanted=0 if ends else max(0, min(left, spec.parallelism)),
        indexed=indexed,
        subdomain=spec.template.spec.subdomain,
        replica=_replica(source.metadata.labels),
        leader_first=indexed and bool(exclusive_topology(source.metadata.annotations | template_annotations)),
        parallelism=spec.parallelism,
        suspended=spec.suspend and not ends,
        finished=end is not None,
        finished_at=end.last_transition_time.timestamp() if end and end.last_transition_time else None,
        outcome=_OUTCOMES[ends[0].type] if ends else "",
        succeeded=status.succeeded,
        completions=completions,
        implied_run=_tick(source.metadata) or _jobset_attempt(source.metadata.labels),
        is_cron=SCHEDULED_TIME in source.metadata.annotations or _BY_HAND in source.metadata.annotations,
        backoff_limit=_own_backoff_limit(spec),
        fails_on_any_code=any((rule.action, rule.on_exit_codes.operator) == ("FailJob", "NotIn") for rule in rules),
        status=read_status(source.metadata),
        quota_wait=source.metadata.annotations.get(keys.QUOTA_WAIT, ""),
        queue=kueue.queue_of(source.metadata),
        native_group=spec.scheduling,
    )


def exclusive_topology(annotations: Mapping[str, str]) -> str | None:
    """The topology key with which JobSet's webhook gives each Job a domain of its own."""
    return None if _NODE_SELECTOR_STRATEGY in annotations else annotations.get(_EXCLUSIVE_TOPOLOGY)


def _own_backoff_limit(spec: Spec) -> int | None:
    """The API server fills in the default before any webhook is called, so a 6 that the user wrote looks the same."""
    if spec.backoff_limit_per_index is not None:
        return spec.backoff_limit_per_index
    return None if spec.backoff_limit == DEFAULT_BACKOFF_LIMIT else spec.backoff_limit


def _tick(meta: Meta) -> str:
    """In UTC, because each CronJob writes it in its own time zone."""
    try:
        return f"{datetime.fromisoformat(meta.annotations[SCHEDULED_TIME]).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (KeyError, ValueError, OverflowError):
        return ""


def _jobset_attempt(labels: Mapping[str, str]) -> str:
    """The attempt rises when all the Jobs are made again, and stays when only one is."""
    if not labels.get(JOBSET_NAME):
        return ""
    uid, attempt = labels.get(JOBSET_PREFIX + "jobset-uid", ""), labels.get(JOBSET_PREFIX + "restart-attempt", "0")
    return "/".join(filter(None, (labels[JOBSET_NAME], uid[:8], attempt)))


def _replica(labels: dict[str, str]) -> Replica | None:
    jobset, entry, number, of = (
        labels.get(JOBSET_PREFIX + key, "")
        for key in ("jobset-name", "replicatedjob-name", "job-index", "replicatedjob-replicas")
    )
    index, count = names.whole_number(number), names.whole_number(of)
    return None if index is None or count is None else Replica(f"{jobset}-{entry}", index, count)


def _count_indexes(ranges: str) -> int:
    return sum(int(last or first) - int(first) + 1 for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges))
