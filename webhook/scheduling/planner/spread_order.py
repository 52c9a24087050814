"""In which order kube-scheduler would bind a job's pods, as it checks their hard topology spread one pod at a time.

Under one constraint that counts all the pods, any order that it admits reaches the end if some order does. Otherwise
one order is worked out. It depends only on where pods are, so planning and binding both find the same.
"""

import copy
import heapq
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.spread import Constraint, Placed, Skew, constraints_of
from webhook.scheduling.planner.relations import kinds_of

Step = tuple[PodInfo, str]
Cell = tuple[str, ...]  # a node's domain under each constraint
_Checks = tuple[tuple[int, bool], ...]


class _Part(NamedTuple):
    """A pod's part in the constraints, by their positions."""

    follows: bool  # its affinity needs another pod, which may be one of these, so it comes after the rest
    checks: _Checks  # its own, each with whether that selects the pod
    counted: tuple[int, ...]


_Waiting = dict[tuple[_Part, Cell], deque[Step]]


def own_constraints(pod: PodInfo) -> list[Constraint]:
    return constraints_of(pod, pod.spec.spreads, pod.spec.node_rules)


class Spreading:
    """The constraints of some pods that have no node yet, and the counts as those pods land."""

    def __init__(self, cache: ClusterCache, pods: Sequence[PodInfo], others: Placed) -> None:
        own = {pod.uid: {each.identity: each for each in own_constraints(pod)} for pod in pods}
        constraints = dict(sorted({name: each for found in own.values() for name, each in found.items()}.items()))
        landed = {pod.uid: (pod, node) for pod, node in others if pod.uid not in own}.values()
        self.skews = [Skew(cache, each, landed) for each in constraints.values()]
        self._parts = {
            pod.uid: _Part(
                pod.spec.needs_other_pod,
                tuple((at, each.selects(pod)) for at, (n, each) in enumerate(constraints.items()) if n in own[pod.uid]),
                tuple(at for at, each in enumerate(constraints.values()) if each.counts(pod)),
            )
            for pod in pods
        }
        checked = {(part.follows, bool(part.counted)) for part in self._parts.values() if part.checks}
        self._is_any_order = len(self.skews) == len(checked) == 1 and all(is_counted for _, is_counted in checked)

    def copy(self) -> "Spreading":
        other = copy.copy(self)
        other.skews = [skew.copy() for skew in self.skews]
        return other

    def cell(self, node: str) -> Cell:
        return tuple(f"={skew.domains[node]}" if node in skew.domains else "" for skew in self.skews)

    def is_labelled(self, pod: PodInfo, node: str) -> bool:
        return all(node in self.skews[at].domains for at, _ in self._parts[pod.uid].checks)

    def excess(self, pod: PodInfo, node: str) -> int:
        """By how much the pod would break its constraints on a labelled node."""
        return sum(max(0, own - self.skews[at].headroom(node)) for at, own in self._parts[pod.uid].checks)

    def land(self, pod: PodInfo, node: str) -> None:
        for at in self._parts[pod.uid].counted:
            self.skews[at].add(node)

    def kinds(self, pods: Sequence[PodInfo]) -> dict[str, Hashable]:
        """By UID. Pods of one kind may exchange their nodes."""
        numbered = ((number, pod) for number, alike in enumerate(kinds_of(pods)) for pod in alike)
        return {pod.uid: (number, self._parts[pod.uid], pod.spec.task_group) for number, pod in numbered}

    def next_steps(self, plan: Iterable[Step]) -> list[Step]:
        """The constrained pods that may be bound now, any one of them."""
        state = self.copy()
        waiting = state._start(plan)
        return [step for key in state._safe(waiting) for step in waiting[key]] if waiting else []

    def order(self, plan: Iterable[Step]) -> list[Step] | None:
        """The constrained pods in an order in which all can be bound, or None."""
        state, steps = self.copy(), []
        waiting = state._start(plan)
        while waiting:
            key = next(state._safe(waiting), None)
            if key is None:
                return None
            steps.append(waiting[key].popleft())
            state.land(*steps[-1])
            if not waiting[key]:
                del waiting[key]
        return None if waiting is None else steps

    def _start(self, plan: Iterable[Step]) -> _Waiting | None:
        """Nothing holds back a pod with no constraint, so those land first."""
        waiting: _Waiting = defaultdict(deque)
        for pod, node in plan:
            if not self.is_labelled(pod, node):
                return None
            if self._parts[pod.uid].checks:
                # A fixed order goes by node, since the cells change when a constraint's last pod has landed.
                place = self.cell(node) if self._is_any_order else (node,)
                waiting[self._parts[pod.uid], place].append((pod, node))
            else:
                self.land(pod, node)
        return waiting

    def _safe(self, waiting: _Waiting) -> Iterator[tuple[_Part, Cell]]:
        def rank(key: tuple[_Part, Cell]) -> tuple[_Checks, int, int, str]:
            checks, node = key[0].checks, waiting[key][0][1]
            return checks, -sum(self.skews[at].headroom(node) for at, _ in checks), -len(waiting[key]), node

        admitted = (key for key, steps in waiting.items() if not self.excess(*steps[0]))
        if self._is_any_order:
            return admitted
        follows = all(part.follows for part, _ in waiting)
        return iter(heapq.nsmallest(1, (key for key in admitted if key[0].follows == follows), key=rank))
