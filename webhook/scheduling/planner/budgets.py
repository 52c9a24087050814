"""Which evictions the disruption budgets allow."""

import copy
from collections.abc import Iterable, Sequence

from webhook.model.objects import DisruptionBudget
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.planner.work import RunningJobs, is_task

_Key = tuple[str, str]  # a budget's namespace and name


def budgets_of(cache: ClusterCache, pod: PodInfo) -> list[DisruptionBudget]:
    budgets = cache.budgets.get(pod.namespace, {}).values()
    return [budget for budget in budgets if budget.spec.selector and budget.spec.selector.matches(pod.labels)]


def restarts_job(pod: PodInfo) -> bool:
    return is_task(pod) and pod.spec.intent.restarts_job


class Budgets:
    """Other groups' victims have the first call on them. A task that restarts its job disrupts all of that job."""

    def __init__(self, cache: ClusterCache, others_victims: Iterable[PodInfo] = ()) -> None:
        self._cache = cache
        self._jobs = RunningJobs(cache)
        self._disrupted: dict[object, dict[_Key, set[str]]] = {}
        self._spent: dict[_Key, frozenset[str]] = {}
        for victim in others_victims:
            self.spend(victim)

    def copy(self) -> "Budgets":
        other = copy.copy(self)
        other._spent = dict(self._spent)
        return other

    def covers(self, pod: PodInfo) -> bool:
        return bool(self._disrupted_by(pod))

    def spend(self, victim: PodInfo) -> None:
        for key, uids in self._disrupted_by(victim).items():
            self._spent[key] = self._spent.get(key, frozenset()) | uids

    def refused(self, victims: Iterable[PodInfo]) -> list[PodInfo]:
        """Those that are past a budget, if the victims are evicted in turn."""
        covered = list(filter(self.covers, victims)) if self._cache.budgets else []
        trial, refused = self.copy() if covered else self, []
        for victim in covered:
            if trial._allows(victim):
                trial.spend(victim)
            else:
                refused.append(victim)
        return refused

    def protected(self, victims: Sequence[PodInfo], candidates: Iterable[PodInfo]) -> set[str]:
        """For each budget that the victims exceed, all of its candidates but as many victims as it allows."""
        refused = self.refused(victims)
        if not refused:
            return set()
        exceeded = {key for victim in refused for key in self._disrupted_by(victim)}
        allowed = {victim.uid for victim in victims if self.covers(victim)} - {victim.uid for victim in refused}
        return {pod.uid for pod in candidates if not exceeded.isdisjoint(self._disrupted_by(pod))} - allowed

    def _allows(self, victim: PodInfo) -> bool:
        return all(
            len(uids.union(self._spent.get((namespace, name), ())))
            <= self._cache.budgets[namespace][name].status.disruptions_allowed
            for (namespace, name), uids in self._disrupted_by(victim).items()
        )

    def _disrupted_by(self, victim: PodInfo) -> dict[_Key, set[str]]:
        """The pods that stop with the victim, by budget."""
        if victim.terminating or victim.namespace not in self._cache.budgets:
            return {}
        job = victim.job if restarts_job(victim) else None
        unit = job or victim.uid
        if unit not in self._disrupted:
            found = self._disrupted[unit] = {}
            for pod in self._jobs.pods(job) if job else [victim]:
                for budget in budgets_of(self._cache, pod):
                    found.setdefault((pod.namespace, budget.metadata.name), set()).add(pod.uid)
        return self._disrupted[unit]
