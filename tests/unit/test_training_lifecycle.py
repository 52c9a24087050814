"""When a job restarts or ends, from manifests and pods as the API server would hold them."""

import copy
import random
from datetime import UTC, datetime

import pytest

from tests.builders import deployment, indexed_job, plain_job, pod, stateful_set
from tests.training_support import DeniedError, Namespace, is_gated, pods_of
from webhook.admission.mutate import mutate
from webhook.model import keys
from webhook.model.job_status import JobStatus, read_status, written_status
from webhook.model.meta import Meta, typed
from webhook.model.pods import Pod
from webhook.model.workloads import CONTROLLERS, Controller
from webhook.training.lifecycle import EXIT_SECONDS, steps_for
from webhook.training.observed import ObservedJob, holders
from webhook.training.restarts import where_to_look
from webhook.training.tasks import task_of

NOW = 1_900_000_000
RESTARTS = {"job": "j", "restart": "job"}
ROLES = {"job": "j", "roles": "chief,worker,ps"}


def stamp(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


class Job:
    """One job that has started. `step` writes what the webhook would, and a test plays the rest of the cluster."""

    def __init__(self, *manifests):
        self.namespace, self.now, self.down = Namespace(*manifests), NOW, set()
        self.workloads, self.pods, self.serial = {}, {}, 0
        for made in copy.deepcopy(manifests):
            self.add(made, created=NOW - 100)
        self.settle()

    def add(self, made, created):
        name = made["metadata"]["name"]
        made["metadata"] |= {"namespace": "ml", "uid": name, "creationTimestamp": stamp(created), "annotations": {}}
        self.workloads[name] = made | {"status": {"conditions": []}}

    def observed(self):
        run = [CONTROLLERS[made["kind"]](typed(made, Controller)) for made in self.workloads.values()]
        return ObservedJob(
            run, [task_of(typed(made, Pod)) for made in self.pods.values()], self.down.__contains__, self.now
        )

    @property
    def status(self):
        return self.observed().status

    def step(self, job=None, happens=lambda: True):
        """`job` may be out of date, and each write may not happen."""
        job = job or self.observed()
        steps = steps_for(job)
        for workload in holders(job.run)[:1] if steps.is_new else steps.copy_to:
            self._store(workload, steps.status, happens)
        for task in steps.untrack:
            if not happens():
                return steps
            self.pods.get(task.uid, {"metadata": {}})["metadata"]["finalizers"] = []
        for task in steps.stop:
            if task.uid in self.pods and happens():
                self.delete(self.pods[task.uid])
        for task in steps.force:
            self.pods.pop(task.uid, None)
        for task in () if steps.hold else job.tasks:
            if task.gated and task.uid in self.pods and is_gated(made := self.pods[task.uid]) and happens():
                made["spec"] |= {"schedulingGates": [], "nodeName": f"node-{task.uid}"}
                made["status"]["phase"] = "Running"
                if job.members[task.owner].has_attempts:
                    made["metadata"]["annotations"][keys.ATTEMPT] = str(job.status.attempt)
        return steps

    def _store(self, workload, status, happens):
        meta = self.workloads[workload.ref.name]["metadata"]
        if read_status(typed(meta, Meta)) == workload.status and happens():
            meta["annotations"][keys.JOB_STATUS] = written_status(status, workload.uid)

    def make_pods(self):
        for name, made in self.workloads.items():
            kept = [each for each in self.of(name) if made["kind"] != "Job" or _is_active(each)]
            taken = {each["spec"].get("hostname") for each in kept}
            for new in () if made["status"]["conditions"] else map(self.namespace.admit, pods_of(made)):
                if new["spec"].get("hostname") not in taken:
                    self.serial += 1
                    meta, uid = new["metadata"], str(self.serial)
                    meta |= {"namespace": "ml", "uid": uid, "creationTimestamp": stamp(self.now)}
                    meta.setdefault("name", f"{meta.get('generateName')}{uid}")
                    meta["finalizers"] = [keys.JOB_TRACKING] if made["kind"] == "Job" else []
                    self.pods[uid] = new | {"status": {"phase": "Pending" if is_gated(new) else "Running"}}

    def reap(self):
        for uid, made in list(self.pods.items()):
            if "deletionTimestamp" in made["metadata"] and made["spec"].get("nodeName") not in self.down:
                del self.pods[uid]

    def settle(self):
        for _ in range(8):
            self.make_pods()
            steps = self.step()
            self.reap()
        return steps

    def of(self, name):
        return [made for made in self.pods.values() if made["metadata"]["labels"]["app"] == name]

    def running(self, name="j"):
        return [made for made in self.of(name) if made["status"]["phase"] == "Running" and _is_active(made)]

    def delete(self, made):
        made["metadata"] |= {"deletionTimestamp": stamp(self.now + 30), "deletionGracePeriodSeconds": 30}

    def exit(self, made, code=1, container="main", phase=None):
        ended = {"terminated": {"exitCode": code, "message": "the log", "finishedAt": stamp(self.now)}}
        made["status"]["containerStatuses"] = [{"name": container, "state": ended}]
        if made["spec"].get("restartPolicy") == "Never":
            made["status"]["phase"] = phase or ("Failed" if code else "Succeeded")

    def conclude(self, name, kind):
        self.workloads[name]["status"]["conditions"] = [
            {"type": kind, "status": "True", "lastTransitionTime": stamp(self.now)}
        ]


def _is_active(made):
    return made["status"]["phase"] != "Failed" and "deletionTimestamp" not in made["metadata"]


def attempts(job, name="j"):
    return [int(made["metadata"]["annotations"][keys.ATTEMPT]) for made in job.running(name)]


def evict(job, made):
    made["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]
    job.exit(made, 137)


EVENTS = {
    "a crash": (lambda job, pods: job.exit(pods[1]), 1, "Task worker 1 (pod j-1"),
    "a cascade": (lambda job, pods: [job.exit(made) for made in pods], 1, "exited with code 1"),
    "a deletion": (lambda job, pods: job.delete(pods[0]), 0, "was deleted"),
    "a pod that is gone": (lambda job, pods: job.pods.pop(pods[0]["metadata"]["uid"]), 0, "is gone"),
    "an eviction by the kubelet": (lambda job, pods: evict(job, pods[0]), 0, "TerminationByKubelet"),
    "a drain that crashes the peers": (lambda job, pods: (job.delete(pods[0]), job.exit(pods[1])), 0, "was deleted"),
}


@pytest.mark.parametrize("kind", [indexed_job, stateful_set])
@pytest.mark.parametrize(("happen", "counted", "cause"), EVENTS.values(), ids=EVENTS)
def test_what_ends_an_attempt_and_what_is_counted(kind, happen, counted, cause):
    job = Job(kind("j", 3, **RESTARTS))
    assert attempts(job) == [0, 0, 0]
    happen(job, job.running())
    job.settle()

    assert attempts(job) == [1, 1, 1]
    assert job.status.restarts == counted
    assert cause in job.status.cause


def test_a_sidecar_and_an_evaluator_restart_nothing():
    common = RESTARTS | {"roles": "worker,evaluator"}
    workers = stateful_set("j", 2, containers="main", **common)
    workers["spec"]["template"]["spec"]["containers"].append({"name": "logs", "image": "pause"})
    job = Job(workers, plain_job("e", role="evaluator", **common))
    job.exit(job.running()[0], container="logs")
    job.exit(job.running("e")[0])
    job.settle()
    assert attempts(job) == [0, 0]

    [evaluator] = job.running("e")
    job.exit(job.running()[0])
    job.settle()
    assert (attempts(job), job.running("e")) == ([1, 1], [evaluator])


def test_a_pod_whose_container_has_crashed_is_left_to_fail_by_itself():
    job = Job(indexed_job("j", 2, **RESTARTS))
    crashed = job.running()[0]
    job.exit(crashed, phase="Running")
    assert "Waiting for pod j-0" in job.settle().hold.message
    assert "deletionTimestamp" not in crashed["metadata"]


@pytest.mark.parametrize(
    ("kind", "policy", "kept", "advice"),
    [
        (indexed_job, "File", "", "kubectl logs -n ml j-0-1 -c main"),
        (stateful_set, "File", "", "set terminationMessagePolicy: FallbackToLogsOnError"),
        (stateful_set, "FallbackToLogsOnError", "the log", "closeknit jobs -n ml j"),
    ],
)
def test_a_crashs_log_is_kept_only_if_the_template_asks(kind, policy, kept, advice):
    made = kind("j", 2, **RESTARTS)
    made["spec"]["template"]["spec"]["containers"][0]["terminationMessagePolicy"] = policy
    job = Job(made)
    crashed = job.running()[0]
    job.exit(crashed)
    assert advice in where_to_look(job.observed())

    job.settle()

    assert (job.status.restarts, job.status.log) == (1, kept)
    assert crashed["spec"]["containers"][0]["terminationMessagePolicy"] == policy


def test_scaling_restarts_the_job_so_that_all_tasks_see_the_new_cluster():
    job = Job(stateful_set("j", 2, **RESTARTS))
    job.workloads["j"]["spec"]["replicas"] = 3
    job.namespace.store(job.workloads["j"])
    job.settle()
    assert (attempts(job), job.status.restarts) == ([1, 1, 1], 0)


@pytest.mark.parametrize(
    ("kind", "given", "survived"), [(indexed_job, {}, 3), (indexed_job, {"max_restarts": 0}, 0), (stateful_set, {}, 9)]
)
def test_how_many_crashes_are_survived(kind, given, survived):
    job = Job(kind("j", 2, **RESTARTS | given))
    for crash in range(9):
        job.now += 1000
        job.exit(job.running()[0])
        if job.settle().status.ending:
            break
        assert attempts(job) == [crash + 1] * 2
    assert job.status.restarts == min(9, survived + 1)
    assert bool(job.running()) == (survived == 9)


def test_a_lost_node_is_not_counted_even_as_the_last_crash():
    job = Job(indexed_job("j", 2, max_restarts=0, **RESTARTS))
    lost, peer = job.running()
    job.exit(peer)
    for _ in range(3):  # no kubelet confirms the lost pod's end
        job.make_pods()
        job.step()
    job.down.add(lost["spec"]["nodeName"])
    assert job.settle().hold, "the pod may be running until its grace period is over"

    job.now += 30
    job.settle()
    assert (attempts(job), job.status.restarts, job.status.ending) == ([1, 1], 0, None)


def test_a_job_that_cannot_grow_goes_on_as_it_is():
    job = Job(stateful_set("j", 2, **RESTARTS))
    job.workloads["j"]["spec"]["replicas"] = 3
    assert not job.step().has_writes

    del job.pods[job.running()[0]["metadata"]["uid"]]
    assert job.step().status.cause == "A pod of StatefulSet j is gone."


@pytest.mark.parametrize(("peer_crashes", "expected"), [(False, [0, 0]), (True, [1, 1, 1])])
def test_once_a_task_has_finished_a_lost_one_is_replaced_alone(peer_crashes, expected):
    job = Job(indexed_job("j", 3, **RESTARTS))
    done, lost, peer = job.running()
    job.exit(done, 0)
    job.delete(lost)
    if peer_crashes:
        job.exit(peer)
    job.step()
    if peer_crashes:  # its Job had yet to count it
        del job.pods[done["metadata"]["uid"]]
    job.settle()
    assert (attempts(job), job.status.restarts, job.status.ending) == (expected, 0, None)


def test_a_pod_that_was_kept_for_its_log_goes_if_the_next_attempt_finds_no_quota():
    job = Job(indexed_job("j", 2, **RESTARTS))
    crashed = job.running()[0]
    job.exit(crashed)
    job.workloads["j"]["metadata"]["annotations"][keys.QUOTA_WAIT] = "Waiting for ResourceQuota q."
    for seconds, is_deleted in ((0, False), (0, False), (59, False), (1, True)):
        job.now += seconds
        job.step()
        assert ("deletionTimestamp" in crashed["metadata"]) == is_deleted
        job.reap()


@pytest.mark.parametrize(
    ("container", "after", "is_deleted"),
    [("main", 5, True), ("logs", 5, False), ("main", -5, False), ("main", 9000, False)],
)
def test_only_a_task_that_crashes_soon_after_its_peers_eviction_is_replaced(container, after, is_deleted):
    job = Job(indexed_job("j", 2, job="j", spec={"restartPolicy": "OnFailure"}))
    survivor = job.running()[0]
    survivor["metadata"]["annotations"][keys.PEER_EVICTED] = str(NOW - after)
    job.exit(survivor, container=container)
    assert bool(job.step().force) == is_deleted


def test_a_chief_that_has_to_complete_several_times_does_not_end_its_job_at_the_first():
    common = {"job": "j", "roles": "chief,worker", "ends_with": "chief"}
    job = Job(plain_job("c", role="chief", extra={"completions": 3}, **common), indexed_job("j", 2, **common))
    job.exit(job.running("c")[0], 0)
    assert job.settle().status.ending is None


def test_a_job_that_keeps_crashing_backs_off():
    job, waits = Job(stateful_set("j", 2, **RESTARTS)), []
    for _ in range(10):
        job.exit(job.running()[0])
        steps = job.settle()
        waits.append(steps.again_at - job.now if steps.hold else 0)
        job.now += waits[-1]
        job.settle()
    assert waits == [0, 0, 0, 10, 20, 40, 80, 160, 300, 300]


def test_a_crash_after_another_task_has_finished_fails_the_job():
    job = Job(indexed_job("j", 3, **RESTARTS))
    done, crashed, _ = job.running()
    job.exit(done, 0)
    job.exit(crashed)
    job.settle()
    assert "after another had finished" in job.status.ending.message
    assert not job.running()


@pytest.mark.parametrize("seed", range(40))
def test_attempts_never_overlap_and_each_crash_is_counted_once(seed):
    """Two replicas act on what they saw a while ago, and any of their writes may be cut short."""
    rng, common = random.Random(seed), RESTARTS | {"roles": "chief,worker", "max_restarts": 99}
    job = Job(plain_job("c", role="chief", **common), rng.choice([indexed_job, stateful_set])("j", 2, **common))
    seen, crashed = [job.observed(), job.observed()], set()
    for _ in range(120):
        job.now += 100
        replica, running = rng.randrange(2), [*job.running(), *job.running("c")]
        current = [made for made in running if made["metadata"]["annotations"][keys.ATTEMPT] == str(job.status.attempt)]
        if rng.random() < 0.15 and (len(current) == 3 or (job.status.attempt in crashed and current)):
            crashed.add(job.status.attempt)
            job.exit(rng.choice(current))
        if rng.random() < 0.5:
            seen[replica] = job.observed()
        rng.choice([job.make_pods, job.reap])()
        job.step(seen[replica], lambda: rng.random() < 0.7)
        started = (made for made in job.pods.values() if made["status"]["phase"] == "Running")
        assert len({made["metadata"]["annotations"][keys.ATTEMPT] for made in started}) <= 1
    job.now += 1000
    job.settle()
    job.now += 1000
    job.settle()
    assert crashed
    assert job.status.restarts == len(crashed)
    assert attempts(job) + attempts(job, "c") == [len(crashed)] * 3


def servers(ends_with="chief", **options):
    common = ROLES | {"ends_with": ends_with} | options
    return Job(
        plain_job("c", role="chief", **common), indexed_job("j", 2, **common), stateful_set("p", 1, role="ps", **common)
    )


@pytest.mark.parametrize(
    ("role", "name", "condition", "succeeded"),
    [
        ("chief", "c", "Complete", True),
        ("chief", "c", "FailureTarget", False),
        ("chief", "j", "Failed", None),
        ("chief", "j", "Complete", None),
        ("worker", "j", "Complete", True),
        ("worker", "c", "Complete", None),
        ("worker", "c", "Failed", False),
    ],
)
def test_what_ends_a_job(role, name, condition, succeeded):
    job = servers(role)
    job.conclude(name, condition)
    ending = job.settle().status.ending
    assert (ending and ending.succeeded) == succeeded


def test_after_a_success_the_others_get_a_moment_to_exit_and_their_crashes_restart_nothing():
    job = servers(restart="job")
    job.exit(job.running("c")[0], 0)
    job.exit(job.running("j")[0])
    steps = job.settle()
    assert (steps.status.ending.succeeded, steps.status.restarts, steps.end) == (True, 0, [])
    assert job.running("p")

    job.now += EXIT_SECONDS
    assert {workload.ref.name for workload in job.settle().end} == {"c", "j", "p"}
    assert not job.running("p") + job.running("j")


def test_a_job_that_is_created_after_the_end_is_left_to_run():
    job = servers()
    job.conclude("c", "Complete")
    assert job.settle().status.ending
    job.add(job.workloads.pop("j"), created=job.now + 5)
    job.now += 60
    assert job.settle().status.ending is None
    assert len(job.running("j")) == 2


@pytest.mark.parametrize(
    "text", ["", "[]", "{", '{"attempt": -1}', '{"attempt": 1e99}', "[" * 99999, '{"uid": "other"}']
)
def test_a_status_that_is_damaged_or_another_workloads_is_ignored(text):
    assert read_status(Meta(uid="u", annotations={keys.JOB_STATUS: text})) is None
    assert read_status(Meta(uid="u", annotations={keys.JOB_STATUS: written_status(JobStatus(1), "u")})).serial == 1


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (indexed_job("j", 2, job="j", restart="all"), "expected job or task"),
        (indexed_job("j", 2, job="j", max_restarts=2), "no effect without closeknit.io/restart: job"),
        (indexed_job("j", 2, max_restarts="-1", **RESTARTS), "a whole number"),
        (indexed_job("j", 2, restart="job"), "no effect without the label"),
        (indexed_job("j", 2, job="j", ends_with="chief"), "one of the job's roles: worker"),
        (indexed_job("j", 2, job="j", ends_with="boss"), "chief, worker, ps or evaluator"),
        (deployment("c", role="chief", ends_with="chief", **ROLES), "never finishes"),
        (indexed_job("j", 2, spec={"nodeName": "n"}, **RESTARTS), "use a nodeSelector"),
    ],
)
def test_what_is_refused_at_apply(manifest, cause):
    with pytest.raises(DeniedError, match=cause):
        Namespace(manifest)


