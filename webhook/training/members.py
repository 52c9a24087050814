"""One workload's part in a job: its role, its task indexes and their addresses."""

import dataclasses
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from webhook.model import keys, names, roles
from webhook.model.frameworks import FRAMEWORKS
from webhook.model.intent import Intent, intent_of
from webhook.model.layout import Address
from webhook.model.manifests import MAX_TASKS
from webhook.model.refusal import Refusal, bad_value
from webhook.model.workloads import JOB, LEADER, POD, Ref, Workload
from webhook.training.leaders import in_group
from webhook.training.ports import task_port
from webhook.training.variables import check_containers, receivers


class Policy(NamedTuple):
    """How the job restarts and ends, in the order of keys.LIFECYCLE_ANNOTATIONS."""

    restarts_job: bool = False
    max_restarts: int | None = None
    ends_with: str | None = None


@dataclass(frozen=True, slots=True)
class Member:
    ref: Ref
    framework: str
    role: str
    roles: roles.Roles | None
    indexes: range
    source: str  # what declares the size of a role that has no count: this workload, or its JobSet entry
    source_size: int
    port: int | None
    service: str | None
    containers: tuple[str, ...]  # those that get the variables
    first_ordinal: int | None  # None for a workload of one pod
    given_hostname: str
    suffix: str  # for a default host name, in a subdomain that other jobs and runs may use too
    subdomain: str
    uses_our_service: bool
    policy: Policy

    @property
    def has_attempts(self) -> bool:
        """Whether its pods stop and start with the job's others. An evaluator's do not."""
        return self.policy.restarts_job and self.role != roles.EVALUATOR

    @property
    def reached_through(self) -> str:
        """The Service that its tasks' addresses depend on."""
        return self.service or self.subdomain

    def hostname(self, index: int) -> str:
        if self.first_ordinal is not None:
            return f"{self.ref.name}-{self.first_ordinal + index - self.indexes.start}"
        return self.given_hostname or f"{self.role}-{index}{self.suffix}"

    def address(self, index: int, cluster_domain: str) -> Address:
        if self.service:
            return Address(self.service, self.port)
        domain = f".{cluster_domain}" if cluster_domain else ""
        return Address(f"{self.hostname(index)}.{self.subdomain}.{self.ref.namespace}.svc{domain}", self.port)

    def index_of(self, ordinal: int | None) -> int:
        """Raises Refusal for a pod that the workload does not declare, as after a scale-down."""
        if self.first_ordinal is None:
            position = 0
        elif ordinal is None:
            raise Refusal(f"this pod of {self.ref} carries no index")
        else:
            position = ordinal - self.first_ordinal
        if not 0 <= position < len(self.indexes):
            raise Refusal(f"{self.ref} declares {len(self.indexes)} pods, and this is not one of them")
        return self.indexes[position]


# A job may have a workload for each task, and is assembled again as each arrives.
# The key is the workload's identity, because comparing two workloads reads their whole templates.
_known: dict[int, Member] = {}


def member_of(workload: Workload) -> Member:
    """Raises Refusal for a workload that cannot be part of any job as it stands."""
    return _known.get(id(workload)) or _remember(workload, _derive(workload))


def members_of_entry(jobs: Sequence[Workload]) -> list[Member]:
    """For the Jobs of one JobSet entry, in order, whose template is then read only once."""
    first = member_of(jobs[0])
    members = [first]
    for job in jobs[1:]:
        start = members[-1].indexes.stop
        members.append(_remember(job, dataclasses.replace(first, ref=job.ref, indexes=range(start, start + job.size))))
    return members


def valid_members(run: Iterable[Workload]) -> list[tuple[Workload, Member]]:
    members = []
    for workload in run:
        with suppress(Refusal):  # assemble() reports it
            members.append((workload, member_of(workload)))
    return members


def _remember(workload: Workload, member: Member) -> Member:
    _known[id(workload)] = member
    weakref.finalize(workload, _known.pop, id(workload), None)
    return member


