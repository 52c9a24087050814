"""The cluster as the watch of pods has shown it, and what the soak has done to it. Times are monotonic."""

from collections import Counter, defaultdict

from tests.soak.pods import in_thousandths
from tests.soak.topology import NODES

# Two watches, or two schedulers, may be this many seconds apart.
LAG = 3.0
# After a scheduler is killed: its restart, kube-scheduler's Lease, and its backoff.
OUTAGE = 30.0


class State:
    def __init__(self):
        self.pods = {}
        self.bindings = []  # (time, pod)
        self.departures = []  # (time, the last active version of a pod that had a node)
        self.withdrawals = []  # the same for a pod that had none
        self._on_node = defaultdict(dict)
        self._of_job = defaultdict(dict)

        self.closed_at = {}  # by node, while it is cordoned, unreachable or deleted
        self.ended_at = {}  # by job or app, once the soak has begun to delete it
        self.crashes = Counter()  # by job
        self.drained = set()  # the UIDs of the pods that the soak has evicted
        self.faults_at = []  # of nodes and schedulers
        self.scheduler_killed_at = float("-inf")

    def update(self, now, uid, new):
        """Takes in a pod's new version, or None if it is gone. Returns the version before."""
        old = self.pods.pop(uid, None)
        if old:
            self._on_node[old.node].pop(uid, None)
            self._of_job[old.job].pop(uid, None)
            if old.active and not (new and new.active):
                ended = self.departures if old.node else self.withdrawals
                ended.append((now, old))
        if new:
            self.pods[uid] = new
            if new.job and new.active:
                self._of_job[new.job][uid] = new
            if new.node and not new.finished:
                self._on_node[new.node][uid] = new
        return old

    def jobs(self):
        """The active pods of each job that has some, and that the soak has not ended."""
        return {job: list(pods.values()) for job, pods in self._of_job.items() if pods and job not in self.ended_at}

    def members(self, job):
        return list(self._of_job[job].values())

    def running(self):
        """Users' active pods that have a node, in order of name."""
        found = [pod for pod in self.pods.values() if pod.active and pod.node and not pod.component]
        return sorted(found, key=str)

    def pending(self):
        return [pod for pod in self.pods.values() if pod.active and not pod.node and not pod.component]

    def on_node(self, name):
        return list(self._on_node[name].values())

    def free(self, name):
        free = in_thousandths(NODES[name]["status"]["allocatable"])
        for pod in self.on_node(name):
            free.subtract(pod.requests)
            free["pods"] -= 1000
        return free

    def had_fault(self, since, until):
        return any(since < at < until for at in self.faults_at)

    def was_ended(self, job_or_app, since, until):
        return job_or_app in self.ended_at and since < self.ended_at[job_or_app] < until
