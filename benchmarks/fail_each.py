"""`closeknit plan --fail-each` on 600 nodes, beside `--fail` for one of them. Run: python -m benchmarks.fail_each"""

import json
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import manifests
from benchmarks.report import row, title
from sandbox import commands
from sandbox.api import Object
from sandbox.nodes import node, rtt_labels
from sandbox.paths import SCRIPTS

_NODES = 600
_TASKS = 16


def main() -> None:
    title(f"plan on {_NODES} nodes")
    row("", "nodes lost", "CPU seconds", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.json")
        for label, objects, first in (("sites", _sites(), "s0-0"), ("jobs", _jobs(), "n0000")):
            path.write_text(json.dumps(list(objects)))
            for flag in (f"--fail={first}", "--fail-each"):
                started, used = time.monotonic(), _cpu_seconds()
                result = commands.run([SCRIPTS / "closeknit", "plan", "-f", path, flag, "-o", "json"], timeout=1800)
                lost = len(json.loads(result.stdout)["failures"])
                row(f"{label}, {flag}", lost, round(_cpu_seconds() - used), round(time.monotonic() - started))


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _sites() -> Iterator[Object]:
    """Each has three nodes, three backed-up pods of which two are a chain, and an ordinary pod."""
    for site in range(_NODES // 3):
        names = [f"s{site}-{slot}" for slot in range(3)]
        delays = {(one, other): 1 for one in names for other in names if one < other}
        yield from (node(name, rtt_labels(name, delays), cpu="4") for name in names)
        yield _deployment(f"store-{site}", f"node/{names[0]}=5ms")
        yield _deployment(f"api-{site}", f"node/{names[1]}=5ms, deployment/store-{site}=5ms")
        yield _deployment(f"camera-{site}", f"node/{names[2]}=5ms")
        yield _deployment(f"plain-{site}", "")


def _deployment(name: str, bound: str) -> Object:
    meta = {"labels": {"app": name}, "annotations": {"closeknit.io/max-delay": bound} if bound else {}}
    template = {"metadata": meta, "spec": {"containers": [manifests.container("1" if bound else "100m", "128Mi")]}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"template": template}}


def _jobs() -> Iterator[Object]:
    yield from manifests.gpu_nodes(_NODES)
    yield from (manifests.job(f"job-{number}", _TASKS, "closeknit") for number in range(_NODES // _TASKS - 1))


if __name__ == "__main__":
    main()
