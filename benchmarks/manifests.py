"""The nodes and workloads that the benchmarks on the real control plane use."""

from random import Random

from sandbox.api import Object
from sandbox.nodes import node

GPU = "nvidia.com/gpu"
BLOCK, RACK, HOST = "topology.gke.io/cluster", "topology.gke.io/rack", "topology.gke.io/host"


def gpu_nodes(count: int, rack: int = 16, block: int = 16, gpus: int = 8) -> list[Object]:
    """`rack` is in nodes and `block` in racks."""
    return [
        node(
            f"n{number:04}",
            {BLOCK: f"b{number // (rack * block)}", RACK: f"r{number // rack}", HOST: f"h{number}"},
            cpu="96",
            memory="768Gi",
            gpus=gpus,
        )
        for number in range(count)
    ]


def container(cpu: str = "4", memory: str = "16Gi", gpus: int = 0) -> Object:
    resources = {"requests": {"cpu": cpu, "memory": memory}, "limits": {GPU: str(gpus)} if gpus else {}}
    return {"name": "main", "image": "pause", "resources": resources}


def pod(name: str, spec: Object, **metadata: object) -> Object:
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def squatters(rng: Random, nodes: list[Object], share: float) -> list[Object]:
    """Pods that each take a whole node's GPUs, on a random share of the nodes."""
    names = (made["metadata"]["name"] for made in nodes if rng.random() < share)
    return [pod(f"on-{name}", {"nodeName": name, "containers": [container(gpus=8)]}) for name in names]


def job(name: str, size: int, placer: str, gpus: int = 8, spec: Object | None = None, cpu: str = "4") -> Object:
    """An Indexed Job, as a user of `closeknit`, `stock`, or stock with `preferred` or `required` affinity writes it."""
    labels = {"app": name} | ({"closeknit.io/job": name} if placer == "closeknit" else {})
    terms = {key: {"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}} for key in (RACK, BLOCK)}
    preferred = [{"weight": 100, "podAffinityTerm": terms[RACK]}, {"weight": 50, "podAffinityTerm": terms[BLOCK]}]
    affinity = {
        "preferred": {"preferredDuringSchedulingIgnoredDuringExecution": preferred},
        "required": {"requiredDuringSchedulingIgnoredDuringExecution": [terms[BLOCK]]},
    }
    template = {
        "metadata": {"labels": labels},
        "spec": {"restartPolicy": "Never", "containers": [container(cpu, gpus=gpus)], **(spec or {})}
        | ({"affinity": {"podAffinity": affinity[placer]}} if placer in affinity else {}),
    }
    indexed = {"completionMode": "Indexed", "completions": size, "parallelism": size, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": indexed}


def delay_bound(name: str, bound: str | None, cpu: str, memory: str, replicas: int = 1) -> Object:
    """A Deployment. With no bound it is the stock scheduler's. Its replicas are spread evenly over the nodes."""
    metadata = {"labels": {"app": name}, "annotations": {"closeknit.io/max-delay": bound} if bound else {}}
    rule = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    rule["nodeTaintsPolicy"] = "Honor"  # or a failed node would count as empty, and no replacement could be placed
    spread = [rule | {"labelSelector": {"matchLabels": {"app": name}}}] if replicas > 1 else []
    pod_spec = {"containers": [container(cpu, memory)], "topologySpreadConstraints": spread}
    template = {"metadata": metadata, "spec": pod_spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
