"""Limits on a pod's scheduling rules."""

import pytest

from tests.affinity_support import HOST, REQUIRED, affinity, term
from tests.builders import indexed_job, pod, racks
from tests.plan_support import Planned
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.placement.pods import pod_info


def node_terms(*terms):
    return {"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}}


def not_in(count):
    return {"matchExpressions": [{"key": HOST, "operator": "NotIn", "values": [f"x{n}" for n in range(count)]}]}


def tolerating(count):
    return {"spec": {"tolerations": [{"key": f"k{n}", "operator": "Exists"} for n in range(count)]}}


def avoiding(count):
    return {"spec": affinity(apart=[term(HOST, app=f"x{n}") for n in range(count)])}


def ports(count):
    return {"container": {"ports": [{"containerPort": 1000 + n, "hostPort": 1000 + n} for n in range(count)]}}


LIMITS = [
    (lambda count: node_terms(*[not_in(1)] * count), 128, "258 terms and requirements in its nodeSelector and"),
    (lambda count: node_terms(not_in(count)), 5000, "5001 values in its nodeSelector and"),
    (avoiding, 128, "258 terms and requirements in its required pod affinity"),
    (tolerating, 256, "257 tolerations"),
    (ports, 1024, "1025 host ports"),
]


@pytest.mark.parametrize(("rules", "most", "cause"), LIMITS)
def test_a_workload_is_placed_at_the_limit_and_refused_beyond_it(rules, most, cause):
    assert Planned(*racks(r1=1), indexed_job("w", 1, job="w", **rules(most))).of("w") == ["r1-0"]
    assert cause in Planned(*racks(r1=1), indexed_job("w", 1, job="w", **rules(most + 1))).reason("w")


@pytest.mark.parametrize(("rules", "most", "cause"), LIMITS)
def test_a_pod_that_bypassed_the_webhook_is_told_and_its_rules_are_not_looked_at(rules, most, cause):
    made = pod("p", **rules(most + 1))
    made["spec"]["schedulerName"] = "closeknit"

    info = pod_info(typed(made, Pod))

    assert cause in info.scheduling.fault
    assert (info.scheduling.node_rules.affinity, info.scheduling.node_rules.tolerations, info.host_anti_affinity) == (
        None,
        (),
        (),
    )


def test_a_wait_names_the_host_port():
    plan = Planned(*racks(r1=1), indexed_job("w", 2, job="w", **ports(1)))

    assert "each with a pod slot and host port 1000/TCP; there is capacity for 1" in plan.reason("w")


def test_another_schedulers_pod_is_not_refused():
    assert Planned(*racks(r1=1), indexed_job("w", 1, **ports(2000))).of("w") == ["r1-0"]
