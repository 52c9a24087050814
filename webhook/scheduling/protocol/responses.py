"""The values that pass between the extender and kube-scheduler."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.scheduling.waits import Reason


class FilterResponse(NamedTuple):
    passed: list[str]
    refused: dict[str, Reason]


class Victims(NamedTuple):
    uids: tuple[str, ...]
    budget_violations: int


def refuse_all(nodes: Sequence[str], reason: Reason) -> FilterResponse:
    return FilterResponse([], dict.fromkeys(nodes, reason))
