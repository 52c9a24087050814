"""Runs `closeknit plan` in this process, on manifests and on objects as a cluster prints them."""

import json

from tests import views_support
from tests.builders import pod


def run(*args, stdin=None):
    return views_support.run("plan", *args, stdin=stdin, status=None)


def listed(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})


def stored(made, **meta):
    stamps = {"uid": made["kind"] + made["metadata"]["name"], "creationTimestamp": "2020-01-01T00:00:00Z"}
    return made | {"metadata": made["metadata"] | stamps | meta}


def running(name, on, *, owner=None, phase="Running", spec=None, **options):
    owners = [{"apiVersion": "apps/v1", "kind": owner[0], "name": owner[1], "controller": True}] if owner else []
    made = pod(name, spec={"nodeName": on} | (spec or {}), **options)
    return stored(made, ownerReferences=owners) | {"status": {"phase": phase}}


class Planned:
    def __init__(self, *objects, flags=()):
        result = run(*(["-f", "-"] if objects else []), "-o", "json", *flags, stdin=listed(objects))
        assert result.exit_code in (0, 1), result.stderr
        self.status, self.stderr, self.json = result.exit_code, result.stderr, json.loads(result.stdout)
        self.pods = {pod["name"]: pod for pod in self.json["pods"]}

    def of(self, workload, field="node"):
        return [pod[field] for name, pod in self.pods.items() if f"{name}-".startswith(f"{workload}-")]

    def reason(self, workload):
        (reason,) = set(self.of(workload, "reason"))
        return reason


class Lost:
    """`plan --fail` for one node. Pods and jobs are by name, and a Deployment's first pod is by its workload's."""

    def __init__(self, node, *objects, flags=()):
        plan = Planned(*objects, flags=["--fail", node, *flags])
        (self.json,) = plan.json["failures"]
        self.status, self.plan = plan.status, plan
        self.pods = {pod["name"].removesuffix("-xxxx0"): pod for pod in self.json["pods"]}
        self.jobs = {job["name"]: job for job in self.json["jobs"]}

    def outcomes(self):
        return {name: (pod["outcome"], pod["node"]) for name, pod in self.pods.items()}


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def bound_volume(claim, *nodes, labels=None, mode="ReadWriteOnce"):
    """A claim, and the volume that it is bound to, which those nodes can mount."""
    name, size = f"for-{claim}", {"storage": "1Gi"}
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]}
    shared = {"accessModes": [mode], "storageClassName": ""}
    volume = shared | {"capacity": size, "csi": {"driver": "disks.test", "volumeHandle": name}}
    if nodes:
        volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    request = shared | {"volumeName": name, "resources": {"requests": size}}
    return [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name, "labels": labels}, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": request},
    ]
