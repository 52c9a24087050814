"""The webhook's own certificates: two replicas, short lifetimes, and an API server that calls both all the while."""

import threading
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from certs import issuing
from certs.keyring import Keyring
from certs.pair import read_certificates
from sandbox.api import STRATEGIC_MERGE_PATCH
from sandbox.cluster import Cluster
from sandbox.errors import ApiError
from sandbox.paths import SCRIPTS
from sandbox.ports import free_port
from sandbox.probes import UNVERIFIED
from sandbox.waiting import wait_for
from tests.builders import pod
from tests.server_support import Server, log_entries, trusting

SECRET = "closeknit-webhook-tls"
KINDS = {"MutatingWebhookConfiguration": "/mutate", "ValidatingWebhookConfiguration": "/validate"}
# The leaf is renewed after 16 s and the CA after 20 s, with waits of 4 s.
LIFETIMES = ("--cert-lifetime=24", "--ca-lifetime=30")


class Replicas:
    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        self.servers = [Server(free_port(), UNVERIFIED) for _ in range(2)]
        for kind, path in KINDS.items():
            hooks = [_hook(server.port, path) for server in self.servers]
            meta = {"name": "closeknit"}
            self.api.create(
                {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": meta, "webhooks": hooks}
            )
        argv = [SCRIPTS / "closeknit", "webhook", *LIFETIMES]
        self.processes = [
            cluster.spawn(f"webhook-{s.port}", [*argv, f"--listen=127.0.0.1:{s.port}"]) for s in self.servers
        ]
        for process, server in zip(self.processes, self.servers, strict=True):
            process.wait_until(server.answers)
        wait_for(self.admit, "the API server to trust both")

    def keyring(self):
        data = (self.api.get("Secret", SECRET) or {}).get("data", {})
        try:
            return Keyring.decode({key: b64decode(value) for key, value in data.items()})
        except ValueError:
            return None

    def bundles(self):
        hooks = (hook for kind in KINDS for hook in self.api.get(kind, "closeknit")["webhooks"])
        return [b64decode(hook["clientConfig"].get("caBundle", "")) for hook in hooks]

    def logged(self, text):
        return sum(text in entry["message"] for process in self.processes for entry in log_entries(process.log))

    def admit(self):
        try:
            return self._create_pod()
        except ApiError:
            return False

    @contextmanager
    def in_constant_use(self):
        """Fails if any call does. Yields the certificates that have been served."""
        served, done = set(), threading.Event()

        def use():
            while not done.wait(0.05):
                assert self._create_pod()
                # The API server keeps its connections, so alone it would seldom see a certificate.
                trusted = trusting(self.bundles()[0])
                served.update(Server(server.port, trusted).certificate() for server in self.servers)

        with ThreadPoolExecutor(1) as pool:
            using = pool.submit(use)
            try:
                yield served
            finally:
                done.set()
                using.result()

    def _create_pod(self):
        made = self.api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod("p", max_delay="node/a=1ms"))
        return made["spec"]["schedulerName"] == "closeknit"


def _hook(port, path):
    return {
        "name": f"port-{port}.closeknit.io",
        "clientConfig": {"url": f"https://127.0.0.1:{port}{path}"},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }


@pytest.fixture(scope="module")
def replicas():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        started = Replicas(cluster)
        yield started
        assert [process.returncode for process in started.processes] == [None, None]
        for process in started.processes:
            assert not [entry for entry in log_entries(process.log) if "stack" in entry or "PRIVATE" in str(entry)]


def test_replicas_that_start_together_agree_on_one_ca(replicas):
    assert replicas.logged("made a new CA") == 1
    wait_for(lambda: len({server.certificate() for server in replicas.servers}) == 1, "one certificate")


@pytest.mark.slow
def test_leaf_and_ca_rotate_with_no_failed_call(replicas):
    first = replicas.keyring().authority.parsed

    with replicas.in_constant_use() as served:
        wait_for(lambda: all(first not in read_certificates(b) for b in replicas.bundles()), "the first CA to go", 120)

    leaves = [read_certificates(pem)[0] for pem in served]
    assert {issuing.is_issued_by(leaf, first) for leaf in leaves} == {True, False}
    assert replicas.logged("the serving certificate is in the last third of its life")
    assert replicas.servers[0].metric("closeknit_certificate_expiry_timestamp_seconds") > time.time()


DAMAGE = {
    "corrupt": lambda api: api.patch("Secret", SECRET, {"data": {"ca.key": b64encode(b"\xff").decode()}}),
    "blanked": lambda api: api.patch("Secret", SECRET, {"data": {"tls.crt": ""}}),
    "deleted": lambda api: api.delete("Secret", SECRET),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_secret_heals_with_no_failed_call(replicas, damage):
    before = replicas.keyring().authority

    with replicas.in_constant_use():
        damage(replicas.api)
        wait_for(lambda: (now := replicas.keyring()) and set(replicas.bundles()) == {now.bundle}, "it to heal")

    assert replicas.keyring().authority.key != before.key


def test_a_blanked_bundle_is_restored(replicas):
    for kind in KINDS:
        hooks = [{"name": f"port-{s.port}.closeknit.io", "clientConfig": {"caBundle": None}} for s in replicas.servers]
        blanked = replicas.api.patch(kind, "closeknit", {"webhooks": hooks}, content_type=STRATEGIC_MERGE_PATCH)
        assert "caBundle" not in blanked["webhooks"][0]["clientConfig"]

    wait_for(lambda: set(replicas.bundles()) == {replicas.keyring().bundle} and replicas.admit(), "calls to work again")