def test_a_bare_pod_cannot_be_restarted():
    with pytest.raises(DeniedError, match="needs a controller"):
        Namespace().admit(pod("p", roles="worker=1", **RESTARTS))


LATE = {"name": "main", "state": {"terminated": {"exitCode": 1, "finishedAt": stamp(NOW + 9000)}}}
FAIL_JOB = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}]}


@pytest.mark.parametrize(
    ("extra", "given", "warning"),
    [
        ({}, {}, None),
        ({"backoffLimit": 0}, {}, "backoffLimit (0) is below closeknit.io/max-restarts (3)"),
        ({"backoffLimit": 7}, {"max_restarts": 10}, "backoffLimit (7) is below closeknit.io/max-restarts (10)"),
        ({}, {"max_restarts": 10}, None),
        ({"backoffLimitPerIndex": 10}, {"max_restarts": 10}, None),
        ({"podFailurePolicy": FAIL_JOB}, {}, "podFailurePolicy"),
    ],
)
def test_the_jobs_own_limits_are_warned_of(extra, given, warning):
    warnings = Namespace().apply(indexed_job("j", 2, extra=extra, **RESTARTS | given))
    assert [warning in text for text in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("extra", "given", "limit"),
    [
        ({}, {"restart": "job"}, 2**31 - 1),
        ({}, {"framework": "pytorch"}, 2**31 - 1),
        ({"backoffLimit": 2}, {"restart": "job"}, 2),
        ({"backoffLimitPerIndex": 1}, {"restart": "job"}, 6),
        ({}, {"framework": "pytorch", "restart": "task"}, 6),
        ({}, {"restart": "job", "role": "evaluator", "roles": "worker,evaluator"}, 6),
        ({}, {"restart": "misspelt"}, 6),
    ],
)
def test_only_the_default_backoff_limit_of_a_job_that_restarts_is_lifted(extra, given, limit):
    made = indexed_job("j", 1, job="j", extra={"backoffLimit": 6} | extra, **given)
    assert Namespace().admit(made)["spec"]["backoffLimit"] == limit


