"""A node's place, from the metadata server of Google Compute Engine."""

import http.client
from collections.abc import Iterable
from contextlib import closing
from urllib.parse import urlsplit

import msgspec

from webhook.agent.labels import BLOCK, MACHINE, RACK, Labels, SourceError, checked_value
from webhook.model.meta import Wire
from webhook.model.refusal import quoted

_API_ROOT = "/computeMetadata/v1"
_MAX_BODY = 4096
_LEVELS = (BLOCK, RACK, MACHINE)


class _Topology(Wire, frozen=True):
    """The attribute physical_host_topology. Its `block` is what the attribute physical_host calls the cluster."""

    block: str | None = None
    sub_block: str | None = None
    host: str | None = None


def read(url: str, timeout: float = 5) -> Labels:
    """No labels if the server says that the instance has neither attribute."""
    path = _attribute(url, "physical_host", timeout)
    parts = path.removeprefix("/").split("/")
    if len(parts) == len(_LEVELS) and all(parts):
        return _labels(parts)
    if topology := _attribute(url, "physical_host_topology", timeout):
        try:
            place = msgspec.json.decode(topology, type=_Topology)
        except msgspec.DecodeError as error:
            raise SourceError(f"physical_host_topology is {quoted(topology)}: {error}") from error
        return _labels((place.block, place.sub_block, place.host))
    if path and len(parts) != len(_LEVELS):
        raise SourceError(f"physical_host is {quoted(path)}, not /CLUSTER/RACK/HOST")
    return _labels(parts)


def _labels(values: Iterable[str | None]) -> Labels:
    return {key: checked_value(key, value) for key, value in zip(_LEVELS, values, strict=False) if value}


def _attribute(url: str, name: str, timeout: float) -> str:
    """Empty if there is none. http.client, because it knows nothing of proxies or redirects."""
    server = urlsplit(url)
    path = f"{server.path.rstrip('/') or _API_ROOT}/instance/attributes/{name}"
    where = f"{server.scheme}://{server.netloc}{path}"
    connect = http.client.HTTPSConnection if server.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(connect(server.netloc, timeout=timeout)) as connection:
            connection.request("GET", path, headers={"Metadata-Flavor": "Google"})
            response = connection.getresponse()
            body = response.read(_MAX_BODY)
    except (OSError, http.client.HTTPException) as error:
        raise SourceError(f"cannot read {where}: {error}") from error
    if response.status == 404:
        return ""
    if response.status != 200:
        raise SourceError(f"{where} answered {response.status} {response.reason}")
    if response.length or len(body) == _MAX_BODY:
        raise SourceError(f"the answer from {where} is cut short or too long")
    return body.decode(errors="replace").strip()
