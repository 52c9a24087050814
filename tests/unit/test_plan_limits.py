"""Small manifests that ask `plan` for very many pods."""

import pytest

from tests.builders import indexed_job
from tests.plan_support import Planned, listed, run


def jobset(replicas, size, entries=1, **options):
    entry = {"replicas": replicas, "template": {"spec": indexed_job("w", size, **options)["spec"]}}
    spec = {"replicatedJobs": [entry | {"name": f"w{n}"} for n in range(entries)]}
    return {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "s"}, "spec": spec}


TOO_LARGE = {
    "10000 pods of one workload": jobset(2, 5001),
    "10000 Jobs of one JobSet": jobset(10_000, 0, entries=2),
}


@pytest.mark.parametrize(("limit", "made"), TOO_LARGE.items(), ids=TOO_LARGE)
def test_a_manifest_over_a_limit_is_refused_with_it(limit, made):
    result = run("-f", "-", stdin=listed([made]))

    assert (result.exit_code, f"line 1: plan takes at most {limit}" in result.stderr) == (2, True)


def test_one_pod_carries_the_webhooks_refusal_of_a_huge_jobset():
    plan = Planned(jobset(2, 5001, job="s"))

    assert (plan.status, len(plan.pods)) == (1, 1)
    assert plan.reason("s").startswith("Refused: JobSet s")
