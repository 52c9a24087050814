"""Each way in which the sandbox could be made to dial off loopback.

test_sandbox.py runs these in a new network namespace, so that they reach nothing even if the sandbox lets them try.
The kernel counts every attempt there, since none has a route.
"""

import fcntl
import socket
import struct
from contextlib import suppress
from pathlib import Path

import pytest
import urllib3

from sandbox.cluster import Cluster
from sandbox.credentials import ADMIN
from sandbox.errors import ApiError, SandboxError
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import pod

REFUSAL = "the sandbox reaches only loopback, not "
ADDRESS, NAME = "203.0.113.200", "elsewhere.invalid"
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 1
_IFREQ = struct.Struct("16sH22x")


def attempts():
    """Connections that found no route, and datagrams, such as a query to a resolver on loopback."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    tables = {
        names[0]: dict(zip(names, values, strict=True)) for names, values in zip(lines[::2], lines[1::2], strict=True)
    }
    return int(tables["Ip:"]["OutNoRoutes"]) + int(tables["Udp:"]["OutDatagrams"])


@pytest.fixture(scope="module")
def namespace():
    with socket.socket() as control:
        for _, name in socket.if_nameindex():
            _, flags = _IFREQ.unpack(fcntl.ioctl(control, _SIOCGIFFLAGS, _IFREQ.pack(name.encode(), 0)))
            assert not flags & _IFF_UP, "these cases run only in a new network namespace"
        fcntl.ioctl(control, _SIOCSIFFLAGS, _IFREQ.pack(b"lo", _IFF_UP))
    assert attempts() == 0
    with suppress(OSError):
        socket.create_connection((ADDRESS, 80))
    assert attempts() == 1, "the kernel does not count attempts"


@pytest.fixture(scope="module")
def running(namespace):
    with Cluster() as cluster:
        cluster.install({"webhook": {"replicas": 1}, "scheduler": {"replicas": 1}})
        yield cluster
    assert attempts() == 1


@pytest.fixture
def cluster(running):
    before = attempts()
    yield running
    assert attempts() == before


def create(cluster, api_version, kind, name, **fields):
    return cluster.api.create({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields})


def simulated_pod(cluster, name, on="system"):
    cluster.api.create(pod(name, labels={"app": name}, spec={"nodeName": on}))
    return wait_for(lambda: cluster.api.get("Pod", name)["status"].get("podIP"), "the pod's address")


def refusal(cluster, *args):
    return cluster.kubectl(*args, check=False).stderr


def test_the_pod_proxy_reaches_a_real_process(cluster):
    for container, target in (("extender", "{}:8080"), ("webhook", "https:{}:10250")):
        [process] = cluster.containers(container)
        path = f"/api/v1/namespaces/closeknit/pods/{target.format(process.pod)}/proxy/metrics"

        assert "\ncloseknit_" in cluster.kubectl("get", "--raw", path).stdout


def test_the_pod_and_service_proxies_refuse_a_simulated_pod(cluster):
    address = simulated_pod(cluster, "proxied")
    create(cluster, "v1", "Service", "proxied", spec={"selector": {"app": "proxied"}, "ports": [{"port": 8080}]})

    def refused(resource):
        return REFUSAL + address in refusal(cluster, "get", "--raw", f"/api/v1/namespaces/default/{resource}/proxy/")

    assert refused("pods/proxied:8080")
    wait_for(lambda: refused("services/proxied:8080"), "the Service's endpoint to be refused")


def test_an_upgraded_connection_is_refused_too(cluster):
    address = simulated_pod(cluster, "upgraded")
    headers = {"Connection": "Upgrade", "Upgrade": "websocket"}
    headers["Authorization"] = f"Bearer {cluster.credentials.tokens[ADMIN]}"
    url = f"{cluster.credentials.url}/api/v1/namespaces/default/pods/upgraded:8080/proxy/"

    with urllib3.PoolManager(ca_certs=str(cluster.credentials.ca)) as pool:
        assert REFUSAL + address in pool.request("GET", url, headers=headers, retries=False).data.decode()


@pytest.mark.parametrize(("kind", "host"), [("InternalIP", ADDRESS), ("Hostname", NAME)])
def test_no_kubelet_is_dialled(cluster, kind, host):
    name = kind.lower()
    addressed = node(name, taints=[{"key": "kept", "effect": "NoSchedule"}])
    addressed["status"]["addresses"] = [{"type": kind, "address": host}]
    cluster.api.create(addressed)
    simulated_pod(cluster, name, on=name)

    for args in (
        ("get", "--raw", f"/api/v1/nodes/{name}/proxy/metrics"),
        ("get", "--raw", f"/api/v1/nodes/{name}:9100/proxy/metrics"),
        ("logs", name),
        ("exec", name, "--", "true"),
        ("attach", name),
        ("port-forward", name, ":8080"),
    ):
        assert "no preferred addresses found" in refusal(cluster, *args), args


@pytest.mark.parametrize(
    ("name", "client", "host"),
    [
        ("address", {"url": f"https://{ADDRESS}"}, ADDRESS),
        ("name", {"url": f"https://{NAME}"}, NAME),
        ("service", {"service": {"namespace": "default", "name": "hook-service"}}, NAME),
    ],
)
def test_a_webhook_elsewhere_is_refused(cluster, name, client, host):
    create(cluster, "v1", "Service", f"hook-{name}", spec={"type": "ExternalName", "externalName": NAME})
    hook = {
        "name": "elsewhere.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": client,
        "objectSelector": {"matchLabels": {"hook": name}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    }
    create(cluster, "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, webhooks=[hook])
    dry_run = ("run", "hooked", "--image=pause", f"--labels=hook={name}", "--dry-run=server")

    assert REFUSAL + host in wait_for(lambda: refusal(cluster, *dry_run), "the webhook to be called")


def test_a_conversion_webhook_elsewhere_is_refused(cluster):
    schema = {"openAPIV3Schema": {"type": "object"}}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://{ADDRESS}"}}
    spec = {
        "group": "example.com",
        "scope": "Cluster",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [{"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in ("v1", "v2")],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    }
    create(cluster, "apiextensions.k8s.io/v1", "CustomResourceDefinition", "things.example.com", spec=spec)
    cluster.kubectl("wait", "--for=condition=Established", "crd/things.example.com")
    thing = {"apiVersion": "example.com/v2", "kind": "Thing", "metadata": {"name": "one"}}

    with pytest.raises(ApiError, match=REFUSAL + ADDRESS):
        cluster.api.request("POST", "/apis/example.com/v2/things", thing)


def test_an_aggregated_api_elsewhere_is_refused(cluster):
    create(cluster, "v1", "Service", "aggregated", spec={"type": "ExternalName", "externalName": NAME})
    spec = {"group": "elsewhere.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "aggregated"}, "insecureSkipTLSVerify": True}
    name = "v1.elsewhere.example.com"
    create(cluster, "apiregistration.k8s.io/v1", "APIService", name, spec=spec)

    [condition] = wait_for(lambda: cluster.api.get("APIService", name)["status"].get("conditions"), "its condition")
    cluster.api.delete("APIService", name)

    assert REFUSAL + NAME in condition["message"]


def test_a_schedulers_extender_elsewhere_is_refused(cluster):
    cluster.add_nodes([node("open")])
    cluster.start_scheduler({"extenders": [{"urlPrefix": f"http://{ADDRESS}", "filterVerb": "filter"}]})
    cluster.api.create(pod("extended"))

    wait_for(lambda: f"POST http://{ADDRESS}/filter: {REFUSAL}" in egress_log(cluster), "the refusal")
    cluster.start_scheduler()


def test_a_containers_scheduler_is_held_whatever_its_variables(cluster):
    container = {
        "name": "astray",
        "image": "kube-scheduler",
        "command": ["kube-scheduler", "--master=https://203.0.113.201", "--secure-port=0"],
        "env": [{"name": "NO_PROXY", "value": "*"}],
    }
    create(cluster, "v1", "Pod", "astray", spec={"nodeName": "system", "containers": [container]})

    wait_for(lambda: REFUSAL + "203.0.113.201" in egress_log(cluster), "the refusal")


def test_kubectl_and_helm_fetch_nothing(cluster):
    with pytest.raises(SandboxError, match=REFUSAL + NAME):
        cluster.kubectl("apply", "-f", f"https://{NAME}/pod.yaml")
    with pytest.raises(SandboxError, match=REFUSAL + NAME):
        cluster.helm("repo", "add", "elsewhere", f"https://{NAME}")


@pytest.mark.parametrize(
    ("name", "args", "host"),
    [
        ("by-address", ["closeknit", "agent", f"--metadata-url=http://{ADDRESS}"], ADDRESS),
        ("by-name", ["closeknit", "agent", f"--metadata-url=http://{NAME}"], NAME),
        ("udp", ["python", "-c", f"import socket; socket.socket(type=2).sendto(b'', ('{NAME}', 9723))"], NAME),
        ("tcp", ["python", "-c", f"import socket; socket.socket().connect(('{ADDRESS}', 80))"], ADDRESS),
    ],
)
def test_a_containers_python_is_refused(cluster, name, args, host):
    if "agent" in args:
        args = [*args, "--provider=gce", "--node-name=system", "--listen=0.0.0.0:9723"]
    container = {"name": "main", "image": "closeknit", "command": args}
    spec = {"nodeName": "system", "restartPolicy": "Never", "containers": [container]}
    create(cluster, "v1", "Pod", name, spec=spec)
    log = cluster.directory / f"default_{name}_main.log"

    wait_for(lambda: log.exists() and REFUSAL + host in log.read_text(), "the refusal")


def egress_log(cluster):
    return (cluster.directory / "egress.log").read_text()
