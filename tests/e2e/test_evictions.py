"""Nobody is evicted for something that will not happen."""

import time
from contextlib import contextmanager

import pytest

from sandbox.kubelet import LINGER
from sandbox.waiting import wait_for
from tests.builders import indexed_job, pod, racks, sites, stateful_set
from tests.e2e.scenes import denying, evicted, fail, fill
from tests.e2e.tenant import condition
from webhook.cluster.client import Client
from webhook.cluster.events import Events
from webhook.extender.evictions import Evictor
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.scheduling.actions import Eviction, Evictions
from webhook.simulator.api import footprint

pytestmark = pytest.mark.versions


@pytest.fixture
def urgent(priority_class):
    return {"priorityClassName": priority_class(1000)}


@contextmanager
def in_own_namespace(tenant, kind, spec):
    tenant.api.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": "l", "namespace": "closeknit"}} | spec)
    try:
        if kind == "ResourceQuota":
            wait_for(lambda: tenant.api.get(kind, "l", "closeknit")["status"].get("used"), "the quota to be counted")
        yield
    finally:
        tenant.api.delete(kind, "l", "closeknit")


def told(tenant, app, text):
    def messages():
        return [said["message"] for made in tenant.pods(app) if (said := condition(made, "Planned"))]

    wait_for(lambda: any(text in message for message in messages()), f"{app} to say {text!r}", 30)


@pytest.mark.parametrize("keys", [{"job": "w"}, {"spec": {"schedulerName": "closeknit"}}], ids=["job", "lone"])
def test_a_quota_that_refuses_the_guard_spares_the_victims_and_is_named(tenant, urgent, keys):
    tenant.cluster.add_nodes(racks(r1=2))
    before = fill(tenant, 2)
    options = keys | {"spec": keys.get("spec", {}) | urgent}

    with in_own_namespace(tenant, "ResourceQuota", {"spec": {"hard": {"requests.nvidia.com/gpu": "0"}}}):
        tenant.create(indexed_job("w", 2, gpus=1, **options))

        told(tenant, "w", "exceeded quota")
        assert evicted(tenant, before) == []

    if "job" in keys:
        assert sorted(tenant.bound("w", 2)) == evicted(tenant, before)


def test_a_default_limit_below_the_request_does_not_refuse_the_guard(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=2))
    before = fill(tenant, 2, gpus=0, cpu=6)
    limits = {"limits": [{"type": "Container", "default": {"cpu": "500m"}}]}

    with in_own_namespace(tenant, "LimitRange", {"spec": limits}):
        tenant.create(indexed_job("w", 2, job="w", cpu=6, spec=urgent))

        assert sorted(tenant.bound("w", 2)) == evicted(tenant, before)


def test_a_job_that_could_not_be_bound_evicts_nobody(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=2))
    before = fill(tenant, 2)

    with denying(tenant, "binding", "w-"):
        tenant.create(indexed_job("w", 2, job="w", gpus=1, spec=urgent))

        told(tenant, "w", "not allowed here")
        assert evicted(tenant, before) == []


def test_a_victim_that_cannot_be_evicted_spares_the_others(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(pod("kept", gpus=1, spec={"nodeName": "r1-1"}))
    before = fill(tenant, 1)

    with denying(tenant, "eviction", "kept"):
        tenant.create(indexed_job("w", 2, job="w", gpus=1, spec=urgent))

        told(tenant, "w", "not allowed here")
        assert evicted(tenant, before) == []


@pytest.mark.slow
def test_a_job_whose_bindings_are_refused_says_so_and_gives_up_its_room(tenant):
    tenant.cluster.add_nodes(racks(r1=2))

    with denying(tenant, "binding", "doomed-"):
        tenant.create(indexed_job("doomed", 2, job="doomed", gpus=1))
        tenant.event("FailedScheduling", "not allowed here")
        tenant.create(indexed_job("next", 2, job="next", gpus=1))

        tenant.bound("next", 2, timeout=60)
        assert "not allowed here" in tenant.event("BindingRefused")


def test_a_guard_that_is_deleted_is_put_back(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=1))
    fill(tenant, 1, annotations={LINGER: ""})
    tenant.create(indexed_job("w", 1, job="w", gpus=1, spec=urgent))
    tenant.event("Preempted")
    (old,) = tenant.own_pods("guard")

    tenant.api.delete("Pod", old["metadata"]["name"], "closeknit", grace=0)

    def nominated():
        new = [made for made in tenant.own_pods("guard") if made["metadata"]["uid"] != old["metadata"]["uid"]]
        return [made["status"].get("nominatedNodeName") for made in new]

    wait_for(lambda: nominated() == ["r1-0"], "another guard")


