"""Who holds how much of a namespace's quotas, and what each job still lacks."""

from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nsmallest
from operator import itemgetter

from webhook.model.quotas import Charge, ChargedPod, Limits, quantity_of
from webhook.model.resources import Resources, add, less, total
from webhook.model.workloads import JOB, LEADER, POD, STATEFUL_SET, Ref
from webhook.training.quota.demands import Demand, Part

Seniority = tuple[int, float, bool, tuple[object, ...]]  # the least is first in line

_NAMED_HOLDERS = 3


@dataclass(eq=False)
class Account:
    """One job, with its pods."""

    demand: Demand
    live: defaultdict[Ref, list[ChargedPod]] = field(default_factory=lambda: defaultdict(list))
    terminating: list[ChargedPod] = field(default_factory=list)
    has_had_node: bool = False
    seen: dict[Ref, Charge] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.demand.name

    @cached_property
    def seniority(self) -> Seniority:
        """Timestamps are whole seconds, so of two jobs of one age the one that has got some pods came first."""
        return -self.demand.priority, self.demand.created, not any(self.live.values()), self.demand.job

    @property
    def is_underway(self) -> bool:
        return self.has_had_node or self.demand.has_run

    @cached_property
    def required(self) -> list[Part]:
        return [part for part in self.demand.parts if not part.is_optional]

    @cached_property
    def idle_pods(self) -> list[ChargedPod]:
        """Those that cannot start as the job stands, and that a controller would make again."""
        if not self.demand.unready and not any(map(self.missing, self.required)):
            return []
        refs = (part.workload.ref for part in self.required if part.workload.ref.kind != POD)
        return [pod for ref in refs for pod in self.live[ref] if not pod.has_node]

    def missing(self, part: Part) -> int:
        return max(0, part.wanted - len(self.live[part.workload.ref]))

    def charge(self, part: Part) -> Charge:
        """A sibling shows what other webhooks and a RuntimeClass add to a pod, which a template does not."""
        return self.seen.get(part.workload.ref, part.charge)


class Ledger:
    """`free` is what is left if every idle pod is deleted. `departed` are pods that have only just gone."""

    def __init__(
        self,
        limits: Limits,
        demands: Iterable[Demand],
        pods: Collection[ChargedPod],
        now: float,
        departed: Iterable[ChargedPod] = (),
    ) -> None:
        self.limits = limits
        # When a LeaderWorkerSet opts in, a group can make no pod until the rollout deletes its leader from before.
        plain = {pod.ref._replace(kind=LEADER) for pod in pods if _is_plain_replica(pod)}
        self.accounts = [Account(demand) for demand in demands if demand.parts[0].workload.ref not in plain]
        self.free = dict(limits.hard)
        self.leaving: dict[str, int] = {}  # held by pods that are on their way out
        self._lasting: list[tuple[Seniority, Resources]] = []  # the rest of what each job holds, in order
        self._ranked: dict[str, list[tuple[int, str]]] = {}  # a backlog asks for each limit's holders again and again
        self._holders: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._parts = {part.workload.ref: (each, part) for each in self.accounts for part in each.demand.parts}
        for pod in departed:
            self._account_of(pod)
        for pod in pods:
            self._enter(pod, now)
        for account in self.accounts:
            self._settle(account)
        idle = self.cost(pod for account in self.accounts for pod in account.idle_pods)
        self.used = total([less(limits.hard, self.free), idle])  # what the quotas' status should say

    def cost(self, pods: Iterable[ChargedPod]) -> dict[str, int]:
        return total(self.limits.cost(pod.charge) for pod in pods)

    def take(self, holder: str, amounts: Resources) -> None:
        add(self.free, amounts, -1)
        for key, units in amounts.items():
            self._holders[key][holder] += units
            self._ranked.pop(key, None)

    def give(self, account: Account, amounts: Resources) -> None:
        self.take(account.name, amounts)
        insort(self._lasting, (account.seniority, amounts), key=itemgetter(0))

    def held_behind(self, account: Account, key: str) -> int:
        """By the jobs that are later in line."""
        first = bisect_right(self._lasting, account.seniority, key=itemgetter(0))
        return sum(amounts.get(key, 0) for _, amounts in self._lasting[first:])

    def held_by(self, holder: str, key: str) -> int:
        return self._holders[key][holder]

    def holders(self, key: str, but: str = "") -> str:
        """The largest, as text."""
        if key not in self._ranked:
            held = ((-units, name) for name, units in self._holders[key].items() if units)
            self._ranked[key] = nsmallest(_NAMED_HOLDERS + 2, held)
        ranked = [(units, name) for units, name in self._ranked[key] if name != but]
        named = [f"{name} ({quantity_of(key, -units)})" for units, name in ranked[:_NAMED_HOLDERS]]
        return ", ".join(named) + (" and others" if len(ranked) > _NAMED_HOLDERS else "")

    def _account_of(self, pod: ChargedPod) -> Account | None:
        """Also notes the pod's charge, if the workload's next pod will be made from the same template."""
        account, part = self._parts.get(pod.owner, (None, None))
        if account is None or part is None or pod.owner_uid not in ("", part.workload.uid):
            return None
        rollout = part.workload.rollout
        if not pod.finished and (pod.owner.kind == JOB or (rollout and rollout.revision == pod.revision)):
            account.seen[pod.owner] = pod.charge
        return account

    def _enter(self, pod: ChargedPod, now: float) -> None:
        account = self._account_of(pod)
        if account and pod.has_node:
            account.has_had_node = True
        if pod.finished or now > pod.charged_until:
            self.take("finished pods", self.limits.cost(pod.charge.once_finished()))
        elif account is None:
            cost = self.limits.cost(pod.charge)
            self.take(str(pod.owner), cost)
            if pod.deleting or (pod.is_task and pod.owner.kind != POD):  # the latter's workload has been deleted
                add(self.leaving, cost)
        elif pod.deleting:
            account.terminating.append(pod)
        else:
            account.live[pod.owner].append(pod)

    def _settle(self, account: Account) -> None:
        idle = {pod.uid for pod in account.idle_pods}
        leaving, lasting = list(account.terminating), list[ChargedPod]()
        for part in account.demand.parts:
            kept = (pod for pod in account.live[part.workload.ref] if pod.uid not in idle)
            (leaving if part.is_ending else lasting).extend(kept)
        if leaving:
            self.take(account.name, self.cost(leaving))
            add(self.leaving, self.cost(leaving))
        if lasting:
            self.give(account, self.cost(lasting))


def _is_plain_replica(pod: ChargedPod) -> bool:
    return pod.owner.kind == STATEFUL_SET and not (pod.is_task or pod.deleting)
