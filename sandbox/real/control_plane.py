"""The control plane and CoreDNS on the hub. Every controller runs, with Kubernetes' own timeouts."""

import json
from pathlib import Path

from sandbox import binaries
from sandbox.api import Api, Object
from sandbox.credentials import ADMIN, CONTROLLER_MANAGER, SCHEDULER, Credentials
from sandbox.ports import LOCALHOST, free_port
from sandbox.processes import Process
from sandbox.real.network import API_SERVICE, HUB, SERVICES, Hub

PORT = 6443

_ETCD = f"http://{LOCALHOST}:2379"  # the hub has a loopback of its own
# As kubeadm's, it caches no name of the cluster. The template stands for an upstream server that knows no other.
_COREFILE = """\
cluster.local in-addr.arpa {{
    bind {address}
    log
    kubernetes {{
        kubeconfig {kubeconfig} sandbox
    }}
}}
. {{
    bind {address}
    log
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""


class ControlPlane:
    def __init__(self, hub: Hub, directory: Path) -> None:
        self._hub = hub
        self._directory = directory
        self._scheduler: Process | None = None
        names = [HUB, API_SERVICE, "kubernetes.default.svc"]
        self.credentials = pki = Credentials(directory / "pki", free_port(), names)
        self.api = Api(pki.port, pki.ca, pki.tokens[ADMIN])

    def start(self) -> None:
        urls = {"listen-client-urls": _ETCD, "advertise-client-urls": _ETCD}
        self._launch("etcd", {"data-dir": self._directory / "etcd", "unsafe-no-fsync": "true", **urls})
        self._launch("kube-apiserver", self._apiserver_flags()).wait_until(self.api.is_ready)
        controller_manager = self._launch("kube-controller-manager", self._controller_manager_flags())
        self.start_scheduler()
        corefile = self._directory / "Corefile"
        corefile.write_text(_COREFILE.format(address=HUB, kubeconfig=json.dumps(str(self._kubeconfig_file(ADMIN)))))
        coredns = self._hub.spawn("coredns", [binaries.find("coredns"), "-conf", corefile])
        coredns.wait_until(lambda: self._hub.answers(53))
        # No pod is admitted before its namespace has this account.
        controller_manager.wait_until(lambda: self.api.get("ServiceAccount", "default"))

    def start_scheduler(self) -> None:
        self.stop_scheduler()
        flags = {"kubeconfig": self._kubeconfig_file(SCHEDULER), "leader-elect": "false", "secure-port": 0}
        self._scheduler = self._launch("kube-scheduler", flags)

    def stop_scheduler(self) -> None:
        if self._scheduler:
            self._scheduler.kill()

    def kubeconfig(self, user: str, *groups: str) -> str:
        """For use inside the cluster. The API server reads its tokens only once, so a later user is impersonated."""
        tokens, url = self.credentials.tokens, f"https://{HUB}:{PORT}"
        if user in tokens:
            return self.credentials.kubeconfig(url, {"token": tokens[user]})
        return self.credentials.kubeconfig(url, {"token": tokens[ADMIN], "as": user, "as-groups": groups})

    def _apiserver_flags(self) -> Object:
        return {
            "etcd-servers": _ETCD,
            "bind-address": HUB,
            "advertise-address": HUB,
            "secure-port": PORT,
            "service-cluster-ip-range": SERVICES,
            **self.credentials.apiserver_flags,
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            "allow-privileged": "true",
            "kubelet-preferred-address-types": "InternalIP",
            # The hub has no kube-proxy, so the API server calls a webhook's endpoints, as on a managed control plane.
            "enable-aggregator-routing": "true",
        }

    def _controller_manager_flags(self) -> Object:
        return {
            "kubeconfig": self._kubeconfig_file(CONTROLLER_MANAGER),
            "use-service-account-credentials": "true",
            "service-account-private-key-file": self.credentials.signing_key,
            "root-ca-file": self.credentials.ca,
            "flex-volume-plugin-dir": self._directory / "volume-plugins",  # else it creates one under /usr
            "leader-elect": "false",
            "secure-port": 0,
        }

    def _launch(self, program: str, flags: Object) -> Process:
        return self._hub.spawn(
            program, [binaries.find(program), *(f"--{name}={value}" for name, value in flags.items())]
        )

    def _kubeconfig_file(self, user: str) -> Path:
        path = self._directory / f"{user.removeprefix('system:')}.hub.kubeconfig"
        path.write_text(self.kubeconfig(user))
        return path
