"""A container's environment variables, worked out as a kubelet does."""

import re
from collections.abc import Callable, Mapping

from sandbox.api import Object
from sandbox.errors import SandboxError

# Takes "ConfigMap" or "Secret" and a name; gives its entries, or None if it does not exist.
Reader = Callable[[str, str], Mapping[str, bytes] | None]

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_METADATA_ENTRY = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")


def resolve_env(pod: Object, container: Object, read: Reader = lambda kind, name: None) -> dict[str, str]:
    """The variables in order. A value may refer to those before it; what `valueFrom` gives is taken literally."""
    env: dict[str, str] = {}
    for source in container.get("envFrom", ()):
        kind, reference = (
            ("Secret", source["secretRef"]) if "secretRef" in source else ("ConfigMap", source["configMapRef"])
        )
        entries = read(kind, reference["name"])
        if entries is None and not reference.get("optional"):
            raise SandboxError(f"{kind} {reference['name']} not found")
        env |= {source.get("prefix", "") + key: value.decode() for key, value in (entries or {}).items()}
    for variable in container.get("env", ()):
        if "valueFrom" not in variable:
            env[variable["name"]] = expand(variable.get("value", ""), env)
        elif (value := _value_from(variable["valueFrom"], pod, read)) is not None:
            env[variable["name"]] = value
    return env


def expand(text: str, env: Mapping[str, str]) -> str:
    """Replaces `$(NAME)` by its value and `$$` by `$`. A reference to an unknown name stays as written."""
    return _REFERENCE.sub(lambda match: "$" if match[0] == "$$" else env.get(match[1], match[0]), text)


def _value_from(source: Object, pod: Object, read: Reader) -> str | None:
    if "fieldRef" in source:
        return _field(pod, source["fieldRef"]["fieldPath"])
    for field, kind in (("configMapKeyRef", "ConfigMap"), ("secretKeyRef", "Secret")):
        if reference := source.get(field):
            value = (read(kind, reference["name"]) or {}).get(reference["key"])
            if value is None and not reference.get("optional"):
                raise SandboxError(f"key {reference['key']} of {kind} {reference['name']} not found")
            return None if value is None else value.decode()
    raise SandboxError(f"the sandbox does not resolve {', '.join(source)}")


def _field(pod: Object, path: str) -> str:
    if entry := _METADATA_ENTRY.fullmatch(path):
        return str(pod["metadata"].get(entry[1], {}).get(entry[2], ""))
    section, name = path.split(".")
    value = pod.get(section, {}).get(name, "")
    return ",".join(address["ip"] for address in value) if isinstance(value, list) else str(value)
