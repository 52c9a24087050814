"""Who probes whom, one choice at a time."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.bounded.fleet import Fleet
from webhook.agent.history import History
from webhook.agent.peers import choose_peers
from webhook.model import keys, measurements
from webhook.model.measurements import (
    ASSIGNMENT,
    MAX_ANCHORS,
    MAX_ASSIGNED,
    MAX_PEERS,
    NEAREST,
    STALE_SECONDS,
    UNASSIGNED,
    Assignment,
    NodeDelay,
    ProbeSet,
    Reading,
    Report,
    pair_of,
    probe_set,
)
from webhook.model.meta import typed
from webhook.model.records import Record
from webhook.scheduling.probing.assignments import assignments
from webhook.scheduling.probing.needs import AnchorNode, Needs, Survey
from webhook.scheduling.probing.planner import MAX_WRITES, ProbePlanner
from webhook.scheduling.probing.turns import LACKING_SECONDS, ROUTINE_SECONDS, TURN_SECONDS, Turns

ZONE = "topology.kubernetes.io/zone"


def names(prefix, count):
    return [f"{prefix}{number:03}" for number in range(count)]


def anchors(nodes, namespace="ns", *, is_lacking=True, radius=5000):
    return {node: AnchorNode(radius, {namespace}, {namespace} if is_lacking else set()) for node in nodes}


def survey(wanted, others=(), in_use=None, hints=None, delays=None, assigned=None):
    """`delays` and `assigned` are by node. Every node works."""
    reports = {}
    for node in (*wanted, *others):
        peers = {peer: Reading(peer, "live", delay) for peer, delay in (delays or {}).get(node, {}).items()}
        reports[node] = Report(node, f"{node}:1", 1, peers, (assigned or {}).get(node, UNASSIGNED))
    return Survey(Needs(wanted, in_use or {}, hints or {}), reports, set(reports))


def test_while_the_anchors_fit_all_are_probed_and_nothing_is_assigned():
    unknown = anchors(names("a-typo", 100))
    real = survey(anchors(names("n", 60)), in_use={"ns": {("n000", "n001")}})

    plan = ProbePlanner().plan(real._replace(needs=real.needs._replace(anchors=unknown | real.needs.anchors)), 0)

    assert len(plan.addresses) == MAX_ANCHORS
    assert {node for node, address in plan.addresses.items() if address} == real.working
    assert (plan.radii, plan.assignments) == ({}, {})


def test_assignments_are_written_a_few_at_a_time_and_withdrawn_once_the_anchors_fit_again():
    planner, many = ProbePlanner(), survey(anchors(names("n", MAX_WRITES + 50)))
    first, second = (planner.plan(many, now).assignments for now in (0, 5))
    few = survey(
        anchors(["n000"]), ["n001"], {"ns": {("n000", "n001")}}, assigned={"n001": Assignment({"n000": "n000:1"})}
    )

    assert (len(first), first.keys() | second.keys()) == (MAX_WRITES, many.working)
    assert "n001" not in planner.plan(few, 10).assignments
    assert planner.plan(few, 10 + TURN_SECONDS).assignments == {"n001": UNASSIGNED}


def test_namespaces_share_the_places_equally_and_what_one_leaves_goes_to_the_others():
    wanted = anchors(names("a", 900), "greedy") | anchors(names("b", 100), "large") | anchors(names("c", 4), "small")

    assert Counter(node[0] for node in Turns().members(survey(wanted), 0)) == {"a": 30, "b": 30, "c": 4}


def test_with_more_namespaces_than_places_each_gets_one_before_any_gets_two():
    wanted = {}
    for namespace in names("t", 100):
        wanted |= anchors(names(f"{namespace}-", 3), namespace)
    turns = Turns()

    served = {node[:4] for now in (0, TURN_SECONDS) for node in turns.members(survey(wanted), now)}

    assert len(served) == 100


@pytest.mark.parametrize(("is_lacking", "namespace"), [(False, "ns"), (True, "other")])
def test_neither_routine_turns_nor_another_namespace_make_a_new_anchor_wait(is_lacking, namespace):
    turns, many = Turns(), anchors(names("n", 500), namespace, is_lacking=is_lacking)
    first = turns.members(survey(many), 0)

    second = turns.members(survey(many | anchors(["z-new"])), 1)

    assert set(second) - set(first) == {"z-new"}
    assert second[: MAX_ANCHORS // 2] == first[: MAX_ANCHORS // 2]  # no turn is cut short


def test_a_namespace_with_few_anchors_keeps_them_in_the_probe_set():
    turns, few = Turns(), anchors(names("z", 8), is_lacking=False)
    flooded = survey(few | anchors(names("n", 900), "other"))

    assert all(few.keys() <= set(turns.members(flooded, now)) for now in range(0, 900, 20))


@pytest.mark.parametrize(("is_lacking", "pause"), [(True, LACKING_SECONDS), (False, ROUTINE_SECONDS)])
def test_an_anchor_has_another_turn_sooner_if_its_pods_lack_something(is_lacking, pause):
    turns, own = Turns(), anchors(["own"], is_lacking=is_lacking)
    turns.members(survey(own), 0)
    later = survey(own | anchors(names("n", MAX_ANCHORS), is_lacking=False))
    for now in (1, 1 + TURN_SECONDS):  # the others have their turns
        turns.members(later, now)

    assert "own" not in turns.members(later, pause - 1)
    assert "own" in turns.members(later, pause)


def test_a_node_that_joins_or_comes_back_has_one_turn():
    turns, wanted = Turns(), anchors(["anchor"])
    turns.skip(survey(wanted, ["old", "away"]), 0)

    assert turns.members(survey(wanted, ["old"]), 0) == ["anchor"]
    assert set(turns.members(survey(wanted, ["old", "away", "new"]), 1)) == {"anchor", "away", "new"}
    assert turns.members(survey(wanted, ["old", "away", "new"]), 1 + TURN_SECONDS) == ["anchor"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({"delays": {"n": {"a": 5000}}}, True, id="within the radius"),
        pytest.param({"delays": {"a": {"n": 5000}}}, True, id="by the anchor's own reading"),
        pytest.param({"delays": {"n": {"a": 900}, "a": {"n": 5001}}}, False, id="too far one way"),
        pytest.param({"hints": {"a": {"n"}}}, True, id="hinted"),
        pytest.param({"delays": {"n": {"a": 9000}}, "in_use": {"ns": {("a", "n")}}}, True, id="too far, but in use"),
        pytest.param({"delays": {"n": {"a": 9000}}, "assigned": {"n": Assignment({"a": ""})}}, True, id="was near"),
        pytest.param({}, False, id="unknown"),
    ],
)
def test_a_pair_is_assigned_to_both_ends_or_neither(fields, expected):
    found = assignments(survey(anchors(["a"]), ["n"], **fields))

    both = {"a": Assignment({"n": "n:1"}, 5000), "n": Assignment({"a": "a:1"})}
    assert found == (both if expected else {"a": Assignment({}, 5000)})


def test_an_anchor_keeps_its_nearest_and_swaps_one_only_for_a_much_nearer_node():
    kept = names("kept", NEAREST)
    delays = {node: {"a": 1000 + number} for number, node in enumerate(kept)} | {"like": {"a": 900}, "near": {"a": 300}}
    assigned = {"a": Assignment(dict.fromkeys(kept, ""))}

    found = assignments(survey(anchors(["a"]), delays, delays=delays, assigned=assigned))

    assert set(found["a"].addresses) == {"near", *kept[:-1]}


@pytest.mark.parametrize("seed", range(3))
def test_a_tenant_that_fills_every_node_leaves_another_its_pairs(seed):
    rng, nodes = Random(seed), names("n", 100)
    greedy = {pair_of(one, other) for one in nodes for other in nodes if one != other}
    modest = {pair_of(*rng.sample(nodes, 2)) for _ in range(300)}

    found = assignments(survey(anchors(nodes), in_use={"greedy": greedy, "modest": modest}))

    assert {len(each.addresses) for each in found.values()} == {MAX_ASSIGNED}
    assert all(other in found[one].addresses for one, other in modest)


def test_the_pods_of_a_popular_anchor_measure_it_from_their_own_nodes():
    clients = names("n", 500)

    found = assignments(survey(anchors(["hub"]), clients, {"ns": {pair_of("hub", node) for node in clients}}))

    assert len(found["hub"].addresses) == MAX_ASSIGNED
    assert all(found[node].addresses == {"hub": "hub:1"} for node in clients)


def test_a_dropped_reading_counts_until_it_is_stale_if_a_pod_has_just_come_to_rest_on_it():
    fleet = Fleet(MAX_ANCHORS + 1)
    for site in range(MAX_ANCHORS + 1):
        fleet.deploy(site)
    fleet.plan()

    def publish(seconds, *peers):
        fleet.skip(seconds)
        readings = {peer: Reading(peer, "live", 700) for peer in peers}
        fleet.scheduler.see_node_delay("s0-1", Report("s0-1", "192.0.2.1:1", fleet.time(), readings))
        return [fleet.known_delay("s0-1", peer) for peer in ("s0-0", "s1-0")]

    assert publish(0, "s0-0", "s1-0") == [700, 700]
    fleet.bind(fleet.pending["s0-0", "s0-1"], "s0-1")
    assert publish(1) == publish(STALE_SECONDS - 2) == [700, None]
    assert publish(1) == [None, None]


def test_an_agent_has_a_radius_only_for_those_that_take_a_turn():
    turns = {"me": "1:1", "passing": "2:1", "wide": "3:1", "mine": "4:2", "mesh": ""}
    radii = dict.fromkeys(turns, 100) | {"wide": 900}
    assignment = Assignment({"mine": "4:1", "own": "5:1"}, radius=500)

    peers = choose_peers("me", {"mesh": "6:1"}, typed(probe_set(turns, None, radii), ProbeSet), assignment)

    assert peers.addresses == {"passing": "2:1", "wide": "3:1", "mine": "4:2", "own": "5:1", "mesh": "6:1"}
    assert {node: peers.radii.get(node) for node in peers.addresses if node in peers.radii} == {
        "passing": 500,
        "wide": 900,
    }


def test_beyond_its_radius_a_peer_is_neither_reported_nor_remembered_nor_waited_for():
    history, delays = History(), {"near": 500, "far": 501, "mute": None}
    history.follow(delays, dict.fromkeys(delays, 500))
    assert history.is_settled
    for node, delay in 5 * list(delays.items()):
        history.record(node, delay)

    assert history.readings() == (Reading("near", "live", 500),)
    history.follow([])
    assert history.readings() == (Reading("near", "remembered", 500),)


def test_a_report_always_fits_the_crd():
    history, probed = History(Reading(node, "live", 1) for node in names("old", 64)), names("n", 191)
    history.follow(probed)
    for node in 3 * probed:
        history.record(node, 500)

    assert [each.live for each in history.readings()] == [True] * 191 + [False] * (MAX_PEERS - 191)


@pytest.mark.parametrize("text", ["", "{", "[]", '{"addresses": 7}'])
def test_an_annotation_that_cannot_be_read_is_absent_and_leaves_the_readings(text):
    metadata = {"name": "a", "annotations": {ASSIGNMENT: text, measurements.RADII: text.replace("7", "[]")}}
    report = Report.of(
        typed({"metadata": metadata, "status": {"peers": [{"node": "b", "state": "silent"}]}}, NodeDelay)
    )

    assert (report.assignment, list(report.peers)) == (UNASSIGNED, ["b"])
    assert typed({"metadata": metadata}, ProbeSet).radii == {}


def test_the_needs_follow_an_anchors_pods_and_both_sides_backup_room():
    fleet = Fleet(MAX_ANCHORS + 1)
    for site in range(MAX_ANCHORS + 1):
        fleet.deploy(site)

    def run(name, bounds, on, backup):
        covered = Record(keys.BACKUP_CONDITION, "True", "Covered", "", backup)
        pod = fleet.bound_pod(name, bounds, on, "shop")
        fleet.scheduler.see_pod(pod, replace(pod, scheduling=replace(pod.spec, backed_up=covered)))

    run("db", "node/s0-0=5ms", "s0-1", backup="s0-2")
    run("web", "pod/db=30ms", "s1-1", backup="s1-2")
    with fleet.scheduler.probing() as probing:
        needs = probing.survey().needs

    assert needs.in_use["shop"] == {("s0-0", "s0-1"), ("s0-0", "s0-2"), ("s0-1", "s1-1"), ("s0-1", "s1-2")}
    assert needs.anchors["s0-2"].radius == needs.anchors["s0-1"].radius == 30_000
    assert needs.anchors["s0-0"].namespaces == {"default", "shop"}


def test_labels_and_the_table_give_hints_unless_they_name_too_many_nodes():
    labels = {0: {"rtt-3": "s1-1", "rtt-9": "s1-2"}, 2: {ZONE: "small"}} | {site: {ZONE: "big"} for site in range(3, 9)}
    table = {("s9-0", "small"): 4000, ("s9-0", "big"): 4000, ("s9-0", "s1-1"): 9000}
    fleet = Fleet(MAX_ANCHORS + 1, labels=lambda site: labels.get(site, {}), delays=table)
    for site in range(MAX_ANCHORS + 1):
        fleet.deploy(site)

    with fleet.scheduler.probing() as probing:
        hints = probing.survey().needs.hints

    assert [hints["s0-0"], hints["s9-0"]] == [{"s1-1"}, {"s2-0", "s2-1", "s2-2"}]
    assert [hints["s2-0"], hints["s3-0"]] == [{"s2-1", "s2-2", "s9-0"}, {"s9-0"}]
