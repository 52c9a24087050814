"""A user's tolerations of a failed node are told from those that the real API server adds."""

import pytest

from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, plain_job, stateful_set
from tests.e2e.other_webhook import other_webhook
from tests.unit.test_admission_tolerations import DEFAULTS, EDGE, NEAR, NOT_READY, UNREACHABLE
from webhook.model import keys

LEFT_TO_US = {
    "none": [],
    "edge": [EDGE],
    "no-schedule": [{"operator": "Exists", "effect": "NoSchedule"}],
}
CHOSEN = {
    "not-ready": [NOT_READY],
    "unreachable": [UNREACHABLE],
    "both": DEFAULTS,
    "edge-not-ready": [EDGE, NOT_READY],
    "edge-both": [EDGE, *DEFAULTS],
    "longer": [UNREACHABLE | {"tolerationSeconds": 3600}],
    "everything": [{"operator": "Exists"}],
}


def test_only_a_pod_whose_user_chose_no_time_may_leave_a_failed_node_early(tenant):
    cases = LEFT_TO_US | CHOSEN
    tenant.create(*(deployment(name, spec={"tolerations": own}, **NEAR) for name, own in cases.items()))
    doubtful = {"spec": {"tolerations": CHOSEN["edge-both"]}} | NEAR
    tenant.create(stateful_set("set", 1, **doubtful), plain_job("job", **doubtful))
    tenant.create(indexed_job("task", 1, job="j", restart="job", spec={"tolerations": [EDGE, NOT_READY]}))

    wait_for(lambda: len(tenant.pods()) == len(cases) + 3, "a pod of each workload")
    pods = {made["metadata"]["labels"]["app"]: made for made in tenant.pods()}
    marks = {name: made["metadata"]["annotations"].get(keys.FAILOVER_AFTER) for name, made in pods.items()}
    assert {name: mark for name, mark in marks.items() if mark} == dict.fromkeys(LEFT_TO_US, "1")
    for name, own in cases.items():
        tolerations = pods[name]["spec"]["tolerations"]
        assert tolerations[: len(own)] == own
        assert all(added in DEFAULTS for added in tolerations[len(own) :])
    assert pods["task"]["spec"]["tolerations"] == [EDGE, NOT_READY, UNREACHABLE | {"tolerationSeconds": 1}]


HOUR = UNREACHABLE | {"tolerationSeconds": 3600}
CHANGES = {
    "lengthened": ("/spec/tolerations", [NOT_READY, HOUR]),
    "appended": ("/spec/tolerations/-", HOUR),
    "unrelated": ("/spec/tolerations/-", EDGE),
}


@pytest.mark.parametrize(("order", "marked"), [("z-after", {"unrelated"}), ("a-before", {"unrelated", "lengthened"})])
def test_another_webhooks_toleration_is_kept_unless_it_looks_like_the_clusters_default(tenant, tmp_path, order, marked):
    def change(made):
        return CHANGES.get(made["metadata"].get("labels", {}).get("app"), ())

    with other_webhook(tenant, order, tmp_path, change):
        tenant.create(*(deployment(name, **NEAR) for name in CHANGES))
        wait_for(lambda: len(tenant.pods()) == len(CHANGES), "a pod of each workload")

    metas = [made["metadata"] for made in tenant.pods()]
    assert {meta["labels"]["app"] for meta in metas if keys.FAILOVER_AFTER in meta["annotations"]} == marked
