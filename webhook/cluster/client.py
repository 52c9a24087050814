"""Raw calls to the API server. The client library's generated models are too slow and too large to cache."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import urllib3
from kubernetes import client, config

from webhook import __version__
from webhook.model.meta import Json
from webhook.model.refusal import Refusal

T = TypeVar("T")

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
_CONNECT_TIMEOUT = 5
_READ_TIMEOUT = 30
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(Exception):
    """`status` is 0 when no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_final(self) -> bool:
        """Whether the same call would fail again."""
        return 400 <= self.status < 500 and self.status not in (401, 408, 409, 429)


class Client:
    def __init__(self, configuration: Any, namespace: str) -> None:
        configuration.keep_alive = True
        configuration.connection_pool_maxsize = 32
        # One more try covers a pooled connection that the server has closed. Callers do the rest, with backoff.
        configuration.retries = urllib3.Retry(total=1, status=0, respect_retry_after_header=False)
        self._api = client.ApiClient(configuration)
        self._api.user_agent = f"closeknit/{__version__}"
        self.namespace = namespace

    @classmethod
    def connect(
        cls, kubeconfig: str | None = None, context: str | None = None, namespace: str | None = None
    ) -> "Client":
        """Finds the cluster as kubectl does."""
        configuration = client.Configuration()
        files = kubeconfig or os.environ.get("KUBECONFIG") or _home_kubeconfig()
        try:
            if files:
                merged = config.kube_config.KubeConfigMerger(files).config
                if merged is None:
                    raise Refusal(f"cannot use {files}: there is no such kubeconfig")
                loader = config.kube_config.KubeConfigLoader(merged, context, _no_google_login, config_base_path=None)
                loader.load_and_set(configuration)
                chosen = loader.current_context
                return cls(configuration, namespace or chosen["context"].get("namespace") or "default")
            if "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise Refusal("no cluster is configured: pass --kubeconfig, or set KUBECONFIG")
            config.load_incluster_config(configuration)
            return cls(configuration, namespace or _OWN_NAMESPACE.read_text().strip())
        except Refusal:
            raise
        except Exception as error:  # the loader lets YAML, type and file errors through
            cause = " ".join(str(error).split())
            raise Refusal(f"cannot use {files or 'the service account'}: {cause}") from error

    def get(self, path: str, kind: type[T], query: Mapping[str, str] | None = None) -> T:
        return msgspec.json.decode(self._call("GET", path, query), type=kind)

    def find(self, path: str, kind: type[T]) -> T | None:
        try:
            return self.get(path, kind)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def create(self, path: str, body: Json) -> None:
        self._call("POST", path, body=body)

    def patch(self, path: str, body: Json, content_type: str = STRATEGIC) -> None:
        self._call("PATCH", path, body=body, content_type=content_type)

    def delete(self, path: str) -> None:
        """With no grace period."""
        with ignoring(404):
            self._call("DELETE", path, body={"gracePeriodSeconds": 0})

    def lines(self, path: str, query: Mapping[str, str], silence: float) -> Iterator[bytes]:
        """Streams a watch. Raises ApiError after `silence` seconds without a byte."""
        with self._response("GET", path, query, read_timeout=silence) as response:
            rest = b""
            for chunk in response.stream(None):
                *whole, rest = (rest + chunk).split(b"\n")
                yield from whole

    def _call(self, method: str, path: str, query: Mapping[str, str] | None = None, **options: Any) -> bytes:
        with self._response(method, path, query, **options) as response:
            return bytes(response.data)

    @contextmanager
    def _response(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: Json | None = None,
        content_type: str = "application/json",
        read_timeout: float = _READ_TIMEOUT,
    ) -> Iterator[Any]:
        _, url, headers, _, _ = self._api.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        try:
            response = self._api.call_api(method, url, headers, body, None, (_CONNECT_TIMEOUT, read_timeout)).response
            try:
                if response.status >= 300:
                    raise ApiError(response.status, _message(response.data))
                yield response
            except BaseException:
                response.close()  # half read, so the connection cannot be used again
                raise
            finally:
                response.release_conn()
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            cause = " ".join(str(getattr(error, "reason", None) or error).split())
            raise ApiError(0, f"cannot reach {self._api.configuration.host}: {cause}") from error


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _no_google_login() -> None:
    """The client library's fallback for this old kind of login can probe a cloud metadata address."""
    raise Refusal("the kubeconfig uses the retired gcp auth-provider: switch it to gke-gcloud-auth-plugin")


def _home_kubeconfig() -> str | None:
    file = Path(os.environ.get("HOME", "/"), ".kube", "config")
    return str(file) if file.is_file() else None


def _message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body)["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return body[:200].decode(errors="replace")
