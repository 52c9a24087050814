"""What the planner is given, and what it returns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from webhook.model.resources import Resources
from webhook.model.workloads import JobKey, Ref
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.waits import Wait

Nodes = dict[str, str]  # pod UID to node


@dataclass
class Batch:
    """The pods of a group that are to be planned. Each list is in rank order."""

    required: list[PodInfo]
    optional: list[PodInfo]  # these may start without the rest
    futures: list[PodInfo] = field(default_factory=list)  # pods that are created only once others have a node
    expected: list[PodInfo] = field(default_factory=list)  # other pods to come, which only guide the choice
    # The expected pods that a rollout will put in a new group, each with the node of the pod that it replaces.
    regrouped: list[tuple[PodInfo, str]] = field(default_factory=list)

    @property
    def pods(self) -> list[PodInfo]:
        return [*self.required, *self.optional, *self.futures]


class FilterResult(NamedTuple):
    """Where kube-scheduler's candidates for one pod signature differed from the predicted ones."""

    at: float
    uid: str  # the pod that it asked about
    refused: frozenset[str] = frozenset()
    unpredicted: frozenset[str] = frozenset()
    refused_after_preemption: frozenset[str] = frozenset()
    offered_after_preemption: frozenset[str] = frozenset()
    presumed: frozenset[str] = frozenset()  # the part of `refused` that is newer than the call, and so only a guess

    @property
    def is_as_predicted(self) -> bool:
        return not self.refused and not self.unpredicted


class PreemptionKind(Enum):
    PRIORITY = auto()  # closeknit evicts pods of lower priority
    SCHEDULER = auto()  # kube-scheduler does, for a pod that has no job
    HANDOVER = auto()  # the capacity was reserved for this pod, or is backup room, or its pods are being moved


@dataclass(frozen=True, eq=False)
class Preemption:
    """The victims that have to leave a plan's nodes. Meanwhile guard pods keep other schedulers off them."""

    kind: PreemptionKind
    victims: tuple[PodInfo, ...]
    moves: tuple[tuple[PodInfo, str], ...] = ()  # where the victims' replacements go, if that is arranged
    is_ours: bool = True  # otherwise the victims were terminating already


@dataclass(frozen=True)
class Circumstances:
    snapshot: Snapshot
    placed: Sequence[tuple[PodInfo, str]]  # the group's pods that are bound or assumed
    filter_results: Mapping[PodSignature, FilterResult]
    begun: Preemption | None  # the group's own, if a victim has been evicted for it
    reserved_node: str | None  # for a pod that replaces another
    may_preempt: bool
    may_move: bool
    being_moved: Collection[str]
    lately_moved: Collection[Ref]
    overtakers: Callable[[], Iterable[tuple[PodInfo, str]]]  # later groups' pods that were placed while it waited
    others_victims: Callable[[], Sequence[PodInfo]]
    is_broken: Callable[[JobKey], bool]  # whether another job has lost a task, or is about to
    vacated_node: str | None = None  # for a pod that succeeds one which was restarted there
    backup_room_of_others: Callable[[], Mapping[str, Resources]] = dict  # by node, what these pods may not take


@dataclass(frozen=True)
class Decision:
    nodes: Nodes = field(default_factory=dict)
    preemption: Preemption | None = None
    wait: Wait | None = None  # for the pods that have no node
    starved_of: dict[str, Resources] = field(default_factory=dict)  # what to reserve, by node, as it is freed
    shortfall: int = 0  # capacity for at least this many more pods has to be freed, in one domain if `within` says so
    is_beyond_preemption: bool = False  # the pods would not fit even with every pod of lower priority gone
