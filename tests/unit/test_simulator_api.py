"""The simulated API server answers the extender's writes as a real one does."""

import pytest

from tests.builders import deployment, pod, sites
from tests.plan_support import Planned, running
from webhook.cluster.client import ApiError
from webhook.cluster.pod_writes import delete_pod
from webhook.model.defaults import PriorityClass
from webhook.model.meta import Meta
from webhook.simulator.api import ApiServer
from webhook.simulator.replica import SimulatedClock


def server(**classes):
    return ApiServer("closeknit", classes, SimulatedClock(0))


def added(api, **spec):
    api.add(pod("p", spec=spec), "ns")
    return list(api.infos.values())[-1]


def test_a_deleted_pod_terminates_and_one_deleted_by_force_is_gone():
    api = server()
    made = added(api, nodeName="a")

    delete_pod(api, made.ref, "another pod of that name")
    assert not api.terminating
    delete_pod(api, made.ref, made.uid)
    assert api.infos[made.uid].terminating
    delete_pod(api, made.ref, made.uid, by_force=True)
    assert not api.pods


def test_a_dry_run_creates_no_pod():
    api = server()

    api.create("/api/v1/namespaces/closeknit/pods", pod("p"), dry_run=True)

    assert not api.pods


def test_a_pod_with_no_class_gets_the_default_one_or_priority_0():
    usual = PriorityClass(metadata=Meta(name="usual"), value=7, global_default=True)

    with_default, without = added(server(usual=usual)), added(server())

    assert (with_default.priority_class, with_default.priority) == ("usual", 7)
    assert (without.priority_class, without.priority) == ("", 0)


def test_a_pod_with_an_unknown_class_is_refused():
    with pytest.raises(ApiError, match="no PriorityClass with name gold was found") as raised:
        added(server(), priorityClassName="gold")

    assert raised.value.status == 403


def test_plan_backs_up_a_pod_whose_class_was_not_read():
    made = deployment("w", cpu=1, max_delay="node/a=5ms", spec={"priorityClassName": "gold"})

    plan = Planned(*sites({("a", "b"): 4}), made)

    assert plan.pods["w-xxxx0"]["backup"] == {"node": "b", "reason": None}


def test_plan_takes_a_classs_value_from_a_pod_that_has_it():
    gold = {"priorityClassName": "gold"}
    full = [running("old", "a", cpu=2, spec=gold | {"priority": 50}), running("low", "b", cpu=2)]

    plan = Planned(*sites({("a", "b"): 4}), *full, pod("new", cpu=2, spec=gold))

    assert plan.of("new") == ["b"]
