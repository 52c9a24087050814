"""Turns a container into a command for this machine.

Without namespaces a pod cannot have its own file system or 127.0.0.1. It gets a directory and two loopback addresses,
and every mention of a mount path or of localhost is rewritten to those.
"""

import base64
import json
import os
import re
from pathlib import Path, PurePosixPath

import yaml

from sandbox.api import Api, Object
from sandbox.credentials import Credentials
from sandbox.egress import Egress
from sandbox.environment import expand, resolve_env
from sandbox.errors import SandboxError
from sandbox.paths import SCRIPTS
from sandbox.ports import LOCALHOST, LoopbackRange
from sandbox.processes import without_proxies
from sandbox.programs import Programs

# By the last part of the image's repository. The stock scheduler image just runs its arguments.
ENTRYPOINTS: dict[str, list[str]] = {"closeknit": ["closeknit"], "kube-scheduler": []}

_TOKEN_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_LOOPBACK_ONLY = {"PYTHONPATH": str(Path(__file__).with_name("site"))}


def image_name(container: Object) -> str:
    return re.split("[:@]", container["image"].rpartition("/")[2])[0]


def all_containers(pod: Object) -> list[Object]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def is_runnable(container: Object) -> bool:
    return image_name(container) in ENTRYPOINTS


class Launcher:
    """The files, addresses and identity that one pod's containers share."""

    def __init__(
        self,
        pod: Object,
        api: Api,
        credentials: Credentials,
        addresses: LoopbackRange,
        root: Path,
        programs: Programs,
        egress: Egress,
    ) -> None:
        self._programs = programs
        self._egress = egress
        self._api = api
        self._credentials = credentials
        self._namespace = pod["metadata"]["namespace"]
        self.directory: Path = root / "pods" / pod["metadata"]["uid"]
        self.address = addresses.next_address()
        self.localhost = LOCALHOST if pod["spec"].get("hostNetwork") else addresses.next_address()
        ips = [{"ip": self.address}]
        self._pod: Object = pod | {
            "status": {"podIP": self.address, "podIPs": ips, "hostIP": self.address, "hostIPs": ips}
        }

    def prepare(self, container: Object) -> tuple[list[str], dict[str, str]]:
        """Writes the container's files, and returns its arguments and environment."""
        self.directory.mkdir(parents=True, exist_ok=True)
        mounts = {mount["mountPath"].rstrip("/"): self._mount(mount) for mount in container.get("volumeMounts", ())}
        self._fill_volumes(container, mounts)
        kubeconfig = self._write_kubeconfig(container["name"], authorized=_TOKEN_MOUNT in mounts)

        declared = resolve_env(self._pod, container, self._read)
        words = [*(container.get("command") or ENTRYPOINTS[image_name(container)]), *container.get("args", ())]
        if not words:
            raise SandboxError("the container has no command")
        program, *args = (self._localize(expand(word, declared), mounts) for word in words)
        program = PurePosixPath(program).name
        if program == "kube-scheduler":
            argv = [str(self._programs.path(program)), *self._scheduler_args(args, kubeconfig)]
            confinement = self._egress.variables
        else:
            argv, confinement = [program, *args], _LOOPBACK_ONLY
        env = {
            "PATH": f"{SCRIPTS}{os.pathsep}{os.defpath}",
            "HOME": str(self.directory),
            "TMPDIR": str(mounts.get("/tmp", self.directory)),
            "HOSTNAME": self._pod["metadata"]["name"],
            "KUBECONFIG": str(kubeconfig),
            "PYTHONUNBUFFERED": "1",
        }
        # A container's own NO_PROXY would be a way off loopback.
        env |= {name: self._localize(value, mounts) for name, value in without_proxies(declared).items()}
        return argv, env | confinement

    def _mount(self, mount: Object) -> Path:
        volume: Path = self.directory / "volumes" / mount["name"]
        volume.mkdir(parents=True, exist_ok=True)
        return volume.joinpath(mount.get("subPath", ""))

    def _localize(self, text: str, mounts: dict[str, Path]) -> str:
        # A wildcard address becomes the pod's own, which keeps every listener on loopback.
        local = {LOCALHOST: self.localhost, "0.0.0.0": self.address, **mounts}
        longest_first = "|".join(map(re.escape, sorted(local, key=len, reverse=True)))
        return re.sub(rf"(?<![\w.-])({longest_first})(?![\w.-])", lambda match: str(local[match[0]]), text)

    def _fill_volumes(self, container: Object, mounts: dict[str, Path]) -> None:
        mounted = {mount["name"] for mount in container.get("volumeMounts", ())}
        for volume in self._pod["spec"].get("volumes", ()):
            if volume["name"] not in mounted:
                continue
            for source in volume.get("projected", {}).get("sources", [volume]):
                for name, content in self._files(source).items():
                    text = self._localize(content.decode(errors="surrogateescape"), mounts)
                    _replace(self.directory / "volumes" / volume["name"] / name, text.encode(errors="surrogateescape"))

    def _files(self, source: Object) -> dict[str, bytes]:
        """What a ConfigMap or Secret puts in a volume. Any other kind of volume is an empty directory."""
        kind, reference = ("Secret", source["secret"]) if "secret" in source else ("ConfigMap", source.get("configMap"))
        if not reference:
            return {}
        name = reference.get("secretName") or reference["name"]
        found = self._read(kind, name)
        entries = found or {}
        paths = {item["key"]: item["path"] for item in reference.get("items", ())} or {key: key for key in entries}
        if not reference.get("optional") and (found is None or paths.keys() - entries.keys()):
            raise SandboxError(f"{kind} {name} is missing, or lacks a key that the volume names")
        return {path: entries[key] for key, path in paths.items() if key in entries}

    def _read(self, kind: str, name: str) -> dict[str, bytes] | None:
        if (found := self._api.get(kind, name, self._namespace)) is None:
            return None
        encoded, plain = ("data", "stringData") if kind == "Secret" else ("binaryData", "data")
        entries = {key: base64.b64decode(value) for key, value in found.get(encoded, {}).items()}
        return entries | {key: value.encode() for key, value in found.get(plain, {}).items()}

    def _write_kubeconfig(self, container: str, authorized: bool) -> Path:
        token = ""
        if authorized:
            owner = {"apiVersion": "v1", "kind": "Pod"} | {key: self._pod["metadata"][key] for key in ("name", "uid")}
            token = self._api.token(self._pod["spec"]["serviceAccountName"], self._namespace, owner)
        return self._credentials.write_kubeconfig(self.directory / f"{container}.kubeconfig", token, self._namespace)

    def _scheduler_args(self, args: list[str], kubeconfig: Path) -> list[str]:
        """Points kube-scheduler at a kubeconfig wherever it would use its in-cluster identity."""
        # The last of a repeated flag wins, so the container's own override these.
        defaults = [
            f"--bind-address={self.address}",
            f"--kubeconfig={kubeconfig}",
            f"--authentication-kubeconfig={kubeconfig}",
            f"--authorization-kubeconfig={kubeconfig}",
        ]
        words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--config=") else [arg])]
        if "--config" in words[:-1]:
            position = words.index("--config") + 1
            config = yaml.safe_load(Path(words[position]).read_text())
            config.setdefault("clientConnection", {})["kubeconfig"] = str(kubeconfig)
            connected = kubeconfig.with_suffix(".json")
            connected.write_text(json.dumps(config))
            words[position] = str(connected)
        return defaults + words


def _replace(path: Path, content: bytes) -> None:
    """Atomic, because another container of the pod may be reading the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content)
    draft.replace(path)
