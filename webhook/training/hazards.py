"""Set-ups that are valid but may hang or surprise. Each is one function that returns its warning."""

from collections.abc import Iterator

from webhook.model import keys
from webhook.model.frameworks import FRAMEWORKS
from webhook.model.intent import intent_of
from webhook.model.layout import Layout
from webhook.model.workloads import POD, Workload
from webhook.training.assembly import Conflict, Disagreement, Unsettled
from webhook.training.members import Member
from webhook.training.restarts import DEFAULT_MAX_RESTARTS
from webhook.training.variables import receivers, variables


def hazards(workload: Workload, member: Member, job: Layout | Unsettled) -> list[str]:
    found = [
        _unsettled(job),
        *(check(workload) for check in (_ordered_start, _staged_start, _low_parallelism, _rolling_update, _host_dns)),
        _own_limits(workload, member),
    ]
    return [warning for warning in found if warning] + list(_kept_variables(workload, member, job))


def _unsettled(job: Layout | Unsettled) -> str | None:
    # A missing workload gets no warning: it is usually next in the file.
    return f"new pods will wait: {job.message}" if isinstance(job, Conflict | Disagreement) else None


def _ordered_start(workload: Workload) -> str | None:
    if workload.ordered and workload.size > 1 and workload.template.spec.has_probe:
        return (
            "OrderedReady with a readiness probe hangs if a task waits for its peers: set podManagementPolicy: Parallel"
        )
    return None


def _staged_start(workload: Workload) -> str | None:
    if workload.awaits:
        return (
            f"JobSet entry {workload.awaits} cannot start until the entries of its job that wait for it exist: "
            "remove dependsOn and startupPolicy"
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


def _host_dns(workload: Workload) -> str | None:
    spec = workload.template.spec
    if spec.dns_policy == "Default" or (spec.host_network and spec.dns_policy == "ClusterFirst"):
        return "the pods use their node's DNS, which lacks the tasks' names: set dnsPolicy: ClusterFirstWithHostNet"
    return None


def _own_limits(workload: Workload, member: Member) -> str | None:
    if workload.replica and intent_of(workload.template).restart == "job":
        return f"{keys.RESTART}: job is ignored, because a JobSet restarts its own Jobs: set its failurePolicy"
    if workload.is_in_group and intent_of(workload.template).restart == "job":
        return f"{keys.RESTART}: job is ignored, because a LeaderWorkerSet restarts its groups: set its restartPolicy"
    if not member.has_attempts:
        return None
    if workload.fails_on_any_code:
        return (
            "podFailurePolicy fails the Job for any exit code that it does not list, so it ends before it can restart: "
            "give the rule the operator In"
        )
    allowed = DEFAULT_MAX_RESTARTS if member.policy.max_restarts is None else member.policy.max_restarts
    if workload.backoff_limit is not None and workload.backoff_limit < allowed:
        return (
            f"the Job's backoffLimit ({workload.backoff_limit}) is below {keys.MAX_RESTARTS} ({allowed}), and would "
            "end it first if pods fail while closeknit's webhook cannot be reached: remove it"
        )
    return None


def _kept_variables(workload: Workload, member: Member, job: Layout | Unsettled) -> Iterator[str]:
    template = workload.template
    if not member.indexes or (workload.ref.kind == POD and keys.OWN_CONTAINERS in template.metadata.annotations):
        return
    containers = receivers(template, intent_of(template))
    layout = job if isinstance(job, Layout) and member.role in job.addresses else None
    first, last = (
        variables(FRAMEWORKS[member.framework], containers, member.role, index, layout)
        for index in (member.indexes[0], member.indexes[-1])
    )
    # Where the first pod and the last differ, no one value is right for every pod.
    ours = {one["name"]: one.get("value") if one == other else None for one, other in zip(first, last, strict=True)}
    count = dict(member.roles or ()).get(member.role)
    ours["POD_COUNT"] = str(member.source_size if count is None else count)
    for container in containers:
        for name, value in ours.items():
            own = container.variable(name)
            if own and not (own.value == value or (name == "POD_NAME" and own.value_from)):
                yield f"container {container.name} sets its own {name}, which is kept: remove it to get closeknit's"
