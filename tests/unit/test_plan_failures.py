"""`closeknit plan --fail` and `--fail-each` with no cluster."""

import random

import pytest
from click.shell_completion import ShellComplete

from sandbox.nodes import node
from sandbox.paths import REPOSITORY
from tests.builders import deployment, indexed_job, node_delay, pod, racks, sites, stateful_set
from tests.plan_support import Lost, Planned, bound_volume, listed, mounting, run, running
from tests.unit.test_admission_tolerations import DEFAULTS, EDGE, NOT_READY, UNREACHABLE
from webhook.cli.main import main
from webhook.model import keys
from webhook.simulator import failures

SITE = sites({("a", "b"): 2, ("a", "c"): 3, ("b", "c"): 1, ("a", "far"): 50})
NEAR = "node/a=5ms"
HERE = "node/a=1ms"
FOREVER = {"tolerations": [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}]}


def timing(fate):
    return fate["afterSeconds"], fate["needsNodeDeleted"]


def off(name):
    term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [name]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def covered_on_b():
    """A saved pod on node a that reads as backed up."""
    ours = {"schedulerName": "closeknit"}
    made = running("p-1-x", "a", owner=("ReplicaSet", "p-1"), spec=ours, cpu=2, max_delay="node/a=2ms")
    made["metadata"]["annotations"] |= {keys.BACKUP_NODE: "b", keys.FAILOVER_AFTER: "20"}
    said = {"type": keys.BACKUP_CONDITION, "status": "True", "message": "Backup room is kept on node b."}
    made["status"]["conditions"] = [said]
    return made


def room_on_b():
    made = running("backup", "b", cpu=2, labels={keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: keys.PLACEHOLDER})
    made["metadata"]["namespace"] = "closeknit"
    return made


def test_a_backed_up_pod_runs_again_in_its_backup_room_ahead_of_queued_pods():
    lost = Lost("a", *SITE, covered_on_b(), room_on_b(), deployment("crowd", 6, cpu=1))

    delay = {"anchor": "node/a", "limitMs": 2.0, "delayMs": 2.0, "source": "label"}
    fate = {"namespace": "default", "name": "p-1-x", "outcome": "RunsAgain", "wasOn": "a", "backedUp": True}
    fate |= {"node": "b", "delays": [delay], "reason": None, "afterSeconds": 20, "needsNodeDeleted": False}
    assert (lost.status, lost.json) == (0, {"node": "a", "pods": [fate], "jobs": []})
    assert None in lost.plan.of("crowd")


def test_a_chain_on_one_node_comes_back_whole():
    chain = deployment("db", cpu="500m", max_delay=NEAR), deployment("api", cpu="500m", max_delay="deployment/db=1ms")

    lost = Lost("a", *SITE, *chain)

    assert {name: fate["outcome"] for name, fate in lost.pods.items()} == {"db": "RunsAgain", "api": "RunsAgain"}
    assert lost.pods["api"]["delays"][0]["delayMs"] <= 1


def test_a_pod_with_no_backup_takes_free_room_or_says_why_it_waits():
    lost = Lost("a", *SITE, deployment("free", max_delay=NEAR, backup="false"), deployment("tied", max_delay=HERE))

    assert (lost.status, lost.outcomes()) == (0, {"free": ("RunsAgain", "b"), "tied": ("Waits", None)})
    assert (timing(lost.pods["free"]), lost.pods["free"]["backedUp"]) == ((300, False), False)
    assert "1 ms of node/a" in lost.pods["tied"]["reason"]


@pytest.mark.parametrize(("own", "seconds"), [([], 20), ([EDGE], 20), ([NOT_READY], 300), ([EDGE, *DEFAULTS], 300)])
def test_a_toleration_of_the_users_own_decides_the_time_even_if_it_equals_the_default(own, seconds):
    lost = Lost("a", *SITE, deployment("p", max_delay=NEAR, spec={"tolerations": own}))

    assert timing(lost.pods["p"]) == (seconds, False)


def test_times_that_lie_close_together_are_kept_apart():
    brief = {"tolerations": [UNREACHABLE | {"tolerationSeconds": 5}]}
    on_c = {"nodeSelector": {"kubernetes.io/hostname": "c"}}
    pods = deployment("first", max_delay=NEAR, spec=brief), deployment("second", max_delay=NEAR)

    lost = Lost("a", *SITE, *pods, deployment("client", max_delay="deployment/second=3ms", spec=on_c))

    assert {name: fate["afterSeconds"] for name, fate in lost.pods.items()} == {"first": 5, "second": 20, "client": 20}


