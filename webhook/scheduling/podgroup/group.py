"""A pod group's members, and its state.

    PENDING ---> INCOMPLETE <--> UNSCHEDULABLE ---> RELEASING
       |              |               |
       +--------------+---------------+
       v
    RESERVED ---> PREEMPTING ---> BINDING ---> SCHEDULED
       |              |               |
       +--------------+---------------+
       v
    INVALIDATED, and from there to any phase in which a plan can leave a group

A plan that needs no victims skips PREEMPTING. A new pod takes a SCHEDULED group back to PENDING, and a
task that has no pod takes it to INCOMPLETE.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from webhook.model import keys
from webhook.model.workloads import JobKey, Ref, Workload
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.actions import GroupKey
from webhook.scheduling.cache.reservations import PlannedPod, Rank, ReservationTable
from webhook.scheduling.planner.inputs import FilterResult, Preemption, PreemptionKind
from webhook.scheduling.planner.relations import followers_among
from webhook.scheduling.waits import Wait
from webhook.training.runs import current_run


class Phase(Enum):
    PENDING = auto()  # it waits for kube-scheduler to try a pod, or for its turn in the queue
    INCOMPLETE = auto()  # some of its pods do not exist yet, or cannot be planned as they are
    UNSCHEDULABLE = auto()  # no plan was found
    RELEASING = auto()  # a partly bound job's other pods were not placed in time, so its bound pods are being evicted
    RESERVED = auto()  # it has a plan, whose nodes kube-scheduler has yet to accept
    PREEMPTING = auto()  # victims are leaving the plan's nodes
    BINDING = auto()  # each pod may be bound to its planned node
    INVALIDATED = auto()  # the plan no longer holds, and nothing is bound or evicted for it
    SCHEDULED = auto()  # no pod waits for a node


class Refusal(NamedTuple):
    """The API server has refused a step of the group's plan, which is not tried again for a while."""

    cause: str
    until: float
    is_binding: bool  # then no plan can work; otherwise one that evicts nobody still can


@dataclass
class Assignment:
    """How far a plan has come. Its nodes are in the table of reservations."""

    confirmed: set[PodSignature] = field(default_factory=set)  # kube-scheduler has accepted the nodes of these pods
    preemption: Preemption | None = None
    has_destinations: bool = False  # placeholders hold the nodes to which the victims move
    has_evicted: bool = False  # the first eviction has been sent, though the watch may not show it yet
    cleared_at: float | None = None  # when the last victim was gone
    is_visible: bool = False  # kube-scheduler has offered the cleared nodes, so no guard hides them from it


@dataclass
class GroupState:
    """One spell of waiting. It is replaced whole when the group is scheduled, and when the extender takes over."""

    phase: Phase = Phase.SCHEDULED
    is_attempted: bool = False  # kube-scheduler has tried one of the pods
    is_speculative: bool = False  # it has not: the group was planned ahead, on the strength of a call about another
    is_complete: bool = True
    is_invalid: bool = False
    wait: Wait | None = None  # for the pods that have no reservation
    assignment: Assignment = field(default_factory=Assignment)
    filter_results: dict[PodSignature, FilterResult] = field(default_factory=dict)
    unchecked: frozenset[PodSignature] = frozenset()  # kube-scheduler must try these before any eviction or binding

    releasing: set[str] = field(default_factory=set)  # bound pods to evict, to free their nodes
    outdated: set[str] = field(default_factory=set)  # unbound pods to evict, to get them the new template
    stand_ins: Mapping[str, PodInfo] = field(default_factory=dict)  # by name, each with the pod to come that it is for
    stand_ins_from: float = 0.0  # it has none until then, after a refusal

    progress_at: float = 0.0  # when a plan was last made, confirmed, cleared or partly bound
    stranded_at: float | None = None
    releases_at: float | None = None  # by the wall clock, once its pods are to say so
    starved_at: float | None = None
    starvation_lapses: int = 0

    failures: int = 0
    refusal: Refusal | None = None
    backoff_until: float = 0.0
    untried: frozenset[PodSignature] = frozenset()  # the backoff ends when kube-scheduler tries one of these
    replan_at: float = math.inf
    wake_at: float = math.inf
    wakes: int = 0  # since the last progress


@dataclass
class History:
    """What outlasts a spell of waiting."""

    wake_serial: int = 0  # a change has kube-scheduler try the pods again
    preempt_from: float = 0.0  # a job that has wasted evictions does not evict again at once
    has_released: bool = False  # its pods are leaving because we evicted them, so their nodes are not reserved
    is_restarting: bool = False  # its attempt has ended, and the next has yet to get its nodes
    overtaken_from: float = 0.0  # by the wall clock. Pods that were bound earlier no longer count as overtaking it
    displaced_at: float = -math.inf  # when it took the nodes of a speculative plan


