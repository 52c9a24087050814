"""The cluster that each layout of workloads gets."""

import itertools
import json
import random

import pytest

from sandbox import commands
from tests.builders import deployment, indexed_job, plain_job, pod, stateful_set
from tests.training_support import DeniedError, Namespace, env, is_gated, job_set, jobs_of, tf_config
from webhook.model.frameworks.tensorflow import MAX_LENGTH

ALL = {"job": "j", "roles": "chief,worker=3,ps=2,evaluator"}
PAIR = {"job": "j", "roles": "chief,worker"}


def ours(*hosts, port=2222):
    return [f"{host}.j-tasks.ml.svc:{port}" for host in hosts]


def ports(*entries, **options):
    listed = [{"containerPort": number} | ({"name": name} if name else {}) for name, number in entries]
    return indexed_job("w", 2, job="j", container={"ports": listed}, **options)


def admit_in_order(manifests, **settings):
    """Each workload's pods come before the next workload does. Returns them as they start."""
    namespace, pods = Namespace(**settings), []
    for manifest in manifests:
        namespace.apply(manifest)
        pods += namespace.pods(manifest)
    return [namespace.started(made) for made in pods]


LAYOUTS = {
    "an Indexed Job": ([indexed_job("w", 2, job="j")], {"worker": ours("w-0", "w-1")}),
    "numeric order": ([indexed_job("w", 12, job="j")], {"worker": ours(*(f"w-{n}" for n in range(12)))}),
    "a StatefulSet keeps its Service": (
        [stateful_set("w", 2, job="j", extra={"serviceName": "s"})],
        {"worker": ["w-0.s.ml.svc:2222", "w-1.s.ml.svc:2222"]},
    ),
    "ordinals.start": (
        [stateful_set("w", 2, job="j", extra={"ordinals": {"start": 9}})],
        {"worker": ours("w-9", "w-10")},
    ),
    "a Job keeps its subdomain": (
        [indexed_job("w", 2, job="j", spec={"subdomain": "s"})],
        {"worker": ["w-0.s.ml.svc:2222", "w-1.s.ml.svc:2222"]},
    ),
    "master, in any case": (
        [deployment("c", job="j", role="Master", roles="MASTER, Worker"), indexed_job("w", 1, role="WORKER", **PAIR)],
        {"chief": ours("chief-0"), "worker": ours("w-0")},
    ),
    "the role from POD_TASK, and a Service": (
        [
            deployment("c", service="c-svc", container={"env": [{"name": "POD_TASK", "value": "chief"}]}, **PAIR),
            stateful_set("w", 1, **PAIR),
        ],
        {"chief": ["c-svc:2222"], "worker": ours("w-0")},
    ),
    "a given hostname": (
        [pod("c", role="chief", spec={"hostname": "boss"}, **PAIR), stateful_set("w", 1, **PAIR)],
        {"chief": ours("boss"), "worker": ours("w-0")},
    ),
    "a workload for each task": (
        [
            deployment(f"w{n}", job="j", roles="worker=3", first_index=n, service=f"w{n}", port=5000 + n)
            for n in range(3)
        ],
        {"worker": ["w0:5000", "w1:5001", "w2:5002"]},
    ),
    "a count of none": ([indexed_job("w", 2, job="j", roles="worker,ps=0")], {"worker": ours("w-0", "w-1")}),
    "a role scaled to nothing": (
        [indexed_job("w", 2, job="j", roles="worker,ps"), stateful_set("p", 0, job="j", role="ps", roles="worker,ps")],
        {"worker": ours("w-0", "w-1")},
    ),
    "every kind and role": (
        [
            plain_job("c", role="chief", **ALL),
            stateful_set("b", 2, first_index=1, **ALL),
            pod("a", **ALL),
            indexed_job("p", 2, role="ps", **ALL),
            deployment("e", role="evaluator", **ALL),
        ],
        {
            "chief": ours("chief-0"),
            "worker": ours("worker-0", "b-0", "b-1"),
            "ps": ours("p-0", "p-1"),
            "evaluator": ours("evaluator-0"),
        },
    ),
    "a JobSet": (
        jobs_of(job_set("s", {"c": (1, 1, PAIR | {"role": "chief"}), "w": (2, 2, PAIR)})),
        {
            "chief": ["s-c-0-0.s.ml.svc:2222"],
            "worker": [f"s-w-{job}-{index}.s.ml.svc:2222" for job in (0, 1) for index in (0, 1)],
        },
    ),
    "a JobSet entry with no roles": (
        jobs_of(job_set("s", {"w": (2, 1, {"job": "j"})})),
        {"worker": ["s-w-0-0.s.ml.svc:2222", "s-w-1-0.s.ml.svc:2222"]},
    ),
}


def assert_is_the_job(pods, cluster):
    seen = []
    for made in pods:
        variables, task = env(made), tf_config(made)["task"]
        role, index = task["type"], task["index"]
        view = {name: tasks for name, tasks in cluster.items() if name != "evaluator" or role == "evaluator"}
        assert variables["TF_CONFIG"] == json.dumps({"cluster": view, "task": {"type": role, "index": index}})
        wanted = {"POD_TASK": role, "POD_INDEX": str(index), "POD_COUNT": str(len(cluster[role]))}
        assert wanted.items() <= variables.items()
        if ".svc" in cluster[role][index]:
            assert cluster[role][index].startswith("{hostname}.{subdomain}.".format_map(made["spec"]))
        seen.append((role, index))
    assert sorted(seen) == sorted((role, index) for role, tasks in cluster.items() for index in range(len(tasks)))


