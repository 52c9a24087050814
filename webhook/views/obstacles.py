"""What stands between waiting pods and the nodes: their volumes, and whoever holds the capacity."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from webhook.inspection.state import ClusterState
from webhook.model.resources import Resources, add, fits, total
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.cache.reservations import Withheld
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.inputs import FilterResult
from webhook.views.held_room import Hold, holder_of
from webhook.views.view import View

Placed = Sequence[tuple[PodInfo, str]]


class Holder(View, frozen=True):
    name: str  # such as "job ml/train", "Deployment ml/web" or "backup room"
    planned: bool  # its pods are not on the nodes yet
    nodes: int
    amounts: dict[str, int]  # of the resources that the waiting pods run out of


def unmountable(snapshot: ClusterState, pod: PodInfo) -> dict[str, str]:
    """The nodes that cannot mount one of the pod's volumes, each with the name of that claim."""
    found: dict[str, str] = {}
    for name in pod.spec.signature.claims:
        if (claim := snapshot.claims.get((pod.namespace, name))) and claim.nodes:
            nodes = snapshot.cache.nodes.items()
            found |= {node: name for node, info in nodes if not claim.nodes.matches(node, info.labels)}
    return found


class Obstacles:
    def __init__(
        self, snapshot: ClusterState, held: Mapping[str, Sequence[Hold]], pods: Sequence[PodInfo], placed: Placed
    ) -> None:
        """`pods` have to be placed together, and `placed` is the rest of their job."""
        self.snapshot, self.cache, self.pods, self.placed = snapshot, snapshot.cache, pods, placed
        self._owner = pods[0].job or pods[0].uid
        # A guard beside the job's own planned pods is theirs.
        own = {node for node, holds in held.items() if any(hold.owner == self._owner for hold in holds)}
        self.held = {
            node: [hold for hold in holds if hold.owner != self._owner and (hold.owner or node not in own)]
            for node, holds in held.items()
        }
        amounts = {node: total(hold.request for hold in holds) for node, holds in self.held.items() if holds}
        self.view = Snapshot(self.cache, Withheld(for_pods=amounts))
        self._refused: dict[PodSignature, FilterResult] = {
            signature: FilterResult(0, "", refused=frozenset(unmountable(snapshot, pod)))
            for signature, pod in {pod.spec.signature: pod for pod in pods}.items()
        }
        self.problem = self.problem_of(pods, placed)

    def problem_of(self, pods: Sequence[PodInfo], placed: Placed) -> FitProblem:
        return FitProblem(self.cache, pods, placed, self._refused)

    def holders(self) -> list[Holder]:
        """Those with the most first. There are none if the pods fit now, or would not fit with all of them gone."""
        if self.problem.can_place(self.pods, self.view):
            return []
        amounts: defaultdict[tuple[str, bool], dict[str, dict[str, int]]] = defaultdict(dict)
        users = []
        for node, scarce in self._scarce().items():
            for pod in self.cache.usage.bound(node):
                if (pod.job or pod.uid) != self._owner and (part := _part(pod.request, scarce)):
                    add(amounts[holder_of(self.snapshot, pod), False].setdefault(node, {}), part)
                    users.append(pod)
            for hold in self.held.get(node, ()):
                if part := _part(hold.request, scarce):
                    add(amounts[hold.holder, True].setdefault(node, {}), part)
        if not self.problem.can_place(self.pods, Snapshot(self.cache).without(users)):
            return []
        found = [Holder(name, planned, len(on), total(on.values())) for (name, planned), on in amounts.items()]
        needed = total(pod.request for pod in self.pods)
        return sorted(found, key=lambda each: (-max(n / needed[name] for name, n in each.amounts.items()), each.name))

    def _scarce(self) -> dict[str, set[str]]:
        """For each node that could take one of the pods if it were empty, the resources that run out there first."""
        scarce: dict[str, set[str]] = {}
        for signature, pod in self.problem.samples.items():
            for node in self.problem.allowed[signature]:
                if fits(pod.request, self.cache.nodes[node].allocatable):
                    free = self.view.free(node)
                    slots = {name: max(free.get(name, 0), 0) // units for name, units in pod.request.items()}
                    least = min(slots.values())
                    scarce.setdefault(node, set()).update(name for name in slots if slots[name] == least)
        return scarce


def _part(request: Resources, names: set[str]) -> dict[str, int]:
    return {name: units for name, units in request.items() if name in names}
