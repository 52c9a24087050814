"""Raw calls to the API server, with the client library's credentials and connections.

The library's generated models are too large to cache, and its request layers double the cost of a write. The library
takes a quarter of a second to import, so only a command that connects imports it.
"""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from webhook import __version__
from webhook.cluster.decoding import decode
from webhook.model.meta import Json
from webhook.model.refusal import Refusal

T = TypeVar("T")

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
_CONNECT_TIMEOUT = 5
_READ_TIMEOUT = 10  # one object, which a pod's creation may be waiting for
_SLOW_TIMEOUT = 65  # the API server gives up on a list or a write after 60 s, with a better message
_BRIEF_PAUSES = 2  # of a second each, which fit in kube-scheduler's wait for the extender
_MAX_RETRY_AFTER = 60
_HEADERS = {"Accept": "application/json", "User-Agent": f"closeknit/{__version__}"}
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(Exception):
    """`status` is 0 when no answer came. `retry_after` is the pause that the server asked for, in seconds."""

    def __init__(self, status: int, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_final(self) -> bool:
        """Whether the same call would fail again."""
        return 400 <= self.status < 500 and self.status not in (401, 408, 409, 429)

    @property
    def is_gone(self) -> bool:
        """For a write that named a UID: whether that object is gone, or another has its name."""
        return self.status == 404 or any(text in str(self) for text in ("metadata.uid", "UID in"))


class Client:
    def __init__(self, configuration: Any, namespace: str) -> None:
        from kubernetes import client

        configuration.keep_alive = True
        configuration.connection_pool_maxsize = 32
        # One more try covers a pooled connection that the server has closed. Callers do the rest, with backoff.
        configuration.retries = urllib3.Retry(total=1, status=0, respect_retry_after_header=False)
        self._configuration = configuration
        self._pool: urllib3.PoolManager = client.ApiClient(configuration).rest_client.pool_manager
        self._login = lru_cache(maxsize=1)(self._fresh_login)
        self.namespace = namespace

    @classmethod
    def connect(
        cls, kubeconfig: str | None = None, context: str | None = None, namespace: str | None = None
    ) -> "Client":
        """Finds the cluster as kubectl does."""
        from kubernetes import client, config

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
        data = self._call("GET", path, query, read_timeout=_SLOW_TIMEOUT if query else _READ_TIMEOUT)
        try:
            return decode(data, kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:  # a proxy's login page, for one
            raise ApiError(0, f"the answer to {path} is not that of a Kubernetes API server: {error}") from error

    def find(self, path: str, kind: type[T]) -> T | None:
        try:
            return self.get(path, kind)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def create(self, path: str, body: Json, *, dry_run: bool = False) -> None:
        self._call("POST", path, {"dryRun": "All"} if dry_run else None, body=body)

    def patch(self, path: str, body: Json, content_type: str = STRATEGIC) -> None:
        self._call("PATCH", path, body=body, content_type=content_type)

    def delete(self, path: str, options: Json | None = None) -> None:
        """With no grace period, unless there are `options`."""
        with ignoring(404):
            self._call("DELETE", path, body=options or {"gracePeriodSeconds": 0})

    def lines(self, path: str, query: Mapping[str, str], silence: float) -> Iterator[bytes]:
        """Streams a watch. Raises ApiError after `silence` seconds without a byte."""
        with self._response("GET", path, query, read_timeout=silence) as response:
            rest = b""  # iterating over the response would also yield a last line that was cut short
            for chunk in response.stream(None):
                *whole, rest = (rest + chunk).split(b"\n")
                yield from filter(None, whole)

    def _call(self, method: str, path: str, query: Mapping[str, str] | None = None, **options: Any) -> bytes:
        pauses = 0
        while True:
            try:
                with self._response(method, path, query, **options) as response:
                    return bytes(response.data)
            except ApiError as error:
                # A throttled call had no effect. An eviction that a budget forbids has another Retry-After.
                if (error.status, error.retry_after) != (429, 1) or pauses == _BRIEF_PAUSES:
                    raise
            pauses += 1
            time.sleep(1)

    @contextmanager
    def _response(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: Json | None = None,
        content_type: str = "application/json",
        read_timeout: float = _SLOW_TIMEOUT,
    ) -> Iterator[Any]:
        try:
            response = self._pool.urlopen(
                method,
                self._configuration.host + path + (f"?{urlencode(query)}" if query else ""),
                body=None if body is None else json.dumps(body).encode(),
                headers={**_HEADERS, "Content-Type": content_type, **self._login(int(time.monotonic()))},
                timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=read_timeout),
                preload_content=False,
            )
            try:
                if response.status >= 300:
                    raise ApiError(response.status, _message(response.data), _retry_after(response.headers))
                yield response
            except BaseException:
                response.close()  # half read, so the connection cannot be used again
                raise
            finally:
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            # The idle connections have probably died too, and each would cost another timeout.
            self._pool.clear()
            cause = " ".join(str(getattr(error, "reason", None) or error).split())
            raise ApiError(0, f"cannot reach {self._configuration.host}: {cause}") from error

    def _fresh_login(self, _second: int) -> dict[str, str]:
        """The library renews a token minutes before it expires, but only when it is asked for one."""
        token = self._configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token.strip()} if token else {}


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


def _retry_after(headers: Mapping[str, str]) -> int:
    seconds = re.fullmatch(r"[0-9]{1,9}", headers.get("Retry-After", ""))
    return min(int(seconds[0]), _MAX_RETRY_AFTER) if seconds else 0


def _message(body: bytes) -> str:
    """The API server's message, without any object or diff that it quotes: that can hold a pod's variables or a key."""
    try:
        text = str(msgspec.json.decode(body)["message"])
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
        text = body[:200].decode(errors="replace")
    return re.sub(r"(?<=Invalid value: )\S{0,60}?\{.*(?=: )", "...", text.strip().partition("\n")[0])
