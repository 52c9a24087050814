"""A real control plane with closeknit's servers beside it, under the chart's accounts.

No kubelet runs, so that only the work under test does.
"""

import base64
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import click
import urllib3
import yaml

from benchmarks import manifests
from benchmarks.usage import IDLE, cpu_seconds
from sandbox import probes
from sandbox.api import Object
from sandbox.cluster import Cluster
from sandbox.errors import ApiError
from sandbox.paths import CHART, SCRIPTS
from sandbox.ports import LOCALHOST, free_port
from sandbox.processes import Process
from sandbox.waiting import wait_for
from webhook.extender.config import second_scheduler

NAMESPACE = "closeknit"
_ACCOUNTS = {"extender": "scheduler", "webhook": "webhook", "agent": "agent"}
_GROUNDWORK = ("PriorityClass", "CustomResourceDefinition", "ServiceAccount", "Role", "RoleBinding")


class Rig:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.api = cluster.api
        self.extender_port = free_port()
        self._serials = count()
        pki = cluster.directory / "pki"  # the API server's certificate is good for any server on loopback
        self.ca, self.tls_files = pki / "ca.crt", (pki / "apiserver.crt", pki / "apiserver.key")
        options = ("-n", NAMESPACE, "--include-crds", "--set=agent.enabled=true")
        rendered = cluster.helm("template", "closeknit", CHART, *options).stdout
        self._chart = [made for made in yaml.safe_load_all(rendered) if made]
        self.namespace(NAMESPACE)
        for made in self._chart:
            if made["kind"].removeprefix("Cluster") in _GROUNDWORK:
                self.api.create(made)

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
        return self.serve("extender", self.extender_port, ["--dedicated-scheduler", *flags], tls=False)

    def start_webhook(self) -> tuple[Process, int]:
        port, (certificate, key) = free_port(), self.tls_files
        return self.serve("webhook", port, ["--tls-cert", certificate, "--tls-key", key], tls=True), port

    def serve(self, command: str, port: int, flags: Sequence[str | Path], *, tls: bool) -> Process:
        argv = [SCRIPTS / "closeknit", command, "--listen", f"{LOCALHOST}:{port}", "--namespace", NAMESPACE, *flags]
        process = self.cluster.spawn(command, argv, {"KUBECONFIG": str(self._kubeconfig(_ACCOUNTS[command]))})
        process.wait_until(lambda: probes.answers(LOCALHOST, port, "/readyz", tls=tls), 600)
        return process

    def admit_through(self, port: int) -> None:
        """Registers the chart's mutating webhook, at that port."""
        configuration = self._hooks("MutatingWebhookConfiguration", port)
        if self.api.get(configuration["kind"], "closeknit"):
            self.api.patch(configuration["kind"], "closeknit", {"webhooks": configuration["webhooks"]})
        else:
            self.api.create(configuration)

    @contextmanager
    def checking(self, port: int) -> Iterator[None]:
        """With the chart's validating webhook, at that port, and the policies that confine closeknit's accounts."""
        checks = [self._hooks("ValidatingWebhookConfiguration", port)]
        checks += [made for made in self._chart if made["kind"].startswith("ValidatingAdmissionPolicy")]
        for made in checks:
            self.api.create(made)
        wait_for(self._is_confined, "the API server to take up the policies")
        yield
        for made in checks:
            self.api.delete(made["kind"], made["metadata"]["name"])
        wait_for(lambda: not self._is_confined(), "the API server to drop the policies")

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
        if placer == "closeknit":
            return self.cluster.start_scheduler(ours, self._kubeconfig("scheduler"))
        return self.cluster.start_scheduler({"clientConnection": ours["clientConnection"]})

    def metric(self, name: str) -> float:
        """One of the extender's."""
        lines = urllib3.request("GET", f"http://{LOCALHOST}:{self.extender_port}/metrics").data.decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name))

    def await_bindings(self, namespace: str, pods: int, timeout: int = 300) -> float:
        """Returns the moment at which the last was seen."""
        path, bound = self.api.path("Pod", None, namespace), set()
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                for event in self.api.watch(path, fieldSelector="spec.nodeName!=", timeoutSeconds=str(timeout)):
                    bound.add(event["object"]["metadata"]["uid"])
                    if len(bound) == pods:
                        return time.perf_counter()
            except ApiError as error:  # a busy API server may end a watch, or refuse one while its cache is behind
                click.echo(f"Watching again: {error}", err=True)
        raise TimeoutError(f"only {len(bound)} of {pods} pods were bound in {timeout} s")

    def await_rest(self) -> None:
        """Until the machine is nearly idle, so that one run's clean-up is not counted in the next."""

        def is_idle() -> bool:
            with cpu_seconds([]) as used:
                time.sleep(0.5)
            return used[IDLE] > 0.8 * sum(used.values())

        deadline = time.monotonic() + 20
        wait_for(lambda: is_idle() or time.monotonic() > deadline, "the machine to rest")

    def _hooks(self, kind: str, port: int) -> Object:
        (configuration,) = (made for made in self._chart if made["kind"] == kind)
        hooks = configuration["webhooks"]
        url = f"https://{LOCALHOST}:{port}{hooks[0]['clientConfig']['service']['path']}"
        client = {"url": url, "caBundle": base64.b64encode(self.ca.read_bytes()).decode()}
        return {**configuration, "webhooks": [hook | {"clientConfig": client} for hook in hooks]}

    def _token(self, component: str) -> str:
        return self.api.token(f"closeknit-{component}", NAMESPACE)

    def _kubeconfig(self, component: str) -> Path:
        return self.cluster.kubeconfig_as(self._token(component), component)

    def _is_confined(self) -> bool:
        spec = {"containers": [manifests.container()], "volumes": [{"name": "any", "secret": {"secretName": "any"}}]}
        path = self.api.path("Pod", None, NAMESPACE) + "?dryRun=All"
        try:
            self.cluster.api_as(self._token("scheduler")).request("POST", path, manifests.pod("probe", spec))
        except ApiError as error:
            return "ValidatingAdmissionPolicy" in str(error)
        return False


@contextmanager
def rig(nodes: Iterable[Object] = ()) -> Iterator[Rig]:
    with Cluster(kubelet=False, scheduler=False) as cluster:
        cluster.add_nodes(nodes)
        yield Rig(cluster)
