"""`closeknit plan` on a saved cluster, beside a program that only parses the same file."""

import json
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks import manifests
from benchmarks.effort import Effort
from benchmarks.report import ratios, row, spread, title
from sandbox import commands
from sandbox.api import Object

_PODS_PER_NODE = 30
_CASES = ((500, "short"), (5000, "short"), (500, "full"))
_TIME = "2026-01-02T03:04:05Z"
_CLOSEKNIT = "from webhook.cli.main import main; assert not main(standalone_mode=False)"
# Not ru_maxrss, which is never less than the size of the process that started this one.
_PEAK = "open('/proc/self/status').read().partition('VmHWM:')[2].split()[0]"
_PRINT_USAGE = f"import time; print(time.process_time(), {_PEAK})"
_ONLY_PARSE = {
    "json": "import json, sys; json.load(open(sys.argv[1]))",
    "yaml": "import sys, yaml\nfor _ in yaml.parse(open(sys.argv[1]), yaml.CSafeLoader): pass",
}


def run(effort: Effort) -> None:
    title(f"plan for a job of 16 pods, on a dump with {_PODS_PER_NODE} pods a node")
    row("", "file, MB", "CPU seconds", "to parsing alone", "peak MB")
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.json")
        job.write_text(json.dumps(manifests.job("job", 16, "closeknit")))
        for nodes, pods in effort.sizes(*_CASES):
            for form, only_parse in _ONLY_PARSE.items():
                dump = Path(folder, f"dump.{form}")
                write_dump(dump, nodes, _full_pod() if pods == "full" else _short_pod())
                seconds, baseline, megabytes = [], [], 0
                for _ in range(effort.rounds):
                    used, megabytes = _measure(_CLOSEKNIT, "plan", "-f", dump, "-f", job)
                    seconds.append(used)
                    baseline.append(_measure(only_parse, dump)[0])
                label, size = f"{nodes:,} nodes, {pods} pods, {form}", round(dump.stat().st_size / 1e6)
                row(label, size, spread(seconds, 1), ratios(seconds, baseline), megabytes)


def write_dump(path: Path, nodes: int, pod: Object) -> None:
    """As kubectl lays out a List: with sorted keys, and so with the kind after the items."""
    with path.open("w") as file:
        if path.suffix == ".yaml":
            file.write("apiVersion: v1\nitems:\n")
            file.writelines(_items(nodes, pod, "yaml"))
            file.write('kind: List\nmetadata:\n  resourceVersion: ""\n')
        else:
            file.write('{\n    "apiVersion": "v1",\n    "items": [\n')
            file.writelines((",\n" if number else "") + item for number, item in enumerate(_items(nodes, pod, "json")))
            file.write('\n    ],\n    "kind": "List"\n}\n')


def _items(nodes: int, pod: Object, form: str) -> Iterator[str]:
    def printed(made: Object) -> str:
        text = json.dumps(made, indent=4, sort_keys=True)
        return textwrap.indent(text, " " * 8) if form == "json" else yaml.safe_dump([json.loads(text)])

    yield from map(printed, manifests.gpu_nodes(nodes))
    template = printed(pod)
    for number in range(nodes * _PODS_PER_NODE):
        yield template.replace("NUMBER", f"{number:06}").replace("NODE", f"n{number % nodes:04}")


def _short_pod() -> Object:
    spec = {"nodeName": "NODE", "containers": [manifests.container("100m", "128Mi")]}
    return manifests.pod("web-NUMBER", spec, namespace="shop") | {"status": {"phase": "Running"}}


def _full_pod() -> Object:
    """A Deployment's running pod, with what the API server and a kubelet add."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-7d9f8b6c5d", "controller": True, "uid": "r"}
    mounts = [{"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": "token", "readOnly": True}]
    container: Object = manifests.container("100m", "128Mi") | {
        "env": [{"name": f"SETTING_{number}", "value": f"value-{number}"} for number in range(6)],
        "imagePullPolicy": "IfNotPresent",
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10},
        "terminationMessagePath": "/dev/termination-log",
        "volumeMounts": mounts,
    }
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [{"fieldRef": {"fieldPath": "metadata.namespace"}, "path": "namespace"}]}},
    ]
    tolerated = {"effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 300}
    spec = {
        "containers": [container],
        "dnsPolicy": "ClusterFirst",
        "nodeName": "NODE",
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0,
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [tolerated | {"key": f"node.kubernetes.io/{key}"} for key in ("not-ready", "unreachable")],
        "volumes": [{"name": "token", "projected": {"defaultMode": 420, "sources": sources}}],
    }
    state = {
        "allocatedResources": container["resources"]["requests"],
        "containerID": f"containerd://{'c' * 58}NUMBER",
        "imageID": f"registry.example.com/web@sha256:{'d' * 64}",
        "name": "main",
        "ready": True,
        "resources": container["resources"],
        "restartCount": 0,
        "state": {"running": {"startedAt": _TIME}},
        "volumeMounts": mounts,
    }
    conditions = [
        {"lastProbeTime": None, "lastTransitionTime": _TIME, "status": "True", "type": kind}
        for kind in ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    ]
    status = {"conditions": conditions, "containerStatuses": [state], "phase": "Running", "startTime": _TIME}
    return manifests.pod(
        "web-7d9f8b6c5d-NUMBER",
        spec,
        annotations={"prometheus.io/port": "8080", "prometheus.io/scrape": "true"},
        creationTimestamp=_TIME,
        labels={"app.kubernetes.io/name": "web", "pod-template-hash": "7d9f8b6c5d"},
        namespace="shop",
        ownerReferences=[owner],
        uid="3f2b8c1e-5a7d-4e9f-b6c4-a1b2c3NUMBER",
    ) | {"status": status}


def _measure(program: str, *args: str | Path) -> tuple[float, int]:
    """The CPU seconds and the peak megabytes of one run of a Python program."""
    output = commands.run([sys.executable, "-c", f"{program}\n{_PRINT_USAGE}", *args], timeout=900).stdout
    seconds, kilobytes = output.split()[-2:]
    return float(seconds), round(int(kilobytes) * 1024 / 1e6)
