"""What `kubectl apply` is told."""

import time

import pytest

from tests.builders import deployment, indexed_job, plain_job, pod, stateful_set
from tests.training_support import DeniedError, Namespace, cron_job, job_set, jobs_of

PAIR = {"job": "j", "roles": "chief,worker"}
NEAR = {"max_delay": "node/edge-1=10ms"}
RECREATE = {"strategy": {"type": "Recreate"}}


def workers(size=2, name="w", **options):
    return stateful_set(name, size, **{"job": "j"} | options)


def chief(name="c", **options):
    return deployment(name, role="chief", extra=RECREATE, **PAIR | options)


def wrapped(manifest, **meta):
    return manifest | {"metadata": manifest["metadata"] | meta}


def setting(name, value):
    return {"env": [{"name": name, "value": value}]}


# The last manifest of each is the one refused.
REFUSED = [
    ([workers(role="boss")], "closeknit.io/role: 'boss' is not valid: expected chief, worker, ps or evaluator"),
    ([workers(container=setting("POD_TASK", "boss"))], "POD_TASK: 'boss' is not valid: expected chief, worker"),
    ([workers(job="a b")], "closeknit.io/job: 'a b' is not valid: expected a name"),
    ([workers(job="", roles="chief,worker")], "a job by itself, but closeknit.io/roles asks for other tasks"),
    ([workers(job="", first_index=2)], "a job by itself, but closeknit.io/first-index asks for other tasks"),
    ([workers(job="j", run=" ")], "closeknit.io/run: ' ' is not valid: expected one line of 1 to 253 characters"),
    ([workers(job="j", run="a\nb")], "closeknit.io/run: 'a\\nb' is not valid"),
    ([workers(job="j", run="r" * 254)], "expected one line of 1 to 253 characters"),
    ([stateful_set("w", 2, run="1")], "closeknit.io/run has no effect without the label closeknit.io/job"),
    ([workers(job="j", labels={"closeknit.io/job-id": "j"})], "closeknit.io/job-id is for closeknit to set"),
    ([workers(job="My_Job")], "closeknit.io/job: 'My_Job' is not valid: expected at most 57 lower-case"),
    ([workers(roles="worker=two")], "closeknit.io/roles: 'worker=two' is not valid: expected roles with optional"),
    ([workers(roles="worker,worker")], "expected worker to be listed once"),
    ([workers(roles="chief=2,worker")], "expected one chief at most"),
    ([workers(roles="chief")], "expected it to list this workload's own role, worker"),
    ([workers(first_index="-1")], "closeknit.io/first-index: '-1' is not valid: expected a whole number"),
    ([workers(first_index=2, roles="worker")], "expected a count, such as worker=2"),
    ([chief(first_index=1)], "closeknit.io/first-index: '1' is not valid: expected 0"),
    ([workers(port=65536)], "closeknit.io/port: '65536' is not valid: expected a port number from 1 to 65535"),
    ([chief(service="svc:2222")], "closeknit.io/service: 'svc:2222' is not valid: expected the name of a Service"),
    ([workers(service="svc")], "closeknit.io/service addresses one task, but StatefulSet w declares 2"),
    ([workers(containers="mian")], "'mian' is not valid: expected one of the template's containers: main"),
    ([workers(within="a rack")], "closeknit.io/within: 'a rack' is not valid: expected region, zone, block, rack"),
    ([workers(all_or_nothing="no")], """closeknit.io/all-or-nothing: 'no' is not valid: expected "true" or "false\""""),
    ([workers(max_delay="peers=5")], "closeknit.io/max-delay: 'peers=5' is not valid: expected <anchor>=<delay>"),
    ([workers(labels={"delay_a": "5ms"}, spec={"schedulerName": "closeknit"})], "delay_a: '5ms' is not valid"),
    ([workers(role="ps")], "StatefulSet w has the role ps, so the job's other tasks are unknown"),
    ([plain_job("one", job="j")], "Job one may be only some of the job's workers"),
    ([deployment("d", max_delay="node/a=2,5ms")], "'node/a=2,5ms' is not valid: expected a decimal point"),
    ([workers(role="ps")], 'an annotation such as closeknit.io/roles: "ps,worker"'),
    ([deployment("d", 3, job="j", roles="worker=3")], "Deployment d runs 3 pods that have no index"),
    ([plain_job("d", job="j", roles="worker=2", extra={"parallelism": 2})], "Job d runs 2 pods that have no index"),
    ([workers(role="chief", **PAIR)], "a job has one chief at most, but StatefulSet w declares 2"),
    ([chief(), chief("d")], "Deployment c and Deployment d are both chiefs"),
    ([chief(), chief("d", roles="chief,ps")], "are both chiefs"),
    ([workers(), workers(name="x")], "StatefulSet w and StatefulSet x have the same closeknit.io/job"),
    ([workers(roles="worker=4"), workers(name="x", roles="worker=4", first_index=1)], "overlap at worker 1"),
    ([workers(**PAIR), chief(spec={"hostname": "w-1"})], "have the same address, w-1.j-tasks.ml.svc"),
    ([workers(5000)], "TF_CONFIG for 5000 tasks is too long for exec"),
    ([workers(5000, **PAIR)], "too long for exec"),
    ([workers() | {"kind": "DaemonSet"}], "a DaemonSet has no fixed size"),
    ([cron_job(indexed_job("w", 2, job="j", role="boss"))], "'boss' is not valid"),
    ([job_set("s", {"c": (2, 1, PAIR | {"role": "chief"})})], "a job has one chief at most"),
    # Keys that are misspelt or misplaced.
    ([workers(annotations={"closeknit.io/rols": "worker"})], "did you mean closeknit.io/roles?"),
    ([workers(labels={"closeknit.io/rol": "worker"})], "did you mean closeknit.io/role?"),
    ([pod("p", labels={"closeknit/job": "j"})], "closeknit/job is not a closeknit key: did you mean closeknit.io/job?"),
    ([workers(annotations={"CloseKnit.io/Port": "1"})], "did you mean closeknit.io/port?"),
    ([workers(annotations={"closeknit.io.within": "rack"})], "did you mean closeknit.io/within?"),
    ([workers(annotations={"closeknit.io/zzz": ""})], "expected closeknit.io/ and one of job, role, roles"),
    ([workers(labels={"closeknit.io/port": "1"})], "closeknit.io/port is an annotation, not a label"),
    ([workers(annotations={"closeknit.io/role": "ps"})], "closeknit.io/role is a label, not an annotation"),
    ([workers(task="worker/0")], "closeknit.io/task is for closeknit to set"),
    ([wrapped(stateful_set("w", 2), labels={"closeknit.io/job": "j"})], "move it to the pod template's metadata"),
    ([wrapped(workers(), annotations={"closeknit.io/within": "rack"})], "has no effect on the workload itself"),
    # Keys that would have no effect.
    ([deployment("d", role="ps")], "closeknit.io/role has no effect without the label closeknit.io/job"),
    ([deployment("d", max_delay="peers=1ms")], "peers has no effect without the label closeknit.io/job"),
    ([deployment("d", backup="true")], "closeknit.io/backup has no effect without a delay bound"),
    ([workers(backup="true", **NEAR)], 'closeknit.io/backup: "true" has no effect on a task of a job'),
    ([workers(backup="true")], 'closeknit.io/backup: "true" has no effect on a task of a job'),
    ([deployment("d", backup="true", **NEAR) | {"kind": "DaemonSet"}], "no controller would replace on another node"),
    ([workers(within="rack", spec={"schedulerName": "volcano"})], "because the pod names the scheduler volcano"),
    ([deployment("d", spec={"nodeName": "n"}, **NEAR)], "closeknit.io/max-delay cannot be enforced"),
]


