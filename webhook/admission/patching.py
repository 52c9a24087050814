"""Builds a JSON Patch against the raw object. One that does not apply fails the create, whatever failurePolicy says."""

import copy
from typing import Any

from webhook.model.meta import Json

Path = tuple[str | int, ...]


class Patch:
    """Edits `document` in place, and records each edit."""

    def __init__(self, document: Json) -> None:
        self.document = document
        self.operations: list[Json] = []

    def set(self, path: Path, value: object) -> None:
        """Makes missing parents. Records nothing if the value is there already."""
        parent: Any = self.document
        depth = 0
        while depth < len(path) - 1 and (child := _child(parent, path[depth])) is not None:
            parent, depth = child, depth + 1
        for key in reversed(path[depth + 1 :]):
            value = {key: value}
        if _child(parent, path[depth]) != value:
            parent[path[depth]] = copy.deepcopy(value)
            self._record(path[: depth + 1], value)

    def prepend(self, path: Path, items: list[Json]) -> None:
        existing: Any = self.document
        for key in path:
            existing = _child(existing, key)
        if not existing and items:
            self.set(path, items)
            return
        for position, item in enumerate(items):
            existing.insert(position, item)
            self._record((*path, position), item)

    def _record(self, path: Path, value: object) -> None:
        pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)
        self.operations.append({"op": "add", "path": pointer, "value": value})


def _child(parent: Any, key: str | int) -> Any:
    if parent is None:
        return None
    return parent[key] if isinstance(key, int) else parent.get(key)
