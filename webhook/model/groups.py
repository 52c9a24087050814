"""Which of a workload's tasks make a group, for `group-within`. A pod group, in the scheduler, is a whole job."""

from typing import NamedTuple

from webhook.model import keys, names
from webhook.model.intent import Intent
from webhook.model.meta import Meta
from webhook.model.refusal import bad_value
from webhook.model.workloads import STATEFUL_SET, Ref, Workload, leader_worker_set, ordinal_of
from webhook.model.workloads.leader_worker_set import SIZE, SUBGROUP_POLICY, SUBGROUP_SIZE


class Grouping(NamedTuple):
    """How one workload's pods fall into groups. It is the same for all of them, so it serves for those to come."""

    workload: str
    size: int | None = None  # None if they all make one group
    first_ordinal: int = 0  # a lower one is a leader's, which joins the first group
    excludes_leader: bool = False

    def number(self, ordinal: int) -> int | None:
        if self.size is None:
            return 0
        if ordinal < self.first_ordinal:
            return None if self.excludes_leader else 0
        return (ordinal - self.first_ordinal) // self.size


def grouping_of(meta: Meta, owner: Ref, intent: Intent) -> Grouping | None:
    if intent.group_within is None:
        return None
    index = leader_worker_set.index_in_group(meta)
    if index is None:
        return Grouping(f"{owner.kind} {owner.name}", intent.group_size, _first_ordinal(meta, owner, intent))
    leader = meta.name.rpartition("-")[0] if index else meta.name
    size = intent.group_size or _count(meta, SUBGROUP_SIZE)
    pods = _count(meta, SIZE)
    excludes_leader = meta.annotations.get(SUBGROUP_POLICY) == "LeaderExcluded"
    is_leader_extra = excludes_leader or bool(size and pods and pods % size)
    return Grouping(f"leader {leader}", size, int(is_leader_extra), excludes_leader)


def check_group_size(workload: Workload, intent: Intent) -> None:
    """At apply only. `kubectl scale` is not checked, and a short last group is better than a job that cannot start."""
    size, meta = intent.group_size, workload.template.metadata
    if size is None:
        return
    if workload.is_in_group and (pods := _count(meta, SIZE)):
        if pods % size and (pods - 1) % size:
            raise bad_value(
                keys.GROUP_SIZE, str(size), f"it to divide a group's {pods} pods, or its {pods - 1} workers"
            )
    elif workload.size % size:
        raise bad_value(
            keys.GROUP_SIZE, str(size), f"it to divide the size of {workload.ref}, which is {workload.size}"
        )


def _first_ordinal(meta: Meta, owner: Ref, intent: Intent) -> int:
    """A pod does not carry its StatefulSet's `ordinals.start`, but the task index that it was given implies it."""
    ordinal = ordinal_of(meta, owner.kind)
    index = names.whole_number(meta.annotations.get(keys.TASK, "").partition("/")[2])
    if owner.kind != STATEFUL_SET or intent.group_size is None or ordinal is None or index is None:
        return 0
    return ordinal - (index - intent.first_index)


def _count(meta: Meta, key: str) -> int | None:
    return names.whole_number(meta.annotations.get(key, "")) or None
