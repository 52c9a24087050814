"""Lists objects a page at a time, so that memory does not grow with the cluster."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import msgspec

from webhook.cluster.client import Client
from webhook.cluster.decoding import decode
from webhook.model.meta import Wire

T = TypeVar("T")

PAGE_SIZE = 500


class _ListMeta(Wire, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(Wire, frozen=True):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


def pages(client: Client, path: str, query: Mapping[str, str], size: int = PAGE_SIZE) -> Iterator[_Page]:
    token = ""
    while True:
        page = client.get(path, _Page, {**query, "limit": str(size), "continue": token})
        token = page.metadata.next_page
        yield page
        if not token:
            return
        del page  # before the next one arrives


def objects(client: Client, path: str, query: Mapping[str, str], kind: type[T]) -> Iterator[T]:
    return (decode(raw, kind) for page in pages(client, path, query) for raw in page.items or ())
