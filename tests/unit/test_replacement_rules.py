"""Where pod p-0, on node a1, could come back. The end-to-end test of the same name holds this to kube-scheduler."""

import random

import pytest

from sandbox.nodes import node
from tests.affinity_support import HOST, affinity, term
from tests.rules_support import (
    UNREACHABLE,
    ZONE,
    RandomSite,
    cache_of,
    host_port,
    info,
    mount,
    running,
    spread,
    storage,
    zones,
)
from webhook.model import keys
from webhook.model.limits import check_limits
from webhook.model.meta import typed
from webhook.model.pods import PodSpec
from webhook.model.refusal import Refusal
from webhook.scheduling.failover.rules import ReplacementRules

NODES = zones(a=3, b=2, c=1)
ALL = "a2 a3 b1 b2 c1"
SET = "StatefulSet"
PLACEHOLDER = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: keys.PLACEHOLDER}
BY_TEAM = {"namespaceSelector": {"matchLabels": {"team": "x"}}}


def replicas(nodes, app="p", **spec):
    return [running(f"{app}-{number}", on, **spec) for number, on in enumerate(nodes.split())]


def spread_over(nodes, key, spec=None, **options):
    return replicas(nodes, topologySpreadConstraints=[spread(key, **options)], **(spec or {}))


def apart(key, app="p", **scope):
    return affinity(apart=[term(key, app=app) | scope])


def near(key, app="q", **scope):
    return affinity(near=[term(key, app=app) | scope])


def changed(made, **metadata):
    return made | {"metadata": made["metadata"] | metadata}


def terminating(made):
    return changed(made, deletionTimestamp="2026-01-01T00:00:00Z")


def mounting(*objects, **spec):
    return [running("p-0", "a1", volumes=[mount("d")], **spec), *objects]


def admitted(objects, among=None):
    cache = cache_of([*NODES, *objects])
    nodes = frozenset(among.split() if among else cache.nodes)
    return ReplacementRules(cache).admitted(cache.bound_in("one")["one/p-0"], nodes)


