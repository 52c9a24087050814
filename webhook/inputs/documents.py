"""Splits YAML or JSON text into Kubernetes objects, each of which can say on which line any of its fields is."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from webhook.inputs.yaml_text import Path, YamlText, number
from webhook.model.meta import Json
from webhook.model.refusal import Refusal, quoted

_JSON_GAP = re.compile(r"[\s\ufeff]*")
_JSON = json.JSONDecoder(parse_constant=str, parse_float=number)


@dataclass(frozen=True)
class Document:
    raw: Json
    source: YamlText
    path: Path  # from the top of the source

    @property
    def kind(self) -> str:
        return str(self.raw["kind"])

    def where(self, *field: str | int) -> str:
        return self.source.where((*self.path, *field))

    def refusal(self, cause: str, *field: str | int) -> Refusal:
        return Refusal(f"{self.where(*field)}: {cause}")


class NotAManifest(Refusal):
    """Sound YAML or JSON with no trace of a Kubernetes object, such as Helm values."""


def parse_documents(text: str, name: str) -> list[Document]:
    """Lists are opened, and empty documents dropped. Raises Refusal with the file's name and the line."""
    values = []
    try:
        values = _values(text, name)
        return [found for value, source, path in values for found in _objects(value, source, path)]
    except Refusal as refusal:
        if values and not any(_resembles_an_object(value) for value, _, _ in values):
            raise NotAManifest(str(refusal)) from None
        raise
    except RecursionError:
        raise Refusal(f"{name}: it is nested too deeply") from None


def _resembles_an_object(value: Any) -> bool:
    """An apiVersion alone does not count: Chart.yaml has one."""
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict) and item.keys() & {"kind", "metadata", "spec"} for item in items)


def _values(text: str, name: str) -> list[tuple[Any, YamlText, Path]]:
    source, fault = YamlText(text, name), None
    if text.lstrip().startswith(("{", "[")):
        try:
            return list(_json_values(text, name))
        except json.JSONDecodeError as error:
            fault = Refusal(f"{name}: line {error.lineno}: this is not valid JSON: {error.msg}")
        except ValueError:  # a number of thousands of digits, which YAML leaves as text
            pass
    try:
        return [(value, source, (position,)) for position, value in enumerate(source.values())]
    except Refusal as refusal:
        raise (fault if fault and "\n---" not in text else refusal) from None


def _json_values(text: str, name: str) -> Iterator[tuple[Any, YamlText, Path]]:
    """One after another, as jq prints them. JSON is YAML too, which is how its lines are found."""
    end, line = 0, 1
    while (gap := _JSON_GAP.match(text, end)) and (start := gap.end()) < len(text):
        value, end = _JSON.raw_decode(text, start)
        line += gap[0].count("\n")
        yield value, YamlText(text[start:end], name, line), (0,)
        line += text.count("\n", start, end)


def _objects(value: Any, source: YamlText, path: Path, implied: Json | None = None) -> Iterator[Document]:
    if value in (None, {}):
        return
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from _objects(item, source, (*path, position), implied)
        return
    if not isinstance(value, dict):
        hint = ": print it with kubectl get -o yaml" if str(value).startswith("NAME") else ""
        raise Refusal(f"{source.where(path)}: {quoted(str(value))} is not a Kubernetes object{hint}")
    raw = (implied or {}) | value
    for key in ("kind", "apiVersion"):
        if not raw.get(key) or not isinstance(raw[key], str):
            raise Refusal(f"{source.where(path)}: this is not a Kubernetes object: it has no {key}")
    if not (raw["kind"].endswith("List") and "items" in raw):
        yield Document(raw, source, path)
        return
    # The API server's own lists, such as a NodeList, leave the kind out of their items.
    of_items = {"apiVersion": raw["apiVersion"], "kind": raw["kind"].removesuffix("List")}
    yield from _objects(raw["items"], source, (*path, "items"), of_items)