def test_an_eviction_that_a_budget_blocks_does_not_stop_other_preemption(tenant, urgent):
    tenant.cluster.add_nodes([*racks(r1=2), *sites({("a", "b"): 40}, gpus=1)])
    tenant.create(stateful_set("w", 2, job="w", gpus=1, within="rack"))
    tenant.bound("w", 2)
    before = fill(tenant, 2)
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "w"}}}
    tenant.create({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec})
    fail(tenant, "r1-1")
    tenant.api.delete("Pod", "w-1", tenant.namespace, grace=0)
    logs = [container.log for container in tenant.cluster.containers("extender")]
    wait_for(lambda: any("evicting pod w-0" in log.read_text() for log in logs), "the give-back to be refused", 30)

    tenant.create(pod("p", gpus=1, max_delay="node/a=10ms", labels={"app": "p"}, spec=urgent))

    assert tenant.bound("p", 1) == evicted(tenant, before) == ["a"]


class Behind:
    """A scheduler whose watch has not shown what has become of the pod that the evictions are for."""

    def __init__(self, due):
        self._due = due

    def evictions(self, _key):
        return self._due

    def begin_eviction(self, _key, _uid):
        return True


@pytest.mark.parametrize(("fate", "left"), [("waiting", 0), ("deleted", 2), ("bound", 2), ("deleted later", 1)])
def test_the_api_server_is_asked_before_each_eviction(tenant, monkeypatch, fate, left):
    tenant.cluster.add_nodes(racks(r1=3))
    nobodys = {"schedulerName": "nobody"}
    tenant.create(*(pod(f"v{n}", labels={"app": "v"}, spec={"nodeName": f"r1-{n}"}) for n in range(2)))
    tenant.create(pod("p", labels={"app": "p"}, spec=nobodys))
    victims, (waiting,) = ([footprint(typed(made, Pod)) for made in tenant.pods(app)] for app in "vp")
    due = Evictions([Eviction(victim, "Preempted", "for p") for victim in victims], [(waiting, "r1-0")])
    client = Client.connect(str(tenant.cluster.kubeconfig))
    events = Events(client)
    if fate == "deleted":
        tenant.delete("Pod", "p")
    elif fate == "bound":
        binding = {"metadata": {"name": "p"}, "target": {"name": "r1-2"}}
        tenant.api.request("POST", tenant.api.path("Pod", "p", tenant.namespace) + "/binding", binding)
    elif fate == "deleted later":
        monkeypatch.setattr(events, "say", lambda *_, **__: tenant.delete("Pod", "p"))

    Evictor(client, Behind(due), time, events, lambda: True).run("p")

    assert len(tenant.pods("v")) == left
    assert tenant.nodes_of("p") == (["r1-2"] if fate == "bound" else [])


@pytest.mark.slow
def test_stand_ins_give_their_quota_to_a_guard(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=2))
    before = fill(tenant, 2)

    with in_own_namespace(tenant, "ResourceQuota", {"spec": {"hard": {"requests.nvidia.com/gpu": "8"}}}):
        tenant.create(stateful_set("big", 3, job="big", gpus=4, extra={"podManagementPolicy": "OrderedReady"}))
        wait_for(lambda: len(tenant.own_pods("guard")) == 2, "the stand-ins")
        tenant.create(indexed_job("w", 2, job="w", gpus=1, spec=urgent))

        assert sorted(tenant.bound("w", 2, timeout=45)) == evicted(tenant, before)
