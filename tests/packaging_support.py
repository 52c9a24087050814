"""What any installed copy of closeknit has to do, however it is packaged."""

import json
import os
import signal
from pathlib import Path

from sandbox import commands, probes
from sandbox.ports import LOCALHOST, free_port

BUILD_SECONDS = 900  # pip, mmdebstrap and buildah download what they install
SERVERS = {"webhook": [], "extender": [], "agent": ["--node-name=here"]}
PLAN = ["plan", "-f", "nodes.yaml", "-f", "indexed-job.yaml", "-o", "json"]  # in examples/
IMPORT_EVERYTHING = """
import importlib, pkgutil, certs, webhook
for package in (certs, webhook):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
print(webhook.__file__)
"""


def run(*argv, **options):
    result = commands.run(argv, check=False, timeout=BUILD_SECONDS, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout.strip()


def check_plan(output):
    pods = json.loads(output)["pods"]
    assert [pod["env"]["POD_INDEX"] for pod in pods] == ["0", "1", "2", "3"]
    assert all(pod["node"] for pod in pods)


def check_server(cluster, command, server):
    """It gets ready, which takes every cache, and a certificate for the webhook. Then SIGTERM ends it."""
    port = free_port()

    def answers(path):
        return probes.answers(LOCALHOST, port, path, tls=server == "webhook")

    argv = [*command, server, f"--listen={LOCALHOST}:{port}", *SERVERS[server]]
    process = cluster.spawn(f"{server}-{port}", argv)
    process.wait_until(lambda: answers("/readyz"))
    assert answers("/metrics")
    os.kill(_below_buildah(process.pid), signal.SIGTERM)
    assert process.wait() == 0, process.log_tail()
    assert not answers("/healthz")
    assert "Traceback" not in process.log.read_text()


def _below_buildah(pid):
    """A kubelet signals the container's own first process. buildah would answer SIGTERM by killing it."""
    while Path(f"/proc/{pid}/cmdline").read_text().startswith("buildah"):
        [pid] = (child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split())
    return int(pid)