@pytest.mark.parametrize(("manifests", "cluster"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_order_of_apply_gives_the_same_cluster(manifests, cluster):
    for order in itertools.permutations(manifests):
        assert_is_the_job(admit_in_order(order), cluster)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_split_into_workloads_gives_each_task_once(seed):
    rng = random.Random(seed)
    counts = {"chief": rng.randint(0, 1), "worker": rng.randint(2, 14), "ps": rng.randint(0, 4)}
    counts["evaluator"] = rng.randint(0, 1)
    roles = [f"{role}={count}" for role, count in counts.items()]
    manifests, cluster = [], {role: [] for role, count in counts.items() if count}
    for role, tasks in cluster.items():
        while (first := len(tasks)) < counts[role]:
            name, size = f"x{rng.getrandbits(32)}", rng.randint(1, counts[role] - first)
            options = {"job": "j", "role": role, "first_index": first, "roles": ",".join(rng.sample(roles, 4))}
            if rng.random() < 0.5:
                manifests.append(rng.choice([stateful_set, indexed_job])(name, size, **options))
                tasks += ours(*(f"{name}-{number}" for number in range(size)))
            else:
                manifests.append(rng.choice([deployment, plain_job, pod])(name, **options))
                tasks += ours(f"{role}-{first}")
    rng.shuffle(manifests)
    assert_is_the_job(admit_in_order(manifests), cluster)


@pytest.mark.parametrize(
    ("manifest", "port"),
    [
        (ports(), 2222),
        (ports(("", 5000)), 5000),
        (ports(("", 6006)), 2222),
        (ports(("metrics", 9090)), 2222),
        (ports(("", 5000), ("", 5001)), 2222),
        (ports(("metrics", 9090), ("tensorflow", 7000)), 7000),
        (ports(("tensorflow", 7000), ("tfjob-port", 7001)), 7001),
        (ports(("tfjob-port", 7001), port=" 80 "), 80),
    ],
)
def test_the_port(manifest, port):
    assert_is_the_job(admit_in_order([manifest]), {"worker": ours("w-0", "w-1", port=port)})


@pytest.mark.parametrize("domain", ["", "tf.training.com"])
@pytest.mark.parametrize("role", ["worker", "ps"])
def test_tfjob_gives_a_lone_task_no_config(role, domain):
    (made,) = admit_in_order([indexed_job("w", 1, job="j", role=role, roles=role)], cluster_domain=domain)
    of_the_job = {"POD_RANK": "0", "JOB_SIZE": "1", "JOB_LEADER": f"w-0.j-tasks.ml.svc.{domain}".rstrip(".")}
    assert env(made) == {"POD_TASK": role, "POD_INDEX": "0", "POD_COUNT": "1", "POD_NAME": ""} | of_the_job


@pytest.mark.parametrize(
    ("counts", "name", "domain", "suffix"),
    [
        ({"worker": 1, "ps": 1}, "ns2", "tf.training.org", "ns2.svc.tf.training.org"),
        ({"worker": 1, "ps": 1, "evaluator": 1}, "ns3", "tf.training.io", "ns3.svc.tf.training.io"),
        ({"worker": 1, "ps": 1, "evaluator": 1}, "ns3", "", "ns3.svc"),
        ({"worker": 2, "ps": 2}, "default", "", "default.svc"),  # TFJob's sparse case: here all see the whole cluster
        ({"chief": 1, "worker": 1}, "default", "", "default.svc"),
    ],
)
def test_tfjob_cases(counts, name, domain, suffix):
    manifests = [
        indexed_job(f"test-tfjob-{role}", count, job="test-tfjob", role=role.title(), roles=",".join(counts))
        for role, count in counts.items()
    ]
    cluster = {
        role: [f"test-tfjob-{role}-{index}.test-tfjob-tasks.{suffix}:2222" for index in range(count)]
        for role, count in counts.items()
    }
    assert_is_the_job(admit_in_order(manifests, name=name, cluster_domain=domain), cluster)


def test_volcano_case():
    counts = {"chief": 1, "worker": 2, "ps": 2}
    options = {"job": "train-123", "roles": "ps,worker,chief", "port": 5000, "spec": {"subdomain": "train-123"}}
    manifests = [indexed_job(f"train-123-{role}", count, role=role, **options) for role, count in counts.items()]
    cluster = {
        role: [f"train-123-{role}-{index}.train-123.ml.svc:5000" for index in range(count)]
        for role, count in counts.items()
    }
    assert_is_the_job(admit_in_order(manifests), cluster)


def test_a_job_that_shrank_to_one_task_while_gated_gets_an_empty_config():
    workers = stateful_set("w", 1, job="j", roles="worker,ps")
    namespace = Namespace(workers)
    (made,) = namespace.pods(workers)
    assert is_gated(made)
    namespace.apply(stateful_set("p", 0, job="j", role="ps", roles="worker,ps"))
    assert env(namespace.started(made))["TF_CONFIG"] == "{}"


def test_the_longest_config_allowed_is_the_longest_that_exec_takes():
    commands.run(["/bin/true"], env={"TF_CONFIG": "x" * MAX_LENGTH})

    def length(size):
        tasks = ours(*(f"w-{number}" for number in range(size)))
        return len(json.dumps({"cluster": {"worker": tasks}, "task": {"type": "worker", "index": size - 1}}))

    fits = MAX_LENGTH // len(json.dumps(ours("w-1000")[0]) + ", ")
    while length(fits + 1) <= MAX_LENGTH:
        fits += 1
    assert Namespace().apply(indexed_job("w", fits, job="j")) == []
    with pytest.raises(DeniedError, match=f"too long for exec .{length(fits + 1)} bytes; the limit is 131061"):
        Namespace().apply(indexed_job("w", fits + 1, job="j"))
