"""One-shot reads that make do with the access that the user has."""

from collections.abc import Collection
from typing import TypeVar

from webhook.cluster import kinds, listing
from webhook.cluster.client import ApiError, Client
from webhook.model import devices
from webhook.model.meta import Object

T = TypeVar("T", bound=Object)
Query = dict[str, str]

_FORBIDDEN, _NOT_FOUND = 403, 404
_OPTIONAL_KINDS = ("LeaderWorkerSet", "NodeDelay", "ProbeSet", *devices.KINDS)


class Reader:
    """`needs` are the kinds that the caller cannot do without, and `skips` those that it has no use for."""

    def __init__(self, client: Client, needs: Collection[str] = (), skips: Collection[str] = ()) -> None:
        self._client = client
        self._needs = needs
        self._skips = skips
        self._remarks: list[str] = []
        self._losses: dict[tuple[str, str], list[str]] = {}
        self.unread: set[str] = set()  # kinds that were read in part, or not at all

    @property
    def notes(self) -> list[str]:
        lost = self._losses.items()
        said = [f"you may not list {', '.join(listed)}{scope}, so {loss}" for (scope, loss), listed in lost]
        return said + self._remarks

    def note(self, remark: str) -> None:
        self._remarks.append(remark)

    def is_installed(self, kind: str) -> bool:
        """For a custom kind. Anyone may ask this, whereas a list can be forbidden even if the kind does not exist."""
        return self._client.find(kinds.root(kind), Object) is not None

    def need(self, kind: str, source: type[T], namespace: str = "", query: Query | None = None) -> list[T]:
        """Raises ApiError if it is forbidden. With no namespace, all are read."""
        return list(listing.objects(self._client, kinds.path(kind, namespace), query or {}, source))

    def peek(self, kind: str, source: type[T], namespace: str = "", query: Query | None = None) -> list[T] | None:
        """None if it is forbidden. A kind that the cluster does not serve has no objects."""
        try:
            return self.need(kind, source, namespace, query)
        except ApiError as error:
            if error.status == _NOT_FOUND and kind in _OPTIONAL_KINDS:
                return []
            if error.status != _FORBIDDEN:
                raise
            return None

    def want(
        self,
        kind: str,
        source: type[T],
        namespace: str = "",
        fallback: str = "",
        *,
        loss: str,
        query: Query | None = None,
    ) -> list[T]:
        """If the list is forbidden, reads the `fallback` namespace or nothing, and notes the `loss`."""
        if kind in self._skips:
            return []
        if (found := self.peek(kind, source, namespace, query)) is not None:
            return found
        found = self.peek(kind, source, fallback, query) if fallback else None
        if found is None and kind in self._needs:
            return self.need(kind, source, fallback or namespace, query)  # for the API server's own words
        self.unread.add(kind)
        scope = "" if found is None else f" outside namespace {fallback}"
        self._losses.setdefault((scope, loss), []).append(kind + "s")
        return found or []

    def find(self, kind: str, source: type[T], namespace: str, name: str) -> T | None:
        """None if the object is absent or forbidden. A forbidden kind is added to `unread`."""
        try:
            return self._client.find(kinds.path(kind, namespace, name), source)
        except ApiError as error:
            if error.status != _FORBIDDEN:
                raise
            self.unread.add(kind)
            return None
