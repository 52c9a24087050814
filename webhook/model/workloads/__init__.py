"""Everything that makes pods, reduced to one shape. Each kind is one file, and `manifests` lists them."""

from collections.abc import Callable

from webhook.model.workloads.controller import Controller
from webhook.model.workloads.deployment import from_deployment
from webhook.model.workloads.job import SCHEDULED_TIME, exclusive_topology, from_job
from webhook.model.workloads.owners import (
    COMPLETION_INDEX,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    JOBSET_NAME,
    JOBSET_PREFIX,
    LEADER,
    LEADER_WORKER_SET,
    LWS_PREFIX,
    POD,
    STATEFUL_SET,
    JobKey,
    Ref,
    is_replaceable,
    job_of,
    ordinal_of,
    owner_of,
)
from webhook.model.workloads.pod import from_pod
from webhook.model.workloads.stateful_set import from_stateful_set
from webhook.model.workloads.workload import Replica, Rollout, Workload

__all__ = [
    "COMPLETION_INDEX",
    "CONTROLLERS",
    "DAEMON_SET",
    "DEPLOYMENT",
    "JOB",
    "JOBSET_NAME",
    "JOBSET_PREFIX",
    "LEADER",
    "LEADER_WORKER_SET",
    "LWS_PREFIX",
    "POD",
    "SCHEDULED_TIME",
    "STATEFUL_SET",
    "Controller",
    "JobKey",
    "Ref",
    "Replica",
    "Rollout",
    "Workload",
    "exclusive_topology",
    "from_deployment",
    "from_job",
    "from_pod",
    "from_stateful_set",
    "is_replaceable",
    "job_of",
    "ordinal_of",
    "owner_of",
]

CONTROLLERS: dict[str, Callable[[Controller], Workload]] = {
    STATEFUL_SET: from_stateful_set,
    DEPLOYMENT: from_deployment,
    JOB: from_job,
}
