"""Running pods with volumes, spread, affinity and host ports, and the cache that the replacement rules read."""

from sandbox.nodes import node
from tests.affinity_support import HOST, affinity
from tests.builders import pod
from webhook.model.meta import typed
from webhook.model.objects import Node
from webhook.model.pods import Pod
from webhook.model.volumes import PersistentVolume, VolumeClaim
from webhook.placement.nodes import node_info
from webhook.placement.pods import pod_info
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.settings import Settings

ZONE = "topology.kubernetes.io/zone"
UNREACHABLE = "node.kubernetes.io/unreachable"


def zones(cpu="8", **sizes):
    """`zones(a=2, b=1)` is nodes a1, a2 and b1."""
    return [node(f"{zone}{n + 1}", {ZONE: zone}, cpu=cpu) for zone, size in sizes.items() for n in range(size)]


def running(name, on, kind="ReplicaSet", namespace="one", labels=None, ports=(), **spec):
    """A delay-bound pod. Its app is its name up to the hyphen. With no `kind` it has no controller."""
    app = name.partition("-")[0]
    options = {"labels": labels or {"app": app}, "container": {"ports": list(ports)}, "spec": spec | {"nodeName": on}}
    made = pod(name, max_delay="node/a1=5ms", **options)
    owners = [{"apiVersion": "apps/v1", "kind": kind, "name": app, "controller": True}] if kind else []
    made["metadata"] |= {"namespace": namespace, "ownerReferences": owners}
    return made


def spread(key, app="p", **options):
    selector = {"labelSelector": {"matchLabels": {"app": app}}}
    return {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | selector | options


def host_port(number=80, **options):
    return {"containerPort": number, "hostPort": number} | options


def mount(claim):
    return {"name": "data", "persistentVolumeClaim": {"claimName": claim}}


def storage(name, reach=None, labels=None, mode="ReadWriteOnce", namespace="one"):
    """A volume and its claim. `reach` is a node label and its values."""
    size, common = {"storage": "1Gi"}, {"accessModes": [mode], "storageClassName": ""}
    volume = common | {"capacity": size, "csi": {"driver": "disk.example.com", "volumeHandle": name}}
    if reach:
        listed = {"key": reach[0], "operator": "In", "values": list(reach[1:])}
        volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [listed]}]}}
    claim = common | {"resources": {"requests": size}, "volumeName": name}
    named, labelled = {"name": name, "namespace": namespace}, {"name": name, "labels": labels or {}}
    return [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": labelled, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": named, "spec": claim},
    ]


def info(made):
    return pod_info(typed(made, Pod))


def cache_of(objects):
    cache = ClusterCache(Settings(namespace="closeknit"))
    for made in objects:
        name = made["metadata"]["name"]
        if made["kind"] == "Node":
            cache.set_node(name, node_info(typed(made, Node)))
        elif made["kind"] == "Pod":
            cache.move_pod(None, cache.devices.pod(info(made)))
        elif made["kind"] == "PersistentVolume":
            cache.volumes.set_volume(name, typed(made, PersistentVolume).slim())
        else:
            cache.volumes.set_claim(made["metadata"]["namespace"], name, typed(made, VolumeClaim).slim())
    return cache


class RandomSite:
    """A few nodes and their pods. Its names and label keys are its own, so that many can share a control plane."""

    def __init__(self, rng, name):
        self._rng, self.name = rng, name
        self._app, self._zone, self._host = (f"{name}-{key}" for key in ("app", "zone", "host"))
        self.nodes = [self._node(f"{name}-n{number}") for number in range(rng.randint(4, 6))]
        self.node_names = [made["metadata"]["name"] for made in self.nodes]
        self.failing = self.node_names[0]
        self.storage, self.pods = [], []
        for app in "pqr":
            self._add_workload(app)

    def _node(self, name):
        rng = self._rng
        labels = {"site": self.name, self._host: name, "tier": rng.choice("xxxy")}
        if rng.random() < 0.9:
            labels |= dict.fromkeys((self._zone, ZONE), rng.choice("aabbc"))
        return node(name, labels, taints=[{"key": "kept", "effect": "NoSchedule"}] if rng.random() < 0.1 else [])

    def _add_workload(self, app):
        rng = self._rng
        kind = rng.choice(["ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", "StatefulSet", None])
        namespace = "two" if rng.random() < 0.15 else "one"
        spec = affinity(self._some(0.25, self._term, app), self._some(0.3, self._term, app))
        spreads = {each["topologyKey"]: each for each in self._some(0.5, self._spread, app)}
        spec["topologySpreadConstraints"] = list(spreads.values())
        spec["nodeSelector"] = {"site": self.name} | ({"tier": "x"} if rng.random() < 0.2 else {})
        tolerated = rng.choice([None, None, None, "kept", UNREACHABLE, "node.kubernetes.io/unschedulable"])
        spec["tolerations"] = [{"key": tolerated, "operator": "Exists"}] if tolerated else []
        port = host_port(hostIP=rng.choice(["", "192.0.2.1", "192.0.2.2"]))
        ports = [port] if rng.random() < 0.2 else []
        for number in range(rng.randint(1, 3)):
            name, on = f"{self.name}{app}-{number}", rng.choice([self.failing, self.failing, *self.node_names])
            if ports and any(p["spec"]["nodeName"] == on and p["spec"]["containers"][0]["ports"] for p in self.pods):
                continue  # no kubelet would run both
            volumes = [self._volume(name, namespace)] if rng.random() < 0.12 else []
            labels = {self._app: app, "version": rng.choice("112")}
            self.pods.append(running(name, on, kind, namespace, labels, ports, volumes=volumes, **spec))

    def _some(self, chance, make, app):
        return [make(app) for _ in range(self._rng.choice([1, 1, 2]))] if self._rng.random() < chance else []

    def _selector(self, app):
        rng = self._rng
        listed = {"matchExpressions": [{"key": self._app, "operator": "In", "values": [app, rng.choice("pqr")]}]}
        every = {"matchExpressions": [{"key": self._app, "operator": "Exists"}]}
        own, other = ({"matchLabels": {self._app: each}} for each in (app, rng.choice("pqr")))
        return rng.choice([own, own, other, other, listed, every])

    def _term(self, app):
        labelled = {"namespaceSelector": {"matchLabels": {"team": "one"}}}
        scope = self._rng.choice([{}] * 6 + [{"namespaces": ["one", "two"]}, {"namespaceSelector": {}}, labelled])
        return {"topologyKey": self._rng.choice([HOST, self._zone]), "labelSelector": self._selector(app), **scope}

    def _spread(self, app):
        rng = self._rng
        return spread(
            rng.choice([self._zone, self._zone, self._host]),
            labelSelector={} if rng.random() < 0.05 else self._selector(app),
            maxSkew=rng.choice([1, 1, 2]),
            minDomains=rng.choice([1, 1, 1, 2, 3, 4]),
            matchLabelKeys=rng.choice([[], [], ["version", "absent"]]),
            nodeAffinityPolicy=rng.choice(["Honor", "Ignore"]),
            nodeTaintsPolicy=rng.choice(["Honor", "Ignore"]),
        )

    def _volume(self, name, namespace):
        rng = self._rng
        reach = rng.choice([None, (ZONE, rng.choice("ab")), (HOST, *rng.sample(self.node_names, 3))])
        labels = rng.choice([{}, {ZONE: "a"}, {"failure-domain.beta.kubernetes.io/zone": "a__c"}])
        self.storage += storage(name, reach, labels, rng.choice(["ReadWriteOnce", "ReadWriteOncePod"]), namespace)
        return mount(name)