def test_a_queued_replica_that_gets_the_backup_room_counts_as_the_replacement():
    nodes = sites({("a", "b"): 2})
    nodes[0]["metadata"]["labels"]["zone"] = nodes[1]["metadata"]["labels"]["zone"] = "x"
    rule = {"topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "maxSkew": 1, "minDomains": 2}
    one_only = {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": "p"}}}]}

    lost = Lost("a", *nodes, deployment("p", 2, cpu=1, max_delay=NEAR, spec=one_only))

    assert (lost.plan.of("p"), lost.status, lost.outcomes()) == (["a", None], 0, {"p": ("RunsAgain", "b")})


def test_a_replacement_that_is_preempted_says_by_whom():
    urgent = running("q-1-x", "a", owner=("ReplicaSet", "q-1"), cpu=2, spec={"priority": 9})
    nodes = [node("a", {"rtt-2": "b"}, cpu="4"), node("b", cpu="2")]

    lost = Lost("a", *nodes, covered_on_b(), room_on_b(), urgent)

    assert (lost.status, lost.outcomes()) == (1, {"p-1-x": ("Waits", None)})
    assert lost.pods["p-1-x"]["reason"].startswith("Preempted on node b by pod q-1-x. The pod needs cpu 2")


def test_a_bare_pod_is_gone():
    lost = Lost("a", *SITE, pod("p", max_delay=NEAR))

    assert (lost.status, lost.outcomes()) == (0, {"p": ("Gone", None)})
    assert "no controller" in lost.pods["p"]["reason"]


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([stateful_set("p", 1, max_delay=NEAR)], id="a StatefulSet"),
        pytest.param([deployment("p", max_delay=NEAR, backup="false", spec=FOREVER)], id="a lasting toleration"),
        pytest.param(
            [*bound_volume("c", mode="ReadWriteOncePod"), deployment("p", max_delay=NEAR, spec=mounting("c"))],
            id="a claim that the old pod keeps",
        ),
    ],
)
def test_some_pods_come_back_only_once_the_node_is_deleted(objects):
    lost = Lost("a", *SITE, *objects)

    (fate,) = lost.pods.values()
    assert (lost.status, fate["outcome"], fate["node"], timing(fate)) == (0, "RunsAgain", "b", (None, True))


@pytest.mark.parametrize("flags", [["--fail", "a"], ["--fail-each"]], ids=" ".join)
@pytest.mark.parametrize(
    ("kind", "verdict"),
    [
        (deployment, "Every backed-up pod would run again."),
        (stateful_set, "Backed up, but would not run again until the Node is deleted or tainted: default/p-0."),
    ],
)
def test_the_last_line_names_the_backed_up_pods_that_wait_for_somebody_to_delete_the_node(kind, verdict, flags):
    result = run("-f", "-", *flags, stdin=listed([*SITE, kind("p", 1, max_delay=NEAR)]))

    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, verdict)


@pytest.mark.parametrize(
    ("storage", "outcome"),
    [
        (bound_volume("c", "a", "c"), ("RunsAgain", "c")),
        (bound_volume("c", "a"), ("Waits", None)),
        ([], ("Unknown", "b")),
    ],
    ids=["it can follow", "it is local", "it was not read"],
)
def test_a_replacement_needs_its_volume(storage, outcome):
    lost = Lost("a", *SITE, *storage, deployment("p", max_delay=NEAR, spec=mounting("c")))

    assert (lost.status, lost.outcomes()) == (0, {"p": outcome})


@pytest.mark.parametrize(
    ("anchor", "outcome"),
    [
        (deployment("db", max_delay=NEAR), "BoundRestored"),
        (deployment("db", max_delay=HERE), "BoundBroken"),
        (deployment("db", spec={"nodeSelector": {"kubernetes.io/hostname": "a"}}), "BoundBroken"),
    ],
    ids=["it comes back near", "it waits", "it is an ordinary pod"],
)
def test_a_pod_elsewhere_loses_its_bound_with_its_anchor(anchor, outcome):
    on_c = {"nodeSelector": {"kubernetes.io/hostname": "c"}}

    lost = Lost("a", *SITE, anchor, deployment("api", max_delay="deployment/db=3ms", spec=on_c))

    assert lost.outcomes()["api"] == (outcome, "c")


