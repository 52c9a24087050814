"""Decides which jobs may make their pods now, why the others wait, and which idle pods are in the way.

Jobs that are underway are served first, then the others by priority and age. A job that does not fit lets later ones
pass while earlier jobs or other pods are in its way. Once only later jobs are, the quota is kept for it. So quota does
not stand empty for a job that could not use it, and no stream of small jobs starves a large one.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.model.quotas import ChargedPod, quantity_of, quota_and_resource
from webhook.model.resources import Resources, add, lacking, total
from webhook.model.workloads import JobKey, Ref
from webhook.training.quota.demands import Part
from webhook.training.quota.ledger import Account, Ledger


class Release(NamedTuple):
    job: JobKey
    pods: list[ChargedPod]
    reason: str


class Expected(NamedTuple):
    """A job whose pods nothing holds back."""

    pods: int  # that it has
    is_underway: bool


@dataclass
class Turns:
    allowed: dict[Ref, int] = field(default_factory=dict)  # how many more pods a workload may make
    refused: dict[Ref, str] = field(default_factory=dict)  # in the order of the line
    lagging: dict[Ref, str] = field(default_factory=dict)  # allowed, but the API server would refuse some for now
    expected: dict[JobKey, Expected] = field(default_factory=dict)
    releases: list[Release] = field(default_factory=list)
    recounts: dict[JobKey, Release] = field(default_factory=dict)  # these would help, if the lag lasts


def take_turns(ledger: Ledger, stalled: Collection[JobKey] = ()) -> Turns:
    """Uses up the ledger. `stalled` are the jobs that have had their turn, and made no pod."""
    line = _Line(ledger)
    in_order = sorted(ledger.accounts, key=lambda account: account.seniority)
    excuses = {account: _excuse(ledger, account, stalled) for account in in_order}
    ready = [account for account in in_order if not excuses[account]]
    for account in ready:
        if account.is_underway:
            line.serve_required(account)
    for account in ready:
        if not account.is_underway:
            line.serve_required(account)
        line.serve_optional(account)
    aside = [account for account in in_order if excuses[account]]
    line.release_idle_pods([*ready, *aside])
    # These get what is left over. A job may become complete only after it has made a pod.
    for account in aside:
        line.serve_required(account, excuses[account])
        line.serve_optional(account, excuses[account])
    return line.turns


def _excuse(ledger: Ledger, account: Account, stalled: Collection[JobKey]) -> str:
    """Why the job loses its place in line."""
    if account.demand.unready:
        return account.demand.unready
    for part in filter(account.missing, account.demand.parts):
        if key := ledger.limits.unspecified(account.charge(part)):  # not final, since another webhook may fill it in
            return f"a container of {part.workload.ref} does not specify {quota_and_resource(key)[1]}"
    is_running = any(pod.has_node for pods in account.live.values() for pod in pods)
    return "it created no pod when it was first in line" if account.demand.job in stalled and not is_running else ""


class _Line:
    def __init__(self, ledger: Ledger) -> None:
        self.turns = Turns()
        self._ledger = ledger
        self._limits = ledger.limits
        self._served: dict[Account, dict[str, int]] = {}  # with the cost of the pods that each is yet to make
        self._refused: set[Account] = set()
        self._kept: dict[str, int] = {}
        self._kept_for: dict[str, str] = {}  # the first job that each limit is kept for

    def serve_required(self, account: Account, excuse: str = "") -> None:
        counts = [(part, account.missing(part)) for part in account.required if account.missing(part)]
        if not counts:
            return
        # A job in line gets its idle pods back with the rest. New pods take the place of its terminating ones.
        own = [] if excuse else account.idle_pods
        wanted = total([self._cost(account, counts), self._ledger.cost(own)])
        need = lacking(wanted, self._ledger.cost(account.terminating))
        if self._short_of(need):
            self._refused.add(account)
            self._refuse(account, [part for part, _ in counts], need, excuse)
        else:
            self._allow(account, counts, need, excuse)

    def serve_optional(self, account: Account, excuse: str = "") -> None:
        for part in account.demand.parts:
            if not (part.is_optional and account.missing(part)):
                continue
            if account in self._refused:  # its pods would wait for the required ones
                refs = (each.workload.ref for each in account.required if account.missing(each))
                self.turns.refused[part.workload.ref] = self.turns.refused[next(refs)]
                continue
            one = self._cost(account, [(part, 1)])
            count = min([account.missing(part), *(self._room(key) // units for key, units in one.items())])
            if count > 0:
                self._allow(account, [(part, count)], self._cost(account, [(part, count)]), excuse)
            else:
                self._refuse(account, [part], one, excuse)

    def release_idle_pods(self, in_order: Sequence[Account]) -> None:
        """From the back of the line, and only until the jobs that have their turn fit."""
        ledger = self._ledger
        holding = [account for account in in_order if account.idle_pods and account not in self._served]
        over = lacking(total(ledger.cost(account.idle_pods) for account in holding), ledger.free)
        wanted_by = {key: account for account, cost in reversed(self._served.items()) for key in cost}
        for account in reversed(holding):
            pods, keys = [], []
            for pod in account.idle_pods:
                cost = self._limits.cost(pod.charge)
                if in_the_way := [key for key in cost if key in over and key in wanted_by]:
                    pods.append(pod)
                    keys += in_the_way
                    over = lacking(over, cost)
                else:
                    ledger.take(account.name, cost)
            if pods:
                quota, resource = quota_and_resource(keys[0])
                reason = f"{wanted_by[keys[0]].name} needs their {resource} of ResourceQuota {quota}"
                self.turns.releases.append(Release(account.demand.job, pods, reason))

    def _cost(self, account: Account, counts: Iterable[tuple[Part, int]]) -> dict[str, int]:
        cost: dict[str, int] = {}
        for part, count in counts:
            add(cost, self._limits.cost(account.charge(part)), count)
        return cost

    def _room(self, key: str) -> int:
        return self._ledger.free[key] - self._kept.get(key, 0)

    def _short_of(self, need: Resources) -> list[str]:
        return [key for key, units in need.items() if units > self._room(key)]

    def _allow(self, account: Account, counts: Sequence[tuple[Part, int]], need: Resources, excuse: str) -> None:
        cost = self._cost(account, counts)
        self._ledger.give(account, need)
        add(self._served.setdefault(account, {}), cost)
        self.turns.allowed |= {part.workload.ref: count for part, count in counts}
        if key := self._exceeded(self._limits.counted, cost):
            self._lag(account, (part for part, _ in counts), cost, key)
        elif cost and not excuse:
            self.turns.expected[account.demand.job] = Expected(
                sum(map(len, account.live.values())), account.is_underway
            )

    def _refuse(self, account: Account, parts: Sequence[Part], need: Resources, excuse: str) -> None:
        short = self._short_of(need)
        reason = self._reason(account, short, need, excuse)
        self.turns.refused |= {part.workload.ref: reason for part in parts}
        if not excuse and all(need[key] <= self._room(key) + self._yielding(account, key) for key in short):
            add(self._kept, need)
            self._kept_for = dict.fromkeys(need, account.name) | self._kept_for

    def _yielding(self, account: Account, key: str) -> int:
        """How much is held by later jobs, and by other pods that are on their way out."""
        ledger = self._ledger
        leaving = ledger.leaving.get(key, 0) - ledger.cost(account.terminating).get(key, 0)
        return ledger.held_behind(account, key) + leaving

    def _exceeded(self, used: Resources, cost: Resources) -> str | None:
        """A limit that the API server would refuse the pods for."""
        enforced = self._limits.enforced
        return next((key for key in cost if key in enforced and used.get(key, 0) + cost[key] > enforced[key]), None)

    def _lag(self, account: Account, parts: Iterable[Part], cost: Resources, key: str) -> None:
        quota, resource = quota_and_resource(key)
        counted, enforced = self._limits.counted.get(key, 0), self._limits.enforced[key]
        text = (
            f"Waiting for ResourceQuota {quota}: the job is first in line, but the quota's status still counts "
            f"{resource} {quantity_of(key, counted)} of {quantity_of(key, enforced)} as used, "
            f"and the job needs {quantity_of(key, cost[key])} more."
        )
        self.turns.lagging |= {part.workload.ref: text for part in parts}
        if account.idle_pods and not self._exceeded(self._ledger.used, cost):
            pod = min(account.idle_pods, key=lambda pod: pod.ref)
            reason = (
                f"ResourceQuota {quota} counts {resource} {quantity_of(key, counted)} where its pods use "
                f"{quantity_of(key, self._ledger.used[key])}, and is counted again only when a pod goes"
            )
            self.turns.recounts[account.demand.job] = Release(account.demand.job, [pod], reason)

    def _reason(self, account: Account, short: Sequence[str], need: Resources, excuse: str) -> str:
        """It has few figures that change as pods come and go, because each change is written to the workloads."""
        hard = self._limits.hard
        whole = {key: need[key] + self._ledger.held_by(account.name, key) for key in short}
        key = next((key for key in short if whole[key] > hard[key]), short[0])
        quota, resource = quota_and_resource(key)
        text = (
            f"Waiting for ResourceQuota {quota}: the job needs {resource} {quantity_of(key, whole[key])}, "
            f"and the limit is {quantity_of(key, hard[key])}."
        )
        if whole[key] > hard[key]:
            return f"{text} It cannot start until the quota is raised or the job is made smaller."
        if holders := self._ledger.holders(key, but=account.name):
            text += f" The quota is held by {holders}."
        if key in self._kept_for and need[key] <= self._ledger.free[key]:
            text += f" The rest is kept for {self._kept_for[key]}, which is ahead in line."
        return f"{text} The job is last in line, because {excuse}." if excuse else text
