"""`closeknit plan` on files that hold a ResourceQuota."""

from tests.builders import deployment, indexed_job, pod, racks, stateful_set
from tests.plan_support import Planned, listed, run, running, stored
from tests.quota_support import GPUS, limit_range, quota

NODES = racks(r1=8)


def job(name, size, **options):
    return indexed_job(name, size, job=name, gpus=1, **options)


def test_only_the_first_of_two_jobs_starts():
    plan = Planned(*NODES, quota(3), job("b", 2), stateful_set("a", 2, job="a", gpus=1), job("c", 1))

    assert (plan.status, all(plan.of("b") + plan.of("c")), plan.of("a")) == (1, True, [None, None])
    assert plan.reason("a").startswith(f"Waiting for ResourceQuota q: the job needs {GPUS} 2, and the limit is 3.")
    assert "held by job b (2)" in plan.reason("a")


def test_a_quota_holds_only_in_its_own_namespace():
    elsewhere = quota(0) | {"metadata": {"name": "q", "namespace": "other"}}

    assert Planned(*NODES, elsewhere, job("a", 2)).status == 0


def test_other_pods_are_refused_one_by_one_and_hold_up_a_later_job():
    plan = Planned(*NODES, quota(3), running("old", "r1-0", gpus=1), deployment("web", 3, gpus=1), job("a", 1))

    refusal = f"Refused by ResourceQuota q: the pod needs {GPUS} 1, and 3 of 3 is used."
    assert plan.of("web", "reason") == [None, None, refusal]
    assert "held by Deployment web (2), Pod old (1)" in plan.reason("a")


def test_pods_that_start_one_by_one_fill_the_quota():
    plan = Planned(*NODES, quota(2), job("e", 3, all_or_nothing="false"))

    assert [bool(node) for node in plan.of("e")] == [True, True, False]
    assert "ResourceQuota q" in plan.of("e", "reason")[2]


def test_a_quota_on_limits_needs_them_stated_or_defaulted():
    capped = quota({"limits.cpu": 3})

    assert "each container must specify limits.cpu" in Planned(*NODES, capped, pod("p")).reason("p")
    assert "needs limits.cpu 4" in Planned(*NODES, capped, limit_range(default={"cpu": "2"}), job("a", 2)).reason("a")


def test_a_saved_quotas_status_stands_in_for_pods_that_were_not_saved():
    saved = stored(quota(3)) | {"status": {"hard": {GPUS: "3"}, "used": {GPUS: "2"}}}

    plan = Planned(*NODES, saved, running("old", "r1-0", gpus=1), job("a", 2))

    assert "held by Pod old (1), pods that were not read (1)" in plan.reason("a")


def test_a_bad_quantity_is_told_with_its_place():
    result = run("-f", "-", stdin=listed([quota({"pods": "many"})]))

    assert (result.exit_code, "pods: 'many' is not valid" in result.stderr) == (2, True)
