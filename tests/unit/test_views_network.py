import random
from html.parser import HTMLParser
from itertools import combinations

import pytest

from sandbox.nodes import node
from tests.builders import BLOCK, GPU, RACK, pod, racks, sites
from tests.views_support import placed, report, said, snapshot, stored
from webhook.inputs.delay_table import parse_delay_table
from webhook.views.delays import as_csv, bound_pods, pairs, places
from webhook.views.heat import heat
from webhook.views.map import page
from webhook.views.topology import tree

GIB = 1024**3
OURS = {"app.kubernetes.io/managed-by": "closeknit", "app.kubernetes.io/component": "placeholder"}


def down(made):
    return made | {"status": made["status"] | {"conditions": [{"type": "Ready", "status": "Unknown"}]}}


def outline(domain, depth=1):
    return [row for child in domain.children for row in [(depth, child.level, child.name), *outline(child, depth + 1)]]


def test_the_tree_has_only_the_levels_that_a_node_is_labelled_with():
    nodes = [node("edge"), node("n10", {BLOCK: "a", RACK: "r"}), node("n2", {BLOCK: "a", RACK: "r"})]
    assert outline(tree(snapshot(*nodes, node("m", {BLOCK: "b", RACK: "r"}), node("loose", {BLOCK: "b"})))) == [
        (1, "block", "a"),
        (2, "rack", "r"),
        (3, "node", "n2"),
        (3, "node", "n10"),
        (1, "block", "b"),
        (2, "rack", "r"),
        (3, "node", "m"),
        (2, "node", "loose"),
        (1, "node", "edge"),
    ]


def test_room_adds_up_and_none_is_free_on_a_node_that_is_out_or_overfull():
    first, second, third, fourth = racks(r1=4, gpus=2)
    root = tree(
        snapshot(
            first,
            down(second),
            third | {"spec": {"unschedulable": True}},
            fourth,
            placed(pod("task", job="a", roles="worker=1", gpus=1), "r1-0"),
            placed(pod("done", gpus=1), "r1-0", phase="Succeeded"),
            placed(pod("greedy", gpus=3), "r1-3"),
            placed(stored(pod("backup", memory="1Gi", labels=OURS), namespace="closeknit"), "r1-0"),
            placed(pod("forged", memory="2Gi", labels=OURS), "r1-0"),
        )
    )
    assert (root.nodes, root.down, root.cordoned, root.jobs) == (4, 1, 1, {"ml/a": 1})
    assert (root.allocatable[GPU], root.used[GPU], root.free[GPU]) == (8, 4, 1)
    assert (root.used["memory"], root.backup["memory"]) == (3 * GIB, GIB)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, []),
        ({"delays": {("a", "b"): 7000}}, [(7, "table", None)]),
        ({"reports": [report("a", 30, b=1.5), report("b", 90, a=1)]}, [(1.5, "measured", 90)]),
        ({"reports": [report("a", 30, b=1.5), report("b", 900, a=9)]}, [(1.5, "measured", 30)]),
        ({"reports": [report("a", 900, b=1.5)]}, [(None, "stale", 900)]),
        ({"reports": [report("a", 900, b=1.5)], "delays": {("a", "b"): 7000}}, [(7, "table", None)]),
        ({"reports": [report("a", 30, b=None)], "delays": {("a", "b"): 7000}}, [(None, "silent", 30)]),
    ],
)
def test_each_figure_has_its_source_and_age(fields, expected):
    found = pairs(snapshot(node("a"), node("b"), **fields))
    assert [(pair.ms, pair.source, pair.age_seconds) for pair in found] == expected


def test_a_deleted_node_is_listed_only_while_it_is_an_anchor():
    reports = [report("a", 30, gone=3)]
    assert pairs(snapshot(node("a"), reports=reports)) == []
    (pair,) = pairs(snapshot(node("a"), placed(pod("p", max_delay="node/gone=5ms"), "a"), reports=reports))
    assert (pair.nodes, pair.ms) == (("a", "gone"), 3)


@pytest.mark.parametrize("seed", range(20))
def test_the_csv_gives_the_same_delays_when_it_is_read_back(seed):
    chance = random.Random(seed)
    nodes = [*racks(r1=chance.randint(1, 3), r2=2), node("7"), node("edge.example.com")][: chance.randint(2, 7)]
    names = [made["metadata"]["name"] for made in nodes]
    values = (0, 0.001, 0.07, 1.1, 100, 1000, 123456.001, None)
    reports = [
        report(a, 5, **{b: chance.choice(values) for b in names if a < b and chance.random() < 0.5}) for a in names
    ]
    reports[0] = report(names[0], 5, **{names[1]: chance.random() * 10})
    reports[1] = report(names[1], 5)
    before = snapshot(*nodes, reports=reports, delays={("r1", "r2"): 333})

    after = snapshot(*nodes, delays=parse_delay_table(as_csv(pairs(before), places(before))))

    for pair in combinations(names, 2):
        assert after.cache.delays.between(*pair) == before.cache.delays.between(*pair)


def folded(state, most, **options):
    return heat(pairs(state, options.get("only", ())), places(state), state.cache.topology, most, **options)