@pytest.mark.parametrize(("manifests", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_mistake_is_refused_with_its_cause(manifests, message):
    namespace = Namespace(*manifests[:-1])
    with pytest.raises(DeniedError) as denial:
        namespace.apply(manifests[-1])
    assert message in str(denial.value)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (workers(2**31 - 1), "takes at most 10000 in one job"),
        (workers(roles="worker=2000000000"), "more than 10000 tasks"),
        (job_set("s", {"w": (2**31 - 1, 1, {"job": "j"})}), "at most 10000 Jobs"),
        (job_set("s", {"w": (10_000, 10_000, {"job": "j"})}), "takes at most 10000 in one job"),
        (deployment("d", max_delay=",".join(["node/a=1ms"] * 17)), "17 bounds are more than the limit of 16"),
        (deployment("d", max_delay="node/a=1ms," * 20_000), "20000 bounds are more than the limit of 16"),
        (deployment("d", max_delay="node/" + "a-" * 100_000 + "=1ms"), "is not valid"),
        (workers(roles=" " * 200_000 + "x"), "is not valid"),
        (
            deployment("d", labels={f"delay_n{n}": "1" for n in range(17)}, spec={"schedulerName": "closeknit"}),
            "17 delay_ labels are more than the limit of 16",
        ),
    ],
    ids=range(9),
)
def test_what_is_over_a_limit_is_refused_quickly_and_briefly(manifest, message):
    started = time.process_time()
    with pytest.raises(DeniedError, match=message) as denial:
        Namespace().apply(manifest)
    assert time.process_time() - started < 3  # the webhook's timeout; working through any of them would take hours
    assert len(str(denial.value)) < 400


ORDERED = {"extra": {"podManagementPolicy": "OrderedReady"}}
ENTRIES = {"other": (1, 1, {}), "c": (1, 1, PAIR | {"role": "chief"}), "w": (2, 2, PAIR)}


def depending_on(name):
    made = job_set("s", ENTRIES)
    made["spec"]["replicatedJobs"][-1]["dependsOn"] = [{"name": name, "status": "Ready"}]
    return made


