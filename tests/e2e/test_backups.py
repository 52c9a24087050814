"""Backup room and moves, with ordinary pods queued for every scrap of room."""

import pytest
from kubernetes.utils import parse_quantity

from sandbox.waiting import wait_for
from tests.builders import deployment, plain_job, sites, stateful_set
from tests.e2e.scenes import NEAR, SPREAD, covered, crowd, fail
from tests.e2e.tenant import condition, frozen, throughout
from webhook.model import keys

RADIUS = {("a", "b"): 2, ("a", "c"): 3, ("a", "d"): 4, ("a", "far"): 50}


def backup_room(tenant):
    room = {}
    for placeholder in tenant.own_pods("placeholder"):
        if node := placeholder["spec"].get("nodeName"):
            cpu = placeholder["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", 0)
            room[node] = room.get(node, 0) + float(parse_quantity(cpu))
    return room


def place_off(tenant, spare, workload):
    """Keeps a node for the backups. Otherwise the first of them could take a nearer one before the last pod came."""
    tenant.api.patch("Node", spare, {"spec": {"unschedulable": True}})
    tenant.create(workload)
    tenant.bound(workload["metadata"]["name"], workload["spec"]["replicas"])
    tenant.api.patch("Node", spare, {"spec": {"unschedulable": False}})


def test_backup_room_is_shared_grown_shrunk_and_removed(tenant):
    tenant.cluster.add_nodes(sites(RADIUS))

    place_off(tenant, "d", deployment("p", 3, cpu="1500m", max_delay=NEAR))
    assert covered(tenant, "p", 3) == [("a", "d"), ("b", "d"), ("c", "d")]
    wait_for(lambda: backup_room(tenant) == {"d": 1.5}, "one shared placeholder")

    tenant.create(deployment("small", cpu="500m", max_delay=NEAR))
    covered(tenant, "small", 1)
    wait_for(lambda: sum(backup_room(tenant).values()) == 2, "the room to grow")

    tenant.delete("Deployment", "p")
    wait_for(lambda: sum(backup_room(tenant).values()) == 0.5, "the room to shrink")
    tenant.delete("Deployment", "small")
    wait_for(lambda: not tenant.own_pods("placeholder"), "the room to be let go")


@pytest.mark.parametrize("failing", ["a", "b"], ids=["the anchor", "another node"])
def test_replacements_land_in_their_backup_room_ahead_of_queued_pods(tenant, failing):
    tenant.cluster.add_nodes(sites({("a", "b"): 2, ("a", "c"): 3, ("a", "far"): 50}))
    place_off(tenant, "c", deployment("p", 4, cpu=1, max_delay=NEAR))
    assert covered(tenant, "p", 4) == [("a", "c"), ("a", "c"), ("b", "c"), ("b", "c")]
    wait_for(lambda: backup_room(tenant) == {"c": 2}, "room on c")
    crowd(tenant)
    expected = sorted("c" if node == failing else node for node in tenant.nodes_of("p"))

    fail(tenant, failing)

    wait_for(lambda: sorted(tenant.nodes_of("p")) == expected, "the replacements", 30)
    assert tenant.overcommitted() == []


def test_a_new_backup_is_arranged_after_a_failure_even_across_a_restart(tenant):
    tenant.cluster.add_nodes(sites(RADIUS))
    tenant.create(deployment("p", cpu=2, max_delay=NEAR))
    ((home, backup),) = covered(tenant, "p", 1)
    (placeholder,) = tenant.own_pods("placeholder")
    (extender,) = tenant.cluster.containers("extender")

    extender.kill()
    tenant.create(deployment("sign", max_delay=NEAR, backup="false"))
    tenant.bound("sign", 1)
    assert [p["metadata"]["uid"] for p in tenant.own_pods("placeholder")] == [placeholder["metadata"]["uid"]]
    fail(tenant, home)

    wait_for(lambda: tenant.nodes_of("p") == [backup], "the replacement", 30)
    assert covered(tenant, "p", 1)[0][1] not in (home, backup, "far")
    said = wait_for(lambda: condition(tenant.pods("p")[0], "ReplacementRoom"), "the replacement to say why it came")
    assert (said["status"], said["reason"]) == ("False", "AfterFailover")


def test_a_second_replica_is_no_failure(tenant):
    tenant.cluster.add_nodes(sites(RADIUS))
    tenant.create(deployment("p", cpu=2, max_delay=NEAR))
    ((_, backup),) = covered(tenant, "p", 1)

    tenant.patch("Deployment", "p", {"spec": {"replicas": 2}})

    assert backup not in tenant.bound("p", 2)


