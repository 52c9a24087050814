"""YAML as kubectl reads it: into JSON's types, so that a date or 1:30 stays text.

The values are built straight from libyaml's events. PyYAML's composer in Python is four times slower, the one in C
overflows the stack on deep nesting, and neither can hand over a List's items one at a time.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from webhook.model.refusal import Refusal, quoted

_TAG = "tag:yaml.org,2002:"
_ALIAS_ALLOWANCE = 1_000_000  # values, beyond what the text could hold without aliases
_CHARACTERS_PER_VALUE = 16  # long text counts as many values, since each alias of it is written out in full
_LONGEST_NUMBER = 400  # characters
_TEMPLATE = re.compile(r"^[^#\"'\n]*\{\{")
_SLIPS = (
    (r" *\t", "YAML is indented with spaces, and this line has a tab"),
    (r"[^#]*\xa0", "this line has a no-break space, as text copied from a web page does: retype its spaces"),
    (r"\s*```", "this is a Markdown fence: remove it"),
    (r"\s*//", "a comment starts with # in YAML, and JSON has none"),
)
_Parser: Any = getattr(yaml, "CSafeLoader", yaml.BaseLoader)
_RESOLVER: Any = yaml.resolver.Resolver()


class YamlNode(msgspec.Struct, gc=False):
    """A value, with how and where it was written."""

    value: Any
    line: int  # counted from 0; for a mapping's value, the line of its key
    spelling: str | None = None  # of a scalar: 1.10, not 1.1
    children: dict[Any, "YamlNode"] | None = None  # by key or position


class YamlText:
    def __init__(self, text: str, name: str) -> None:
        # Files that were joined with cat keep their byte order marks.
        self._text = text.replace("\n\ufeff", "\n")
        self._name = name
        self._allowance = len(text) + _ALIAS_ALLOWANCE
        self._anchors: dict[str, YamlNode | None] = {}
        self._next_event = _Parser(self).get_event
        self.position = 0  # how many characters libyaml has taken

    def read(self, size: int) -> str:
        """For libyaml, which would make a copy of the whole text if it were given a string."""
        self.position += size
        return self._text[self.position - size : self.position]

    def nodes(self, *, split_lists: bool) -> Iterator[YamlNode]:
        """One for each document. Raises Refusal.

        With `split_lists`, each of a document's `items` that names its own kind comes first, as a document of its own.
        """
        try:
            while event := self._next_event():
                if type(event) is yaml.DocumentStartEvent:
                    self._anchors.clear()
                    start = self._next_event()
                    if split_lists and type(start) is yaml.MappingStartEvent and not start.anchor:
                        yield from self._split_list(start)
                    else:
                        yield self._node(start, start.start_mark.line)
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = self._text.count("\n", 0, self._text.find(chr(error.character)))
            raise self._refusal(line, f"YAML does not allow the character U+{error.character:04X}") from None

    def _split_list(self, start: Any) -> Iterator[YamlNode]:
        pairs = []
        for key, event in self._keys():
            if key.value != "items" or type(event) is not yaml.SequenceStartEvent or event.anchor:
                pairs.append((key, self._node(event, key.start_mark.line)))
                continue
            rest = []
            for item in self._items():
                if isinstance(item.value, dict) and "kind" in item.value and "apiVersion" in item.value:
                    yield item
                else:
                    rest.append(item)
            pairs.append((key, _sequence(rest, key.start_mark.line)))
        yield self._mapping(pairs, start.start_mark.line)

    def _node(self, event: Any, line: int) -> YamlNode:
        kind, anchor = type(event), event.anchor
        if kind is yaml.AliasEvent:
            return replace(self._aliased(anchor, line), line=line)
        if anchor:
            self._anchors[anchor] = None  # until the node is whole
        if kind is yaml.ScalarEvent:
            node = YamlNode(_scalar(event.value, event.tag, event.implicit[0]), line, event.value)
        elif kind is yaml.SequenceStartEvent:
            node = _sequence(list(self._items()), line)
        else:
            node = self._mapping([(key, self._node(value, key.start_mark.line)) for key, value in self._keys()], line)
        if anchor:
            self._anchors[anchor] = node
        return node

    def _items(self) -> Iterator[YamlNode]:
        while type(event := self._next_event()) is not yaml.SequenceEndEvent:
            yield self._node(event, event.start_mark.line)

    def _keys(self) -> Iterator[tuple[Any, Any]]:
        """The scalar event of each key in a mapping, with the first event of its value."""
        while type(key := self._next_event()) is not yaml.MappingEndEvent:
            if key.anchor or type(key) is not yaml.ScalarEvent:
                text = self._node(key, key.start_mark.line).spelling
                if text is None:
                    raise self._refusal(key.start_mark.line, "a key must be text")
                if type(key) is yaml.AliasEvent:
                    key = yaml.ScalarEvent(None, None, (False, True), text, key.start_mark)
            yield key, self._next_event()

    def _mapping(self, pairs: Iterable[tuple[Any, YamlNode]], line: int) -> YamlNode:
        merged: dict[str, YamlNode] = {}
        own: dict[str, YamlNode] = {}
        for key, node in pairs:
            name = key.value
            if name == "<<" and key.implicit[0]:
                merged = self._merged(node) | merged
            elif name in own and (own[name].value != node.value or name == "items"):  # a split List's are all gone
                hint = ": is a line with --- missing above it?" if key.start_mark.column == 0 else ""
                raise self._refusal(node.line, f"{quoted(name)} is given twice{hint}")
            else:
                own[name] = node
        children = merged | own if merged else own
        return YamlNode({name: node.value for name, node in children.items()}, line, None, children)

    def _merged(self, node: YamlNode) -> dict[str, YamlNode]:
        merged: dict[str, YamlNode] = {}
        for part in (node.children or {}).values() if isinstance(node.value, list) else [node]:
            if not isinstance(part.value, dict):
                raise self._refusal(node.line, "<< takes a mapping, or a list of them")
            merged = (part.children or {}) | merged
        return merged

    def _aliased(self, anchor: str, line: int) -> YamlNode:
        if anchor not in self._anchors:
            raise self._refusal(line, f"this is not valid YAML: found undefined alias {quoted(anchor)}")
        if (node := self._anchors[anchor]) is None:
            raise self._refusal(line, "it is nested too deeply: this alias is inside its own anchor")
        self._spend(node.value, node.line)
        return node

    def _spend(self, value: Any, line: int) -> None:
        """An alias shares its value, but each later step goes through that value again."""
        self._allowance -= 1 + (len(value) // _CHARACTERS_PER_VALUE if isinstance(value, str) else 0)
        if self._allowance < 0:
            raise self._refusal(line, "its aliases expand to too many values, or too much text")
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list):
            for part in value:
                self._spend(part, line)

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> Refusal:
        lines = self._text.splitlines() or [""]
        marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark] or [0]
        for line in (*marks, max(0, marks[0] - 1), 0):
            for pattern, cause in _SLIPS:
                if re.match(pattern, lines[line]):
                    return self._refusal(line, cause)
        begun = f", {error.context} from line {marks[-1] + 1}" if marks[0] != marks[-1] else ""
        return self._refusal(marks[0], f"this is not valid YAML: {error.problem}{begun}")

    def _refusal(self, line: int, cause: str) -> Refusal:
        if any(map(_TEMPLATE.match, self._text.splitlines()[line : line + 1])):
            cause = "this is a template: render it first, as with helm template"
        return Refusal(f"{self._name}: line {line + 1}: {cause}")


def integer(text: str, base: int = 10) -> int | str:
    """Python refuses to read or print a number of thousands of digits, so that stays text."""
    return int(text, base) if len(text) <= _LONGEST_NUMBER else text


def number(text: str) -> int | float:
    """kubectl sends 2.0 as 2."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _sequence(items: list[YamlNode], line: int) -> YamlNode:
    return YamlNode([item.value for item in items], line, None, dict(enumerate(items)))


@lru_cache(maxsize=4096)  # the objects of a dump repeat most of their values
def _scalar(text: str, tag: str | None, is_plain: bool) -> Any:
    if tag is None or tag == "!":
        tag = _RESOLVER.resolve(yaml.ScalarNode, text, (is_plain, False))
    tag = tag.removeprefix(_TAG)
    with suppress(ValueError):
        if tag == "int":
            return integer(text, 8 if re.fullmatch(r"[-+]?0[0-7_]+", text) else 0)
        if tag == "float":
            return number(text)
    if tag == "bool":
        return text.lower() in ("true", "yes", "on")
    return None if tag == "null" else text
