"""Which Kubernetes a sandbox runs: the programs of one version, and their feature gates."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandbox import binaries, commands
from sandbox.errors import SandboxError

# They share one list of gates.
_COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")


class Programs:
    """Installs the version if need be, and refuses a gate that it lacks."""

    def __init__(self, version: str | None, feature_gates: Mapping[str, bool]) -> None:
        self._version = version
        self.feature_gates = dict(feature_gates)
        apiserver = self.path("kube-apiserver")
        if feature_gates:
            _check_gates(apiserver, feature_gates)

    def path(self, program: str) -> Path:
        return binaries.find(program, self._version)

    def command(self, program: str) -> list[str]:
        """A program of the control plane, with the gates."""
        gates = ",".join(f"{gate}={str(on).lower()}" for gate, on in self.feature_gates.items())
        flags = [f"--feature-gates={gates}"] if gates and program in _COMPONENTS else []
        return [str(self.path(program)), *flags]


def parse_feature_gates(text: str) -> dict[str, bool]:
    """Reads `One=true,Other=false`, as Kubernetes' own flag takes it."""
    gates = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        gate, _, value = entry.partition("=")
        if not gate or value.lower() not in ("true", "false"):
            raise SandboxError(f"{entry!r} is not a feature gate's setting: give Name=true or Name=false")
        gates[gate] = value.lower() == "true"
    return gates


def _check_gates(apiserver: Path, gates: Iterable[str]) -> None:
    # The help leaves out the gates that are generally available.
    known = re.findall(r"(\w+)=true\|false \(", commands.run([apiserver, "--help"]).stdout)
    for gate in gates:
        if gate not in known:
            release = commands.run([apiserver, "--version"]).stdout.strip()
            similar = difflib.get_close_matches(gate, known, n=1, cutoff=0.8)
            hint = f" Did you mean {similar[0]}?" if similar else ""
            raise SandboxError(f"{release} has no feature gate {gate} that can be set.{hint}")
