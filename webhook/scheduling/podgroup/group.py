"""The pods that are placed together, a job's or one alone, and where their placement stands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from webhook.model import keys
from webhook.model.meta import Condition
from webhook.model.workloads import JobKey, Ref, Workload
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.waits import Wait
from webhook.training.runs import current_run

GroupKey = JobKey | str  # a lone pod's UID
Rank = tuple[int, float, int]


@dataclass
class Hold:
    pod: PodInfo
    node: str
    is_future: bool = False  # for a pod that its controller has yet to create
    assumed_at: float | None = None  # kube-scheduler has been given the node, so a binding may be on its way
    is_inherited: bool = False  # read from the pod's status after a restart, so it may not have been given yet


class PreemptionKind(Enum):
    PRIORITY = auto()  # we evict pods of lower priority
    SCHEDULER = auto()  # kube-scheduler does, for a lone pod
    HANDOVER = auto()  # the room was kept for this pod, or is backup room, or its pods are being moved


@dataclass
class Preemption:
    """Room that other pods have to leave first, and that other schedulers must be kept off meanwhile."""

    means: PreemptionKind
    victims: tuple[PodInfo, ...]
    moves: tuple[tuple[PodInfo, str], ...] = ()  # where the victims' replacements go, if that is arranged
    is_secured: bool = False  # and that room is held
    is_ours: bool = True  # otherwise the victims were leaving already
    is_visible: bool = False  # kube-scheduler has offered the cleared room, so no guard hides it
    is_evicting: bool = False  # the first eviction has been sent, though the watch may not show it yet
    cleared_at: float | None = None

    def has_begun(self, is_staying: Callable[[PodInfo], bool]) -> bool:
        return self.is_evicting or not all(map(is_staying, self.victims))


@dataclass
class FilterResult:
    """Where kube-scheduler's candidates for a shape differed from what we foresaw."""

    at: float
    uid: str
    refused: frozenset[str] = frozenset()
    unforeseen: frozenset[str] = frozenset()
    refused_even_emptied: frozenset[str] = frozenset()
    offered_emptied: frozenset[str] = frozenset()

    @property
    def is_as_foreseen(self) -> bool:
        return not self.refused and not self.unforeseen

    def forget(self, node: str) -> None:
        for name in ("refused", "unforeseen", "refused_even_emptied", "offered_emptied"):
            if node in (nodes := getattr(self, name)):
                setattr(self, name, nodes - {node})


class Refused(NamedTuple):
    """The API server has refused a step of the group's plan, which is not tried again for a while."""

    cause: str
    until: float
    is_binding: bool  # then no plan can work; otherwise one that evicts nobody still can


class Report(NamedTuple):
    """What a pod's status should say."""

    condition: Condition | None
    nominated: str
    attempt: int  # a change has kube-scheduler try the pod again


