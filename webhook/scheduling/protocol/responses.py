"""The values that pass between the extender and kube-scheduler."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.placement.pods import PodInfo
from webhook.scheduling.waits import Reason


class FilterResponse(NamedTuple):
    passed: list[str]
    refused: dict[str, Reason]


class Victims(NamedTuple):
    uids: tuple[str, ...]
    budget_violations: int


def is_full_pass(pod: PodInfo, nodes: Sequence[str]) -> bool:
    """Any other call offers only the pod's nominated node, and says nothing about the rest."""
    return len(nodes) != 1 or nodes[0] != pod.nominated


def refuse_all(nodes: Sequence[str], reason: Reason) -> FilterResponse:
    return FilterResponse([], dict.fromkeys(nodes, reason))
