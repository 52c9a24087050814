"""How much work is stopped by evicting pods. A job that loses one task stops all its tasks."""

import functools
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable

from webhook.model.resources import Resources, gpus
from webhook.model.workloads import DAEMON_SET, JobKey
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache

# Work is counted in millicores, at about the ratios of the clouds' prices.
_PER_ACCELERATOR = 64_000
_BYTES_PER_MILLICORE = 8 * 2**30 // 1000
_PER_POD = 100  # a pod that requests nothing still does something
# Other extended resources, such as network devices or a GPU's memory, come in amounts that say nothing about work.
_ACCELERATOR = re.compile(r".+/(gpu|tpu|gaudi|neuron|neurondevice|i915|xe|mig-.+|gpu\.shared)")

_JOB_BITS = 16  # a cost's lowest digit counts jobs, so that of equal work, lone pods go before a job
_TIER_BITS = 64

Unit = str  # what stops as one: a job, or any other pod by its UID


def is_daemon(pod: PodInfo) -> bool:
    return pod.controller == DAEMON_SET and not pod.terminating


def is_task(pod: PodInfo) -> bool:
    """Whether its job cannot go on without it."""
    return pod.scheduling is not None and pod.scheduling.intent.all_or_nothing and pod.job is not None


def work_of(request: Resources) -> int:
    accelerators = sum(amount for resource, amount in request.items() if _is_accelerator(resource)) or gpus(request)
    memory = request.get("memory", 0) // _BYTES_PER_MILLICORE
    return _PER_POD + request.get("cpu", 0) + memory + accelerators * _PER_ACCELERATOR


@functools.lru_cache(maxsize=256)
def _is_accelerator(resource: str) -> bool:
    return _ACCELERATOR.fullmatch(resource) is not None


class RunningJobs:
    """Each job's bound pods that are not terminating. A namespace is read when it is first asked about."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._by_namespace: dict[str, dict[JobKey, list[PodInfo]]] = {}

    def pods(self, job: JobKey) -> list[PodInfo]:
        if job.namespace not in self._by_namespace:
            jobs = self._by_namespace[job.namespace] = {}
            for pod in self._cache.bound_in(job.namespace).values():
                if pod.scheduling and not pod.terminating and (key := pod.job):
                    jobs.setdefault(key, []).append(pod)
        return self._by_namespace[job.namespace].get(job, [])


class Costs:
    """What each of some pods would cost as a victim. A cost is one number, so that costs can be added.

    Any work at one priority outweighs all work at lower ones, and a DaemonSet's pod outweighs every other.
    """

    def __init__(self, cache: ClusterCache, pods: Iterable[PodInfo], is_broken: Callable[[JobKey], bool]) -> None:
        self._jobs = RunningJobs(cache)
        self._is_broken = is_broken
        self._work: dict[int, int] = {}  # by the identity of a request, which replicas share
        pods = list(pods)
        self._tiers = sorted({pod.priority for pod in pods})
        self.unit: dict[str, Unit] = {}  # by UID
        self.of_unit: dict[Unit, int] = {}
        for pod in pods:
            if pod.uid in self.unit:
                continue
            if is_task(pod) and not pod.terminating and (job := pod.job):
                self._add_job(job)
            else:
                self.unit[pod.uid], self.of_unit[pod.uid] = pod.uid, self._of_pod(pod)

    def of(self, victims: Iterable[PodInfo]) -> int:
        return sum(self.of_unit[unit] for unit in {self.unit[victim.uid] for victim in victims})

    def _add_job(self, job: JobKey) -> None:
        pods = self._jobs.pods(job)
        tasks = [pod for pod in pods if pod.spec.intent.all_or_nothing]
        work = 0 if self._is_broken(job) else sum(map(self._work_of, pods))
        tier = bisect_left(self._tiers, max(pod.priority for pod in tasks))
        unit = f"job {len(self.of_unit)}"
        self.unit.update((pod.uid, unit) for pod in tasks)
        self.of_unit[unit] = ((work << _JOB_BITS) + 1) << (_TIER_BITS * tier)

    def _of_pod(self, pod: PodInfo) -> int:
        if pod.terminating:
            return 0
        tier = bisect_left(self._tiers, pod.priority) + (len(self._tiers) + 1 if is_daemon(pod) else 0)
        return self._work_of(pod) << (_JOB_BITS + _TIER_BITS * tier)

    def _work_of(self, pod: PodInfo) -> int:
        if id(pod.request) not in self._work:
            self._work[id(pod.request)] = work_of(pod.request)
        return self._work[id(pod.request)]