ADMITTED = {
    "a volume that any node can mount": (mounting(*storage("d")), ALL),
    "a zonal volume": (mounting(*storage("d", (ZONE, "a", "c"))), "a2 a3 c1"),
    "a zone label, and a node with none": (mounting(*storage("d", labels={ZONE: "a__c"}), node("x")), "a2 a3 c1 x"),
    "the beta label": (mounting(*storage("d", labels={"failure-domain.beta.kubernetes.io/zone": "a"})), "a2 a3"),
    "ReadWriteOncePod in a StatefulSet": (mounting(*storage("d", mode="ReadWriteOncePod"), kind=SET), ALL),
    "volumes of no place": (replicas("a1", volumes=[{"name": "x", "emptyDir": {}}, {"name": "y", "nfs": {}}]), ALL),
    "a host port": (replicas("a1 a2 b1", ports=[host_port()]), "a3 b2 c1"),
    "the port on another address or protocol": (
        [
            running("p-0", "a1", ports=[host_port(hostIP="192.0.2.1")]),
            running("q-0", "a2", ports=[host_port(hostIP="192.0.2.2"), host_port(protocol="UDP")]),
            running("q-1", "a3", ports=[host_port()]),
        ],
        "a2 b1 b2 c1",
    ),
    "a placeholder's port": (
        [*replicas("a1", ports=[host_port()]), running("x", "a2", None, "closeknit", PLACEHOLDER, [host_port()])],
        ALL,
    ),
    "a replica a site": (spread_over("a1 b1 c1", ZONE), "a2 a3"),
    "two a site": (spread_over("a1 a2 b1 b2 c1 c1", ZONE), "a2 a3"),
    "two a site, on one node": (spread_over("a1 a1 b1 b2 c1 c1", ZONE), "a2 a3"),
    "an empty site": (spread_over("a1 b1", ZONE), "a2 a3 c1"),
    "a larger skew": (spread_over("a1 b1 c1", ZONE, maxSkew=2), ALL),
    "a sibling may come first": (spread_over("a1 a1 b1 c1", ZONE, maxSkew=2), "a2 a3"),
    "a terminating pod is not counted": (
        [*spread_over("a1 b1", ZONE), terminating(running("p-9", "c1"))],
        "a2 a3 c1",
    ),
    "nor one of another namespace": ([*spread_over("a1", ZONE), running("p-9", "c1", namespace="two")], ALL),
    "nor one of another version": (
        [
            *spread_over("a1", ZONE, {"labels": {"app": "p", "v": "2"}}, matchLabelKeys=["v"]),
            running("p-8", "b1", labels={"app": "p", "v": "2"}),
            running("p-9", "c1", labels={"app": "p", "v": "1"}),
        ],
        "a2 a3 c1",
    ),
    "a node without the label": ([*spread_over("a1", ZONE), node("x")], ALL),
    "a spread over nodes": (spread_over("a1 a2 b1", HOST), "a3 b2 c1"),
    "a full spread that honours taints": (spread_over(f"a1 {ALL}", HOST, nodeTaintsPolicy="Honor"), ALL),
    "a soft spread": (spread_over(f"a1 {ALL}", HOST, whenUnsatisfiable="ScheduleAnyway"), ALL),
    "one zone, by its selector": (spread_over("a1 a2 a3", ZONE, {"nodeSelector": {ZONE: "a"}}), ALL),
    "the selector ignored": (
        spread_over("a1 a2", ZONE, {"nodeSelector": {ZONE: "a"}}, nodeAffinityPolicy="Ignore"),
        "b1 b2 c1",
    ),
    "replicas on nodes of their own": (replicas("a1 a2 b1", **apart(HOST)), "a3 b2 c1"),
    "the old pod blocks its zone": (replicas("a1 b1", **apart(ZONE)), "c1"),
    "a StatefulSet's is gone first": (replicas("a1 b1", kind=SET, **apart(ZONE)), "a2 a3 c1"),
    "a terminating pod is in the way": (
        [*replicas("a1", **apart(ZONE, "q")), terminating(running("q-0", "b1"))],
        "a2 a3 c1",
    ),
    "another's anti-affinity": ([*replicas("a1"), running("q-0", "b1", **apart(ZONE))], "a2 a3 c1"),
    "in its own namespace only": ([*replicas("a1"), running("q-0", "b1", namespace="two", **apart(ZONE))], ALL),
    "or perhaps in ours": (
        [*replicas("a1"), running("q-0", "b1", namespace="two", **apart(ZONE, **BY_TEAM))],
        "a2 a3 c1",
    ),
    "affinity to survivors": ([*replicas("a1", **near(ZONE)), *replicas("a1 b1", "q")], "b1 b2"),
    "affinity to itself": (replicas("a1", **near(ZONE, "p")), "a2 a3"),
    "a StatefulSet's is waived": (replicas("a1", kind=SET, **near(ZONE, "p")), ALL),
}

