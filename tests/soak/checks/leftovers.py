"""Once every workload is deleted, nothing of it is left, and no server has logged a stack trace."""

from sandbox.chart import NAMESPACE
from tests.server_support import Server
from tests.soak.installation import NAMESPACES

_GAUGES = ("closeknit_waiting", "closeknit_broken_bounds", "closeknit_uncovered_pods")


def find(cluster, status_port):
    found = []
    for namespace in NAMESPACES:
        for kind in ("Pod", "Service"):
            found += [f"{kind} {namespace}/{each['metadata']['name']}" for each in cluster.api.list(kind, namespace)]
    for pod in cluster.api.list("Pod", NAMESPACE, "app.kubernetes.io/component in (guard,placeholder)"):
        # A kill can cut a deletion short. A real kubelet would finish it, but the sandbox's does not if its grace is 0.
        if "deletionTimestamp" not in pod["metadata"]:
            found.append(f"Pod {NAMESPACE}/{pod['metadata']['name']}")
    for extender in cluster.containers("extender"):
        server = Server(status_port, host=extender.address)
        found += [f"{gauge} of {extender.pod}" for gauge in _GAUGES if server.metric(gauge)]
    return found


def check_logs(cluster, report):
    for path in cluster.directory.glob(f"{NAMESPACE}_*.log"):
        for line in path.read_text().splitlines():
            if '"stack"' in line:
                report.violation("stack-trace", line[-200:], f"{path.name}: {line[:3000]}")
            elif line.startswith("{") and '"info"' not in line.lower():
                report.log(f"{path.name}: {line}")
