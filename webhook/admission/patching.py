"""Builds a JSON Patch against the raw object. A patch that does not apply fails the create, despite failurePolicy."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from webhook.model.meta import Json

Path = tuple[str | int, ...]


class Patch:
    """Records edits. It changes the document as it goes, to know which parents exist."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self.operations: list[Json] = []

    def get(self, path: Path) -> Any:
        """None for what is absent."""
        found: Any = self._document
        for key in path:
            found = _child(found, key)
        return found

    def set(self, path: Path, value: object) -> None:
        """Makes missing parents. Records nothing if the value is there already."""
        parent: Any = self._document
        depth = 0
        while depth < len(path) - 1 and (child := _child(parent, path[depth])) is not None:
            parent, depth = child, depth + 1
        missing = path[depth + 1 :]
        if missing or _child(parent, path[depth]) != value:
            # Two sets of parents, so that a later edit of the document leaves this record alone.
            parent[path[depth]] = _nested(missing, value)
            self._record(path[: depth + 1], _nested(missing, value))

    def prepend(self, path: Path, items: list[Json]) -> None:
        """Call it once for a list, and not for a list whose items other edits address by position."""
        if not self.get(path) and items:
            self.set(path, items)
            return
        for position, item in enumerate(items):
            self._record((*path, position), item)

    def append(self, path: Path, item: Json) -> None:
        """Once for each list."""
        if existing := self.get(path):
            self._record((*path, len(existing)), item)
        else:
            self.set(path, [item])

    def drop_named(self, path: Path, *names: str) -> None:
        """Writes the list anew without the items of those names."""
        items = self.get(path) or []
        kept = [item for item in items if item.get("name") not in names]
        if len(kept) < len(items):
            self.set(path, kept)

    def drop_keys(self, field: str, unwanted: Iterable[str]) -> None:
        """Writes the labels or the annotations anew without those keys."""
        present: Mapping[str, str] = self.get(("metadata", field)) or {}
        if dropped := present.keys() & unwanted:
            self.set(("metadata", field), {key: value for key, value in present.items() if key not in dropped})

    def _record(self, path: Path, value: object) -> None:
        self.operations.append({"op": "add", "path": _pointer(path), "value": value})


@lru_cache(maxsize=256)
def _pointer(path: Path) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)


def _nested(keys: Path, value: object) -> object:
    for key in reversed(keys):
        value = {key: value}
    return value


def _child(parent: Any, key: str | int) -> Any:
    if parent is None:
        return None
    return parent[key] if isinstance(key, int) else parent.get(key)
