"""A user's tolerations of a failed node are told from those that the real API server adds."""

from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, plain_job, stateful_set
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
