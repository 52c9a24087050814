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
from webhook.placement.rules.affinity import Placed
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.spread import Constraint, Skew, constraints_of
from webhook.scheduling.planner.relations import kinds_of

MAX_CONSTRAINTS = 64  # different ones in a job. Each is counted over every node, for every pod that is bound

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


def constraints_by_pod(pods: Iterable[PodInfo]) -> dict[str, dict[bytes, Constraint]]:
    """By UID, and then by identity. It is worked out once for identical pods."""
    known, found = dict[Hashable, dict[bytes, Constraint]](), {}
    for pod in pods:
        alike = pod.spec.signature.rules, pod.spread_labels
        if alike not in known:
            known[alike] = {each.identity: each for each in own_constraints(pod)}
        found[pod.uid] = known[alike]
    return found


class Spreading:
    """The constraints of some pods that have no node yet, and the counts as those pods land."""

    def __init__(self, cache: ClusterCache, pods: Sequence[PodInfo], others: Placed) -> None:
        own = constraints_by_pod(pods)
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
        if not waiting:
            return []
        if self._is_any_order:
            return [step for steps in waiting.values() if not state.excess(*steps[0]) for step in steps]
        first = next(state._by_headroom(waiting), None)
        return [first, *waiting[self._parts[first[0].uid], (first[1],)]] if first else []

    def order(self, plan: Iterable[Step]) -> list[Step] | None:
        """The constrained pods in an order in which all can be bound, or None."""
        state, steps = self.copy(), []
        waiting = state._start(plan)
        if waiting is None:
            return None
        for step in state._sweep(waiting) if self._is_any_order else state._by_headroom(waiting):
            state.land(*step)
            steps.append(step)
        return None if any(waiting.values()) else steps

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

    def _sweep(self, waiting: _Waiting) -> Iterator[Step]:
        """Where any order will do, each cell in turn gets as many pods as it admits."""
        lines = list(waiting.values())
        while any(not self.excess(*steps[0]) for steps in lines):
            for steps in lines:
                while steps and not self.excess(*steps[0]):
                    yield steps.popleft()
            lines = [steps for steps in lines if steps]

    def _by_headroom(self, waiting: _Waiting) -> Iterator[Step]:
        """The node with the most headroom goes next. The caller lands each pod before it asks for another.

        Nodes that differ only under the finest constraint share a heap, so that a step does not look at every node.
        """
        heaps = defaultdict[tuple[_Part, int, Cell], list[tuple[int, int, str]]](list)
        for (part, (node,)), steps in waiting.items():
            finest = max((at for at, _ in part.checks), key=lambda at: len(self.skews[at].counts))
            coarse = tuple(self.skews[at].domains[node] for at, _ in part.checks if at != finest)
            heapq.heappush(heaps[part, finest, coarse], (self.skews[finest].count(node), -len(steps), node))
        while heaps:
            follows, admitted = all(part.follows for part, _, _ in heaps), []
            for key, heap in heaps.items():
                part, skew = key[0], self.skews[key[1]]
                while (count := skew.count(heap[0][2])) != heap[0][0]:  # counts only rise, so the rest can stay stale
                    heapq.heapreplace(heap, (count, *heap[0][1:]))
                _, fewer, node = heap[0]
                if part.follows == follows and not self.excess(*waiting[part, (node,)][0]):
                    admitted.append(
                        (part.checks, sum(self.skews[at].count(node) for at, _ in part.checks), fewer, node, key)
                    )
            if not admitted:
                return
            key = min(admitted)[-1]
            count, fewer, node = heapq.heappop(heaps[key])
            steps = waiting[key[0], (node,)]
            yield steps.popleft()
            if steps:
                heapq.heappush(heaps[key], (count, -len(steps), node))
            elif not heaps[key]:
                del heaps[key]
