"""Small manifests that ask `plan` for very many pods."""

import pytest

from sandbox.nodes import node
from tests.builders import deployment, indexed_job, stateful_set
from tests.plan_support import Planned, listed, run, running


def jobset(replicas, size, entries=1, **options):
    entry = {"replicas": replicas, "template": {"spec": indexed_job("w", size, **options)["spec"]}}
    spec = {"replicatedJobs": [entry | {"name": f"w{n}"} for n in range(entries)]}
    return {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "s"}, "spec": spec}


TOO_LARGE = {
    "10000 pods of one workload": jobset(2, 5001),
    "10000 Jobs of one JobSet": jobset(10_000, 0, entries=2),
    "1000 Jobs of a JobSet": jobset(1001, 1, job="s"),
    "1000 tasks of an OrderedReady": stateful_set("s", 1001, job="s", extra={"podManagementPolicy": "OrderedReady"}),
    "2000 pods of a workload that is in no job": deployment("d", 2001, max_delay="node/a=1ms"),
}


@pytest.mark.parametrize(("limit", "made"), TOO_LARGE.items(), ids=TOO_LARGE)
def test_a_manifest_over_a_limit_is_refused_with_it(limit, made):
    result = run("-f", "-", stdin=listed([made]))

    assert (result.exit_code, f"line 1: plan takes at most {limit}" in result.stderr) == (2, True)


def test_one_pod_carries_the_webhooks_refusal_of_a_huge_jobset():
    plan = Planned(jobset(2, 5001, job="s"))

    assert (plan.status, len(plan.pods)) == (1, 1)
    assert plan.reason("s").startswith("Refused: JobSet s")


def test_pods_that_exist_do_not_count_against_a_limit():
    made = stateful_set("s", 1001, job="s", extra={"podManagementPolicy": "OrderedReady"})
    present = [running(f"s-{n}", "a", owner=("StatefulSet", "s"), job="s") for n in range(1000)]

    assert Planned(node("a", pods=2000), *present, made).of("s") == ["a"]
