"""A real node, and the things that can go wrong with it."""

import json
import os
from datetime import UTC, datetime

from sandbox.api import Api
from sandbox.errors import SandboxError
from sandbox.real.machine import Machine
from sandbox.real.network import API_SERVICE, HUB, Link

CPUS = 2

_KUBECONFIG = "/etc/kubernetes/kubelet.conf"
_PROXY_KUBECONFIG = "/etc/kubernetes/kube-proxy.conf"
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "staticPodPath": "/etc/kubernetes/manifests",
    "clusterDNS": [HUB],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    # So that pods fit the same way on any machine.
    "systemReserved": {"cpu": str(max(0, (os.cpu_count() or 0) - CPUS))},
    # The cgroups, the swap and the disk are the machine's, and not the node's to manage.
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    # Only the cluster's own network reaches it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}
# The zeros leave alone what a user namespace may not set.
_PROXY_FLAGS = (
    "--oom-score-adj=0",
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
)


class Node:
    def __init__(self, name: str, machine: Machine, link: Link, api: Api, kubeconfigs: tuple[str, str]) -> None:
        """The kubeconfigs are the kubelet's and kube-proxy's."""
        self.name = name
        self.address = link.address
        self.machine = machine
        self._link = link
        self._api = api
        self._kubeconfigs = kubeconfigs

    def cut_power(self) -> None:
        """Every process stops at once, and no peer is told."""
        self.machine.power_off()

    def power_on(self) -> None:
        """Boots from the node's disk with its link restored, and returns once the node is Ready and not tainted."""
        if self.machine.is_on:
            raise SandboxError(f"node {self.name} is already on")
        booted = datetime.now(UTC).replace(microsecond=0)
        self.machine.power_on()
        for path, text in zip((_KUBECONFIG, _PROXY_KUBECONFIG), self._kubeconfigs, strict=True):
            self.machine.write(path, text)
        self.machine.write("/etc/kubernetes/kubelet.json", json.dumps(_KUBELET))
        flags = ("--config=/etc/kubernetes/kubelet.json", f"--kubeconfig={_KUBECONFIG}", f"--node-ip={self.address}")
        kubelet = self.machine.spawn("kubelet", *flags)
        proxy = self.machine.spawn("kube-proxy", f"--kubeconfig={_PROXY_KUBECONFIG}", *_PROXY_FLAGS)
        kubelet.wait_until(lambda: self._is_ready(since=booted))
        proxy.wait_until(lambda: API_SERVICE in self.machine.run("iptables-save", "--table=nat").stdout)

    def cut_link(self) -> None:
        """The node runs on, but every packet to or from it is lost."""
        self._link.cut()

    def restore_link(self) -> None:
        self._link.restore()

    def delay_link(self, ms: float, to: "Node | None" = None) -> None:
        """Adds that much to each round trip of this node and its pods: to another node, or else to anywhere.

        It replaces what the same call set before, so 0 ends it.
        """
        self._link.delay(ms, to._link if to else None)

    def _is_ready(self, since: datetime) -> bool:
        node = self._api.get("Node", self.name) or {}
        taints = [taint["key"] for taint in node.get("spec", {}).get("taints", ())]
        return not {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"} & set(taints) and any(
            condition["type"] == "Ready"
            and condition["status"] == "True"
            and datetime.fromisoformat(condition["lastHeartbeatTime"]) >= since
            for condition in node.get("status", {}).get("conditions", ())
        )