@dataclass(eq=False)
class PodGroup:
    key: GroupKey
    arrival: int
    pods: dict[str, PodInfo] = field(default_factory=dict)
    unbound: dict[str, PodInfo] = field(default_factory=dict)
    workloads: dict[str, Workload] = field(default_factory=dict)
    schedulers: set[str] = field(default_factory=lambda: {keys.SCHEDULER})
    asked: bool = False  # kube-scheduler has called about it, or failed one of its pods
    is_early: bool = False  # it counts as asked on the strength of a call about another job
    displaced_at: float = float("-inf")  # when it took the nodes of such a group
    grew_at: float = float("-inf")
    known_rank: Rank | None = None

    holds: dict[str, Hold] = field(default_factory=dict)
    confirmed: set[PodSignature] = field(default_factory=set)  # kube-scheduler has accepted the nodes held for these
    preemption: Preemption | None = None
    broken: bool = False  # some held room is no longer there
    filter_results: dict[PodSignature, FilterResult] = field(default_factory=dict)

    wait: Wait | None = None  # for the pods that have no hold
    whole: bool = False  # all of its pods exist
    lapsed_claims: int = 0
    overtaken_from: float = 0.0  # pods that were bound earlier no longer count as having overtaken it
    grew_from: dict[Ref, int] = field(default_factory=dict)  # sizes at which it ran, until the added pods are bound
    gave_back: bool = False
    giving_back: set[str] = field(default_factory=set)
    outdated: set[str] = field(default_factory=set)  # unbound pods that are evicted to get the new template
    refused: Refused | None = None

    progress_at: float = 0.0
    look_again: float | None = None
    not_before: float = 0.0
    failures: int = 0
    doubted: set[PodSignature] = field(default_factory=set)  # kube-scheduler never came to look at these
    stale_since: float = 0.0
    stranded_since: float | None = None
    preempt_from: float = 0.0
    retry_at: float | None = None
    retries: int = 0
    attempt: int = 0

    shown: Wait | None = None
    show_at: float = 0.0
    written: dict[str, Report] = field(default_factory=dict)
    unwritten: dict[str, Report] = field(default_factory=dict)

    @property
    def is_job(self) -> bool:
        return isinstance(self.key, JobKey)

    @property
    def priority(self) -> int:
        return -self.rank[0]

    @property
    def rank(self) -> Rank:
        """The lowest goes first: priority, then age."""
        if self.known_rank is None:
            parts = current_run(self.workloads.values()) or self.pods.values()
            priority = max((pod.priority for pod in self.pods.values()), default=0)
            self.known_rank = (-priority, min((part.created for part in parts), default=0.0), self.arrival)
        return self.known_rank

    @property
    def pending(self) -> Iterator[PodInfo]:
        """The pods that wait for us."""
        return (pod for pod in self.unbound.values() if pod.scheduler in self.schedulers and not pod.spec.gated)

    @property
    def placed(self) -> list[tuple[PodInfo, str]]:
        """The pods that have their node, or may be getting it at this moment."""
        bound = [(pod, pod.node) for pod in self.pods.values() if pod.node and not pod.terminating]
        return bound + [(hold.pod, hold.node) for hold in self.holds.values() if hold.assumed_at is not None]

    @property
    def open_holds(self) -> list[Hold]:
        return [hold for hold in self.holds.values() if hold.assumed_at is None]

    @property
    def has_inherited(self) -> bool:
        return any(hold.is_inherited for hold in self.holds.values())

    @property
    def is_firm(self) -> bool:
        """Whether its pods go to the held nodes. A lone pod's hold usually just keeps its turn."""
        return self.is_job or self.preemption is not None

    @property
    def evicts(self) -> bool:
        """Whether its plan needs running pods to be evicted, by us or by kube-scheduler."""
        preemption = self.preemption
        if preemption is None or preemption.cleared_at is not None:
            return False
        return preemption.means is not PreemptionKind.HANDOVER or bool(preemption.moves)

    @property
    def unchecked(self) -> set[PodSignature]:
        """Held shapes that kube-scheduler must look at before anything is evicted or bound."""
        pods = [hold.pod for hold in self.open_holds if not hold.is_future]
        if self.preemption and self.preemption.cleared_at is None:
            return {pod.spec.signature for pod in pods} - self.confirmed
        doubtful = (pod.spec for pod in pods if pod.spec.signature not in self.filter_results)
        return {spec.signature for spec in doubtful if not spec.awaits_pods} - self.confirmed

    @property
    def may_bind(self) -> bool:
        cleared = self.preemption is None or self.preemption.cleared_at is not None
        return self.whole and not self.broken and cleared and not self.unchecked

    def rest(self) -> None:
        """Nothing is left to place."""
        self.confirmed, self.filter_results, self.doubted, self.giving_back = set(), {}, set(), set()
        self.preemption = self.wait = self.shown = self.stranded_since = self.retry_at = self.look_again = None
        self.outdated, self.refused = set(), None
        self.not_before = self.show_at = 0.0
        self.failures = self.retries = self.lapsed_claims = 0
        self.broken = self.spec = self.is_early = False


def group_key(pod: PodInfo) -> GroupKey:
    return pod.job or pod.uid
