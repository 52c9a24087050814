"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, and the flags that they run with."""

import json
from collections.abc import Sequence
from pathlib import Path

import yaml

from sandbox import probes
from sandbox.api import Api, Object
from sandbox.credentials import ADMIN, CONTROLLER_MANAGER, SCHEDULER, Credentials
from sandbox.egress import Egress
from sandbox.ports import LOCALHOST, free_port
from sandbox.processes import Process, Supervisor, isolated_environment
from sandbox.programs import Programs

# High enough that no client-side limit shows in a benchmark.
QPS = 2000

# Simulated nodes send no heartbeats, so nothing may judge them by those. The others would only write to every node.
DISABLED_CONTROLLERS = ("node-lifecycle-controller", "ttl-controller", "persistentvolume-attach-detach-controller")

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Metadata",
            "userGroups": ["system:serviceaccounts:closeknit"],
            "verbs": ["create", "update", "patch", "delete"],
        }
    ],
}


class ControlPlane:
    def __init__(
        self,
        supervisor: Supervisor,
        programs: Programs,
        egress: Egress,
        service_range: str,
        audit: bool,
        plugins: Sequence[str],
    ) -> None:
        self._supervisor = supervisor
        self._programs = programs
        self._egress = egress
        self._directory = supervisor.directory
        self._service_range = service_range
        self._audit = audit
        self._plugins = plugins
        self.audit_log = self._directory / "audit.log"
        self._etcd_port = free_port()
        self._processes: dict[str, Process] = {}
        self.credentials = Credentials(self._directory / "pki", free_port())
        self.api = Api(self.credentials.port, self.credentials.ca, self.credentials.tokens[ADMIN])

    def start(self, scheduler: bool) -> None:
        self._start_etcd()
        self.start_apiserver()
        controller_manager = self._launch_controller_manager()
        if scheduler:
            self.start_scheduler()
        # No pod is admitted before its namespace has this account.
        controller_manager.wait_until(lambda: self.api.get("ServiceAccount", "default"))

    def start_apiserver(self) -> None:
        pki = self.credentials
        egress = self._directory / "egress-selector.json"
        egress.write_text(json.dumps(self._egress.selector_configuration))
        flags = {
            "etcd-servers": f"http://{LOCALHOST}:{self._etcd_port}",
            "bind-address": LOCALHOST,
            "advertise-address": LOCALHOST,
            "secure-port": pki.port,
            "endpoint-reconciler-type": "none",  # Endpoints refuse a loopback address
            "service-cluster-ip-range": self._service_range,
            "egress-selector-config-file": egress,
            # No node has an address of this type, so none is dialled. Nor is one looked up, which no proxy would see.
            "kubelet-preferred-address-types": "None",
            **pki.apiserver_flags,
            "authorization-mode": "RBAC",
            # It taints each new node as not ready, for the node lifecycle controller to undo.
            "disable-admission-plugins": "TaintNodesByCondition",
            "enable-admission-plugins": ",".join(self._plugins),
            "allow-privileged": "true",
        }
        if self._programs.feature_gates.get("DynamicResourceAllocation"):
            flags["runtime-config"] = "api/beta=true"  # before 1.34 the gate alone serves no API
        if self._audit:
            policy = self._directory / "audit-policy.json"
            policy.write_text(json.dumps(_AUDIT_POLICY))
            flags |= {"audit-policy-file": policy, "audit-log-path": self.audit_log}
        self._launch("kube-apiserver", flags).wait_until(self.api.is_ready)

    def start_scheduler(self, config: Object | str | None = None, kubeconfig: Path | None = None) -> Process:
        settings: Object = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            **(yaml.safe_load(config) if isinstance(config, str) else config or {}),
        }
        kubeconfig = kubeconfig or self._kubeconfig(SCHEDULER, "kube-scheduler")
        connection = {"qps": QPS, "burst": QPS, **settings.get("clientConnection", {}), "kubeconfig": str(kubeconfig)}
        path = self._directory / "kube-scheduler.json"
        path.write_text(json.dumps(settings | {"clientConnection": connection}))
        port = free_port()
        flags = {
            "config": path,
            "leader-elect": "false",
            "bind-address": LOCALHOST,
            "secure-port": port,
            "tls-cert-file": self.credentials.certificate,
            "tls-private-key-file": self.credentials.key,
        }
        scheduler = self._launch("kube-scheduler", flags)
        probe = "/healthz" if self.api.request("GET", "/version")["minor"] == "30" else "/readyz"  # new in 1.31
        scheduler.wait_until(lambda: probes.answers(LOCALHOST, port, probe, tls=True))
        return scheduler

    def stop(self, program: str) -> None:
        if process := self._processes.pop(program, None):
            process.kill()

    def _start_etcd(self) -> None:
        client, peer = f"http://{LOCALHOST}:{self._etcd_port}", f"http://{LOCALHOST}:{free_port()}"
        flags = {
            "data-dir": self._directory / "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
            # A lone member still sits out one election timeout before it leads.
            "heartbeat-interval": 20,
            "election-timeout": 200,
        }
        self._launch("etcd", flags).wait_until(lambda: probes.answers(LOCALHOST, self._etcd_port, "/health"))

    def _launch_controller_manager(self) -> Process:
        flags = {
            "kubeconfig": self._kubeconfig(CONTROLLER_MANAGER, "kube-controller-manager"),
            "controllers": ",".join(["*", *(f"-{name}" for name in DISABLED_CONTROLLERS)]),
            "use-service-account-credentials": "true",  # so that webhooks see the usual users
            "service-account-private-key-file": self.credentials.signing_key,
            "root-ca-file": self.credentials.ca,
            "flex-volume-plugin-dir": self._directory / "volume-plugins",  # else it creates one under /usr
            "pvclaimbinder-sync-period": "1s",  # a claim often waits for this sweep, by default 15 s
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": QPS,
            "kube-api-burst": QPS,
        }
        return self._launch("kube-controller-manager", flags)

    def _launch(self, program: str, flags: Object) -> Process:
        self.stop(program)
        argv = [*self._programs.command(program), *(f"--{name}={value}" for name, value in flags.items())]
        env = isolated_environment(self._directory)
        if program != "kube-apiserver":  # which has its egress selector, and would ask a proxy for Services by name
            env |= self._egress.variables
        process = self._supervisor.spawn(program, argv, env)
        self._processes[program] = process
        return process

    def _kubeconfig(self, user: str, program: str) -> Path:
        path = self._directory / f"{program}.kubeconfig"
        return self.credentials.write_kubeconfig(path, self.credentials.tokens[user])
