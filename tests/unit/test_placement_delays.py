import pytest

from webhook.inputs.delay_table import parse_delay_table
from webhook.model.measurements import STALE_SECONDS, Reading, Report
from webhook.placement.delays import Delays, labelled_pairs
from webhook.placement.nodes import NodeInfo
from webhook.placement.scoring import scores
from webhook.placement.topology import Topology
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.delays import DelayIndex
from webhook.scheduling.settings import Settings

PLACES = {"a": ("b1", "r1"), "b": ("b1", "r2"), "c": ("b1", "r1"), "d": ("b2", "r1")}


def topology_of(places):
    topology = Topology()
    for name, (block, rack) in places.items():
        labels = {"topology.gke.io/cluster": block, "topology.gke.io/rack": rack}
        topology.set_node(name, NodeInfo(name, labels, (), {}))
    return topology


TOPOLOGY = topology_of(PLACES)


@pytest.mark.parametrize(
    ("measured", "labelled", "declared", "expected"),
    [
        ({}, {}, {}, None),
        ({"a": {"b": 9}}, {("a", "b"): 2}, {("a", "b"): 1}, (9, "measured")),
        ({"a": {"b": 3}, "b": {"a": 5}}, {}, {}, (5, "measured")),
        ({"a": {"b": 3}, "b": {"a": None}}, {("a", "b"): 2}, {}, None),
        ({"a": {"c": 3}}, {("b", "a"): 7, ("a", "b"): 2}, {("a", "b"): 1}, (7, "label")),
        ({}, {}, {("a", "b"): 9, ("r1", "r2"): 2}, (9, "table")),
        ({}, {}, {("b1", "b1"): 9, ("r2", "r1"): 2}, (2, "table")),
        ({}, {}, {("b1/r1", "b1/r2"): 1, ("r2", "r1"): 2}, (1, "table")),
        ({}, {}, {("b1", "b1"): 4}, (4, "table")),
        ({}, {}, {("a", "c"): 1, ("c", "b"): 1}, None),
    ],
)
def test_the_first_source_that_has_the_pair_counts_either_way(measured, labelled, declared, expected):
    delays = Delays(TOPOLOGY, measured, labelled, declared)

    assert delays.sourced("a", "b") == delays.sourced("b", "a") == expected


def test_a_diagonal_cell_is_not_the_delay_between_two_racks_of_one_name():
    delays = Delays(TOPOLOGY, {}, {}, {("r1", "r1"): 100})

    assert [delays.between("a", other) for other in "acd"] == [0, 100, None]


@pytest.mark.parametrize(
    ("labels", "pairs"),
    [
        ({"rtt-12": "a_b"}, {("a", "b"): 12_000}),
        ({"rtt-0.0004": "a_b"}, {("a", "b"): 1}),
        ({"rtt-3": "a_b", "rtt-5": "a_b"}, {("a", "b"): 5000}),
        ({"rtt-12": "b_a"}, {("a", "b"): 12_000}),
        ({"rtt-4": "b"}, {("a", "b"): 4000}),
        ({"rtt-5": "b_c"}, {("a", "b"): 5000, ("a", "c"): 5000}),
        ({"rtt-5": "b_a_c", "rtt-5.0": "d"}, {("a", "b"): 5000, ("a", "c"): 5000, ("a", "d"): 5000}),
        ({"rtt-5": "b__b"}, {("a", "b"): 5000}),
        ({"my-rtt-3": "a_b", "rtt-fast": "a_b", "rtt-4": "a", "rtt-5": ""}, {}),
    ],
)
def test_rtt_labels(labels, pairs):
    assert labelled_pairs([NodeInfo("a", labels, (), {})]) == pairs


@pytest.mark.parametrize(("deleted", "kept"), ["ab", "ba"])
def test_a_deleted_nodes_labels_count_until_the_other_end_says_otherwise(deleted, kept):
    cache = ClusterCache(Settings(namespace="closeknit"))
    cache.set_node(deleted, NodeInfo(deleted, {"rtt-9": f"{kept}_c"}, (), {}))
    cache.set_node(kept, NodeInfo(kept, {"rtt-3": deleted}, (), {}))
    cache.set_node("c", NodeInfo("c", {}, (), {}))
    assert cache.delays.nearest(frozenset([deleted])).within() == {deleted: 0, kept: 9000, "c": 9000}

    cache.set_node(deleted, None)

    assert cache.delays.nearest(frozenset([deleted])).within() == {kept: 3000, "c": 9000}
    assert cache.delays.between(kept, "c") is None


@pytest.mark.parametrize(
    ("state", "age", "down", "expected"),
    [
        ("live", 0, "", {"a": {"b": 700}}),
        ("silent", 0, "", {"a": {"b": None}}),
        ("remembered", 0, "", {}),
        ("live", STALE_SECONDS + 1, "", {}),
        ("live", -STALE_SECONDS - 1, "", {}),
        ("silent", 0, "b", {"a": {"b": 700}}),
        ("live", 10 * STALE_SECONDS, "a", {"a": {"b": 700}}),
    ],
)
def test_only_fresh_readings_count_unless_an_end_is_down(state, age, down, expected):
    readings = DelayIndex(TOPOLOGY, {}, lambda node: node != down)

    readings.set_report("a", Report("a", "", 5000, {"b": Reading("b", state, 700)}), 0, 5000 + age)

    assert readings.measured == expected


def test_a_reading_goes_stale_with_no_event():
    readings = DelayIndex(TOPOLOGY, {}, lambda node: True)
    readings.set_report("a", Report("a", "", 0, {"b": Reading("b", "live", 700)}), 100, 0)

    changes = [readings.expire(100 + STALE_SECONDS + late, STALE_SECONDS + late) for late in (0, 1, 2)]

    assert changes == [[], [("a", {"b": (700, None)})], []]
    assert readings.measured == {}


@pytest.mark.parametrize(
    ("costs", "expected"), [([], []), ([5, 5], [10, 10]), ([1, 900, 2], [10, 0, 5]), (range(40), [10, 9, 9, 9])]
)
def test_only_the_cheapest_nodes_get_the_top_score(costs, expected):
    assert list(scores({str(node): (cost,) for node, cost in enumerate(costs)}).values())[:4] == expected


def test_a_table_names_a_rack_with_an_empty_value_by_its_path():
    topology = topology_of(dict.fromkeys("ab", ("b1", "")))

    assert Delays(topology, {}, {}, parse_delay_table(",b1,b1/\nb1,9,\nb1/,,2\n")).between("a", "b") == 2000