VOLUME, CLAIM = storage("d")
LOST = {"tolerations": [{"key": UNREACHABLE, "operator": "Exists"}]}
REFUSED = {
    "a local volume": (mounting(*storage("d", (HOST, "a1"))), "the volume d of its claim d can be mounted on no other"),
    "no claim": (mounting(), "its volume claim d does not exist, or closeknit may not read it"),
    "another namespace's claim": (mounting(*storage("d", namespace="two")), "its volume claim d does not exist"),
    "no volume": (mounting(CLAIM), "the volume d of its claim d does not exist"),
    "an unbound claim": (mounting(VOLUME, CLAIM | {"status": {"phase": "Pending"}}), "claim d is not bound"),
    "a deleted claim": (mounting(VOLUME, terminating(CLAIM)), "claim d is being deleted"),
    "ReadWriteOncePod": (mounting(*storage("d", mode="ReadWriteOncePod")), "the old pod would keep it"),
    "an ephemeral volume": (replicas("a1", volumes=[{"name": "x", "ephemeral": {}}]), "its ephemeral volume x"),
    "an inline disk": (replicas("a1", volumes=[{"name": "x", "gcePersistentDisk": {}}]), "its inline disk x"),
    "a claimed device": (replicas("a1", resourceClaims=[{"name": "gpu"}]), "does not model shared ResourceClaims"),
    "a host port": (replicas(f"a1 {ALL}", ports=[host_port()]), "its host port 80/TCP is taken"),
    "a full spread": (spread_over(f"a1 {ALL}", HOST), "the failed node still counts unless nodeTaintsPolicy is Honor"),
    "the taint tolerated": (spread_over(f"a1 {ALL}", HOST, LOST, nodeTaintsPolicy="Honor"), "spread over kubernetes"),
    "too few domains": (spread_over("a1 a2 b1 c1", ZONE, minDomains=4), f"its topology spread over {ZONE}"),
    "a domain fewer": (spread_over(f"a1 {ALL}", HOST, minDomains=6, nodeTaintsPolicy="Honor"), "its topology spread"),
    "every node has a replica": (replicas(f"a1 {ALL}", **apart(HOST)), f"its anti-affinity by {HOST} keeps it off"),
    "every zone has one": (replicas("a1 b1 c1", **apart(ZONE)), "the old pod would linger"),
    "a rival on its node": ([*replicas("a1", **apart(HOST, "q")), running("q-0", "a1")], "pod q-0, of the same node"),
    "others' anti-affinity": (
        [*replicas("a1"), *replicas(ALL, "q", **apart(HOST))],
        "the anti-affinity of a pod in namespace one",
    ),
    "unread namespaces": (replicas("a1 b1 c1", **apart(ZONE, **BY_TEAM)), "cannot read namespaces' labels"),
    "too many terms": (
        [*replicas("a1"), running("q-0", "b1", **affinity(apart=[term(ZONE, app="x")] * 200))],
        "too large for closeknit to read",
    ),
    "anti-affinity to all": (
        replicas("a1", **apart(HOST, labelSelector={}, namespaceSelector={})),
        "may select the placeholder pod",
    ),
    "affinity to a pod that stays": (
        [*replicas("a1", **near(ZONE)), running("q-0", "a1", "DaemonSet")],
        "its pod affinity would be met on no other node",
    ),
    "to one that is leaving": ([*replicas("a1", **near(ZONE)), terminating(running("q-0", "b1"))], "its pod affinity"),
    "to itself on a node": (replicas("a1", **near(HOST, "p")), "its pod affinity"),
    "in a ring": (
        [running(f"{app}-0", "a1", **near(ZONE, other)) for app, other in ("pq", "qr", "rp")],
        "its pod affinity",
    ),
    "in unread namespaces": (
        [*replicas("a1", **near(ZONE, **BY_TEAM)), running("q-0", "b1")],
        "cannot read namespaces' labels",
    ),
}


@pytest.mark.parametrize(("objects", "nodes"), ADMITTED.values(), ids=ADMITTED)
def test_the_nodes_that_are_admitted(objects, nodes):
    found = admitted(objects)

    assert (sorted(found.nodes - {"a1"}), found.cause, found.companions) == (nodes.split(), "", ())


@pytest.mark.parametrize(("objects", "cause"), REFUSED.values(), ids=REFUSED)
def test_the_cause_when_no_node_is(objects, cause):
    found = admitted(objects)

    assert found.nodes <= {"a1"}
    assert cause in found.cause


def test_no_rule_is_blamed_if_there_was_no_other_node():
    assert admitted(mounting(), "a1").cause == "no other node that it may use is within its bounds"


