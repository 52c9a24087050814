"""A pod that reads as backed up runs again, within its bounds, whatever its volumes and its rules about other pods."""

import random
from collections import Counter
from itertools import combinations

import pytest

from sandbox.errors import WaitTimeoutError
from sandbox.nodes import node, rtt_labels
from sandbox.waiting import wait_for
from tests.affinity_support import HOST, affinity, term
from tests.builders import deployment, pod, service, stateful_set
from tests.e2e.scenes import covered, crowd, fail
from tests.e2e.tenant import condition
from tests.rules_support import ZONE, host_port, mount, spread, storage
from webhook.model import keys

NEAR = "node/a1=5ms"
LIMIT = 5


def add_sites(tenant, sizes, cpu="2", inside=lambda: 1):
    """`{"a": 2}` is nodes a1 and a2 in zone a. Returns the round trips in ms, of which those between sites are 30."""
    names = [f"{zone}{number + 1}" for zone, size in sizes.items() for number in range(size)]
    delays = {(one, other): inside() if one[0] == other[0] else 30 for one, other in combinations(names, 2)}
    tenant.cluster.add_nodes([node(name, rtt_labels(name, delays) | {ZONE: name[0]}, cpu=cpu) for name in names])
    return delays


def add_volume(tenant, name, *reach):
    """Returns what a pod needs to mount it."""
    name = f"{tenant.namespace}-{name}"
    for made in storage(name, reach, namespace=tenant.namespace):
        tenant.api.create(made)
    claim = ("PersistentVolumeClaim", name, tenant.namespace)
    wait_for(lambda: tenant.api.get(*claim)["status"]["phase"] == "Bound", "the claim to be bound", 60)
    return {"volumes": [mount(name)]}


def cut_power(tenant, name):
    """As with a dead kubelet, the node's pods stay Terminating."""
    for made in tenant.pods():
        if made["spec"].get("nodeName") == name:
            lingering = {"metadata": {"annotations": {"sandbox.closeknit.test/linger": "1"}}}
            tenant.patch("Pod", made["metadata"]["name"], lingering)
    tenant.api.patch("Node", name, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, None, "status")
    fail(tenant, name)


def remove_by_force(tenant, name):
    """What a StatefulSet waits for, and what the taint out-of-service leads to."""

    def is_reserved():
        said = condition(tenant.api.get("Pod", name, tenant.namespace), "ReplacementRoom")
        return said and said["status"] == "True"

    wait_for(is_reserved, "its backup room", 30)
    tenant.api.delete("Pod", name, tenant.namespace, grace=0)


def no_backup(tenant, app, cause):
    def is_told():
        said = condition(tenant.pods(app)[0], "BackedUp")
        return said and said["reason"] == "NoBackup" and cause in said["message"]

    wait_for(is_told, f"{app} to have no backup, because of {cause!r}", 30)


def test_a_pod_follows_its_volume_and_one_on_a_local_volume_has_no_backup(tenant):
    add_sites(tenant, {"a": 4})
    local, shared = add_volume(tenant, "local", HOST, "a1"), add_volume(tenant, "shared", HOST, "a1", "a4")

    tenant.create(deployment("db", cpu=1, max_delay=NEAR, spec=local))
    tenant.bound("db", 1)
    no_backup(tenant, "db", f"the volume {tenant.namespace}-local of its claim")
    assert not tenant.own_pods("placeholder")

    tenant.create(deployment("p", cpu=1, max_delay=NEAR, spec=shared))
    tenant.bound("p", 1)
    ((home, backup),) = covered(tenant, "p", 1)
    assert {home, backup} == {"a1", "a4"}
    crowd(tenant)
    cut_power(tenant, home)

    wait_for(lambda: tenant.nodes_of("p") == [backup], "the replacement", 30)
    assert tenant.nodes_of("db") == ["a1"]


@pytest.mark.slow
def test_replicas_that_are_spread_over_sites_are_each_backed_up_in_their_own(tenant):
    add_sites(tenant, {"a": 3, "b": 3, "c": 3})
    cameras = [pod(f"cam-{zone}", cpu=2, labels={"app": "cam"}, spec={"nodeName": f"{zone}3"}) for zone in "abc"]
    tenant.create(*cameras, service("cams", selector={"app": "cam"}, ports=[{"port": 80}]))
    rules = {"topologySpreadConstraints": [spread(ZONE)]}

    tenant.create(deployment("p", 3, cpu=2, max_delay="service/cams=40ms", spec=rules))

    def in_own_sites():
        pairs = covered(tenant, "p", 3)
        return [(home[0], backup[0]) for home, backup in pairs] == [("a", "a"), ("b", "b"), ("c", "c")] and pairs

    (home, backup), *others = wait_for(in_own_sites, "a backup in each site", 30)
    crowd(tenant)
    cut_power(tenant, home)
    wait_for(lambda: sorted(tenant.nodes_of("p")) == [backup, *(each for each, _ in others)], "the replacement", 30)


def test_a_backup_lasts_only_while_its_host_port_is_free(tenant):
    add_sites(tenant, {"a": 2})
    ports = {"ports": [host_port(8554)]}
    tenant.create(deployment("p", cpu=1, max_delay=NEAR, container=ports))
    ((home, backup),) = covered(tenant, "p", 1)

    tenant.create(pod("other", container=ports, spec={"nodeName": backup}))
    no_backup(tenant, "p", "its host port 8554/TCP is taken")
    wait_for(lambda: not tenant.own_pods("placeholder"), "the room to be let go")

    tenant.delete("Pod", "other")
    assert covered(tenant, "p", 1) == [(home, backup)]


