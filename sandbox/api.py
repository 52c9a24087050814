"""A thread-safe Kubernetes client that speaks plain dicts."""

import builtins
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import urllib3

from sandbox.errors import ApiError
from sandbox.ports import LOCALHOST

Object = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"


class _Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool


class Api:
    """Where a namespace is left out, `list` takes all of them and the other calls take `default`."""

    def __init__(self, port: int, ca: Path, token: str) -> None:
        self._pool = urllib3.HTTPSConnectionPool(LOCALHOST, port, ca_certs=str(ca), maxsize=32, retries=False)
        self._authorization = f"Bearer {token}"
        self._resources: dict[str, _Resource] = {}

    def create(self, obj: Object) -> Object:
        namespace = obj.get("metadata", {}).get("namespace", "default")
        created: Object = self.request("POST", self.path(obj["kind"], namespace=namespace), obj)
        return created

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        path = self.path(kind, name, namespace)
        try:
            found: Object = self.request("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return found

    def list(
        self, kind: str, namespace: str | None = None, labels: Mapping[str, str] | str | None = None
    ) -> builtins.list[Object]:
        if isinstance(labels, Mapping):
            labels = ",".join(f"{key}={value}" for key, value in labels.items())
        listing = self.request("GET", f"{self.path(kind, namespace=namespace)}?labelSelector={quote(labels or '')}")
        return [{"apiVersion": listing["apiVersion"], "kind": kind, **item} for item in listing.get("items", ())]

    def patch(
        self,
        kind: str,
        name: str,
        patch: Object,
        namespace: str | None = None,
        subresource: str | None = None,
        content_type: str = MERGE_PATCH,
    ) -> Object:
        path = self.path(kind, name, namespace) + (f"/{subresource}" if subresource else "")
        patched: Object = self.request("PATCH", path, patch, content_type)
        return patched

    def delete(self, kind: str, name: str, namespace: str | None = None, grace: int | None = None) -> None:
        # As kubectl does. The API's own default would orphan a Job's pods.
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        self.request("DELETE", self.path(kind, name, namespace), options)

    def token(self, account: str, namespace: str, bound_to: Object | None = None) -> str:
        """A ServiceAccount's, good for 30 days, because nothing renews it."""
        wanted = {"spec": {"boundObjectRef": bound_to, "expirationSeconds": 30 * 24 * 3600}}
        granted = self.request("POST", self.path("ServiceAccount", account, namespace) + "/token", wanted)
        return str(granted["status"]["token"])

    def request(self, method: str, path: str, body: object = None, content_type: str | None = None) -> Any:
        """The decoded reply, or its text if it is not JSON."""
        response = self._send(method, path, body, content_type)
        return json.loads(response.data) if _is_json(response) else response.data.decode()

    def watch(self, path: str, **query: str) -> Iterator[Object]:
        """Changes to objects, until the server ends the stream. If it gives a reason, that is raised."""
        response = self._send("GET", f"{path}?{urlencode({'watch': 'true', **query})}", stream=True)
        try:
            for event in map(json.loads, response):
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event
        except (urllib3.exceptions.HTTPError, json.JSONDecodeError) as error:
            raise ApiError(0, f"the watch broke: {error}") from error
        finally:
            response.close()

    def path(self, kind: str, name: str | None = None, namespace: str | None = None) -> str:
        if kind not in self._resources:
            self._discover()
        if not (resource := self._resources.get(kind)):
            raise ApiError(404, f"the server has no kind {kind!r}")
        path = _prefix(resource.api_version)
        if resource.namespaced and (namespace or name):
            path += f"/namespaces/{namespace or 'default'}"
        return f"{path}/{resource.plural}/{name}" if name else f"{path}/{resource.plural}"

    def is_ready(self) -> bool:
        try:
            self.request("GET", "/readyz")
        except ApiError:
            return False
        return True

    def close(self) -> None:
        self._pool.close()

    def _discover(self) -> None:
        groups = self.request("GET", "/apis")["groups"]
        for version in ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]:
            for entry in self.request("GET", _prefix(version))["resources"]:
                if "/" not in entry["name"]:
                    self._resources.setdefault(entry["kind"], _Resource(version, entry["name"], entry["namespaced"]))

    def _send(
        self, method: str, path: str, body: object = None, content_type: str | None = None, stream: bool = False
    ) -> urllib3.BaseHTTPResponse:
        headers = {
            "Authorization": self._authorization,
            "Content-Type": content_type or (MERGE_PATCH if method == "PATCH" else "application/json"),
        }
        try:
            response = self._pool.urlopen(
                method,
                path,
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                preload_content=not stream,
                timeout=None if stream else 90,  # the server gives up after 60 s, with a better message
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"no answer from the API server: {error}") from error
        if response.status >= 400:
            text = response.data.decode(errors="replace")
            raise ApiError(response.status, json.loads(text).get("message", text) if _is_json(response) else text)
        return response


def _prefix(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


def _is_json(response: urllib3.BaseHTTPResponse) -> bool:
    return response.headers.get("Content-Type", "").startswith("application/json")