@pytest.mark.parametrize(("key", "beside_b1"), [(HOST, {"b1"}), (ZONE, {"b1", "b2"})])
def test_affinity_to_a_pod_of_the_same_node_needs_it_as_a_companion(key, beside_b1):
    found = admitted([*replicas("a1", **near(key)), *replicas("a1 c1", "q")], "a1 a2 b1 b2")

    (companion,) = found.companions
    assert found.nodes == {"a1", "a2", "b1", "b2"}
    assert (companion.uids, companion.near("b1")) == ({"one/q-0"}, beside_b1)


def test_a_node_that_is_down_has_companions_but_no_survivors():
    down = [node(name, {ZONE: name[0]}, taints=[{"key": UNREACHABLE, "effect": "NoSchedule"}]) for name in ("a1", "b1")]

    found = admitted([*down, *replicas("a1", **near(ZONE)), *replicas("a1 b1", "q")])

    assert [companion.uids for companion in found.companions] == [{"one/q-0"}]


def test_replicas_with_an_affinity_to_each_other_stay_together_in_their_zone():
    found = admitted(replicas("a1 a1", **near(ZONE, "p")))

    assert (found.nodes - {"a1"}, [companion.uids for companion in found.companions]) == ({"a2", "a3"}, [{"one/p-1"}])


def test_a_pod_with_no_rules_gets_its_own_set_back_and_concerns_nobody():
    cache = cache_of([*NODES, *replicas("a1"), running("q-0", "b1", **apart(ZONE, "q"))])
    rules, nodes = ReplacementRules(cache), frozenset(cache.nodes)

    assert rules.admitted(cache.bound_in("one")["one/p-0"], nodes).nodes is nodes
    assert not rules.reads_all_nodes
    assert not rules.is_concerned_by(info(running("p-1", "b2", ports=[host_port()], **apart(ZONE, "q"))))


@pytest.mark.parametrize(
    "spec", [apart(HOST), near(HOST), {"topologySpreadConstraints": [spread(HOST)]}, {"ports": [host_port()]}]
)
def test_replicas_share_one_set(spec):
    cache = cache_of([*NODES, *replicas("a1 a2 b1", **spec), *replicas("a3 b2", "q")])
    rules, nodes = ReplacementRules(cache), frozenset(cache.nodes)

    found = [rules.admitted(cache.bound_in("one")[f"one/p-{number}"], nodes).nodes for number in range(3)]

    assert len(set(map(id, found))) == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_pod_that_changes_an_answer_is_of_concern(seed):
    def look(cache, pod):
        rules = ReplacementRules(cache)
        found = rules.admitted(pod, frozenset(cache.nodes))
        return rules, (found.nodes - {pod.node}, [companion.uids for companion in found.companions])

    rng, changes = random.Random(seed), 0
    for _ in range(60):
        site = RandomSite(rng, "s")
        pod, made = info(site.pods[0]), rng.choice(site.pods[1:] or [running("x-0", site.failing)])
        states = [None, info(made), info(terminating(made)), info(changed(made, labels={}))]
        old, new = rng.sample(states, 2)
        cache = cache_of([*site.nodes, *site.storage, *(each for each in site.pods if each is not made)])
        cache.move_pod(None, old)
        rules, before = look(cache, pod)
        cache.move_pod(old, new)

        if look(cache, pod)[1] != before:
            changes += 1
            assert rules.is_concerned_by(new or old)
    assert changes


def test_an_anti_affinity_is_forgotten_with_its_last_pod():
    others = replicas("b1 c1", "q", **apart(ZONE))
    cache = cache_of([*NODES, *replicas("a1"), *others])
    pod, left = cache.bound_in("one")["one/p-0"], []

    for made in others:
        cache.move_pod(info(made), None)
        left.append([list(shared.pods) for shared in cache.anti_affinity.selecting(pod)])

    assert left == [[["one/q-1"]], []]


def test_too_many_spread_constraints_are_refused():
    spec = typed({"topologySpreadConstraints": [spread(f"key-{number}") for number in range(129)]}, PodSpec)

    with pytest.raises(Refusal, match="258 terms and requirements in its topology spread constraints"):
        check_limits(spec)
