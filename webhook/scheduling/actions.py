"""What the scheduler wants done in the cluster. An action stands until the watches show its effect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from webhook.model import names
from webhook.model.records import Record
from webhook.model.resources import Resources
from webhook.model.workloads import JobKey
from webhook.placement.devices.objects import Requests
from webhook.placement.pods import PodInfo

GroupKey = JobKey | str  # the string is the UID of a pod that has no job
GuardedCapacity = dict[tuple[str, str], dict[str, int]]  # amounts, by node and PriorityClass
StatusKey = tuple[str, str]  # a pod's UID, and the topic of an update


class Guard(NamedTuple):
    """A pod of another scheduler that never runs, and is nominated to a node.

    That scheduler cannot see reservations, but it keeps its pods of no higher priority off a nominated pod's capacity.
    A nomination holds no DRA device. So the guard for one is bound, and lists devices for the chart's admission policy.
    Without that policy, it keeps other pods off its node by an anti-affinity.
    """

    node: str
    scheduler: str
    priority_class: str
    request: tuple[tuple[str, int], ...]
    admits: tuple[tuple[str, str], ...] | None = None  # only if it is bound: the labels of the pods that it is for
    devices: tuple[str, ...] = ()  # only if it is bound and the policy is installed: each as driver/pool/name

    @property
    def name(self) -> str:
        return _guard_name(self)


@lru_cache(maxsize=8192)  # the guards are listed again before each eviction
def _guard_name(guard: Guard) -> str:
    return "guard-" + names.digest(guard)


class Placeholder(NamedTuple):
    name: str
    node: str
    request: Resources
    priority_class: str
    devices: Requests = ()  # the DRA devices that it claims, in addition to `request`


class StandIn(NamedTuple):
    """A pending pod that shows an autoscaler what a pod to come will need."""

    name: str
    future: PodInfo
    request: Resources
    devices: Requests


class Eviction(NamedTuple):
    pod: PodInfo
    reason: str
    message: str
    ignores_budgets: bool = False  # as Kubernetes does for a pod on a failed node
    makes_way_for: Placeholder | None = None


class Evictions(NamedTuple):
    """The evictions that one pod group needs."""

    victims: Sequence[Eviction] = ()
    bindings: Sequence[tuple[PodInfo, str]] = ()  # the pods that the victims leave for, each with its node


class Event(NamedTuple):
    reason: str
    message: str
    is_warning: bool = True


class StatusUpdate(NamedTuple):
    """One write to a pod's status, and the Event that goes with it."""

    pod: PodInfo
    topic: str  # the condition's type, or the reason of an Event that has no condition
    record: Record | None = None
    replaces: Record | None = None
    nominated: str | None = None  # None leaves the nomination alone, and "" clears it
    wakes: bool = False  # kube-scheduler has to try the pod again
    wake_serial: int = 0
    event: Event | None = None

    @property
    def key(self) -> StatusKey:
        return self.pod.uid, self.topic


@dataclass
class Actions:
    guards: set[Guard] = field(default_factory=set)
    missing_guards: set[Guard] = field(default_factory=set)  # the guards that the watch does not show nominated
    surplus_guards: dict[str, str] = field(default_factory=dict)  # each one's name, and its node
    stand_ins: dict[str, PodInfo] = field(default_factory=dict)  # by name, each with the pod to come that it is for
    missing_stand_ins: list[StandIn] = field(default_factory=list)
    surplus_stand_ins: list[str] = field(default_factory=list)
    evictions: dict[GroupKey, Evictions] = field(default_factory=dict)
    failover_evictions: dict[str, Eviction] = field(default_factory=dict)  # by UID; they are for no pending pod
    removals: list[PodInfo] = field(default_factory=list)  # of placeholders
    additions: list[Placeholder] = field(default_factory=list)
    bindings: list[tuple[PodInfo, str]] = field(default_factory=list)
    untracked: list[PodInfo] = field(default_factory=list)  # their Jobs have to count them again
