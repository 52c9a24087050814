"""The placeholders that should exist, and the reservations that keep backup room while none holds it."""

import math
from collections.abc import Iterable, Mapping, Set
from itertools import count

from msgspec.structs import replace

from webhook.model.resources import Resources, fits, less, total
from webhook.placement.placeholders import Add, Remove, Room, next_step, room_of, shortfall, summed, widest
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Placeholder
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import KeptRoom, NominatedPod, PendingPlaceholder

_BINDING_SECONDS = 20.0  # a placeholder that takes longer is given up, and its node avoided for a while
_HIDDEN_SECONDS = 1.0  # in a shared scheduler, a guard on its node is why it has taken this long
_AVOID_SECONDS = 60.0
_NOMINATION_SECONDS = 2.0  # a scheduler may delete its victims before it nominates the pod that they leave for
_RESTART_SECONDS = 5.0  # after a restart, replacements get this long to arrive before any placeholder is removed


def placeholder_for(cache: ClusterCache, name: str, node: str, request: Resources, priority_class: str) -> Placeholder:
    resources, devices = cache.devices.as_claim(request, node)
    return Placeholder(name, node, resources, priority_class, devices)


class Placeholders:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._table = cache.reservations
        self.avoided: dict[str, tuple[float, str]] = {}  # nodes that get no new placeholder: until when, and why
        self.classes: dict[int, str] = {}  # for each priority, the PriorityClass of a pod that has it
        self._wanted: dict[str, Room] = {}
        self._unbound: dict[str, PodInfo] = {}
        self._requested: dict[str, PendingPlaceholder] = {}  # by name; admission may have changed what was asked for
        self._removing: set[str] = set()
        self._preempted: dict[str, float] = {}  # by node: until when the pod that is to come may be unknown
        self._shrink_from = 0.0
        self._inherited: dict[str, Room] = {}  # until then: all the backup room on nodes that pods fail over to
        self._serials = count()
        self._newly_kept: set[str] = set()  # nodes given backup room since the controller's current look began

    def resume(self) -> None:
        self._table.remove(*self._table.all(PendingPlaceholder), *self._table.all(KeptRoom))
        self._removing.clear()
        self._wanted.clear()
        self.avoided.clear()  # a placeholder that ran out while we could not create it says nothing about its node
        self._shrink_from = self._cache.now + _RESTART_SECONDS

    def see(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old:
            self._unbound.pop(old.name, None)
        if old and old.node and not old.terminating and (new is None or new.terminating):
            self._see_leave(new or old)
        if old and new is None:
            self._removing.discard(old.uid)
            self._requested.pop(old.name, None)
        if new is None:
            return
        if pending := self._pending().get(new.name):
            self._requested[new.name] = pending
            if new.node:
                self._table.consume(pending)
        if new.finished:
            self.avoid(new.node, "its kubelet refused it")
        if new.finished or not new.node:
            self._unbound[new.name] = new

    def _see_leave(self, pod: PodInfo) -> None:
        """A drain, a preemption or a handover takes the whole placeholder, though it may need only part of it."""
        if pod.is_preempted:
            self._preempted[pod.node] = self._cache.now + _NOMINATION_SECONDS
        if pod.uid not in self._removing and pod.node in self._wanted:
            self.keep(pod.node, self._wanted[pod.node])

    def avoid(self, node: str, cause: str) -> None:
        self.avoided[node] = (self._cache.now + _AVOID_SECONDS, cause)

    def forget_node(self, name: str) -> None:
        self.keep(name, {})
        for by_node in (self._wanted, self._inherited, self.avoided):
            by_node.pop(name, None)

    def inherit(self, node: str) -> None:
        """A pod fails over there. A neighbour that was deleted before a restart has left no record of its share."""
        if self._shrink_from:
            self._inherited.setdefault(node, self.held(node))

    def keep(self, node: str, room: Room, expires: float = math.inf) -> None:
        """Reserves so much backup room in all. It is guarded as far as placeholders lack it."""
        with self._table.replacing(self._table.of(KeptRoom, node).values()):
            for priority, amount in self.on_node(node, room).items():
                self._table.put(KeptRoom(node, str(priority), node, amount, priority, expires=expires))

    def keep_more(self, node: str, room: Room) -> None:
        """Reserves more backup room, until the controller's next look has decided whether it is of use."""
        before = widest([self.kept(node), self.held(node)])
        self.keep(node, summed([before, room]), self._cache.now + _BINDING_SECONDS)
        self._newly_kept.add(node)

    def on_node(self, node: str, room: Room) -> Room:
        """Lets pods with different device selectors share a placeholder, where the same devices match them all."""
        amounts = {priority: self._cache.devices.on_node(node, amount) for priority, amount in room.items()}
        return {priority: amount for priority, amount in amounts.items() if amount}

    def kept(self, node: str) -> Room:
        return {row.priority: row.request for row in self._table.of(KeptRoom, node).values()}

    def held(self, node: str) -> Room:
        return room_of(self._present(node))

    def size(self, node: str) -> Resources:
        """Of all the node's placeholders, those that are leaving too."""
        return total(pod.request for pod in self._cache.placeholders.get(node, {}).values())

    def free(self, node: str) -> Resources:
        if node in self.avoided:
            return {}
        nominated = self._table.of(NominatedPod, node).values()
        free = self._cache.usage.free(node)
        return less(free, total(row.request for row in nominated)) if nominated else free

    @property
    def nodes(self) -> set[str]:
        return {*self._cache.placeholders, *self._wanted, *self._table.owners(KeptRoom)}

    def exposed(self, victims: Iterable[PodInfo]) -> dict[str, Room]:
        """Reserved backup room that no placeholder holds, or soon will not."""
        placeholders, reserved = self._cache.placeholders, self._table.backup_room()
        leaving = {pod.uid: pod.node for pod in victims if pod.uid in placeholders.get(pod.node, ())}
        emptied = {node: self._wanted.get(node, {}) for node in leaving.values()}
        exposed = {}
        for node in {*reserved, *self._inherited, *emptied}:
            room = self.on_node(node, widest([each.get(node, {}) for each in (reserved, self._inherited, emptied)]))
            if missing := shortfall(room, room_of(pod for pod in self._present(node) if pod.uid not in leaving)):
                exposed[node] = missing
        return exposed

    @property
    def additions(self) -> list[Placeholder]:
        missing = (row for row in self._table.all(PendingPlaceholder) if row.name not in self._unbound)
        return [placeholder_for(self._cache, row.name, row.node, row.request, row.priority_class) for row in missing]

    @property
    def removals(self) -> list[PodInfo]:
        bound, pending = self._cache.bound_in(self._cache.settings.namespace), self._pending()
        given_up = [pod for name, pod in self._unbound.items() if name not in pending]
        removing = [bound[uid] for uid in sorted(self._removing) if uid in bound]
        return [pod for pod in removing + given_up if not pod.terminating]

    @property
    def bindings(self) -> list[tuple[PodInfo, str]]:
        """The placeholders that a guard hides their node from, in a scheduler that has both."""
        cache, late = self._cache, self._cache.now + _BINDING_SECONDS - _HIDDEN_SECONDS
        rows = () if cache.settings.dedicated else self._table.all(PendingPlaceholder)
        rows = [row for row in rows if row.name in self._unbound and row.expires < late]
        rows = [row for row in rows if not cache.allocates(row.node, row.request)]
        rows = [row for row in rows if cache.guards.schedulers_on(row.node) and fits(row.request, self.free(row.node))]
        return [(self._unbound[row.name], row.node) for row in rows if not self._unbound[row.name].finished]

    @property
    def due_at(self) -> float:
        times = (self._shrink_from, *self._preempted.values(), *(until for until, _ in self.avoided.values()))
        return min((time for time in times if time > self._cache.now), default=math.inf)

    def expire(self) -> None:
        """Called at the start of each of the controller's looks."""
        now = self._cache.now
        self._newly_kept.clear()
        for row in self._table.all(PendingPlaceholder):
            if not (self._cache.is_available(row.node) and fits(row.request, self.free(row.node))):
                self._table.remove(row)
        self.avoided = {node: entry for node, entry in self.avoided.items() if now < entry[0]}
        self._preempted = {node: until for node, until in self._preempted.items() if now < until}
        if now >= self._shrink_from:
            self._shrink_from, self._inherited = 0.0, {}

    def reconcile(self, wanted: Mapping[str, Room], guarded: Set[str], busy: Set[str], owed: Set[str]) -> None:
        """`guarded` nodes can have no placeholder yet. `busy` ones are in a handover, and `owed` ones will be."""
        wanted = {node: self.on_node(node, room) for node, room in wanted.items()}
        nodes, self._wanted = self.nodes | wanted.keys(), wanted
        for node in nodes - self._newly_kept:
            room = wanted.get(node, {})
            if node not in busy and not (room and not self._cache.is_available(node)):
                self._step(node, room, may_expose=node not in owed)
            is_kept = node in guarded or bool(self._table.of(KeptRoom, node))
            self.keep(node, room if is_kept and shortfall(room, self.held(node)) else {})

    def _step(self, node: str, wanted: Room, *, may_expose: bool) -> None:
        """Takes the node's placeholders one step towards `wanted`, once the last step has shown its effect."""
        cache, expires = self._cache, self._cache.now + _BINDING_SECONDS
        if self._table.of(PendingPlaceholder, node) or self._removing.intersection(cache.placeholders.get(node, ())):
            return
        if node in self._preempted or (self._shrink_from and not shortfall(wanted, self.held(node))):
            return
        match next_step(wanted, self._present(node), self.free(node)):
            case Add(priority, requests):
                for request in requests:
                    name = f"backup-{int(cache.wall_time * 1000):x}-{next(self._serials)}"
                    ranked = priority, self.classes[priority]
                    self._table.put(PendingPlaceholder(node, name, node, request, *ranked, expires=expires))
            case Remove(pod, exposes) if not self._shrink_from:
                if exposes and (not may_expose or node in self.avoided):
                    return
                self._removing.add(pod.uid)
                if exposes:
                    self.keep(node, wanted)

    def _pending(self) -> dict[str, PendingPlaceholder]:
        return {row.name: row for row in self._table.all(PendingPlaceholder)}

    def _present(self, node: str) -> list[PodInfo]:
        present = []
        for pod in self._cache.placeholders.get(node, {}).values():
            if not pod.terminating and pod.uid not in self._removing:
                asked = self._requested.get(pod.name) or pod
                request = self._cache.devices.on_node(node, asked.request)
                present.append(replace(pod, request=request, priority=asked.priority))
        return present
