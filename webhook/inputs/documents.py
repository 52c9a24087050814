"""Splits YAML or JSON text into Kubernetes objects, each of which can say on which line any of its fields is.

A List's items are read one at a time, because a dump of a large cluster takes gigabytes as dicts.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from webhook.inputs.yaml_text import YamlNode, YamlText, integer, number
from webhook.model.meta import Json, Wire
from webhook.model.refusal import Refusal, quoted

FieldPath = tuple[str | int, ...]  # keys and positions

_JSON_START = re.compile(r"\s*[{\[]")
_JSON_GAP = re.compile(r"[\s\ufeff]*")
_JSON = json.JSONDecoder(parse_constant=str, parse_float=number, parse_int=integer)


@dataclass(slots=True)
class Source:
    """One YAML document, JSON value or item of a List, in its file."""

    file: str
    end: int  # how many characters of the file have been read with it
    node: YamlNode | None = None
    json_text: str = ""  # JSON is YAML too, so this is parsed for a node if a message needs a line
    first_line: int = 1

    def find(self, path: FieldPath) -> YamlNode:
        """A field, or as much of its path as exists."""
        if self.node is None:
            self.node = YamlNode(None, 0)
            with suppress(Refusal, RecursionError):
                self.node = next(YamlText(self.json_text, self.file).nodes(split_lists=False))
        node = self.node
        for step in path:
            if not node.children or step not in node.children:
                break
            node = node.children[step]
        return node

    def where(self, path: FieldPath) -> str:
        return f"{self.file}: line {self.first_line + self.find(path).line}"


class Document(NamedTuple):
    kind: str
    raw: Json
    source: Source
    path: FieldPath  # from the top of the source

    def where(self, *field: str | int) -> str:
        return self.source.where((*self.path, *field))

    def refusal(self, cause: str, *field: str | int) -> Refusal:
        return Refusal(f"{self.where(*field)}: {cause}")


class NotAManifest(Refusal):
    """Sound YAML or JSON with no trace of a Kubernetes object, such as Helm values."""


class _JsonList(Wire, frozen=True):
    api_version: str
    kind: str
    items: list[msgspec.Raw]


def parse_documents(text: str, name: str) -> Iterator[Document]:
    """Lists are opened, and empty documents dropped. Raises Refusal with the file's name and the line."""
    try:
        if listed := _json_list(text):
            yield from _json_items(listed, text, name)
        else:
            yield from _documents(_values(text, name))
    except RecursionError:
        raise Refusal(f"{name}: it is nested too deeply") from None


def _json_list(text: str) -> _JsonList | None:
    """None unless the whole text is one List in JSON, as kubectl prints it."""
    try:
        found = msgspec.json.decode(text, type=_JsonList)
    except msgspec.DecodeError:
        return None
    return found if found.api_version and found.kind.endswith("List") else None


def _json_items(listed: _JsonList, text: str, name: str) -> Iterator[Document]:
    implied = _implied_by(listed.api_version, listed.kind)
    start, end, line = 0, 0, 1
    for raw in listed.items:
        item = str(memoryview(raw), "utf-8")
        previous, start = start, text.index(item, end)
        end, line = start + len(item), line + text.count("\n", previous, start)
        yield from _objects(_JSON.decode(item), Source(name, end, None, item, line), (), implied)


def _documents(values: Iterator[tuple[Any, Source]]) -> Iterator[Document]:
    is_manifest = False
    for value, source in values:
        is_manifest = is_manifest or _resembles_an_object(value)
        try:
            yield from _objects(value, source, (), {})
        except Refusal as refusal:
            if is_manifest or any(_resembles_an_object(later) for later, _ in values):
                raise
            raise NotAManifest(str(refusal)) from None


def _resembles_an_object(value: Any) -> bool:
    """An apiVersion alone does not count: Chart.yaml has one."""
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict) and item.keys() & {"kind", "metadata", "spec"} for item in items)


def _values(text: str, name: str) -> Iterator[tuple[Any, Source]]:
    json_fault = None
    if _JSON_START.match(text):
        try:
            yield from list(_json_values(text, name))  # all or none, since YAML may start as JSON does
            return
        except json.JSONDecodeError as error:
            json_fault = Refusal(f"{name}: line {error.lineno}: this is not valid JSON: {error.msg}")
    stream = YamlText(text, name)
    try:
        for node in stream.nodes(split_lists=json_fault is None):
            yield node.value, Source(name, stream.position, node)
    except Refusal as refusal:
        raise (json_fault if json_fault and "\n---" not in text else refusal) from None


def _json_values(text: str, name: str) -> Iterator[tuple[Any, Source]]:
    """One after another, as jq prints them."""
    end, line = 0, 1
    while (gap := _JSON_GAP.match(text, end)) and (start := gap.end()) < len(text):
        value, end = _JSON.raw_decode(text, start)
        line += gap[0].count("\n")
        yield value, Source(name, end, None, text[start:end], line)
        line += text.count("\n", start, end)


def _objects(value: Any, source: Source, path: FieldPath, implied: Json) -> Iterator[Document]:
    if value in (None, {}):
        return
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from _objects(item, source, (*path, position), implied)
        return
    if not isinstance(value, dict):
        hint = ": print it with kubectl get -o yaml" if str(value).startswith("NAME") else ""
        raise Refusal(f"{source.where(path)}: {quoted(str(value))} is not a Kubernetes object{hint}")
    raw = implied | value
    for key in ("kind", "apiVersion"):
        if not raw.get(key) or not isinstance(raw[key], str):
            raise Refusal(f"{source.where(path)}: this is not a Kubernetes object: it has no {key}")
    if not (raw["kind"].endswith("List") and "items" in raw):
        yield Document(raw["kind"], raw, source, path)
        return
    yield from _objects(raw["items"], source, (*path, "items"), _implied_by(raw["apiVersion"], raw["kind"]))


def _implied_by(api_version: str, list_kind: str) -> Json:
    """The API server's own lists, such as a NodeList, leave the kind out of their items."""
    return {"apiVersion": api_version, "kind": list_kind.removesuffix("List")}
