"""Manifests for tests, as plain dicts. A closeknit key is a keyword: `max_delay="..."` is closeknit.io/max-delay."""

from datetime import UTC, datetime, timedelta

from sandbox.nodes import node, rtt_labels

GPU = "nvidia.com/gpu"
RACK = "topology.gke.io/rack"
BLOCK = "topology.gke.io/cluster"
_LABELS = ("job", "role")


def template(*, cpu=None, memory=None, gpus=0, labels=None, annotations=None, container=None, spec=None, **keys):
    named = {key: "closeknit.io/" + key.replace("_", "-") for key in keys}
    requests = {name: str(amount) for name, amount in (("cpu", cpu), ("memory", memory)) if amount}
    resources = {"requests": requests, "limits": {GPU: str(gpus)} if gpus else {}}
    return {
        "metadata": {
            "labels": {named[key]: keys[key] for key in keys if key in _LABELS} | (labels or {}),
            "annotations": {named[key]: str(keys[key]) for key in keys if key not in _LABELS} | (annotations or {}),
        },
        "spec": {"containers": [{"name": "main", "image": "pause", "resources": resources} | (container or {})]}
        | (spec or {}),
    }


def pod(name, **options):
    made = template(**options)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": made["metadata"] | {"name": name}, "spec": made["spec"]}


def indexed_job(name, size, *, extra=None, **options):
    indexed = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    return plain_job(name, extra=indexed | (extra or {}), **options)


def plain_job(name, *, extra=None, **options):
    made = _workload("batch/v1", "Job", name, extra or {}, options)
    made["spec"]["template"]["spec"].setdefault("restartPolicy", "Never")
    return made


def stateful_set(name, size, *, extra=None, **options):
    spec = {"replicas": size, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": name}}}
    return _workload("apps/v1", "StatefulSet", name, spec | (extra or {}), options)


def deployment(name, size=1, *, extra=None, **options):
    spec = {"replicas": size, "selector": {"matchLabels": {"app": name}}}
    return _workload("apps/v1", "Deployment", name, spec | (extra or {}), options)


def daemon_set(name, **options):
    return _workload("apps/v1", "DaemonSet", name, {"selector": {"matchLabels": {"app": name}}}, options)


def _workload(api_version, kind, name, spec, options):
    made = template(**options)
    made["metadata"]["labels"]["app"] = name
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec | {"template": made}}


def service(name, labels=None, **spec):
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "labels": labels or {}}, "spec": spec}


def rack_affinity(kind, app):
    """The part of a pod's spec with a required podAffinity or podAntiAffinity to that app's pods."""
    term = {"topologyKey": RACK, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def hard_spread(app, *keys, **fields):
    rule = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": app}}}
    return {"topologySpreadConstraints": [rule | {"topologyKey": key} | fields for key in keys or [RACK]]}


def racks(block="b1", gpus=1, **sizes):
    """`racks(r1=2, r2=3)` is nodes r1-0, r1-1, r2-0, r2-1 and r2-2."""
    return [
        node(f"{rack}-{slot}", {BLOCK: block, RACK: rack}, gpus=gpus)
        for rack, size in sizes.items()
        for slot in range(size)
    ]


def sites(delays, cpu="2", **options):
    """Nodes with `rtt-` labels, from {(one, other): ms}."""
    names = dict.fromkeys(name for pair in delays for name in pair)
    return [node(name, rtt_labels(name, delays), cpu=cpu, **options) for name in names]


def node_delay(name, age=timedelta(), **microseconds):
    """An agent's report. A peer's value is its round trip, or None if it is silent."""
    peers = [
        {"node": peer} | ({"state": "silent"} if delay is None else {"state": "live", "microseconds": delay})
        for peer, delay in microseconds.items()
    ]
    status = {"measuredAt": f"{datetime.now(UTC) - age:%Y-%m-%dT%H:%M:%SZ}", "peers": peers}
    return {"apiVersion": "closeknit.io/v1alpha1", "kind": "NodeDelay", "metadata": {"name": name}, "status": status}
