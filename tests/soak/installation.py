"""The cluster that the soak starts from, and the chart's settings on it."""

from sandbox import commands
from sandbox.chart import SYSTEM_NODE
from sandbox.paths import SCRIPTS
from sandbox.ports import LOCALHOST, free_port
from tests.soak import topology

NAMESPACES = ("team-a", "team-b")
PRIORITY_CLASSES = {"mid": 100, "high": 1000}
GIVE_BACK_AFTER = 20


def install(cluster, mode):
    """Returns the port of the extender's metrics."""
    cluster.add_nodes([*topology.NODES.values(), SYSTEM_NODE])
    cluster.api.patch("Node", "system", {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})
    for name, value in PRIORITY_CLASSES.items():
        cluster.api.create({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
    for name in NAMESPACES:
        cluster.api.create({"kind": "Namespace", "metadata": {"name": name}})

    port = free_port()
    scheduler = {"mode": mode, "port": port, "giveBackAfter": GIVE_BACK_AFTER, "allowMoves": True}
    cluster.install({"delays": topology.delay_table(), "backup": {"failoverAfter": 5}, "scheduler": scheduler})
    if mode == "second":
        return 8080
    argv = [SCRIPTS / "closeknit", "scheduler-config", f"--url=http://{LOCALHOST}:{port}", "--default-scheduler"]
    cluster.start_scheduler(commands.run(argv).stdout)
    return port + 1