def _derive(workload: Workload) -> Member:
    check_containers(workload.template)
    intent, job = intent_of(workload.template), workload.job
    assert job is not None
    replica = workload.replica
    source_size = workload.size * (replica.of if replica else 1)
    if workload.is_in_group:
        intent = in_group(workload, intent)
        source_size += intent.first_index  # the leader is worker 0
    elif job.kind == workload.ref.kind:
        intent = _alone(workload, intent)
    _check_size(workload, intent, source_size)
    if not workload.is_in_group:
        _check_roles(workload, intent)
    _check_lifecycle(workload, intent)

    ours = job.service
    # A bare pod is its own template, and by now it may hold the subdomain that we gave it.
    given = "" if workload.ref.kind == POD and workload.subdomain == ours else workload.subdomain
    uses_our_service = not given and not intent.service
    if uses_our_service and not names.is_service_name(ours):
        expected = "at most 57 lower-case letters, digits and hyphens, starting with a letter, as it names a Service"
        raise bad_value(keys.JOB, job.name, expected)

    first = intent.first_index + (replica.number * workload.size if replica else 0)
    return Member(
        ref=workload.ref,
        framework=intent.framework,
        role=intent.role,
        roles=intent.roles,
        indexes=range(first, first + workload.size),
        source=f"JobSet entry {replica.entry}" if replica else str(workload.ref),
        source_size=source_size,
        port=task_port(workload.template, intent),
        service=intent.service,
        containers=tuple(container.name for container in receivers(workload.template, intent)),
        first_ordinal=workload.first_ordinal if workload.indexed else None,
        given_hostname=workload.ref.name if workload.ref.kind == LEADER else workload.template.spec.hostname,
        suffix=job.suffix if given else "",
        subdomain=given or ours,
        uses_our_service=uses_our_service,
        policy=Policy(_restarts_job(workload, intent), intent.max_restarts, intent.ends_with),
    )


def _restarts_job(workload: Workload, intent: Intent) -> bool:
    if workload.replica:  # a JobSet restarts its Jobs by itself
        return False
    if intent.restart:
        return intent.restart == "job"
    can_restart = workload.ref.kind != POD and not workload.template.spec.node_name
    return can_restart and FRAMEWORKS[intent.framework].restarts_job


def _alone(workload: Workload, intent: Intent) -> Intent:
    """A workload that is a whole job need not list its roles."""
    others = [role for role, count in intent.roles or () if role != intent.role and count != 0]
    if others or intent.first_index:
        raise Refusal(
            f'{keys.JOB}: "" makes {workload.ref} a job by itself, but {keys.ROLES if others else keys.FIRST_INDEX} '
            f"asks for other tasks: name the job on all of its workloads, and tell its runs apart with {keys.RUN}"
        )
    return dataclasses.replace(intent, roles=intent.roles or ((intent.role, None if workload.indexed else 1),))


def _check_size(workload: Workload, intent: Intent, size: int) -> None:
    if workload.size > 1 and not workload.indexed:
        raise Refusal(
            f"{workload.ref} runs {workload.size} pods that have no index: "
            "run one, or use a StatefulSet or a Job with completionMode: Indexed"
        )
    if size > 1 and intent.role in roles.SINGLE_ROLES:
        raise Refusal(f"a job has one {intent.role} at most, but {workload.ref} declares {size}")
    if size > 1 and intent.service:
        raise Refusal(f"{keys.SERVICE} addresses one task, but {workload.ref} declares {size}: remove it")
    if size > MAX_TASKS:
        raise Refusal(f"{workload.ref} declares {size} tasks: closeknit takes at most {MAX_TASKS} in one job")


def _check_lifecycle(workload: Workload, intent: Intent) -> None:
    if intent.restart == "job" and workload.ref.kind == POD:
        raise Refusal(f"{keys.RESTART}: job needs a controller to make the pod again: use a Job or a StatefulSet")
    if intent.restart == "job" and workload.template.spec.node_name:
        raise Refusal(f"{keys.RESTART}: job gates new pods, which spec.nodeName forbids: use a nodeSelector")
    if intent.ends_with is None:
        return
    counts = dict(intent.roles or ((roles.WORKER, None),))
    if counts.get(intent.ends_with, 0) == 0:
        raise bad_value(keys.ENDS_WITH, intent.ends_with, f"one of the job's roles: {', '.join(counts)}")
    if intent.ends_with == intent.role and workload.ref.kind not in (JOB, POD):
        raise Refusal(f"{keys.ENDS_WITH} names the role {intent.role}, but {workload.ref} never finishes: use a Job")


def _check_roles(workload: Workload, intent: Intent) -> None:
    role, numbered = intent.role, workload.indexed or workload.replica is not None
    if intent.first_index and role in roles.SINGLE_ROLES:
        raise bad_value(keys.FIRST_INDEX, str(intent.first_index), f"0, as a job has one {role} at most")
    needs_count = role not in roles.SINGLE_ROLES and (not numbered or intent.first_index > 0)
    if intent.roles is None:
        if role != roles.WORKER or needs_count:
            own = f"{role}=2" if needs_count else role  # with 1, a task whose author copied it would train alone
            example = own if role == roles.WORKER else f"{own},worker"
            why = "may be only some of the job's workers" if role == roles.WORKER else f"has the role {role}"
            raise Refusal(
                f"{workload.ref} {why}, so the job's other tasks are unknown: list all its roles on each of its "
                f'pod templates, with an annotation such as {keys.ROLES}: "{example}"'
            )
        return
    counts, text = dict(intent.roles), roles.written(intent.roles)
    if role not in counts:
        raise bad_value(keys.ROLES, text, f"it to list this workload's own role, {role}")
    if needs_count and counts[role] is None:
        raise bad_value(keys.ROLES, text, f"a count, such as {role}=2, because {workload.ref} may be only some of them")
