"""YAML as kubectl reads it: into JSON's types, so that a date or 1:30 stays text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import yaml
from yaml.composer import Composer

from webhook.model.refusal import Refusal, quoted

Path = tuple[str | int, ...]  # a document's position, then keys and positions inside it

_TAG = "tag:yaml.org,2002:"
_ALIAS_ALLOWANCE = 1_000_000  # values, beyond what the text could hold without aliases
_CHARACTERS_PER_VALUE = 16  # long text counts as many values, since each alias of it is written out in full
_LONGEST_NUMBER = 400  # characters; Python refuses to print a number of thousands of digits
_TEMPLATE = re.compile(r"^[^#\"'\n]*\{\{")
_SLIPS = (
    (r" *\t", "YAML is indented with spaces, and this line has a tab"),
    (r"[^#]*\xa0", "this line has a no-break space, as text copied from a web page does: retype its spaces"),
    (r"\s*```", "this is a Markdown fence: remove it"),
    (r"\s*//", "a comment starts with # in YAML, and JSON has none"),
)
_Parser: Any = getattr(yaml, "CSafeLoader", yaml.BaseLoader)


class _Loader(Composer, yaml.resolver.Resolver):
    """libyaml's speed with Python's composer: the one in C overflows the stack on deep nesting."""

    def __init__(self, text: str) -> None:
        Composer.__init__(self)
        yaml.resolver.Resolver.__init__(self)
        parser = _Parser(text)
        self.get_event, self.peek_event = parser.get_event, parser.peek_event

    def check_event(self, *kinds: type) -> bool:
        return isinstance(self.peek_event(), kinds)


class YamlText:
    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        # Files that were joined with cat keep their byte order marks.
        self._text = text.replace("\n\ufeff", "\n")
        self._name = name
        self._first_line = first_line
        self._allowance = len(text) + _ALIAS_ALLOWANCE

    def values(self) -> list[Any]:
        """One for each document. Raises Refusal."""
        try:
            return [self._value(node) for node in self._compose()]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = self._text.count("\n", 0, self._text.find(chr(error.character)))
            raise self._refusal(line, f"YAML does not allow the character U+{error.character:04X}") from None

    def where(self, path: Path) -> str:
        """The file and line of a field, or of as much of its path as exists."""
        return f"{self._name}: line {self._first_line + self._find(path)[0]}"

    def spelling(self, path: Path) -> str | None:
        """A scalar as it was written: 1.10, not 1.1."""
        node = self._find(path)[1]
        return node.value if isinstance(node, yaml.ScalarNode) else None

    def _compose(self) -> Iterator[Any]:
        loader = _Loader(self._text)
        while loader.check_node():
            yield loader.get_node()

    @cached_property
    def _documents(self) -> list[Any]:
        """Composed again only when a message needs a line, because nodes take many times the room of values."""
        with suppress(yaml.YAMLError, RecursionError):
            return list(self._compose())
        return []

    def _find(self, path: Path) -> tuple[int, Any]:
        line, node = 0, yaml.SequenceNode("", self._documents)
        for step in path:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                marked = node = node.value[step]
            elif isinstance(node, yaml.MappingNode) and (pairs := [p for p in node.value if p[0].value == step]):
                marked, node = pairs[-1]
            else:
                return line, None
            line = marked.start_mark.line
        return line, node

    def _value(self, node: Any) -> Any:
        if isinstance(node, yaml.ScalarNode):
            self._spend(node, node.value)
            return _scalar(node.tag.removeprefix(_TAG), node.value)
        self._spend(node, "")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item) for item in node.value]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            line, value = key.start_mark.line, self._value(item)
            if not isinstance(key, yaml.ScalarNode):
                raise self._refusal(line, "a key must be text")
            self._spend(key, key.value)
            if key.tag == _TAG + "merge":
                for part in value if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        raise self._refusal(line, "<< takes a mapping, or a list of them")
                    merged = part | merged
            elif key.value in own and own[key.value] != value:
                hint = ": is a line with --- missing above it?" if key.start_mark.column == 0 else ""
                raise self._refusal(line, f"{quoted(key.value)} is given twice{hint}")
            else:
                own[key.value] = value
        return merged | own

    def _spend(self, node: Any, text: str) -> None:
        self._allowance -= 1 + len(text) // _CHARACTERS_PER_VALUE
        if self._allowance < 0:
            raise self._refusal(node.start_mark.line, "its aliases expand to too many values, or too much text")

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> Refusal:
        lines = self._text.splitlines() or [""]
        marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark] or [0]
        for line in (*marks, max(0, marks[0] - 1), 0):
            for pattern, cause in _SLIPS:
                if re.match(pattern, lines[line]):
                    return self._refusal(line, cause)
        begun = f", {error.context} from line {self._first_line + marks[-1]}" if marks[0] != marks[-1] else ""
        return self._refusal(marks[0], f"this is not valid YAML: {error.problem}{begun}")

    def _refusal(self, line: int, cause: str) -> Refusal:
        if any(map(_TEMPLATE.match, self._text.splitlines()[line : line + 1])):
            cause = "this is a template: render it first, as with helm template"
        return Refusal(f"{self._name}: line {self._first_line + line}: {cause}")


def number(text: str) -> int | float:
    """kubectl sends 2.0 as 2."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _scalar(tag: str, text: str) -> Any:
    with suppress(ValueError):
        if tag == "int" and len(text) <= _LONGEST_NUMBER:
            return int(text, 8 if re.fullmatch(r"[-+]?0[0-7_]+", text) else 0)
        if tag == "float":
            return number(text)
    if tag == "bool":
        return text.lower() in ("true", "yes", "on")
    return None if tag == "null" else text
