"""Puts a job's workloads together, or says why they do not make a job yet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter

from webhook.model import keys, names, roles
from webhook.model.frameworks import FRAMEWORKS
from webhook.model.layout import Address, Layout
from webhook.model.manifests import MAX_TASKS
from webhook.model.refusal import Refusal
from webhook.model.workloads import Ref, Workload
from webhook.training.members import Member, member_of


@dataclass(frozen=True)
class Missing:
    """Some workload has not been applied yet."""

    message: str


@dataclass(frozen=True)
class Disagreement:
    """The workloads describe different jobs, as they do in the middle of an edit."""

    message: str


@dataclass(frozen=True)
class Conflict:
    """These workloads cannot be one job, whatever else arrives."""

    message: str
    culprits: frozenset[Ref]
    is_final: bool = True  # False if deleting one workload, as in a rename, would resolve it


Unsettled = Missing | Disagreement | Conflict


def assemble(run: Iterable[Workload], cluster_domain: str = "") -> Layout | Unsettled:
    return _cached(tuple(sorted(run, key=attrgetter("ref"))), cluster_domain)


def assemble_once(run: Iterable[Workload], cluster_domain: str) -> Layout | Unsettled:
    """As `assemble`, but not cached: for workloads that the API server has not stored yet."""
    members = []
    for workload in sorted(run, key=attrgetter("ref")):
        try:
            members.append(member_of(workload))
        except Refusal as refusal:
            named = "" if str(refusal).startswith(f"{workload.ref} ") else f"{workload.ref} is not valid: "
            return Conflict(f"{named}{refusal}", frozenset([workload.ref]))
    return _of_members(members, cluster_domain)


_cached = lru_cache(maxsize=64)(assemble_once)  # every pod of a burst asks the same question


def _of_members(members: Sequence[Member], cluster_domain: str) -> Layout | Unsettled:
    if not members:
        return Missing("it has no workload")
    by_role = {role: [member for member in members if member.role == role] for role in roles.ROLES}
    # A second chief is wrong whatever the roles say. Workers can overlap in the middle of an edit of their count.
    twins = _overlap(roles.CHIEF, by_role[roles.CHIEF]) or _overlap(roles.EVALUATOR, by_role[roles.EVALUATOR])
    if problem := twins or _undeclared(members) or _disagreement(members):
        return problem
    counts = {
        role: max((member.source_size for member in by_role[role]), default=None) if count is None else count
        for role, count in members[0].roles or ((roles.WORKER, None),)
    }
    everyone = frozenset(member.ref for member in members)
    if sum(count or 0 for count in counts.values()) > MAX_TASKS:
        return Conflict(f"the job declares more than {MAX_TASKS} tasks, which is the limit", everyone)
    for role, count in counts.items():
        if problem := _overlap(role, by_role[role]) or _surplus(role, count or 0, by_role[role]):
            return problem

    # A fault in the workloads that exist cannot be fixed by the missing ones, so it is reported first.
    if conflict := _long_name(members, cluster_domain):
        return conflict
    addresses = {member.ref: [member.address(index, cluster_domain) for index in member.indexes] for member in members}
    framework = FRAMEWORKS[members[0].framework]
    layout = Layout(
        {
            role: [
                address
                for member in sorted(by_role[role], key=lambda member: member.indexes.start)
                for address in addresses[member.ref]
            ]
            for role in counts
        },
        framework.view,
    )
    widest = max(members, key=lambda member: len(member.containers) if member.indexes else 0)
    if layout.size and (fault := framework.fault(layout, str(widest.ref), len(widest.containers))):
        return Conflict(fault, everyone)
    if conflict := _shared_name(members, addresses):
        return conflict
    missing = [text for role, count in counts.items() if (text := _gap(role, count, by_role[role]))]
    return Missing("no workload provides " + " or ".join(missing)) if missing else layout


def _undeclared(members: Sequence[Member]) -> Conflict | None:
    sources = sorted({member.source for member in members})
    if len(sources) == 1 or any(member.roles for member in members):
        return None
    return Conflict(
        f"{sources[0]} and {sources[1]} have the same {keys.JOB}: give them different jobs, or add an annotation such "
        f'as {keys.ROLES}: "worker={sum(len(member.indexes) for member in members)}" to both and {keys.FIRST_INDEX} '
        f'to the second. With {keys.JOB}: "", each workload or JobSet is a job of its own',
        frozenset(member.ref for member in members),
    )


def _disagreement(members: Sequence[Member]) -> Disagreement | None:
    def described(member: Member) -> str:
        return f'{member.ref} has "{roles.written(member.roles)}"' if member.roles else f"{member.ref} has none"

    for member in members:
        if member.framework != members[0].framework:
            return Disagreement(
                f"the workloads disagree on {keys.FRAMEWORK}: {members[0].ref} has {members[0].framework}, "
                f"{member.ref} has {member.framework}"
            )
        if member.roles != members[0].roles:
            return Disagreement(f"the workloads disagree on {keys.ROLES}: {described(members[0])}, {described(member)}")
        for key, one, other in zip(keys.LIFECYCLE_ANNOTATIONS, members[0].policy, member.policy, strict=True):
            if one != other:
                return Disagreement(f"{members[0].ref} and {member.ref} disagree on {key}: give them the same value")
    return None


def _overlap(role: str, members: Sequence[Member]) -> Conflict | None:
    ordered = sorted((member for member in members if member.indexes), key=lambda member: member.indexes.start)
    for first, second in pairwise(ordered):
        if second.indexes.start < first.indexes.stop:
            if role in roles.SINGLE_ROLES:
                text = f"a job has one {role} at most, but {first.ref} and {second.ref} are both {role}s"
            else:
                text = (
                    f"{first.ref} and {second.ref} overlap at {role} {second.indexes.start}: "
                    f"set {keys.FIRST_INDEX} on one, and give the count in {keys.ROLES}"
                )
            return Conflict(text, frozenset([first.ref, second.ref]), is_final=False)
    return None


def _surplus(role: str, count: int, members: Sequence[Member]) -> Disagreement | None:
    for member in members:
        if member.indexes and member.indexes.stop > count:
            return Disagreement(
                f"{member.ref} provides {role} {member.indexes[-1]}, but {keys.ROLES} declares {role}={count}"
            )
    return None


def _gap(role: str, count: int | None, members: Sequence[Member]) -> str | None:
    absent = sorted(set(range(count or 0)).difference(*(member.indexes for member in members)))
    if count is None or (absent and role in roles.SINGLE_ROLES):
        return f"the role {role}"
    if not absent:
        return None
    more = f" and {len(absent) - 5} more" if len(absent) > 5 else ""
    return f"{role} {', '.join(map(str, absent[:5]))}{more}"


def _long_name(members: Sequence[Member], cluster_domain: str) -> Conflict | None:
    """It builds few addresses, since a name that the API server has yet to check can be megabytes long."""
    for member in members:
        length = len(member.address(member.indexes[-1], cluster_domain).host) if member.indexes else 0
        if length > names.LONGEST_NAME:
            text = f"a task of {member.ref} would have a name of {length} characters, and DNS allows"
            return Conflict(f"{text} {names.LONGEST_NAME}", frozenset([member.ref]))
    return None


def _shared_name(members: Sequence[Member], addresses: Mapping[Ref, Sequence[Address]]) -> Conflict | None:
    # A Service can tell tasks apart by port. A pod's name cannot: it would resolve to both pods.
    owners: dict[str, Ref] = {}
    for member in members:
        for address in addresses[member.ref]:
            name = str(address) if member.service else address.host
            if name in owners:
                refs = frozenset([owners[name], member.ref])
                return Conflict(f"{owners[name]} and {member.ref} have the same address, {name}", refs, is_final=False)
            owners[name] = member.ref
    return None