def test_backup_room_gives_way_to_a_delay_bound_pod_but_to_no_other(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(deployment("p", cpu=2, max_delay=NEAR))
    covered(tenant, "p", 1)
    tenant.create(deployment("plain", cpu=2, spec={"schedulerName": "closeknit"}))
    tenant.waiting("plain", "NoRoom")
    crowd(tenant)

    tenant.create(deployment("q", cpu=2, max_delay=NEAR))

    assert tenant.bound("q", 1) == ["b"]
    assert tenant.event("NoBackup", "no other node within its bounds has capacity")
    assert tenant.overcommitted() == []


def test_a_pod_with_no_possible_backup_runs_and_is_told_why(tenant):
    tenant.cluster.add_nodes(sites(RADIUS))

    tenant.create(deployment("alone", max_delay="node/a=1ms"), deployment("greedy", memory="9Gi", max_delay=NEAR))

    assert tenant.event("NoBackup", "no other node that it may use is within its bounds")
    assert tenant.event("NoBackup", "its namespace has reached the cap")
    assert len(tenant.nodes_of()) == 2


def test_placeholders_do_not_block_a_drain(tenant):
    tenant.cluster.add_nodes(sites(RADIUS))
    tenant.create(deployment("p", cpu=1, max_delay=NEAR))
    ((_, backup),) = covered(tenant, "p", 1)

    tenant.cluster.kubectl("drain", backup, "--timeout=20s")

    wait_for(lambda: covered(tenant, "p", 1)[0][1] != backup, "a backup elsewhere")


def test_a_pod_is_moved_to_make_room_for_one_with_a_tighter_bound(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(deployment("loose", cpu=2, max_delay=NEAR, backup="false"))
    assert tenant.bound("loose", 1) == ["a"]

    tenant.create(deployment("tight", cpu=2, max_delay="node/a=1ms", backup="false"))

    assert tenant.bound("tight", 1) == ["a"]
    assert tenant.bound("loose", 1) == ["b"]
    assert "to make way for pod tight-" in tenant.event("Moved")
    assert tenant.overcommitted() == []


@pytest.mark.parametrize(("workload", "keys"), [(deployment, {"movable": "false"}), (plain_job, {})])
def test_a_pod_that_is_not_movable_stays(tenant, workload, keys):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(workload("loose", cpu=2, max_delay=NEAR, backup="false", **keys))
    tenant.bound("loose", 1)

    tenant.create(deployment("tight", cpu=2, max_delay="node/a=1ms"))

    tenant.waiting("tight", "NoRoom")
    throughout(lambda: tenant.nodes_of("loose") == ["a"], 1)


def test_a_pod_is_moved_into_its_own_backup_room(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(deployment("loose", cpu=2, max_delay=NEAR))
    assert covered(tenant, "loose", 1) == [("a", "b")]
    crowd(tenant)

    tenant.create(deployment("tight", cpu=2, max_delay="node/a=1ms"))

    assert (tenant.bound("tight", 1), tenant.bound("loose", 1)) == (["a"], ["b"])
    assert tenant.overcommitted() == []


def test_a_pod_of_any_controller_fails_over_even_if_the_scheduler_is_slow(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(deployment("p", cpu=2, max_delay=NEAR, spec=SPREAD) | {"kind": "ReplicaSet"})
    assert covered(tenant, "p", 1) == [("a", "b")]
    crowd(tenant)
    (scheduler,) = tenant.cluster.containers("kube-scheduler")

    with frozen(scheduler):
        fail(tenant, "a")
        wait_for(lambda: not tenant.own_pods("placeholder"), "the room to be cleared")
        throughout(lambda: tenant.nodes_of("crowd") == [], 2)

    wait_for(lambda: tenant.nodes_of("p") == ["b"], "the replacement")


@pytest.fixture
def in_our_namespace(tenant):
    made = []

    def create(kind, spec):
        metadata = {"name": "admins", "namespace": "closeknit"}
        made.append(tenant.api.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}))

    yield create
    for each in made:
        tenant.api.delete(each["kind"], "admins", "closeknit")


def test_a_placeholder_that_admission_enlarges_is_left_alone(tenant, in_our_namespace):
    in_our_namespace("LimitRange", {"limits": [{"type": "Container", "defaultRequest": {"memory": "64Mi"}}]})
    tenant.cluster.add_nodes(sites(RADIUS))

    tenant.create(deployment("p", cpu="500m", max_delay=NEAR))

    covered(tenant, "p", 1)
    (first,) = tenant.own_pods("placeholder")
    assert first["spec"]["containers"][0]["resources"]["requests"]["memory"] == "64Mi"
    throughout(lambda: [p["metadata"]["uid"] for p in tenant.own_pods("placeholder")] == [first["metadata"]["uid"]], 2)


def test_the_user_is_told_when_a_placeholder_is_refused(tenant, in_our_namespace):
    in_our_namespace("ResourceQuota", {"hard": {"requests.cpu": "1"}})
    wait_for(lambda: tenant.api.get("ResourceQuota", "admins", "closeknit")["status"].get("used"), "the quota")
    tenant.cluster.add_nodes(sites({("a", "shunned"): 2}))

    tenant.create(deployment("p", cpu=2, max_delay=NEAR))

    assert "exceeded quota" in tenant.event("NoBackup", "no placeholder could be put on node shunned")


def test_backup_room_recorded_in_format_1_is_kept_and_recorded_anew(tenant):
    tenant.cluster.add_nodes(sites(RADIUS))
    tenant.create(stateful_set("p", 1, cpu=2, max_delay=NEAR))
    ((_, backup),) = covered(tenant, "p", 1)
    (placeholder,) = tenant.own_pods("placeholder")
    (extender,) = tenant.cluster.containers("extender")
    said = {"type": keys.BACKUP_CONDITION, "status": "True", "reason": "Covered"}
    format_1 = {"conditions": [said | {"message": f"Backup room is kept on node {backup}."}]}

    with frozen(extender):
        stripped = {"metadata": {"annotations": {keys.BACKUP_NODE: None}}, "status": format_1}
        assert (
            keys.BACKUP_NODE
            not in tenant.api.patch("Pod", "p-0", stripped, tenant.namespace, "status")["metadata"]["annotations"]
        )
        extender.kill()

    def recorded():
        return tenant.api.get("Pod", "p-0", tenant.namespace)["metadata"]["annotations"].get(keys.BACKUP_NODE)

    assert wait_for(recorded, "the annotation") == backup
    assert [p["metadata"]["uid"] for p in tenant.own_pods("placeholder")] == [placeholder["metadata"]["uid"]]