class PodGroup:
    def __init__(self, key: GroupKey, arrival: int, reservations: ReservationTable) -> None:
        self.key = key
        self.arrival = arrival
        self.pods: dict[str, PodInfo] = {}
        self.unbound: dict[str, PodInfo] = {}
        self.seen_at: dict[str, float] = {}  # by UID: when the pod appeared, or got its node
        self.workloads: dict[str, Workload] = {}
        self.schedulers = {keys.SCHEDULER}  # the scheduler names under which kube-scheduler calls us
        self.grew_at = -math.inf
        self.grew_from: dict[Ref, int] = {}  # sizes at which the job ran, until the added pods are bound
        self.state = GroupState()
        self.history = History()
        self._plans = reservations.by_owner(PlannedPod)
        self._rank: Rank | None = None

    def set_pod(self, pod: PodInfo, now: float) -> None:
        if pod.uid not in self.pods:
            self._rank, self.grew_at = None, now
        elif _is_held_back(self.pods[pod.uid]) and not _is_held_back(pod):
            self.grew_at = now
        if pod.uid not in self.pods or self.pods[pod.uid].node != pod.node:
            self.seen_at[pod.uid] = now
        self.pods[pod.uid] = pod
        if not pod.node and not pod.terminating:
            self.unbound[pod.uid] = pod
        elif self.unbound.pop(pod.uid, None) and pod.node:
            self.grew_from.pop(pod.owner, None)

    def remove_pod(self, uid: str) -> None:
        self.pods.pop(uid, None)
        self.unbound.pop(uid, None)
        self.seen_at.pop(uid, None)
        self._rank = None

    def set_workload(self, workload: Workload, old: Workload | None = None) -> None:
        if old and old.wanted < workload.wanted and not self.unbound:
            self.grew_from[old.ref] = old.wanted
        self.workloads[_identity(workload)] = workload
        self._rank = None

    def remove_workload(self, workload: Workload) -> None:
        self.workloads.pop(_identity(workload), None)
        self._rank = None

    @property
    def is_job(self) -> bool:
        return isinstance(self.key, JobKey)

    @property
    def rank(self) -> Rank:
        """Priority, then age."""
        if self._rank is None:
            parts = current_run(self.workloads.values()) or self.pods.values()
            priority = max((pod.priority for pod in self.pods.values()), default=0)
            self._rank = (-priority, min((part.created for part in parts), default=0.0), self.arrival)
        return self._rank

    @property
    def phase(self) -> Phase:
        return self.state.phase

    @property
    def wait(self) -> Wait | None:
        return self.state.wait

    @property
    def preemption(self) -> Preemption | None:
        return self.state.assignment.preemption

    @property
    def pending(self) -> Iterator[PodInfo]:
        """The unbound pods that are closeknit's to place."""
        return (pod for pod in self.unbound.values() if pod.scheduler in self.schedulers and not pod.spec.gated)

    @property
    def plan(self) -> Mapping[str, PlannedPod]:
        """By UID."""
        return self._plans.get(self.key, {})

    @property
    def unassumed(self) -> list[PlannedPod]:
        """The part of the plan that can still be changed."""
        return [planned for planned in self.plan.values() if not planned.is_assumed]

    @property
    def placed(self) -> list[tuple[PodInfo, str]]:
        """The pods that are bound or assumed, each with its node."""
        bound = [(pod, pod.node) for pod in self.pods.values() if pod.node and not pod.terminating]
        return bound + [(planned.pod, planned.node) for planned in self.plan.values() if planned.is_assumed]

    @property
    def followers(self) -> set[PodSignature]:
        """The planned pods whose affinity the job's other pods will meet."""
        return followers_among([planned.pod for planned in self.unassumed], [pod for pod, _ in self.placed])

    def is_assumed(self, uid: str) -> bool:
        planned = self.plan.get(uid)
        return planned is not None and planned.is_assumed

    @property
    def has_recovered_plan(self) -> bool:
        return any(planned.is_recovered for planned in self.plan.values())

    @property
    def follows_plan(self) -> bool:
        """Whether its pods go to the planned nodes. The plan of a pod with no job usually just keeps its turn."""
        return self.is_job or self.preemption is not None

    @property
    def is_clearing(self) -> bool:
        """Whether its plan waits for victims to leave."""
        return self.preemption is not None and self.state.assignment.cleared_at is None

    @property
    def evicts(self) -> bool:
        """Whether its plan needs running pods to be evicted, by closeknit or by kube-scheduler."""
        if self.preemption is None or not self.is_clearing:
            return False
        return self.preemption.kind is not PreemptionKind.HANDOVER or bool(self.preemption.moves)


def group_key(pod: PodInfo) -> GroupKey:
    return pod.job or pod.uid


def _is_held_back(pod: PodInfo) -> bool:
    """kube-scheduler does not try such a pod yet."""
    return pod.spec.gated or bool(pod.spec.missing_claim)


def _identity(workload: Workload) -> str:
    return workload.uid or str(workload.ref)
