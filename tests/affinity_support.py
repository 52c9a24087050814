"""Seeded clusters, pods and jobs with affinity, tolerations and host ports."""

from sandbox.nodes import node
from tests.builders import BLOCK, RACK, indexed_job, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST = "kubernetes.io/hostname"
POWER = "example.com/power"  # cuts across racks, may be empty, and may be missing
APPS = ("a", "b", "c")
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


def term(key, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def affinity(near=(), apart=()):
    rules = {"podAffinity": list(near), "podAntiAffinity": list(apart)}
    return {"affinity": {kind: {REQUIRED: terms} for kind, terms in rules.items() if terms}}


def led(leaders, followers, key=RACK, *, spec=None, own=None, **keys):
    """Workers that each need a parameter server in their domain. `own` is more of the workers' spec."""
    shared = {"job": "j", "roles": f"ps={leaders},worker={followers}", "gpus": 1, **keys}
    rules = affinity(near=[term(key, app="ps")]) | (spec or {}) | (own or {})
    return [
        indexed_job("ps", leaders, role="ps", spec=spec, **shared),
        indexed_job("w", followers, spec=rules, **shared),
    ]


def random_nodes(rng, count, taints=True):
    """Two blocks whose racks have the same names."""
    nodes = []
    for number in range(count):
        labels = {BLOCK: f"b{rng.randrange(2)}", RACK: f"r{rng.randrange(2)}", "size": str(rng.randrange(4))}
        if rng.random() < 0.8:
            labels[POWER] = rng.choice(["", "p1", "p2"])
        made = node(f"n{number}", labels, gpus=rng.randint(1, 2))
        if taints and rng.random() < 0.3:
            made["spec"]["taints"] = [{"key": "kept", "value": rng.choice("xy"), "effect": rng.choice(_EFFECTS)}]
        if taints and rng.random() < 0.1:
            made["spec"]["unschedulable"] = True
        nodes.append(made)
    return nodes


def random_pod(rng, name, namespaces):
    spec = affinity(_some(rng, 0.3, _random_term, namespaces), _some(rng, 0.3, _random_term, namespaces))
    if rng.random() < 0.3:
        terms = [{"matchExpressions": _some(rng, 1, _node_requirement)} for _ in range(rng.randint(1, 2))]
        spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    if rng.random() < 0.1:
        spec["nodeSelector"] = {POWER: rng.choice(["", "p1"])}
    spec["tolerations"] = _some(rng, 0.6, _random_toleration)
    ports = {port["hostPort"]: port for port in _some(rng, 0.4, _random_port)}
    labels = {"app": rng.choice(APPS), "tier": rng.choice("xy")}
    made = pod(name, gpus=int(rng.random() < 0.3), labels=labels, spec=spec, container={"ports": [*ports.values()]})
    made["metadata"]["namespace"] = rng.choice(namespaces)
    return made


def random_job(rng):
    """Workloads of one job, with rules about their own pods and each other's."""
    sizes = dict(zip(APPS, (rng.randint(1, 2) for _ in range(rng.randint(1, 3))), strict=False))
    shared = {"job": "j", "roles": f"worker={sum(sizes.values())}", "gpus": 1}
    shared |= {"within": "block"} if rng.random() < 0.3 else {}
    workloads, first = [], 0
    for app, size in sizes.items():
        near = [term(rng.choice([RACK, BLOCK, POWER]), app=app)] if rng.random() < 0.5 else []
        apart = [term(rng.choice([RACK, POWER, HOST]), app=rng.choice([*sizes]))] if rng.random() < 0.5 else []
        ports = [{"containerPort": 80, "hostPort": 80}] if rng.random() < 0.2 else []
        options = {"first_index": first, "spec": affinity(near, apart), "container": {"ports": ports}}
        workloads.append(indexed_job(app, size, **shared, **options))
        first += size
    return workloads


def _some(rng, chance, make, *args):
    return [make(rng, *args) for _ in range(rng.randint(1, 2))] if rng.random() < chance else []


def _random_term(rng, namespaces):
    exists = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    other = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [rng.choice(APPS)]}]}
    selector = rng.choice(
        [
            {"labelSelector": {"matchLabels": {"app": rng.choice(APPS)}}},
            {"labelSelector": {"matchLabels": {"app": rng.choice(APPS)}}, "matchLabelKeys": ["tier", "absent"]},
            {"labelSelector": exists, "mismatchLabelKeys": ["app"]},
            {"labelSelector": other},
            {},
        ]
    )
    by_name = {"matchLabels": {"kubernetes.io/metadata.name": rng.choice(namespaces)}}
    scope = rng.choice([{}, {}, {"namespaces": namespaces[:1]}, {"namespaceSelector": rng.choice([{}, by_name])}])
    return {"topologyKey": rng.choice([HOST, HOST, RACK, POWER]), **selector, **scope}


def _node_requirement(rng):
    operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
    if operator in ("Gt", "Lt"):
        return {"key": rng.choice(["size", POWER]), "operator": operator, "values": [str(rng.randrange(4))]}
    values = {"values": rng.sample(["", "p1", "p2"], 2)} if operator.endswith("In") else {}
    return {"key": POWER, "operator": operator, **values}


def _random_toleration(rng):
    what = rng.choice(
        [
            {"operator": "Exists"},
            {"key": "kept", "operator": "Exists"},
            {"key": "kept", "value": rng.choice("xy")},
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
        ]
    )
    return what | {"effect": rng.choice(["", *_EFFECTS])}


def _random_port(rng):
    number = rng.choice([80, 81])
    address = rng.choice(["", "0.0.0.0", "192.0.2.1", "192.0.2.2"])
    return {"containerPort": number, "hostPort": number, "protocol": rng.choice(["TCP", "UDP"]), "hostIP": address}
