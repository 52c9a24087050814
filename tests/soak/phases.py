"""The four phases of a run: churn, rest, drain and clean-up."""

import time
from collections import Counter
from random import Random

from tests.soak.actions import Actions
from tests.soak.apps import Apps
from tests.soak.checks import at_rest, leftovers
from tests.soak.faults import Faults
from tests.soak.jobs import Jobs
from tests.soak.observer import Observer
from tests.soak.state import State

# All in seconds.
_STEP = 0.5
_SETTLED_FOR = 10
_LONGEST_REST = 120  # a restarted extender may take 75 s to take an old plan back
_LONGEST_DRAIN = 180
_LONGEST_CLEAN_UP = 150  # a lost pod's room is kept for 120 s


class Soak:
    def __init__(self, cluster, report, seed, most_jobs, mode):
        self._cluster, self._report, self._seed = cluster, report, seed
        self._state = state = State()
        self._actions = actions = Actions(cluster.api, report)
        self._observer = Observer(cluster.api, state, report, mode)
        self._jobs = Jobs(cluster, state, report, actions, self._random("jobs"), most_jobs)
        self._apps = Apps(state, report, actions, self._random("apps"))
        self._faults = Faults(cluster, state, report, actions, self._random("faults"))

    def run(self, duration, with_faults, status_port):
        self._churn(duration, with_faults)
        self._rest()
        self._drain()
        self._clean_up(status_port)
        self._observer.finish()
        leftovers.check_logs(self._cluster, self._report)
        if not self._report.counts["jobs started"]:
            self._report.violation("idle", None, "no job started, so the run shows nothing")

    def _churn(self, duration, with_faults):
        self._report.show(f"Churn for {duration} s")
        mean_intervals = {
            self._jobs.add: 2,
            self._jobs.cancel_one: 30,
            self._apps.add_plain: 4,
            self._apps.add_delay_bound: 6,
            self._apps.add_pinned: 8,
            self._faults.break_pod: 6,
            self._faults.crash_attempt: 10,
        }
        if with_faults:
            mean_intervals |= {self._faults.break_node: 12, self._faults.kill_server: 12}
        rng = self._random("churn")
        for _ in self._steps(duration):
            for action, interval in mean_intervals.items():
                if rng.random() < _STEP / interval:
                    self._actions.now(action)
            self._jobs.end_whole()
            self._apps.end_expired()

    def _rest(self):
        self._report.show("Rest: every node is back, and nothing that fits may wait")
        self._actions.run_all()
        last_unsettled, last_unsettled_at = {}, time.monotonic()
        for now in self._steps(_LONGEST_REST):
            if unsettled := at_rest.unsettled(self._state):
                last_unsettled, last_unsettled_at = unsettled, now
            elif now > last_unsettled_at + _SETTLED_FOR:
                return
        for (rule, subject), text in last_unsettled.items():
            self._report.violation(rule, subject, text)

    def _drain(self):
        self._report.show(f"Drain: each of {len(self._jobs.present)} jobs must start, as those before it end")
        self._apps.end_all("plain")
        for _ in self._steps(_LONGEST_DRAIN):
            self._jobs.end_whole(early=True)
            self._jobs.end_backing_off()
            if not self._jobs.present:
                return
        for key, job in list(self._jobs.present.items()):
            pods = Counter("bound" if pod.node else pod.says("Planned") for pod in self._state.members(key))
            self._report.violation("never-whole", key, f"{key} has {job.tasks} tasks, and these pods: {dict(pods)}")
            self._jobs.end(key, succeed=False)

    def _clean_up(self, status_port):
        self._report.show("Clean-up: every workload is deleted, and nothing may be left")
        self._actions.run_all()
        self._apps.end_all()
        for _ in self._steps(_LONGEST_CLEAN_UP):
            if not (left := leftovers.find(self._cluster, status_port)):
                return
        self._report.violation("leak", None, ", ".join(left[:20]))

    def _steps(self, seconds):
        """Yields the time after each step, in which the checks have seen what happened and due actions have run."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._actions.run_due()
            self._observer.observe(_STEP)
            self._jobs.note_starts()
            self._jobs.note_endings()
            yield time.monotonic()

    def _random(self, purpose):
        """One generator for each purpose, so that the cluster's timing shifts as few choices as it can."""
        return Random(f"{purpose} {self._seed}")
