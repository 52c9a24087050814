"""`closeknit plan` with no cluster."""

import json
import sys

import pytest
import yaml

from sandbox import commands
from sandbox.nodes import demo_nodes, node
from sandbox.paths import REPOSITORY
from tests.builders import GPU, RACK, deployment, indexed_job, plain_job, pod, racks, sites, stateful_set
from tests.plan_support import Planned, listed, run, running, stored

EXAMPLES = REPOSITORY / "examples"
LINE = {("a", "b"): 4, ("a", "c"): 18, ("b", "c"): 14}
ORDERED = {"podManagementPolicy": "OrderedReady"}


def other(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


HIGH = other("PriorityClass", "high", "scheduling.k8s.io/v1", value=100)


def test_the_json_has_each_pods_variables_and_node():
    made = stateful_set("w", 2, job="w", gpus=1, extra={"serviceName": "hosts"})

    plan = Planned(*racks(r1=1, r2=2), made, flags=["-n", "ml", "--cluster-domain", "k8s.test"])

    cluster = {"worker": ["w-0.hosts.ml.svc.k8s.test:2222", "w-1.hosts.ml.svc.k8s.test:2222"]}
    env = {"POD_TASK": "worker", "POD_INDEX": "1", "POD_COUNT": "2", "POD_NAME": "w-1"}
    env |= {"POD_RANK": "1", "JOB_SIZE": "2", "JOB_LEADER": "w-0.hosts.ml.svc.k8s.test"}
    env["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 1}})
    assert (plan.status, list(plan.json), list(plan.pods)) == (0, ["pods"], ["w-0", "w-1"])
    assert plan.pods["w-1"] == {"namespace": "ml", "name": "w-1", "env": env, "node": "r2-1", "reason": None}


def test_the_order_of_a_jobs_workloads_does_not_matter():
    shared = {"job": "j", "roles": "chief,worker,ps=1", "gpus": 1}
    job = [pod("c", role="master", **shared), indexed_job("w", 2, **shared), plain_job("p", role="ps", **shared)]

    forward, backward = Planned(*racks(r1=3, r2=4), *job), Planned(*job[::-1], *racks(r1=3, r2=4))

    assert (forward.status, forward.pods) == (0, backward.pods)
    assert list(json.loads(forward.pods["c"]["env"]["TF_CONFIG"])["cluster"]) == ["chief", "worker", "ps"]


WAITS = {
    "no room": (
        indexed_job("w", 5, job="w", gpus=1),
        "needs 5 pods, each with nvidia.com/gpu 1; there is capacity for 4",
    ),
    "no domain": (indexed_job("w", 3, job="w", gpus=1, within="rack"), "in one rack; the best, r1, holds 2"),
    "in order": (stateful_set("w", 5, job="w", gpus=1, extra=ORDERED), "needs 5 pods"),
    "too large for any node": (indexed_job("w", 2, job="w", cpu=9), "there is capacity for 0"),
    "selector": (indexed_job("w", 2, job="w", spec={"nodeSelector": {"a": "b"}}), "4 do not match its node selector"),
    "missing role": (indexed_job("w", 2, job="w", roles="chief,worker"), "no workload provides the role chief"),
    "suspended": (indexed_job("w", 2, job="w", extra={"suspend": True}), "Job w is suspended"),
    "gated": (pod("w", spec={"schedulingGates": [{"name": "a.test/queue"}]}), "scheduling gate a.test/queue"),
    "no anchor": (deployment("w", max_delay="service/db=1ms"), "service/db does not exist"),
    "not opted in": (deployment("w", gpus=2), "4 lack nvidia.com/gpu"),
    "refused": (deployment("w", 2, job="w"), "Refused: Deployment w (standard input: line 1): "),
    "misspelt": (indexed_job("w", 0, job="w", witin="rack"), "did you mean closeknit.io/within?"),
    "huge": (stateful_set("w", 10**9, job="w"), "at most 10000 in one job"),
    "unenforced": (pod("w", max_delay="node/r1-0=1ms", spec={"nodeName": "r1-0"}), "cannot be enforced"),
}


@pytest.mark.parametrize(("made", "reason"), WAITS.values(), ids=WAITS)
def test_a_pod_that_gets_no_node_has_a_reason(made, reason):
    plan = Planned(*racks(r1=2, r2=2), made)

    assert (plan.status, set(plan.of("w"))) == (1, {None})
    assert reason in plan.reason("w")


def test_with_no_nodes_it_still_shows_the_variables():
    plan = Planned(indexed_job("w", 2, job="w"))

    assert [env["POD_INDEX"] for env in plan.of("w", "env")] == ["0", "1"]
    assert "No Node was given" in plan.reason("w")


def test_jobs_go_by_priority_then_order_and_never_split_the_room():
    first, second = (indexed_job(name, 3, job=name, gpus=1) for name in ("z", "a"))
    urgent = indexed_job("a", 3, job="a", gpus=1, spec={"priorityClassName": "high"})

    plain, ranked = Planned(*racks(r1=4), first, second), Planned(*racks(r1=4), first, urgent, HIGH)

    assert (all(plain.of("z")), any(plain.of("a"))) == (True, False)
    assert (any(ranked.of("z")), all(ranked.of("a"))) == (False, True)


def test_a_job_may_start_in_part_and_an_ordered_one_is_planned_whole():
    part = Planned(*racks(r1=2), indexed_job("w", 3, job="w", gpus=1, all_or_nothing="false"))
    ordered = Planned(*racks(r1=2, r2=3), stateful_set("w", 3, job="w", gpus=1, extra=ORDERED))

    assert part.of("w") == ["r1-0", "r1-1", None]
    assert ordered.of("w") == ["r2-0", "r2-1", "r2-2"]


def test_only_pods_that_run_take_room_and_only_those_that_need_a_node_are_listed():
    pods = [
        running("busy", "r1-0", gpus=1),
        pod("by-hand", gpus=1, spec={"nodeName": "r1-1"}),
        running("done", "r1-2", gpus=1, phase="Succeeded"),
        running("pending", "", cpu=1, phase="Pending"),
    ]

    plan = Planned(*racks(r1=4), *pods, indexed_job("w", 2, job="w", gpus=1))

    assert list(plan.pods) == ["pending", "w-0-xxxxx", "w-1-xxxxx"]
    assert plan.of("w") == ["r1-2", "r1-3"]


def test_a_workload_that_runs_already_is_scaled_or_replaced():
    ours = {"schedulerName": "closeknit"}
    cluster = [*racks(r1=2, r2=3), stored(stateful_set("w", 2, job="w", gpus=1))]
    cluster += [running(f"w-{n}", f"r2-{n}", owner=("StatefulSet", "w"), job="w", gpus=1, spec=ours) for n in range(2)]

    same, grown = (Planned(stateful_set("w", size, job="w", gpus=1), *cluster) for size in (2, 3))
    shrunk = Planned(*cluster, stateful_set("w", 1, job="w", gpus=1), indexed_job("j", 4, job="j", gpus=1))
    changed = Planned(*cluster, stateful_set("w", 2, job="w", gpus=1, within="rack"))

    assert (same.status, same.pods) == (0, {})
    assert {name: made["node"] for name, made in grown.pods.items()} == {"w-2": "r2-2"}
    assert sorted(shrunk.of("j")) == ["r1-0", "r1-1", "r2-1", "r2-2"]
    assert changed.of("w") == ["r1-0", "r1-1"]
    assert "has a new pod template" in changed.stderr


@pytest.mark.parametrize("options", [{"job": "w"}, {"max_delay": "node/r1-0=1ms"}, {}], ids=["job", "lone", "stock"])
def test_preemption_lists_its_victims(options):
    victim = running("low-0", "r1-0", gpus=1, owner=("StatefulSet", "low"))
    kept = running("top", "r1-1", gpus=1, spec={"priority": 100})

    plan = Planned(
        *racks(r1=2), victim, kept, HIGH, stateful_set("w", 1, gpus=1, spec={"priorityClassName": "high"}, **options)
    )

    assert (plan.status, plan.of("w")) == (0, ["r1-0"])
    assert [(e["name"], e["node"], e["replacement"]) for e in plan.json["evictions"]] == [("low-0", "r1-0", None)]


def test_delays_and_backups_are_shown_and_a_chain_settles():
    plan = Planned(
        *sites(LINE),
        deployment("second", cpu=2, max_delay="deployment/first=4ms"),
        deployment("first", cpu=2, max_delay="node/c=0ms", backup="false"),
        deployment("near", cpu=1, max_delay="node/a=4ms"),
    )

    assert plan.of("first") + plan.of("near") == ["c", "a"]
    assert "no capacity on the 1 node within 4 ms of deployment/first" in plan.reason("second")
    assert plan.of("near", "delays") == [[{"anchor": "node/a", "limitMs": 4, "delayMs": 0, "source": "same node"}]]
    assert plan.of("near", "backup") == [{"node": "b", "reason": None}]


def test_a_table_of_delays_and_saved_measurements_count(tmp_path):
    (tmp_path / "rtt.csv").write_text(";a;b;gone\na;;2,5;1\n")
    nodes, made = [node("a", cpu="0"), node("b")], deployment("p", cpu=1, max_delay="node/a=3ms")
    status = {"measuredAt": "2020-01-01T00:00:00Z", "peers": [{"node": "a", "state": "live", "microseconds": 3001}]}

    declared = Planned(*nodes, made, flags=["--delays", tmp_path / "rtt.csv"])
    measured = Planned(*nodes, made, other("NodeDelay", "b", "closeknit.io/v1alpha1", status=status))

    assert declared.of("p", "delays") == [[{"anchor": "node/a", "limitMs": 3, "delayMs": 2.5, "source": "table"}]]
    assert "no backup room" in declared.of("p", "backup")[0]["reason"]
    assert "names gone, which no node or domain is called" in declared.stderr
    assert "no capacity on the 1 node within 3 ms" in measured.reason("p")


def test_the_extenders_and_webhooks_settings_apply():
    nodes = [node(f"n{n}", {"a.test/row": row}, gpus=1) for n, row in enumerate("xyy")]
    edge = deployment("p", labels={"delay_n2": "0"}, spec={"schedulerName": "custom-scheduler"})

    assert Planned(*nodes, indexed_job("w", 2, job="w", gpus=1), flags=["--levels", "a.test/row"]).of("w") == [
        "n1",
        "n2",
    ]
    assert Planned(*nodes, edge, flags=["--scheduler-alias", "custom-scheduler"]).of("p") == ["n2"]
    assert "pass --scheduler-alias" in Planned(*nodes, edge).stderr
    assert "only to cloud nodes" in Planned(*nodes, indexed_job("w", 1, job="w"), flags=["--cloud-only"]).reason("w")


def test_other_kinds_make_their_pods():
    job = {"spec": indexed_job("w", 2, job="s", gpus=1)["spec"]}
    jobset = other(
        "JobSet",
        "s",
        "jobset.x-k8s.io/v1alpha2",
        spec={"replicatedJobs": [{"name": "w", "replicas": 2, "template": job}]},
    )
    nightly = other("CronJob", "c", "batch/v1", spec={"jobTemplate": {"spec": plain_job("c")["spec"]}})
    daemons = deployment("d", spec={"nodeSelector": {"topology.gke.io/rack": "r1"}}) | {"kind": "DaemonSet"}

    plan = Planned(*racks(r1=2, r2=4), jobset, nightly, daemons, other("TFJob", "t", "kubeflow.org/v1"))

    assert (plan.of("s"), plan.of("d"), len(plan.of("c"))) == ([f"r2-{n}" for n in range(4)], ["r1-0", "r1-1"], 1)
    assert json.loads(plan.of("s", "env")[3]["TF_CONFIG"])["cluster"]["worker"][3] == "s-w-1-1.s.default.svc:2222"
    assert "left out, with any pods that they would make: 1 TFJob" in plan.stderr


def test_a_limit_range_gives_its_default_request():
    limits = other("LimitRange", "l", spec={"limits": [{"type": "Container", "default": {"cpu": "5"}}]})

    assert Planned(*racks(r1=2), limits, indexed_job("w", 2, job="w")).of("w") == ["r1-0", "r1-1"]


def test_a_users_own_variables_are_kept_with_a_warning():
    index = {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}}
    env = [{"name": "I", "valueFrom": index}, {"name": "POD_INDEX", "value": "$(POD_TASK)-$(I)"}]

    plan = Planned(*racks(r1=1), stateful_set("w", 2, job="w", container={"env": env}))

    assert [env["POD_INDEX"] for env in plan.of("w", "env")] == ["worker-0", "worker-1"]
    assert "Warning: StatefulSet w: container main sets its own POD_INDEX" in plan.stderr


def test_it_names_the_rules_that_it_leaves_out():
    spread = {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}
    tainted = node("n", gpus=1, taints=[{"key": GPU, "effect": "NoSchedule"}])

    notes = Planned(tainted, indexed_job("w", 1, job="w", gpus=1, spec=spread), deployment("d")).stderr

    assert "Job w: the plan leaves out its preferred topology spread" in notes
    assert f"Job w: some clusters add a toleration for the taint {GPU}" in notes
    assert "Deployment d: it is placed by default-scheduler" in notes
    assert "plan does not model namespaces' labels, preferred rules" in notes
    assert "not called in namespace kube-system" in Planned(pod("p", job="p"), flags=["-n", "kube-system"]).stderr


def test_the_table_and_the_example_nodes_match_the_demo():
    examples = [EXAMPLES / "indexed-job.yaml", EXAMPLES / "near-a-node.yaml"]

    result = run("-f", EXAMPLES / "nodes.yaml", *examples, "-o", "wide")

    assert result.stdout == run("-f", "-", *examples, "-o", "wide", stdin=listed(demo_nodes())).stdout
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert (
        "default mnist-3-xxxxx worker 3 4 cloud-a1-4 central central-1 block-a rack-a1 host-a1-4 <none> <none>" in rows
    )
    assert rows[5].endswith("0 ms to node/edge-1 edge-2")
    assert (result.stdout.count("  TF_CONFIG={"), rows[-1]) == (4, "5 of 5 pods placed.")
    saved = yaml.safe_load((EXAMPLES / "nodes.yaml").read_text())["items"]
    for example, demo in zip(saved, demo_nodes(), strict=True):
        assert example["metadata"].get("labels", {}).items() <= demo["metadata"]["labels"].items()
        assert example["status"]["allocatable"].items() <= demo["status"]["allocatable"].items()


def test_it_does_not_import_the_kubernetes_client():
    argv = [sys.executable, "-X", "importtime", "-m", "webhook", "plan", "-f", EXAMPLES / "nodes.yaml"]

    result = commands.run(argv)

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "webhook.admission.mutate" in imported
    assert imported.isdisjoint({"kubernetes", "flask", "cryptography"})


def test_a_saved_waiting_pod_without_its_workload_gets_a_note():
    task = running("w-0", "", owner=("StatefulSet", "w"), phase="Pending", job="w", spec={"schedulerName": "closeknit"})
    note = "belong to workloads that are not in the files"

    assert note in Planned(*racks(r1=1), task).stderr
    assert note not in Planned(*racks(r1=1), task, stored(stateful_set("w", 1, job="w"))).stderr


@pytest.mark.parametrize(("key", "within"), [(RACK, "rack"), ("example.com/fabric", "example.com/fabric")])
def test_within_takes_an_empty_value_for_a_domain(key, within):
    nodes = [node(name, {key: ""}, gpus=1) for name in "ab"]

    fitting, too_large = (Planned(*nodes, indexed_job("w", n, job="w", gpus=1, within=within)) for n in (2, 3))

    assert fitting.of("w") == ["a", "b"]
    assert 'the best, "", holds 2' in too_large.reason("w")


def test_the_table_names_a_domain_with_an_empty_value():
    table = run("-f", "-", stdin=listed([node("a", {RACK: ""}), pod("p")])).stdout

    assert table.split()[:6] == ["POD", "NODE", "RACK", "p", "a", '""']


@pytest.mark.parametrize("keys", [{}, {"within": "rack"}])
def test_a_job_takes_a_real_rack_before_nodes_of_which_oci_has_no_data(keys):
    rack = "oci.oraclecloud.com/rdma.local_block_id"
    lost = [node(f"lost-{n}", {rack: "no-imds-data"}, gpus=1) for n in range(2)]
    real = [node(f"real-{n}", {rack: "r"}, gpus=1) for n in range(3)]

    assert Planned(*lost, *real, indexed_job("w", 2, job="w", gpus=1, **keys)).of("w") == ["real-0", "real-1"]
