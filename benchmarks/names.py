"""How long after a task starts its name resolves, on real nodes. As root: `python -m benchmarks.names`."""

import os
import statistics

import click

from sandbox import terminal
from sandbox.api import Object
from sandbox.real import images, layout, observing
from sandbox.real.cluster import RealCluster
from sandbox.waiting import wait_for
from webhook.model import keys

_TASKS = 3
_TASK = """
import json, os, socket, time
started = time.monotonic()
name = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"][int(os.environ["POD_INDEX"])].split(":")[0]
while True:
    try:
        socket.gethostbyname(name)
        break
    except socket.gaierror:
        time.sleep(0.02)
print(json.dumps({"seconds": time.monotonic() - started}))
"""


@click.command()
@click.option("--jobs", type=click.IntRange(1), default=10, show_default=True)
def main(jobs: int) -> None:
    with terminal.session() as cleanup:
        cluster = cleanup.enter_context(RealCluster())
        layout.add_nodes(cluster)
        cluster.install()
        cluster.add_image(images.closeknit(name="python:3"))
        seconds = [waited for number in range(jobs) for waited in _run(cluster, f"names-{number}")]
        click.echo(
            f"{len(seconds)} names resolved {statistics.median(seconds):.2f} s after their tasks started "
            f"({min(seconds):.2f} to {max(seconds):.2f}). Load average: {os.getloadavg()[0]:.1f}."
        )


def _run(cluster: RealCluster, name: str) -> list[float]:
    container = {"name": "task", "image": "python:3", "command": ["python3", "-c", _TASK]}
    template = {
        "metadata": {"labels": {keys.JOB: name}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }
    spec = {"completionMode": "Indexed", "completions": _TASKS, "parallelism": _TASKS, "template": template}
    cluster.api.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})

    def pods() -> list[Object] | None:
        found = cluster.api.list("Pod", "default", {keys.JOB: name})
        return found if len(found) == _TASKS else None

    return [observing.result(cluster, pod)["seconds"] for pod in wait_for(pods, "the job's pods")]


if __name__ == "__main__":
    main()
