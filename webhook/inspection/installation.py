"""The objects that make up an installed closeknit, and the flags that its servers run with."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from webhook.model import keys
from webhook.model.meta import Condition, Object, Wire
from webhook.model.pods import EnvVar, Named

DELAYS_MAP, DELAYS_KEY = "closeknit-delays", "delays.csv"


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class Server(Named, frozen=True):
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()

    def values(self, flag: str) -> list[str]:
        """Every value given for a flag, else those of its CLOSEKNIT_ variable."""
        given = [arg.partition("=")[2] for arg in self.args if arg.startswith(flag + "=")]
        given += [value for arg, value in pairwise(self.args) if arg == flag]
        variable = "CLOSEKNIT_" + flag.removeprefix("--").replace("-", "_").upper()
        return given or [entry.value for entry in self.env if entry.name == variable]

    def value(self, flag: str) -> str:
        return next(reversed(self.values(flag)), "")

    def is_on(self, flag: str) -> bool:
        return flag in self.args or self.value(flag).lower() in ("1", "true", "t", "yes", "y", "on")


class _Spec(Wire, frozen=True):
    containers: tuple[Server, ...] = ()
    node_name: str = ""


class _Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()


class OwnPod(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def ready(self) -> bool:
        ready = any(condition.type == "Ready" and condition.status == "True" for condition in self.status.conditions)
        return ready and self.metadata.deletion_timestamp is None

    def server(self, name: str) -> Server | None:
        return next((container for container in self.spec.containers if container.name == name), None)


class Installation(NamedTuple):
    namespace: str = keys.NAME
    pods: tuple[OwnPod, ...] | None = None  # None where they may not be read

    def running(self, server: str) -> list[OwnPod]:
        return [pod for pod in self.pods or () if pod.server(server)]

    def server(self, name: str) -> Server:
        """In a rollout, that of the newest ready pod. Where there is none, one with no flags."""
        newest = _newest(self.running(name))
        return (newest and newest.server(name)) or Server()

    @property
    def skipped(self) -> tuple[str, str]:
        """The namespaces whose pods are not given to the webhook."""
        return self.namespace, "kube-system"

    @property
    def cluster_domain(self) -> str:
        return self.server("webhook").value("--cluster-domain").strip().strip(".").lower()

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(word for value in self.server("webhook").values("--scheduler-alias") for word in value.split())


def _newest(pods: Iterable[OwnPod]) -> OwnPod | None:
    return max(pods, key=lambda pod: (pod.ready, pod.metadata.created), default=None)
