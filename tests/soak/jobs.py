"""Training jobs of random shapes, which arrive, run for a while once they are whole, and end."""

import time
from dataclasses import dataclass
from itertools import count

from tests.builders import indexed_job, plain_job, stateful_set
from tests.soak.checks import lifecycle
from tests.soak.installation import NAMESPACES
from tests.soak.pods import PREFIX, TASKS
from tests.soak.state import LAG

_RULES = ({}, {}, {"within": "rack"}, {"within": "rack"}, {"within": "block"}, {"max_delay": "peers=0.5ms"})
_PRIORITY_CLASSES = ("", "", "", "", "mid", "high")
_FORMS = ("Job", "Job", "StatefulSet", "StatefulSet", "OrderedReady", "roles", "roles")
_PATIENT = {"backoffLimit": 1000}
_RESTARTS = ({}, {}, {"restart": "job", "max_restarts": 1000})
_LONGEST_ENDING = 90  # with time for killed webhooks to come back


@dataclass
class Job:
    manifests: list
    tasks: int
    lifetime: float
    ends_with_chief: bool
    started_at: float | None = None


class Jobs:
    def __init__(self, cluster, state, report, actions, rng, most):
        self._cluster, self._state, self._report, self._actions = cluster, state, report, actions
        self._rng, self._most = rng, most
        self._serials = count(1)
        self.present = {}  # by (namespace, name)
        self._ending = {}  # the jobs whose chief has finished, which closeknit has to stop

    def add(self):
        if len(self.present) >= self._most:
            return
        namespace, name = self._rng.choice(NAMESPACES), f"j{next(self._serials)}"
        job = self.present[namespace, name] = _random_job(self._rng, name)
        self._report.counts["jobs"] += 1
        template = job.manifests[0]["spec"]["template"]
        self._report.log(f"job {namespace}/{name}, {job.tasks} tasks, {template['metadata']['annotations']}")
        for position, manifest in enumerate(job.manifests):
            self._actions.after(position * self._rng.uniform(0, 3), self._actions.create, namespace, manifest)

    def cancel_one(self):
        if self.present:
            self.end(self._rng.choice(sorted(self.present)), succeed=False)

    def note_starts(self):
        for key, job in self.present.items():
            if job.started_at is None and self._is_whole(key):
                job.started_at = time.monotonic()
                self._report.counts["jobs started"] += 1

    def note_endings(self):
        for key in list(self._ending):
            bound = [pod for pod in self._state.members(key) if pod.node]
            if bound and time.monotonic() < self._state.ended_at[key] + _LONGEST_ENDING:
                continue
            if bound:
                self._report.violation("never-ended", key, f"{key} still has {bound[0]} after its chief has finished")
            self._report.counts["jobs ended by their chief"] += 1
            self._delete(key[0], self._ending.pop(key))

    def end_whole(self, early=False):
        """Ends the whole jobs that have had their time. With `early`, all of them have."""
        for key, job in list(self.present.items()):
            if job.started_at is None or not self._is_whole(key):
                continue
            if early or time.monotonic() > job.started_at + job.lifetime:
                self.end(key, succeed=self._rng.random() < 0.6)

    def end_backing_off(self):
        """After failures, the Job controller waits up to six minutes to make new pods. That is not closeknit's wait."""
        failed = {pod.app for _, pod in self._state.departures if pod.owner_kind == "Job"}
        for key, job in list(self.present.items()):
            for manifest in job.manifests:
                app = (key[0], manifest["metadata"]["name"])
                pods = [pod for pod in self._state.members(key) if pod.app == app]
                if app in failed and len(pods) < manifest["spec"].get("parallelism", 1):
                    self._report.counts["jobs ended in backoff"] += 1
                    self.end(key, succeed=False)
                    break

    def end(self, key, succeed):
        self._report.log(f"end job {key}, {'finished' if succeed else 'deleted'}")
        self._state.ended_at[key] = time.monotonic()
        job = self.present.pop(key)
        manifests, api = job.manifests, self._cluster.api
        stored = (api.get(each["kind"], each["metadata"]["name"], key[0]) for each in manifests)
        lifecycle.check_count(key, filter(None, stored), self._state, self._report)
        if not succeed:
            self._delete(key[0], manifests)
            return
        for pod in self._state.members(key):
            if pod.owner_kind == "Job" and (pod.labels.get(PREFIX + "role") == "chief" or not job.ends_with_chief):
                self._actions.now(self._cluster.finish_pod, pod.namespace, pod.name)
        # A restart that was already on its way takes the chief's success with it.
        if job.ends_with_chief and time.monotonic() > self._last_departure(key) + LAG:
            self._ending[key] = manifests
        else:
            self._actions.after(2, self._delete, key[0], manifests)

    def _last_departure(self, key):
        return max((at for at, pod in self._state.departures if pod.job == key), default=float("-inf"))

    def _delete(self, namespace, manifests):
        for manifest in manifests:
            self._actions.delete(namespace, manifest)

    def _is_whole(self, key):
        return sum(bool(pod.node) for pod in self._state.members(key)) == self.present[key].tasks


def _random_job(rng, name):
    rule, form = rng.choice(_RULES), rng.choice(_FORMS)
    workers = rng.choice((2, 3, 4, 6, 8, 12, 16))
    if rule.get("within") == "rack":
        workers = rng.randint(2, 6)
    servers = rng.randint(1, 2)
    tasks = workers + servers + 1 if form == "roles" else workers
    priority = {"priorityClassName": rng.choice(_PRIORITY_CLASSES)}
    shared = {"job": name, "labels": {TASKS: str(tasks)}, "spec": priority, **rule, **rng.choice(_RESTARTS)}
    if form == "roles" and rng.random() < 0.5:
        shared["ends_with"] = "chief"
    worker = {"gpus": rng.choice((1, 2, 4, 4, 4)), "cpu": rng.choice(("500m", "1", "2")), **shared}

    if form == "Job":
        manifests = [indexed_job(name, workers, extra=_PATIENT, **worker)]
    elif form == "StatefulSet":
        manifests = [stateful_set(name, workers, **worker)]
    elif form == "OrderedReady":
        manifests = [stateful_set(name, workers, extra={"podManagementPolicy": form}, **worker)]
    else:
        roles = "chief,worker,ps"
        manifests = [
            plain_job(f"{name}-c", role="chief", roles=roles, cpu=1, extra=_PATIENT, **shared),
            stateful_set(f"{name}-p", servers, role="ps", roles=roles, cpu=2, memory="8Gi", **shared),
            indexed_job(f"{name}-w", workers, role="worker", roles=roles, extra=_PATIENT, **worker),
        ]
        rng.shuffle(manifests)
    return Job(manifests, tasks, lifetime=rng.uniform(15, 60), ends_with_chief="ends_with" in shared)
