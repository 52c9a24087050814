"""What the solver is asked, and what its answer amounts to."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass

from webhook.model.resources import Resources, add, fits, largest, total


@dataclass(frozen=True, slots=True)
class Companion:
    """Pods that fail together with a pod, of which its replacement needs one nearby."""

    uids: frozenset[str]
    near: Callable[[str], Set[str]]  # The nodes that suit the replacement, if one of them comes back on that node.
    name: str  # For the cause, such as "its anchor deployment/db".


@dataclass(frozen=True, slots=True)
class Need:
    """A pod that wants backup room."""

    uid: str
    namespace: str
    home: str  # The node that it runs on.
    request: Resources  # Includes "pods": 1.
    options: Set[str]  # The nodes within its bounds where it could run. Pods share the set, so it may have the home.
    current: str | None = None  # The node that covers it now.
    priority: int = 0
    preferred: tuple[Set[str], ...] = ()  # `narrowed` turns these two into options.
    companions: tuple[Companion, ...] = ()


def backup_room(needs: Iterable[Need], assignment: Mapping[str, str]) -> dict[str, dict[str, int]]:
    """The backup room that each node holds. One node fails at a time, so it is the largest sum from any one home."""
    return {node: largest(homes.values()) for node, homes in sorted(_loads(needs, assignment).items())}


def over_cap(
    need: Need, needs: Iterable[Need], assignment: Mapping[str, str], capacity: Mapping[str, Resources]
) -> bool:
    """Why `assign` left a pod uncovered: True for its namespace's cap, False for lack of capacity.

    If some node has capacity for the pod, only the cap can have kept it out.
    """
    loads = _loads((other for other in needs if other.home == need.home), assignment)
    for node in need.options - {need.home}:
        if fits(total([need.request, loads.get(node, {}).get(need.home, {})]), capacity.get(node, {})):
            return True
    return False


def _loads(needs: Iterable[Need], assignment: Mapping[str, str]) -> dict[str, dict[str, dict[str, int]]]:
    """By backup node and home, what would arrive if that home failed."""
    loads: dict[str, dict[str, dict[str, int]]] = {}
    for need in needs:
        if need.uid in assignment:
            add(loads.setdefault(assignment[need.uid], {}).setdefault(need.home, {}), need.request)
    return loads
