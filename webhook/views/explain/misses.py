"""For a pod that waits: what rules out each node, the nearest miss, and changes that would let it run.

Each change is tried on the extender's own planner before it is offered.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from webhook.model import bounds, keys, resources
from webhook.model.bounds import Bound, milliseconds
from webhook.model.intent import NAMED_LEVELS, Intent, meant_level
from webhook.model.pods import Toleration
from webhook.model.quantity import written
from webhook.model.resources import described
from webhook.model.words import counted
from webhook.model.workloads import LEADER_WORKER_SET, POD
from webhook.placement.pods import NodeRules, PodInfo
from webhook.placement.rules import selection, taints
from webhook.scheduling.cache.cache import why_not_admitted
from webhook.scheduling.planner.fit import by_rules, slots_by_domain
from webhook.views.explain.edits import Change
from webhook.views.held_room import holder_of
from webhook.views.obstacles import Obstacles, unmountable
from webhook.views.shortage import least_short, shortage
from webhook.views.words import natural

Trial = Callable[[PodInfo], PodInfo]

_HOUR = 3600 * 10**6
_MAX_TAINTS = 8
_SINGULAR = {"are": "is", "have": "has", "do": "does", "lack": "lacks"}


class Misses:
    def __init__(self, obstacles: Obstacles, pod: PodInfo) -> None:
        """`pod` is among those that have to be placed together."""
        self._obstacles, self._pod = obstacles, pod
        self._cache, self._pods, self._placed = obstacles.cache, obstacles.pods, obstacles.placed
        self._view, self._fitting = obstacles.view, obstacles.problem
        self._unmountable = unmountable(obstacles.snapshot, pod)
        levels = (other.spec.intent.group_within for other in (pod, *self._pods))
        self._group_level = next(filter(None, levels), None)
        self._alike = sum(other.spec.signature == pod.spec.signature for other in self._pods)

    def fits(self, change: Trial = lambda pod: pod, pods: Sequence[PodInfo] | None = None) -> str | None:
        """The node that the first pod would get."""
        changed = [change(pod) for pod in pods or self._pods]
        fitting = self._obstacles.problem_of(changed, [(change(pod), node) for pod, node in self._placed])
        nodes = fitting.place(changed, self._view)
        return nodes.get(self._pod.uid, nodes[changed[0].uid]) if nodes else None

    def fits_afresh(self) -> str | None:
        """The node that the pod would get if the job's other pods released theirs."""
        leaving = [pod for pod, _ in self._placed]
        pods = [*self._pods, *(replace(pod, node="") for pod in leaving)]
        nodes = self._obstacles.problem_of(pods, ()).place(pods, self._view.without(leaving))
        return nodes.get(self._pod.uid) if nodes else None

    def tally(self) -> list[tuple[int, str]]:
        """The nodes, counted by the first thing that rules them out."""
        causes = Counter(map(self._cause, self._cache.nodes)).most_common()
        return [(count, cause if count > 1 else _singular(cause)) for cause, count in causes]

    def nearest(self) -> str | None:
        allowed = self._fitting.allowed[self._pod.spec.signature]
        if not allowed:
            return self._nearest_outside()
        level, slots = self._pod.spec.intent.within, self._fitting.slots(self._pod.spec.signature, self._view)
        if slots and (text := self._nearest_for_group(slots)):
            return text
        if level and slots:
            domains, capacity = self._cache.topology.domains(level), Counter[tuple[str, ...]]()
            for node, count in sorted(slots.items()):
                capacity[domains[node]] += count
            domain, holds = capacity.most_common(1)[0]
            full = [node for node in allowed if domains[node] == domain and node not in slots]
            text = (
                f"The {level} {domain[-1]} has capacity for {holds} of the {counted(self._alike, 'pod')} like this one."
            )
            return f"{text} {self._shortest(full)}" if full and holds < self._alike else text
        full = [node for node in allowed if node not in slots]
        return self._shortest(full) if full else None

    def with_capacity(self) -> list[str]:
        """The nodes that could take the pod, but for its bounds."""
        nodes = (node for node in self._fitting.admitting(self._pod) if self._cache.is_up(node))
        return [node for node in nodes if not self._lack(node) and self._view.is_clear(self._pod, node)]

    def down(self) -> list[str]:
        """The nodes that are down, and whose labels, place and size would suit the pod."""
        cache, pod = self._cache, self._pod
        reach, found = cache.reach(pod), []
        for node in sorted(cache.down - self._unmountable.keys(), key=natural):
            leaving = (other.request for other in cache.usage.bound(node) if other.terminating)
            is_full = shortage(pod.request, resources.total([cache.usage.free(node), *leaving]))
            is_near = reach is None or node in reach
            if is_near and not is_full and not selection.why_not(pod.spec.node_rules, cache.nodes[node]):
                found.append(node)
        return found

    def changes(self) -> list[Change]:
        return [
            *map(Change, self._wider_domain(keys.WITHIN, self._pod.spec.intent.within, "the job")),
            *map(Change, self._wider_domain(keys.GROUP_WITHIN, self._group_level, "each group")),
            *(Change(text, is_edit=False) for text in self._known_delays()),
            *map(Change, self.longer_delay()),
            *self._other_nodes(),
            *map(Change, self._less()),
            *map(Change, self._fewer()),
        ]

    def _cause(self, node: str) -> str:
        cache, pod = self._cache, self._pod
        if node in cache.down:
            return "are down"
        if cause := why_not_admitted(pod.spec.node_rules, cache.nodes[node]):
            return cause
        if claim := self._unmountable.get(node):
            return f"cannot mount the volume of claim {claim}"
        for bound in pod.spec.intent.anchored:
            if not cache.anchors.nodes(bound, pod):
                return f"have no pod of {bound.anchor} to be near"
            delay = cache.nearest(bound, pod).get(node)
            if delay is None or delay > bound.limit:
                return f"have no known delay to {bound.anchor}" if delay is None else f"are not within {bound}"
        group = self._fitting.task_groups.of(pod)
        for level in (pod.spec.intent.within, group.level if group else None):
            if level and node not in cache.topology.domains(level):
                return f"have no {level} label"
        pinned = self._fitting.task_groups.pinned_domain(pod)
        if group and pinned not in (None, cache.topology.domains(group.level)[node]):
            return f"are outside its group's {group.level}"
        if node not in self._fitting.allowed[pod.spec.signature]:
            return "are outside the part of the network that it must keep to"
        if short := self._lack(node):
            return f"lack {' and '.join(sorted(short))}"
        return "have capacity for this pod" if self._view.is_clear(pod, node) else "have a pod that it cannot be beside"

    def _nearest_for_group(self, slots: Mapping[str, int]) -> str | None:
        """The pod's own domain, or else the one that is nearest to taking one more group."""
        groups, signature = self._fitting.task_groups, self._pod.spec.signature
        group, needs = groups.of(self._pod), groups.needs(by_rules(self._pods)[signature.rules])
        if group is None or needs is None:
            return None
        domains = self._cache.topology.domains(group.level)
        capacity, domain = slots_by_domain(slots, domains), groups.pinned_domain(self._pod)
        if not needs.missing(capacity):
            return None
        allowed = self._fitting.allowed[signature]
        if domain is None:
            size = max(needs.sizes)
            spare = {domains[node]: max(0, capacity[domains[node]] - needs.pinned[domains[node]]) for node in allowed}
            domain = min(spare, key=lambda each: (-(spare[each] % size), each))
            short = f"is {counted(size - spare[domain] % size, 'pod')} short of"
            text = (
                f"The {group.level} {domain[-1]} {short} {'another' if spare[domain] >= size else 'a'} group of {size}."
            )
        elif domain:
            needed = counted(needs.pinned[domain], "pod")
            text = (
                f"Its group's {group.level}, {domain[-1]}, has capacity for {capacity[domain]} of the {needed} to come."
            )
        else:
            return None
        full = [node for node in allowed if domains[node] == domain and node not in slots]
        return f"{text} {self._shortest(full)}" if full else text

    def _lack(self, node: str) -> dict[str, int]:
        return shortage(self._pod.request, self._view.free(node))

    def _shortest(self, nodes: Sequence[str]) -> str:
        request = self._pod.request
        node = least_short(request, nodes, self._view.free)
        short = self._lack(node)
        if not short:
            return f"Node {node} has capacity, but also a pod that this one cannot be beside."
        name = max(short, key=lambda name: short[name] / request[name])
        free = written(name, max(0, self._view.free(node).get(name, 0)))
        text = f"Node {node} has {name} {free} free of the {written(name, request[name])} needed"
        snapshot = self._obstacles.snapshot
        users = [
            (other.request[name], f"{_title(holder_of(snapshot, other), other)} takes")
            for other in self._cache.usage.bound(node)
            if other.request.get(name)
        ]
        holds = self._obstacles.held.get(node, ())
        users += [
            (hold.request[name], f"the capacity held for {hold.holder} takes") for hold in holds if name in hold.request
        ]
        if not users:
            return text + "."
        units, who = max(users)
        return f"{text}; {who} {written(name, units)}."

    def _nearest_outside(self) -> str | None:
        pod, misses = self._pod, []
        for node in self._fitting.admitting(pod):
            delays = [(self._cache.nearest(b, pod).get(node), b) for b in pod.spec.intent.anchored]
            known = [(delay - bound.limit, delay, bound) for delay, bound in delays if delay is not None]
            if known and len(known) == len(delays) and max(known)[0] > 0:
                misses.append((*max(known), node))
        if not misses:
            return None
        excess, delay, bound, node = min(misses)
        return f"Node {node} is {milliseconds(delay)} from {bound.anchor}, {milliseconds(excess)} over the bound."

    def _wider_domain(self, key: str, level: str | None, what: str) -> Iterator[str]:
        if level is None:
            return
        if (meant := meant_level(level)) and self.fits(_asking(key, meant)):
            yield f"Set {key} to {meant}: {what} fits in one {meant} now."
            return
        for wider in reversed(NAMED_LEVELS[: NAMED_LEVELS.index(level)] if level in NAMED_LEVELS else ()):
            if self.fits(_asking(key, wider)):
                yield f"Set {key} to {wider}: {what} fits in one {wider} now."
                return
        if self.fits(_asking(key, None)):
            has_size = key == keys.GROUP_WITHIN and any(pod.spec.intent.group_size for pod in self._pods)
            removed = f"{key} and {keys.GROUP_SIZE}" if has_size else key
            yield f"Remove {removed}: the job fits now, and is still packed as tightly as it can be."

    def _known_delays(self) -> Iterator[str]:
        """No bound is long enough where the delay is unknown."""
        for bound in self._pod.spec.intent.bounds:
            if bound.kind == bounds.PEERS and not self.fits(_with_limit(bound, _HOUR)) and self.fits(_without(bound)):
                yield (
                    "Make the delays between the nodes with capacity known: run the agent on them, or declare them "
                    "in a table. An unknown delay is never within a bound."
                )

    def longer_delay(self) -> Iterator[str]:
        for bound in self._pod.spec.intent.bounds:

            def works(limit: int, bound: Bound = bound) -> str | None:
                return self.fits(_with_limit(bound, limit))

            if works(_HOUR):
                limit = _least(bound.limit, _HOUR, works)
                value = milliseconds(limit).replace(" ", "")
                by_label = bound.kind == bounds.BY_NAME
                what = f"the label {keys.EDGE_DELAY_PREFIX}{bound.name}" if by_label else keys.MAX_DELAY
                to = value.removesuffix("ms") if by_label else f"{bound.anchor}={value}"
                yield f"Raise {what} to {to}: the pod then fits on node {works(limit)}."

    def _other_nodes(self) -> Iterator[Change]:
        rules, nodes = self._pod.spec.node_rules, self._cache.nodes.values()
        if (rules.selector or rules.affinity) and (node := self.fits(_with_rules(selector=(), affinity=None))):
            yield Change(f"Loosen its node selector or affinity: without them it fits on node {node}.")
        barring = Counter(node.taints for node in nodes if not node.down and taints.why_not(rules, node))
        for found, _ in barring.most_common(_MAX_TAINTS):
            more = tuple(Toleration(taint.key, "Exists") for taint in found)
            if node := self.fits(_with_rules(tolerations=rules.tolerations + more)):
                listed = " and ".join(f"{taint.key}:{taint.effect}" for taint in found)
                is_cordon = any(each.cordoned and each.taints == found for each in nodes)
                fix = "Uncordon nodes" if is_cordon else f"Tolerate {listed}"
                yield Change(f"{fix}: the pod then fits on node {node}.", is_edit=not is_cordon)
                return

    def _less(self) -> Iterator[str]:
        shape = self._pod.spec.signature
        for name, units in self._pod.request.items():
            step = 2**20 if name in ("memory", "ephemeral-storage") else 1

            def works(cut: int, name: str = name, left: int = units // step, step: int = step) -> str | None:
                less = {**self._pod.request, name: (left - cut) * step}
                return self.fits(lambda pod: replace(pod, request=less) if pod.spec.signature == shape else pod)

            if units // step > 1 and works(units // step - 1):
                amount = (units // step - _least(-1, units // step - 1, works)) * step
                yield f"Request at most {described({name: amount})} for each such pod, not {written(name, units)}."

    def _fewer(self) -> Iterator[str]:
        """Where groups have a size, by whole groups, as any other size would be refused."""
        total, step = len(self._pods), self._pods[-1].spec.intent.group_size or 1
        cuts = (total - 1) // step
        if cuts and self.fits(pods=self._pods[: total - cuts * step]):
            most = total - step * _least(0, cuts, lambda cut: self.fits(pods=self._pods[: total - cut * step]))
            if self._pod.job and self._pod.job.kind == LEADER_WORKER_SET:  # its groups cannot start in part
                yield f"Lower the {LEADER_WORKER_SET}'s size by {total - most}."
                return
            yield (
                f"Run {counted(total - most, 'task')} fewer, or let {most} of the {total} start now with "
                f'{keys.ALL_OR_NOTHING}: "false".'
            )


def _title(holder: str, pod: PodInfo) -> str:
    return f"{holder} (pod {pod.name})" if pod.job or pod.owner.kind != POD else holder


def _singular(cause: str) -> str:
    if cause.startswith("cannot "):  # the rest is a claim's name
        return cause
    return " ".join(_SINGULAR.get(word, word) for word in cause.split())


def _least(fails: int, works_at: int, works: Callable[[int], object]) -> int:
    while works_at - fails > 1:
        middle = (fails + works_at) // 2
        fails, works_at = (fails, middle) if works(middle) else (middle, works_at)
    return works_at


def _with_intent(pod: PodInfo, intent: Intent) -> PodInfo:
    return replace(pod, scheduling=replace(pod.spec, intent=intent))


def _asking(key: str, level: str | None) -> Trial:
    def change(pod: PodInfo) -> PodInfo:
        intent = pod.spec.intent
        if key == keys.WITHIN and intent.within:
            return _with_intent(pod, dataclasses.replace(intent, within=level))
        if key == keys.GROUP_WITHIN and intent.group_within:
            return _with_intent(pod, dataclasses.replace(intent, group_within=level))
        return pod

    return change


def _with_limit(bound: Bound, limit: int) -> Trial:
    def change(pod: PodInfo) -> PodInfo:
        raised = tuple(other._replace(limit=limit) if other == bound else other for other in pod.spec.intent.bounds)
        return _with_intent(pod, dataclasses.replace(pod.spec.intent, bounds=raised))

    return change


def _without(bound: Bound) -> Trial:
    def change(pod: PodInfo) -> PodInfo:
        kept = tuple(other for other in pod.spec.intent.bounds if other != bound)
        return _with_intent(pod, dataclasses.replace(pod.spec.intent, bounds=kept))

    return change


def _with_rules(**rules: object) -> Trial:
    def change(pod: PodInfo) -> PodInfo:
        changed: NodeRules = replace(pod.spec.node_rules, **rules)
        return replace(pod, scheduling=replace(pod.spec, node_rules=changed))

    return change