def test_workloads_have_to_agree():
    namespace = Namespace(plain_job("c", role="chief", restart="job", **ROLES))
    assert "disagree on closeknit.io/restart" in namespace.apply(indexed_job("j", 2, **ROLES))[0]


def test_a_task_never_restarts_in_place_where_its_job_would_count_that():
    made = indexed_job("j", 2, spec={"restartPolicy": "OnFailure"}, **RESTARTS)
    first, _ = Namespace(made).pods(made)
    assert (first["spec"]["restartPolicy"], is_gated(first)) == ("Never", True)


@pytest.mark.parametrize(
    ("key", "status", "is_excused"),
    [
        (keys.ATTEMPT, {"phase": "Failed"}, True),
        (keys.ATTEMPT, {"phase": "Succeeded"}, False),
        (keys.ATTEMPT, {"phase": "Running"}, False),
        (keys.ATTEMPT, {"phase": "Running", "conditions": [{"type": "DisruptionTarget", "status": "True"}]}, True),
        (keys.PEER_EVICTED, {"phase": "Failed"}, True),
        (
            keys.PEER_EVICTED,
            {"phase": "Running", "conditions": [{"type": "DisruptionTarget", "status": "True"}]},
            False,
        ),
        (keys.PEER_EVICTED, {"phase": "Failed", "containerStatuses": [LATE]}, False),
        ("other", {"phase": "Failed"}, False),
    ],
)
def test_which_failures_a_job_does_not_get_to_count(key, status, is_excused):
    ended = {"name": "main", "state": {"terminated": {"exitCode": 1, "finishedAt": stamp(NOW)}}}
    made = pod("p", job="j", annotations={key: str(NOW)}) | {"status": {"containerStatuses": [ended]} | status}
    made["metadata"]["finalizers"] = [keys.JOB_TRACKING, "example.com/other"]
    assert ("patch" in Namespace().review(mutate, made, operation="UPDATE", subResource="status")) == is_excused
    left = Namespace().admit(made, operation="UPDATE", subResource="status")["metadata"]["finalizers"]
    assert left == made["metadata"]["finalizers"][is_excused:]
