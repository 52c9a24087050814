"""What kubectl shows as a workload is applied."""

from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, pod, stateful_set
from tests.chart_support import foreign_crd
from tests.training_support import job_set

PAIR = {"job": "j", "roles": "chief,worker"}
RECREATE = {"strategy": {"type": "Recreate"}}


def lines_about(result, marker):
    return [line for line in result.stderr.splitlines() if marker in line]


def assert_says(lines, messages):
    assert len(lines) == len(messages), lines
    for line, message in zip(lines, messages, strict=True):
        assert message in line


def test_mistakes_are_refused(tenant):
    misplaced = stateful_set("misplaced", 2)
    misplaced["metadata"]["labels"] = {"closeknit.io/job": "j"}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "cron"}}
    cron["spec"] = {"schedule": "@daily", "jobTemplate": {"spec": indexed_job("c", 2, job="c", port=0)["spec"]}}
    sound = [
        deployment("chief", role="chief", extra=RECREATE, **PAIR),
        stateful_set("first", 2, job="k", roles="worker=4"),
    ]
    mistakes = {
        "closeknit.io/role: 'boss' is not valid: expected chief, worker, ps or evaluator": (
            stateful_set("role", 2, job="r", role="boss")
        ),
        "Deployment chief and Deployment second are both chiefs": deployment("second", role="chief", **PAIR),
        "overlap at worker 1": indexed_job("overlap", 2, job="k", roles="worker=4", first_index=1),
        "Deployment many runs 3 pods that have no index": deployment("many", 3, job="m", roles="worker=3"),
        "too long for exec": indexed_job("long", 4000, job="l"),
        "did you mean closeknit.io/job?": stateful_set("typo", 2, labels={"closeknit.io/jbo": "j"}),
        "did you mean closeknit.io/max-delay?": pod("typo", annotations={"closeknit/max-delay": "node/a=1ms"}),
        "move it to the pod template's metadata": misplaced,
        "closeknit.io/port: '0' is not valid": cron,
        "closeknit.io/max-delay: 'node/a=5' is not valid": pod("unit", max_delay="node/a=5"),
        "no controller would replace": pod("bare", max_delay="node/a=5ms", backup="true"),
        "has no effect on a task of a job": indexed_job("task", 2, job="t", max_delay="node/a=5ms", backup="true"),
    }
    result = tenant.apply(*sound, *mistakes.values(), check=False)
    assert result.returncode == 1
    assert_says(lines_about(result, "denied the request"), mistakes)
    assert result.stdout.count("created") == len(sound)


def test_hazards_are_warnings(tenant):
    probed = {"readinessProbe": {"tcpSocket": {"port": 2222}}}
    hazards = {
        "set podManagementPolicy: Parallel": (
            stateful_set("a", 2, job="a", container=probed, extra={"podManagementPolicy": "OrderedReady"})
        ),
        "parallelism (1) is below completions (2)": indexed_job("b", 2, job="b", extra={"parallelism": 1}),
        "set strategy.type: Recreate": deployment("c", role="chief", **PAIR),
        "the workloads disagree on closeknit.io/roles": stateful_set("d", 1, job="j", roles="chief,worker,ps"),
        "container main sets its own TF_CONFIG": (
            indexed_job("e", 2, job="e", container={"env": [{"name": "TF_CONFIG", "value": "{}"}]})
        ),
        "container main sets its own POD_INDEX": (
            pod("f", job="f", roles="worker=1", container={"env": [{"name": "POD_INDEX", "value": "3"}]})
        ),
    }
    assert_says(lines_about(tenant.apply(*hazards.values()), "Warning"), hazards)


def test_a_broken_workload_can_be_scaled_down_and_deleted(tenant):
    def kubectl(*args):
        return tenant.cluster.kubectl("-n", tenant.namespace, *args)

    manifest = deployment("c", role="chief", extra=RECREATE, **PAIR)
    manifest["metadata"]["finalizers"] = ["example.com/hold"]
    tenant.apply(manifest)
    kubectl("scale", "deployment/c", "--replicas=3")  # the scale subresource is not checked
    tenant.event("FailedCreate", "Deployment c runs 3 pods that have no index")
    assert (
        "Warning: Deployment c runs 2 pods" in kubectl("patch", "deployment/c", "-p", '{"spec":{"replicas":2}}').stderr
    )
    kubectl("delete", "deployment/c")
    tenant.patch("Deployment", "c", {"metadata": {"finalizers": None}})
    assert tenant.api.get("Deployment", "c", tenant.namespace) is None


def test_a_dry_run_shows_the_variables_and_leaves_nothing(tenant):
    path = tenant.api.path("Pod", None, tenant.namespace) + "?dryRun=All"
    made = tenant.api.request("POST", path, pod("p", job="j", role="chief", roles="chief"))
    assert made["spec"]["containers"][0]["env"][0] == {"name": "POD_TASK", "value": "chief"}
    assert not tenant.apply(deployment("c", job="j", role="chief", roles="chief", extra=RECREATE)).stderr


def test_a_jobset_is_checked_as_a_whole(tenant):
    crd = tenant.api.create(foreign_crd("JobSet"))
    try:
        chief = (1, 1, PAIR | {"role": "chief"})
        sound = job_set("sound", {"c": chief, "w": (2, 2, PAIR)})
        assert not wait_for(lambda: (r := tenant.apply(sound, check=False)).stdout and r, "the new kind").stderr
        result = tenant.apply(job_set("twins", {"a": chief, "b": chief}), check=False)
        assert "Job twins-a-0 and Job twins-b-0 are both chiefs" in result.stderr
    finally:
        tenant.api.delete(crd["kind"], crd["metadata"]["name"])