def random_workload(rng, tenant, name, earlier):
    """Returns it with its anchor, which is a node or an earlier workload."""
    anchor = rng.choice(earlier) if earlier and rng.random() < 0.6 else "node/a1"
    other = rng.choice(earlier).partition("/")[2] if earlier else name
    rule = rng.choice(["none", "spread", "spread", "apart", "near", "volume", "port"])
    spec = {
        "spread": {"topologySpreadConstraints": [spread(rng.choice([ZONE, HOST]), name, maxSkew=rng.randint(1, 2))]},
        "apart": affinity(apart=[term(HOST, app=rng.choice([name, other]))]),
        "near": affinity(near=[term(rng.choice([ZONE, HOST]), app=other)]),
    }.get(rule, {})
    if rule == "volume":
        spec = add_volume(tenant, name, *rng.choice([(ZONE, "a"), (HOST, "a1", rng.choice(["a2", "a3", "b1"]))]))
    options = {"spec": spec, "container": {"ports": [host_port()] if rule == "port" else []}}
    make = rng.choice([deployment, deployment, deployment, stateful_set])
    return make(name, rng.choice([1, 1, 2]), cpu=1, max_delay=f"{anchor}={LIMIT}ms", **options), anchor


def start(tenant, workload):
    """Returns whether all of its pods got a node. If not it is deleted, since they could take backup room."""
    name, size = workload["metadata"]["name"], workload["spec"]["replicas"]

    def is_tried(made):
        return any(each["type"] == "PodScheduled" for each in made["status"].get("conditions", ()))

    tenant.create(workload)
    wait_for(lambda: sum(map(is_tried, tenant.pods(name))) == size, f"each {name} pod to be tried", 30)
    if len(tenant.nodes_of(name)) == size:
        return True
    tenant.delete(workload["kind"], name)
    wait_for(lambda: not tenant.api.list("Pod", tenant.namespace, {"app": name}), f"{name} to go", 30)
    return False


def settled(tenant, sign):
    """The delay-bound pods, each with an outcome that is no older than that of a new workload named `sign`."""
    tenant.create(deployment(sign, max_delay="node/b1=1ms"))
    tenant.bound(sign, 1)
    no_backup(tenant, sign, "no other node")

    def outcomes():
        pods = [made for made in tenant.pods() if keys.MAX_DELAY in made["metadata"].get("annotations", {})]
        reasons = {(condition(made, "BackedUp") or {}).get("reason") for made in pods}
        return reasons <= {"Covered", "NoBackup"} and pods

    return wait_for(outcomes, "each pod's backup to be decided", 30)


def described(pods):
    lines = []
    for made in pods:
        said = [each["message"] for each in made["status"].get("conditions", ()) if "message" in each]
        if made["metadata"]["labels"]["app"] != "crowd":
            lines.append(f"{made['metadata']['name']} on {made['spec'].get('nodeName')}: {' '.join(said)}")
    return "\n".join(lines)


def hardest_to_lose(pods, anchors):
    """The node with the most pods whose anchor is there too, and then with the most pods."""
    placed = [(made["spec"]["nodeName"], made["metadata"]["labels"]["app"]) for made in pods]
    chained = Counter(on for on, app in placed if (on, anchors[app].partition("/")[2]) in placed)
    sizes = Counter(on for on, _ in placed)
    return max(sizes, key=lambda on: (chained[on], sizes[on]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_every_pod_that_reads_as_backed_up_runs_again_within_its_bounds(tenant, seed):
    rng, anchors, started = random.Random(seed), {}, []
    delays = add_sites(tenant, {"a": 4, "b": 1}, "4", lambda: rng.choice([1, 2, 3, 3, 6]))
    for number in range(6):
        workload, anchor = random_workload(rng, tenant, f"w{number}", started)
        if start(tenant, workload):
            anchors[f"w{number}"] = anchor
            started.append(f"{workload['kind'].lower()}/w{number}")
    settled(tenant, "before-crowd")
    crowd(tenant, 21)
    pods = settled(tenant, "after-crowd")
    promised = [made for made in pods if condition(made, "BackedUp")["status"] == "True"]
    failing = hardest_to_lose(promised, anchors)
    lost = [made for made in promised if made["spec"]["nodeName"] == failing]
    owed, old = Counter(made["metadata"]["labels"]["app"] for made in lost), {p["metadata"]["uid"] for p in pods}

    cut_power(tenant, failing)
    for made in lost:
        if made["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet":
            remove_by_force(tenant, made["metadata"]["name"])

    def is_within_bounds(app, on):
        kind, _, name = anchors[app].partition("/")
        places = [name] if kind == "node" else set(tenant.nodes_of(name)) - {failing}
        return any(on == place or delays[min(on, place), max(on, place)] <= LIMIT for place in places)

    def replaced(app):
        nodes = [made["spec"].get("nodeName") for made in tenant.pods(app) if made["metadata"]["uid"] not in old]
        return sum(is_within_bounds(app, on) for on in nodes if on not in (None, failing))

    try:
        wait_for(lambda: all(replaced(app) >= count for app, count in owed.items()), f"replacements for {owed}", 60)
    except WaitTimeoutError as error:
        error.add_note(f"{anchors}\nBefore {failing} failed:\n{described(pods)}\nNow:\n{described(tenant.pods())}")
        raise
    assert tenant.overcommitted() == []
