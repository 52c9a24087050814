"""The delays between nodes at this moment. A change forgets only the answers that rest on the pairs that changed."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import NamedTuple

from webhook.model.delay_table import DelayTable
from webhook.model.measurements import STALE_SECONDS, Pair, Report, pair_of
from webhook.placement.delays import Delays, discard, labelled_pairs
from webhook.placement.distances import Distances
from webhook.placement.nodes import NodeInfo
from webhook.placement.topology import Topology
from webhook.scheduling.clock import Deadlines

_MAX_SETS = 512
_MAX_SIZE = 200_000  # of all the sets together, in rankings of about 300 bytes


class DelayChange(NamedTuple):
    node: str
    pairs: Mapping[str, tuple[int | None, int | None]] | None  # by other node, before and after. None: any may have

    def crosses(self, limit: int, ends: Set[str] | None = None, starts: Set[str] | None = None) -> bool:
        """Whether a delay from `starts` to `ends` has passed the limit, or become known or unknown. None is any."""
        is_start, is_end = (nodes is None or self.node in nodes for nodes in (starts, ends))
        if self.pairs is None:
            return is_start or is_end
        for other, (old, new) in self.pairs.items():
            if old is not None and new is not None and (old <= limit) == (new <= limit):
                continue
            if (is_start and (ends is None or other in ends)) or (is_end and (starts is None or other in starts)):
                return True
        return False


class DelayIndex(Delays):
    def __init__(self, topology: Topology, declared: DelayTable, is_up: Callable[[str], bool]) -> None:
        self.reports: dict[str, Report] = {}
        self.measured: dict[str, dict[str, int | None]] = {}  # the readings that count
        super().__init__(topology, self.measured, {}, declared)
        self.is_in_use: Callable[[Pair], bool] = lambda _: False  # whether a pod or its backup room rests on the pair
        self._is_up = is_up
        self._held: dict[str, dict[str, float]] = {}  # by node and peer: when a reading that was dropped was last live
        self._stale_at: Deadlines[str] = Deadlines()  # it has exactly the fresh reports
        self._labels: dict[str, DelayTable] = {}  # by the labelled node
        self._sets: dict[tuple[frozenset[str], bool], Distances] = {}  # the most recently used is last

    def nearest(self, nodes: frozenset[str]) -> Distances:
        return self._distances(nodes, is_farthest=False)

    def farthest(self, nodes: frozenset[str]) -> Distances:
        return self._distances(nodes, is_farthest=True)

    def set_node(self, name: str, node: NodeInfo | None, *, is_deleted: bool) -> DelayChange | None:
        """Follows the topology. A deleted node keeps its place and its labels until it is given as None."""
        old, labels = self._labels.pop(name, {}), labelled_pairs([node] if node else [])
        if labels:
            self._labels[name] = labels
        is_moved = self.place_node(name, is_present=not is_deleted)
        if not is_moved and labels == old and node:
            return None
        for pair in old.keys() | labels.keys():
            ends = [end for end in pair if pair in self._labels.get(end, ())]
            counted = [end for end in ends if end in self.nodes] or ends
            self._labelled.pop(pair, None)
            if counted:
                self._labelled[pair] = max(self._labels[end][pair] for end in counted)
            self._link(*pair)
        self._sets = {key: distances for key, distances in self._sets.items() if name not in distances.nodes}
        for distances in self._sets.values():
            distances.forget([name])
        return DelayChange(name, None)

    def set_report(self, node: str, report: Report | None, now: float, wall_time: float) -> DelayChange | None:
        old, was_fresh, held = self.reports.pop(node, None), node in self._stale_at, self._held.pop(node, {})
        self._stale_at.discard(node)
        if report:
            if old and was_fresh and not report.is_stale(wall_time):
                report = self._holding(old, report, held)
            self.reports[node] = report
            if not report.is_stale(wall_time):
                self._stale_at.set(node, now + report.measured_at + STALE_SECONDS - wall_time)
        before, after = old.peers if old else {}, report.peers if report else {}
        peers = before.keys() | after.keys()
        if was_fresh and node in self._stale_at:
            peers = {peer for peer in peers if before.get(peer) != after.get(peer)}
        return self._recount(node, peers)

    def is_held(self, node: str, peer: str) -> bool:
        """Whether the reading counts only because the pair is in use: the node's agent has stopped probing it."""
        return peer in self._held.get(node, ())

    def is_cut(self, node: str, peer: str) -> bool:
        """Whether the link is dead. An agent that has died is silent too, so both must be known to run."""
        if not self._is_silent(node, peer):
            return False
        heard = (self.measured.get(other, {}).get(peer) for other in self.partners[peer])
        return self._is_silent(peer, node) or any(delay is not None for delay in heard)

    def came_or_went(self, node: str) -> DelayChange | None:
        """The node has come up or gone down, which changes which readings count."""
        return self._recount(node, list(self.partners.get(node, ())))

    def expire(self, now: float, wall_time: float) -> list[DelayChange]:
        changes = (self.set_report(node, self.reports[node], now, wall_time) for node in self._stale_at.pop_due(now))
        return [change for change in changes if change]

    def _is_silent(self, node: str, peer: str) -> bool:
        return self.measured.get(node, {}).get(peer, 0) is None

    def _holding(self, old: Report, new: Report, held: Mapping[str, float]) -> Report:
        """An anchor's turn may end before its pairs are assigned. A pair in use keeps its reading until it is stale."""
        kept = {}
        for peer, reading in old.peers.items():
            if not reading.live or (peer in new.peers and new.peers[peer].state != "remembered"):
                continue
            last_live = held.get(peer, old.measured_at)
            if new.measured_at - last_live < STALE_SECONDS and self.is_in_use(pair_of(new.node, peer)):
                self._held.setdefault(new.node, {})[peer] = last_live
                kept[peer] = reading
        return new._replace(peers={**new.peers, **kept}) if kept else new

    def _recount(self, node: str, others: Iterable[str]) -> DelayChange | None:
        pairs = {}
        for other in others:
            old = self.between(node, other)
            self._count(node, other)
            self._count(other, node)
            self._link(node, other)
            if (new := self.between(node, other)) != old:
                pairs[other] = old, new
        if not pairs:
            return None
        for distances in self._sets.values():
            if node in distances.nodes:
                distances.forget(pairs)
            if not pairs.keys().isdisjoint(distances.nodes):
                distances.forget([node])
        return DelayChange(node, pairs)

    def _count(self, node: str, peer: str) -> None:
        reading = self.reports[node].peers.get(peer) if node in self.reports else None
        if reading is None:
            counts, delay = False, None
        elif self._is_up(node) and self._is_up(peer):
            counts = node in self._stale_at and reading.state != "remembered"
            delay = reading.microseconds if reading.live else None
        else:  # an anchor stands for a place, so one that is down keeps its last good delays
            counts, delay = reading.microseconds is not None, reading.microseconds
        if counts:
            self.measured.setdefault(node, {})[peer] = delay
        elif peer in self.measured.get(node, ()):
            del self.measured[node][peer]
            if not self.measured[node]:
                del self.measured[node]

    def _link(self, one: str, other: str) -> None:
        ways = (one, other), (other, one)
        is_linked = any((a, b) in self._labelled or (a in self.reports and b in self.reports[a].peers) for a, b in ways)
        for a, b in ways:
            if is_linked:
                self.partners.setdefault(a, set()).add(b)
            else:
                discard(self.partners, a, b)

    def _distances(self, nodes: frozenset[str], *, is_farthest: bool) -> Distances:
        found = self._sets.pop((nodes, is_farthest), None)
        if found is None:
            found = Distances(self, nodes, is_farthest=is_farthest)
            if len(nodes) > 1:
                if sum(each.size for each in self._sets.values()) > _MAX_SIZE:
                    self._sets.clear()
                for known in reversed(self._sets.values()):
                    if found.learn_from(known):
                        break
            if len(self._sets) >= _MAX_SETS:
                del self._sets[next(iter(self._sets))]
        self._sets[nodes, is_farthest] = found
        return found