@pytest.mark.parametrize(("move_after", "seconds"), [(10, 20), (25, 25), (90, 90)])
def test_a_pod_with_move_after_follows_its_anchor(move_after, seconds):
    nodes = sites({("a", "b"): 4, ("a", "c"): 1, ("b", "c"): 4})
    db = deployment("db", max_delay=NEAR, spec={"affinity": off("c")})
    api = deployment(
        "api", max_delay="deployment/db=1ms", move_after=f"{move_after}s", backup="false", spec={"affinity": off("a")}
    )

    lost = Lost("a", *nodes, db, api)

    fate = lost.pods["api"]
    assert (fate["wasOn"], fate["outcome"], fate["node"], timing(fate)) == ("c", "RunsAgain", "b", (seconds, False))


def test_a_saved_pod_keeps_its_backup_room_though_its_volume_was_not_read():
    made = covered_on_b()
    made["spec"] |= mounting("c")

    lost = Lost("a", *SITE, made, room_on_b(), deployment("crowd", 6, cpu=1))

    assert (lost.status, lost.outcomes(), lost.pods["p-1-x"]["backedUp"]) == (0, {"p-1-x": ("Unknown", "b")}, True)
    assert "b" not in lost.plan.of("crowd")


def test_the_pods_of_a_node_that_is_down_already_are_not_laid_to_another():
    down = SITE[0] | {"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}}

    lost = Lost("c", down, *SITE[1:], covered_on_b(), room_on_b(), deployment("q", max_delay="node/c=0.5ms"))

    assert lost.outcomes() == {"q": ("Waits", None)}


def test_the_shell_completes_the_nodes_of_the_files():
    words = ["plan", "-f", str(REPOSITORY / "examples/nodes.yaml"), "--fail"]

    items = ShellComplete(main, {}, "closeknit", "").get_completions(words, "edge")

    assert [item.value for item in items] == ["edge-1", "edge-2", "edge-3", "edge-4"]


def test_a_node_that_is_an_anchor_still_stands_for_its_place():
    on_c = {"nodeSelector": {"kubernetes.io/hostname": "c"}}

    assert Lost("a", *SITE, deployment("p", max_delay=NEAR, spec=on_c)).pods == {}


def test_measured_delays_stay_fresh_through_a_long_wait():
    nodes = [node("a"), node("b"), node_delay("a", b=900), node_delay("b", a=900)]
    patient = {"tolerations": [FOREVER["tolerations"][0] | {"tolerationSeconds": 3600}]}
    on_b = {"nodeSelector": {"kubernetes.io/hostname": "b"}}
    anchor = [node("c"), node_delay("c", a=100, b=900), deployment("x", spec=on_b)]

    lost = Lost(
        "a", *nodes, *anchor, deployment("p", max_delay="node/a=1ms,deployment/x=1ms", backup="false", spec=patient)
    )

    assert (lost.pods["p"]["outcome"], timing(lost.pods["p"])) == ("RunsAgain", (3600, False))


@pytest.mark.parametrize("flags", [["--fail", "a"], ["--fail-each"]], ids=" ".join)
def test_the_status_is_1_if_a_backed_up_pod_would_not_run_again(flags):
    filler = running("filler", "b", cpu=2, spec={"priority": 9})

    result = run("-f", "-", *flags, stdin=listed([*SITE, covered_on_b(), filler]))

    assert result.exit_code == 1
    assert result.stdout.endswith("Backed up, but would not run again: default/p-1-x (node a).\n")


JOB = {"job": "j", "gpus": 1, "within": "rack"}
JOBS = {
    "a task is replaced": (racks(r1=3), indexed_job("j", 2, **JOB), ("TaskReplaced", ["r1-2"], (300, False))),
    "a StatefulSet's task": (racks(r1=3), stateful_set("j", 2, **JOB), ("TaskReplaced", ["r1-2"], (None, True))),
    "it restarts": (
        racks(r1=2, r2=2),
        stateful_set("j", 2, restart="job", **JOB),
        ("Restarts", ["r2-0", "r2-1"], (20, False)),
    ),
    "it restarts, and waits": (
        racks(r1=2),
        indexed_job("j", 2, framework="pytorch", **JOB),
        ("Restarts", [None, None], (None, False)),
    ),
    "it moves": (racks(r1=2, r2=2), indexed_job("j", 2, **JOB), ("GivesBack", ["r2-0", "r2-1"], (600, False))),
    "it gives back, and waits": (racks(r1=2), indexed_job("j", 2, **JOB), ("GivesBack", [None, None], (None, False))),
    "the others go on": (
        racks(r1=2),
        indexed_job("j", 2, all_or_nothing="false", **JOB),
        ("Waits", [None], (None, False)),
    ),
    "its Job fails": (
        racks(r1=3),
        indexed_job("j", 2, extra={"backoffLimit": 0}, **JOB),
        ("Fails", [None], (None, False)),
    ),
}


@pytest.mark.parametrize(("nodes", "job", "expected"), JOBS.values(), ids=JOBS)
def test_what_becomes_of_a_job(nodes, job, expected):
    lost = Lost("r1-0", *nodes, job)

    fate = lost.jobs["j"]
    assert (lost.status, (fate["outcome"], [task["node"] for task in fate["tasks"]], timing(fate))) == (0, expected)
    assert fate["runsAgain"] == all(expected[1]) == (fate["reason"] is None)


def test_a_saved_job_needs_its_workloads():
    task = running("j-0", "r1-0", owner=("StatefulSet", "j"), job="j", spec={"schedulerName": "closeknit"})

    assert "StatefulSet j was not read" in Lost("r1-0", *racks(r1=2), task).jobs["j"]["reason"]


def random_sites(rng, count):
    for site in range(count):
        names = [f"s{site}-{slot}" for slot in range(3)]
        yield from sites({(one, other): rng.randint(1, 4) for one in names for other in names if one < other})
        for number in range(3):
            anchor = f"deployment/s{site}p0" if number and rng.random() < 0.5 else f"node/{rng.choice(names)}"
            bound, backup = f"{anchor}={rng.randint(2, 4)}ms", rng.choice(["true", "true", "false"])
            yield deployment(f"s{site}p{number}", cpu=rng.choice(["500m", 1]), max_delay=bound, backup=backup)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_fail_each_gives_the_answers_of_fail_in_forks_or_not(seed, monkeypatch):
    objects = list(random_sites(random.Random(seed), 2))

    each = Planned(*objects, flags=["--fail-each"]).json["failures"]
    monkeypatch.setattr(failures, "_WORTH_FORKING", 1)

    assert Planned(*objects, flags=["--fail-each"]).json["failures"] == each
    assert len(each) > 1
    assert each == [Lost(failure["node"], *objects).json for failure in each]


def test_fail_each_skips_the_nodes_that_hold_nothing_of_interest():
    plan = Planned(*SITE, deployment("p", max_delay=NEAR), running("plain", "far"), flags=["--fail-each"])

    assert [failure["node"] for failure in plan.json["failures"]] == ["a"]
    assert Planned(*SITE, flags=["--fail-each"]).json == {"pods": [], "failures": []}


def test_a_long_summary_has_rows_only_for_the_nodes_whose_loss_does_harm():
    objects = [*racks(r1=22), indexed_job("j", 21, job="j", gpus=1), pod("p", max_delay="node/r1-7=1ms")]

    lines = run("-f", "-", "--fail-each", stdin=listed(objects)).stdout.split("placed.\n\n")[1].splitlines()

    assert " ".join(lines[1].split()) == "r1-7 1 0 1 1/2 0 default/p (Gone)"
    assert lines[2:] == [
        "",
        "21 nodes lost in turn, 1 with lasting harm. -o wide lists every node. --fail NODE gives the reasons.",
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-f", "-", "--fail", "fra"], "--fail: there is no node 'fra': did you mean far?"),
        (["-f", "-", "--fail", ""], "there is no node ''"),
        (["-f", "-", "--fail", "a", "--fail-each"], "use one or the other"),
        (["-f", "-", "--fail", "a", "--fail", "b"], "--fail takes one node"),
        (["--live", "--fail", "a", "b"], "--fail takes one node"),
        (["--fail-each"], "or read the cluster with --live"),
        (["--live"], "name the manifests with -f FILE"),
        (["-f", REPOSITORY / "examples/near-a-node.yaml", "--fail-each"], "there is no Node to lose"),
    ],
)
def test_a_bad_flag_is_explained(flags, cause):
    result = run(*flags, stdin=listed(SITE))

    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