WARNED = [
    ([job_set("s", ENTRIES, startupPolicy={"startupPolicyOrder": "InOrder"})], "JobSet entry c cannot start until"),
    ([workers(within="rak")], "'rak' is taken for a node label key: did you mean rack?"),
    ([workers(within="host")], "did you mean node?"),
    ([workers(labels={"delay_a": "5"})], "the label delay_a is ignored: set schedulerName: closeknit"),
    ([depending_on("c")], "remove dependsOn"),
    ([workers(spec={"hostNetwork": True})], "set dnsPolicy: ClusterFirstWithHostNet"),
    ([workers(container={"readinessProbe": {}}, **ORDERED)], "set podManagementPolicy: Parallel"),
    ([indexed_job("w", 4, job="j", extra={"parallelism": 2})], "parallelism (2) is below completions (4)"),
    ([deployment("c", role="chief", **PAIR)], "set strategy.type: Recreate"),
    ([workers(container=setting("TF_CONFIG", "{}"))], "container main sets its own TF_CONFIG, which is kept"),
    ([workers(container=setting("POD_INDEX", "0"))], "sets its own POD_INDEX"),
    ([workers(container=setting("POD_COUNT", "3"))], "sets its own POD_COUNT"),
    ([chief(container=setting("POD_TASK", "master"))], "sets its own POD_TASK"),
    ([chief(), workers(roles="chief,worker,ps")], "new pods will wait: the workloads disagree on closeknit.io/roles"),
    ([workers(3, roles="worker=2")], "new pods will wait: StatefulSet w provides worker 2"),
    ([wrapped(workers(), labels={"closeknit.io/job": "k"})], "'k' on the workload has no effect"),
]


@pytest.mark.parametrize(("manifests", "message"), WARNED, ids=[message for _, message in WARNED])
def test_what_only_may_hang_gets_one_warning(manifests, message):
    (warning,) = Namespace(*manifests[:-1]).apply(manifests[-1])
    assert message in warning


@pytest.mark.parametrize(
    "manifests",
    [
        [workers(**ORDERED)],
        [depending_on("other")],
        [workers(within="pool")],
        [workers(within="example.com/rak")],
        [workers(labels={"delay_a": "5"}, spec={"schedulerName": "closeknit"})],
        [deployment("d", labels={"delay_a": "5"})],
        [workers(**PAIR), chief(container=setting("POD_TASK", "chief"))],
        [workers(container=setting("POD_COUNT", "2"), **PAIR)],
        [chief(container=setting("POD_INDEX", "0"))],
        [workers(container={"env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {}}}]})],
        [workers(job="My_Job", extra={"serviceName": "s"})],
        [workers(), workers(3)],
        [wrapped(workers(), labels={"closeknit.io/job": "j"})],
        [workers(labels={"app.kubernetes.io/part-of": "closeknit", "closeknit-user": "x", "close.io/job": "x"})],
        [workers(backup="false", **NEAR)],
        [deployment("d", 5, backup="true", movable="false", **NEAR)],
        [indexed_job("earlier", 2, job="j"), cron_job(indexed_job("w", 2, job="j"))],
        [made := job_set("s", {"c": (1, 1, PAIR | {"role": "chief"}), "w": (2, 2, PAIR)}), *jobs_of(made)],
    ],
)
def test_a_sound_manifest_passes_in_silence(manifests):
    namespace = Namespace()
    assert [namespace.apply(manifest) for manifest in manifests] == [[]] * len(manifests)


BROKEN = {"job": "j", "role": "boss"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (stateful_set("w", 3, **BROKEN), stateful_set("w", 2, **BROKEN)),
        (stateful_set("w", 3, **BROKEN), stateful_set("w", 0, **BROKEN)),
        (deployment("d", 3, job="j"), deployment("d", 2, job="j")),
        (workers(6000), workers(5000)),
        (indexed_job("w", 3, **BROKEN), indexed_job("w", 3, extra={"parallelism": 0}, **BROKEN)),
        (indexed_job("w", 3, **BROKEN), indexed_job("w", 3, extra={"suspend": True}, **BROKEN)),
        (wrapped(workers(**BROKEN), finalizers=["example.com/x"]), workers(**BROKEN)),
    ],
)
def test_a_fault_never_blocks_a_scale_down_or_a_clean_up(old, new):
    assert len(Namespace().apply(new, old)) == 1


def test_a_workload_that_is_being_deleted_is_not_checked():
    going = wrapped(workers(**BROKEN), deletionTimestamp="2030-01-01T00:00:00Z")
    assert Namespace().apply(going, workers()) == []


@pytest.mark.parametrize(("old", "new"), [(workers(), workers(**BROKEN)), (workers(), workers(5000))])
def test_an_edit_that_brings_a_fault_is_refused(old, new):
    with pytest.raises(DeniedError):
        Namespace().apply(new, old)


def test_a_dry_run_leaves_no_trace():
    namespace = Namespace()
    namespace.apply(workers(), dryRun=True)
    assert not namespace.expected
    namespace.apply(workers())
    assert [ref.name for ref in namespace.expected] == ["w"]
