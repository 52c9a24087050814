"""A real control plane with closeknit's servers beside it. No kubelet runs, so that only the work under test does."""

import base64
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import urllib3
import yaml

from sandbox import probes
from sandbox.api import ApiError, Object
from sandbox.cluster import Cluster
from sandbox.paths import CHART, SCRIPTS
from sandbox.ports import LOCALHOST, free_port
from sandbox.processes import Process
from sandbox.waiting import wait_for
from webhook.extender.config import second_scheduler

NAMESPACE = "closeknit"


class Rig:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.api = cluster.api
        self.extender_port = free_port()
        self._serials = count()
        pki = cluster.directory / "pki"  # the API server's certificate is good for any server on loopback
        self.ca, self.tls_files = pki / "ca.crt", (pki / "apiserver.crt", pki / "apiserver.key")
        rendered = cluster.helm("template", "closeknit", CHART, "-n", NAMESPACE, "--include-crds").stdout
        self._chart = [made for made in yaml.safe_load_all(rendered) if made]
        self.namespace(NAMESPACE)
        self.create(made for made in self._chart if made["kind"] in ("PriorityClass", "CustomResourceDefinition"))

    def namespace(self, name: str = "") -> str:
        name = name or f"bench-{next(self._serials)}"
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        wait_for(lambda: self.api.get("ServiceAccount", "default", name), "the namespace's ServiceAccount")
        return name

    def create(self, objects: Iterable[Object], namespace: str = "default") -> None:
        with ThreadPoolExecutor(8) as pool:
            made = (each | {"metadata": each["metadata"] | {"namespace": namespace}} for each in objects)
            for _ in pool.map(self.api.create, made):
                pass

    def clear(self, namespace: str) -> None:
        def collection(kind: str) -> str:
            return self.api.path(kind, None, namespace) + "?propagationPolicy=Background&gracePeriodSeconds=0"

        for kind in ("Job", "Deployment", "ReplicaSet"):
            self.api.request("DELETE", collection(kind))
        wait_for(lambda: not self.api.request("DELETE", collection("Pod"))["items"], "the pods to go", 600)

    def start_extender(self, *flags: str | Path) -> Process:
        return self.serve("extender", self.extender_port, ["--namespace", NAMESPACE, *flags], tls=False)

    def start_webhook(self) -> tuple[Process, int]:
        port, (certificate, key) = free_port(), self.tls_files
        return self.serve("webhook", port, ["--tls-cert", certificate, "--tls-key", key], tls=True), port

    def serve(self, command: str, port: int, flags: Sequence[str | Path], *, tls: bool) -> Process:
        argv = [SCRIPTS / "closeknit", command, "--listen", f"{LOCALHOST}:{port}", *flags]
        process = self.cluster.spawn(command, argv)
        process.wait_until(lambda: probes.answers(LOCALHOST, port, "/readyz", tls=tls), 600)
        return process

    def admit_through(self, port: int) -> None:
        """Registers the chart's mutating webhook, at that port."""
        (configuration,) = (made for made in self._chart if made["kind"] == "MutatingWebhookConfiguration")
        ca = base64.b64encode(self.ca.read_bytes()).decode()
        client = {"url": f"https://{LOCALHOST}:{port}/mutate", "caBundle": ca}
        hooks = [hook | {"clientConfig": client} for hook in configuration["webhooks"]]
        if self.api.get(configuration["kind"], "closeknit"):
            self.api.patch(configuration["kind"], "closeknit", {"webhooks": hooks})
        else:
            self.api.create(configuration | {"webhooks": hooks})

    def wait_for_mutation(self, expected: bool) -> None:
        spec = {"schedulerName": "closeknit", "containers": [{"name": "main", "image": "pause"}]}
        probe = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": spec}

        def is_mutated() -> bool:
            with suppress(ApiError):  # it still calls the last one
                made = self.api.request("POST", self.api.path("Pod", None, "default") + "?dryRun=All", probe)
                return bool(made["spec"]["containers"][0]["resources"])
            return not expected

        wait_for(lambda: is_mutated() == expected, "the API server to take up the webhook")

    def start_scheduler(self, placer: str) -> Process:
        """closeknit's configuration, or the stock one. Both get the same allowance of API calls."""
        ours = second_scheduler(f"http://{LOCALHOST}:{self.extender_port}", None, NAMESPACE)
        del ours["leaderElection"]
        return self.cluster.start_scheduler(
            ours if placer == "closeknit" else {"clientConnection": ours["clientConnection"]}
        )

    def metric(self, name: str) -> float:
        """One of the extender's."""
        lines = urllib3.request("GET", f"http://{LOCALHOST}:{self.extender_port}/metrics").data.decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name))

    def await_bindings(self, namespace: str, pods: int, timeout: int = 300) -> float:
        """Returns the moment at which the last was seen."""
        path, bound = self.api.path("Pod", None, namespace), set()
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:  # the API server ends a watch that falls behind
            for event in self.api.watch(path, fieldSelector="spec.nodeName!=", timeoutSeconds=str(timeout)):
                bound.add(event["object"]["metadata"]["uid"])
                if len(bound) == pods:
                    return time.perf_counter()
        raise TimeoutError(f"only {len(bound)} of {pods} pods were bound in {timeout} s")

    def await_rest(self) -> None:
        """Until the machine is nearly idle, so that one run's clean-up is not counted in the next."""

        def is_idle() -> bool:
            before = _idle_and_total_ticks()
            time.sleep(0.5)
            idle, total = (after - earlier for earlier, after in zip(before, _idle_and_total_ticks(), strict=True))
            return idle > 0.8 * total

        deadline = time.monotonic() + 20
        wait_for(lambda: is_idle() or time.monotonic() > deadline, "the machine to rest")


@contextmanager
def rig(nodes: Iterable[Object] = ()) -> Iterator[Rig]:
    with Cluster(kubelet=False, scheduler=False) as cluster:
        cluster.add_nodes(nodes)
        yield Rig(cluster)


def _idle_and_total_ticks() -> tuple[int, int]:
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)
