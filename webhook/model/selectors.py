"""Label and node selectors."""

import re
from collections.abc import Mapping

from webhook.model.meta import Wire

Label = tuple[str, str]


class Requirement(Wire, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                number, bound = _int64(value), _int64(self.values[0])
                if number is not None and bound is not None:
                    return number > bound if self.operator == "Gt" else number < bound
        return False


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def keys(self) -> set[str]:
        return {*self.match_labels, *(rule.key for rule in self.match_expressions)}

    @property
    def needed_labels(self) -> list[Label]:
        """Whatever it matches has one of these, so an index can find it. Empty if no such labels exist."""
        if self.match_labels:
            return [next(iter(self.match_labels.items()))]
        return next(([(r.key, value) for value in r.values] for r in self.match_expressions if r.operator == "In"), [])

    def matches(self, labels: Mapping[str, str]) -> bool:
        return has_labels(labels, self.match_labels) and all(rule.matches(labels) for rule in self.match_expressions)


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(rule.matches(labels) for rule in self.match_expressions)
            and all(rule.matches({"metadata.name": name}) for rule in self.match_fields)
        )


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()


def _int64(text: str) -> int | None:
    """As Go reads it. Python would also take `1_000`, which is a valid label value, and numbers of any size."""
    number = int(text) if re.fullmatch(r"[+-]?[0-9]{1,63}", text) else None
    return number if number is not None and -(2**63) <= number < 2**63 else None
