"""Keeps a compact copy of one kind of object, by a paged list and a watch.

The client library's own watch never relists, and hangs for ever on a dead connection.
"""

import logging
import random
import sys
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec
from prometheus_client import Counter

from webhook.cluster import kinds, threads
from webhook.cluster.client import ApiError, Client
from webhook.cluster.decoding import decode
from webhook.cluster.listing import PAGE_SIZE, pages
from webhook.model.meta import Meta, Object, Wire
from webhook.model.refusal import Refusal

Source = TypeVar("Source", bound=Object)
Item = TypeVar("Item")
_Key = tuple[str, str]  # namespace and name

log = logging.getLogger(__name__)

WATCH_SECONDS = 30
_GONE = 410
_MAX_BACKOFF = 3.0
_WARN_SECONDS = 300.0

_IGNORED = Counter("closeknit_cache_ignored_objects", "Versions of objects that could not be taken in.", ["kind"])


class _Event(Wire, frozen=True):
    type: str
    object: msgspec.Raw


class _Names(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Named(Wire, frozen=True):
    """The metadata that can be decoded even when the rest of the object cannot."""

    metadata: _Names = _Names()


class _Failure(Wire, frozen=True):
    code: int = 0
    message: str = ""


class Informer(Generic[Source, Item]):
    """`compact` turns an object into what is kept, or None to keep nothing. `on_change` gets the old and the new."""

    def __init__(
        self,
        client: Client,
        kind: str,
        source: type[Source],
        compact: Callable[[Source], Item | None],
        on_change: Callable[[Item | None, Item | None], None],
        *,
        namespace: str = "",
        label: str = "",
        name: str = "",
        optional: bool = False,
        absent_seconds: float = _MAX_BACKOFF,  # how often to ask again for an optional kind that is not served
        may_be_forbidden: bool = False,
        page_size: int = PAGE_SIZE,
        watch_seconds: int = WATCH_SECONDS,
    ) -> None:
        self.kind = kind
        self._client = client
        self._path = kinds.path(kind, namespace)
        self._query = {"labelSelector": label} if label else {}
        if name:
            self._query["fieldSelector"] = f"metadata.name={name}"
        self._source = source
        self._compact = compact
        self._on_change = on_change
        self._optional = optional
        self._absent_seconds = absent_seconds
        self._may_be_forbidden = may_be_forbidden
        self._page_size = page_size
        self._watch_seconds = watch_seconds
        self._ignored = _IGNORED.labels(kind)
        self._items: dict[_Key, tuple[str, str, Item]] = {}  # with the UID and the resourceVersion
        self._version = ""
        self._heard: float | None = None
        self._stopped = threading.Event()

    def start(self) -> None:
        threads.start(f"watch {self.kind}", self._run)

    def stop(self) -> None:
        self._stopped.set()

    @property
    def age(self) -> float | None:
        """Seconds since the copy was last known to be current. None before the first list is in."""
        return None if self._heard is None else time.monotonic() - self._heard

    @property
    def is_current(self) -> bool:
        return self.age is not None and self.age < 3 * self._watch_seconds

    def _run(self) -> None:
        backoff = warn_at = 0.0
        while not self._stopped.wait(backoff * random.uniform(0.5, 1)):
            try:
                if not self._version:
                    self._list()
                # A quiet watch proves that it is alive only when it ends, so the first watch after a failure is short.
                self._watch(1 if backoff else self._watch_seconds)
                backoff = 0.0
            except (ApiError, msgspec.DecodeError) as error:
                if self._optional and isinstance(error, ApiError) and error.status == 404:
                    self._replace(set(self._items), "")  # a kind that is not installed has no objects
                    backoff = self._absent_seconds
                    continue
                if self._may_be_forbidden and isinstance(error, ApiError) and error.status == 403:
                    if time.monotonic() >= warn_at:
                        log.warning("going on without %s: %s", self.kind, error)
                        warn_at = time.monotonic() + _WARN_SECONDS
                    self._replace(set(), "")  # the objects that are known may well still exist
                    backoff = _MAX_BACKOFF
                    continue
                # A version from the future means that etcd was restored; only a new list recovers from either.
                if getattr(error, "status", _GONE) == _GONE or "Too large resource version" in str(error):
                    self._version = ""
                log.warning("watching %s: %s", self.kind, error)
                # Twice Retry-After, since the wait is a random 50 to 100% of the backoff.
                backoff = max(2 * getattr(error, "retry_after", 0), min(_MAX_BACKOFF, max(0.1, 2 * backoff)))

    def _list(self) -> None:
        absent = set(self._items)
        for page in pages(self._client, self._path, self._query, self._page_size):
            absent.difference_update((meta.namespace, meta.name) for meta in map(self._apply, page.items or ()))
            version = page.metadata.resource_version
            del page  # before the next one arrives
        self._replace(absent, version)

    def _replace(self, absent: set[_Key], version: str) -> None:
        for namespace, name in absent:
            self._store(_Names(name, namespace), None)
        self._version, self._heard = version, time.monotonic()

    def _watch(self, seconds: int) -> None:
        # The server ends each watch on time, so a longer silence can only be a dead connection.
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        started = time.monotonic()
        for line in self._client.lines(self._path, query, silence=self._watch_seconds * 1.25 + 1):
            event = decode(line, _Event)
            if event.type == "ERROR":
                failure = msgspec.json.decode(event.object, type=_Failure)
                raise ApiError(failure.code, failure.message)
            if event.type in ("BOOKMARK", "DELETED"):
                meta: Meta | _Names = decode(event.object, _Named).metadata
                self._store(meta, None)
            else:
                meta = self._apply(event.object)
            self._version, self._heard = meta.resource_version, time.monotonic()
        if time.monotonic() - started < 0.5:
            raise ApiError(0, "the watch ended at once")
        self._heard = time.monotonic()

    def _apply(self, raw: msgspec.Raw) -> Meta | _Names:
        try:
            source = decode(raw, self._source)
            meta: Meta | _Names = source.metadata
            known = self._items.get((meta.namespace, meta.name))
            if known and known[:2] == (meta.uid, meta.resource_version):
                return meta  # most of a relist
            item = self._compact(source)
        except Exception as error:
            meta, item = decode(raw, _Named).metadata, None
            self._ignore(meta, error)
        self._store(meta, item)
        return meta

    def _store(self, meta: Meta | _Names, item: Item | None) -> None:
        key = (sys.intern(meta.namespace), meta.name)
        uid, _, old = self._items.get(key, (meta.uid, "", None))
        if old is not None and uid != meta.uid:  # the object was deleted and recreated under its name between two lists
            self._announce(meta, old, None)
            uid, old = meta.uid, None
        if item is None:
            self._items.pop(key, None)
        elif item == old:
            self._items[key] = (uid, meta.resource_version, old or item)  # keep the copy that the handlers already hold
            return
        else:
            self._items[key] = (meta.uid, meta.resource_version, item)
        if item is not old:
            self._announce(meta, old, item)

    def _announce(self, meta: Meta | _Names, old: Item | None, new: Item | None) -> None:
        try:
            self._on_change(old, new)
        except Exception as error:  # a restart would not help: the same object would fail again
            self._ignore(meta, error)

    def _ignore(self, meta: Meta | _Names, error: Exception) -> None:
        self._ignored.inc()
        expected = isinstance(error, msgspec.ValidationError | Refusal)
        log.error("ignoring %s %s/%s: %s", self.kind, meta.namespace, meta.name, error, exc_info=not expected)
