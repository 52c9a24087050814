"""Set-ups that are valid but may hang or surprise. Each is one function that returns its warning."""

from collections.abc import Iterator

from webhook.model import keys
from webhook.model.intent import intent_of
from webhook.model.workloads import POD, Workload
from webhook.training.assembly import Conflict, Disagreement, Unsettled
from webhook.training.members import Member
from webhook.training.tf_config import TaskCluster
from webhook.training.variables import NAMES, receivers, variables


def hazards(workload: Workload, member: Member, job: TaskCluster | Unsettled) -> list[str]:
    found = [_unsettled(job), *(check(workload) for check in (_ordered_start, _low_parallelism, _rolling_update))]
    kept = _kept_variables(workload, member, job if isinstance(job, TaskCluster) else None)
    return [warning for warning in found if warning] + list(kept)


def _unsettled(job: TaskCluster | Unsettled) -> str | None:
    # A missing workload is no news: it is usually next in the file.
    return f"new pods will wait: {job.message}" if isinstance(job, Conflict | Disagreement) else None


def _ordered_start(workload: Workload) -> str | None:
    if workload.ordered and workload.size > 1 and workload.template.spec.has_probe:
        return (
            "OrderedReady with a readiness probe hangs if a task waits for its peers: set podManagementPolicy: Parallel"
        )
    return None


def _low_parallelism(workload: Workload) -> str | None:
    if workload.parallelism is not None and workload.parallelism < workload.size:
        return (
            f"parallelism ({workload.parallelism}) is below completions ({workload.size}), "
            "so tasks may wait for peers that never start: make them equal"
        )
    return None


def _rolling_update(workload: Workload) -> str | None:
    if workload.rolling:
        return "a rolling update runs two pods as the same task, with one address: set strategy.type: Recreate"
    return None


def _kept_variables(workload: Workload, member: Member, cluster: TaskCluster | None) -> Iterator[str]:
    template = workload.template
    if not member.indexes or (workload.ref.kind == POD and keys.OWN_CONTAINERS in template.metadata.annotations):
        return
    ours = {entry["name"]: entry.get("value") for entry in variables(member.role, member.indexes[0], cluster)}
    count = dict(member.roles or ()).get(member.role)
    ours["POD_COUNT"] = str(member.source_size if count is None else count)  # known before the job is complete
    for container in receivers(template, intent_of(template)):
        for name in NAMES:
            own = container.variable(name)
            if own is None or (name == "POD_NAME" and own.value_from):
                continue
            same_for_all = name in ("POD_TASK", "POD_COUNT") or len(member.indexes) == 1
            if not same_for_all or own.value != ours.get(name):
                yield f"container {container.name} sets its own {name}, which is kept: remove it to get closeknit's"
