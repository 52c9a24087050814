"""Sites of nodes for the simulated world, with delays that a test can change."""

from sandbox.nodes import node
from tests.builders import deployment
from tests.world import World

NEAR = "node/a1=5ms"
SOON = {"failover_after": 5}


class Sites(World):
    """`Sites(a=2)` has nodes a1 and a2, of 4 CPUs. It is 1 ms inside a site and 30 ms between two."""

    def __init__(self, seed=0, settings=(), **sizes):
        names = [f"{site}{number}" for site, size in sizes.items() for number in range(1, size + 1)]
        nodes = [node(name, {"topology.kubernetes.io/zone": name[0]}, cpu="4") for name in names]
        super().__init__(nodes, seed, **{"dedicated": seed % 2 == 0} | dict(settings))
        self.is_tolerating, self.links = True, {}
        self.link()
        self.run(6)

    def link(self, one="", other="", milliseconds=1):
        self.links[frozenset((one, other))] = milliseconds
        for name in self.nodes:
            delays = {n: self.links.get(frozenset((name, n)), 1 if n[0] == name[0] else 30) for n in self.nodes}
            peers = [
                {"node": n, "state": "live", "microseconds": int(1000 * ms)} for n, ms in delays.items() if n != name
            ]
            self.create({"kind": "NodeDelay", "metadata": {"name": name}, "status": {"peers": peers}})

    def start(self, *workloads):
        for workload in workloads:
            self.create(workload)
            self.run(1.5)
        self.run(2)

    def pin(self, name, on, cpu, **options):
        """A Deployment of the default scheduler."""
        self.start(deployment(name, cpu=cpu, spec={"nodeSelector": {"kubernetes.io/hostname": on}}, **options))

    def queue(self, cpu=1):
        """Fills every node with ordinary pods, and leaves more waiting."""
        self.start(deployment("batch", 4 * len(self.nodes) // cpu, cpu=cpu))

    def backups(self, app):
        """For each pod, its backup node, or else the reason."""
        said = (pod.spec.backed_up for pod in self.of(app) if pod.node)
        return sorted(record.node if record.status == "True" else record.reason for record in said)

    def why(self, app):
        return self.of(app)[0].spec.backed_up.message

    def holders(self):
        """The node, priority and CPUs of each placeholder that has any."""
        own = (pod for pod in self.pods.values() if pod.namespace == "closeknit" and pod.request.get("cpu"))
        return sorted((pod.node, pod.priority, pod.request["cpu"] / 1000) for pod in own)


def elsewhere(workload):
    return workload | {"metadata": workload["metadata"] | {"namespace": "other"}}


def priority(value):
    return {"spec": {"priorityClassName": f"p{value}"}}