def test_the_matrix_folds_to_the_finest_level_that_fits_and_keeps_the_worst():
    others = [node(f"x{slot}", {BLOCK: "b2", RACK: "r1"}) for slot in range(2)]
    table = {("b1", "b1"): 200, ("b1", "b2"): 900, ("r1-0", "x1"): 5000, ("edge", "b1"): 20000}
    state = snapshot(*racks(r1=2, r2=2), *others, node("edge"), delays=table)

    assert folded(state, 7).level == "node"
    by_rack = folded(state, 6)
    assert (by_rack.level, by_rack.rows) == ("rack", ["b1/r1", "r2", "b2/r1", "edge"])
    assert [by_rack.cell(row, "b2/r1") and by_rack.cell(row, "b2/r1").ms for row in by_rack.rows] == [
        5,
        0.9,
        None,
        None,
    ]
    assert folded(state, 3).rows == folded(state, 99, level="block").rows == ["b1", "b2", "edge"]
    assert folded(state, 3, only=["edge"]).columns == ["edge"]


def test_where_nothing_fits_the_anchors_are_the_columns():
    names = [f"n{number}" for number in range(30)]
    state = snapshot(*map(node, names), reports=[report(name, 5, n7=1, n20=2) for name in names])
    shown = folded(state, 2)
    assert (shown.rows, shown.columns, shown.left_out) == (names, ["n7", "n20"], 28)


def test_a_bound_pod_shows_its_delay_and_its_backup():
    covered = said("BackedUp", True, "Covered", "Backup room is kept on node a.")
    state = snapshot(
        *sites({("a", "b"): 4, ("a", "c"): 18}),
        placed(pod("near", max_delay="node/a=5ms"), "b", covered),
        placed(pod("far", max_delay="node/a=5ms,node/b=5ms"), "c", said("BackedUp", False, "NoBackup", "None.")),
        placed(pod("waits", max_delay="node/a=5ms"), ""),
        placed(pod("plain"), "a"),
    )
    assert [(p.name, [(b.ms, b.holds) for b in p.bounds], p.backup, p.backup_node) for p in bound_pods(state)] == [
        ("far", [(18, False), (None, False)], "NoBackup", None),
        ("near", [(4, True)], "Covered", "a"),
        ("waits", [(None, None)], None, None),
    ]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag, kind):
        return sum(name == tag and kind in attrs.get("class", "").split() for name, attrs in self.tags)


def test_names_stay_text_on_the_map():
    evil = "\"'></style></title><script>alert(1)</script><img src=x onerror=alert(1)>"
    nodes = [node(evil, {RACK: evil, BLOCK: evil}), node("b", {RACK: evil})]
    nodes[0]["status"]["allocatable"][f"x/{evil}"] = "1"
    pods = [
        placed(stored(pod(evil, job=evil), namespace=evil), evil),
        placed(pod(f"{evil}2", max_delay="node/b=1ms"), evil, said("BackedUp", False, evil, evil)),
    ]
    drawn = Page(page(snapshot(*nodes, *pods, reports=[report("b", 1, **{evil: 2})], notes=[evil])))

    assert drawn.text.count(evil) >= 8
    assert not {tag for tag, _ in drawn.tags} & {"script", "img", "link", "a", "iframe"}
    used = {name for tag, attrs in drawn.tags if tag not in ("meta", "html") for name in attrs}
    assert used == {"class", "title", "style"}
    assert not any("alert" in attrs.get("class", "") + attrs.get("style", "") for _, attrs in drawn.tags)


def test_a_thousand_nodes_make_a_small_page_with_every_node_and_a_cell_for_each_pair_of_racks():
    nodes = racks(**{f"r{number}": 25 for number in range(40)})
    reports = [report(made["metadata"]["name"], 5, **{"r0-0": 0.2}) for made in nodes]
    source = page(snapshot(*nodes, placed(pod("task", job="a", roles="worker=1"), "r3-3"), reports=reports))
    drawn = Page(source)
    assert (drawn.count("div", "node"), drawn.count("div", "dense"), drawn.count("i", "j0")) == (1000, 1, 2)
    assert sum(tag == "td" for tag, _ in drawn.tags) == 40 * 40
    assert len(source) < 300_000


def test_an_empty_cluster_has_a_map():
    assert "No delay is known." in Page(page(snapshot())).text


def test_a_label_gives_a_pair_for_each_node_that_it_lists():
    found = pairs(snapshot(node("hub", {"rtt-5": "a_b", "rtt-9": "c"}), node("a"), node("b"), node("c")))

    assert {pair.nodes: pair.ms for pair in found} == {("a", "hub"): 5, ("b", "hub"): 5, ("c", "hub"): 9}


def test_a_domain_with_an_empty_value_keeps_it_in_the_tree_and_is_named_in_pictures():
    state = snapshot(node("a", {RACK: "", "rtt-2": "b"}), node("b", {RACK: "r"}))

    assert outline(tree(state)) == [(1, "rack", ""), (2, "node", "a"), (1, "rack", "r"), (2, "node", "b")]
    assert heat(pairs(state), places(state), state.cache.topology, 9, "rack").rows == ['""', "r"]
    assert 'rack ""' in Page(page(state)).text
