"""The devices that ResourceSlices offer on each node, and which of them match each selection that is tracked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from webhook.placement.devices.objects import DeviceId, DeviceInfo, Selection, SliceInfo
from webhook.placement.devices.selectors import Selector

UNREADABLE = "device selectors"
SHAREABLE = "devices that several claims can share"
NOT_LOCAL = "devices that several nodes can use"
PARTITIONS = "partitionable devices"

_Pool = tuple[str, str]


@dataclass
class _Matches:
    selector: Selector | None
    by_node: dict[str, list[DeviceInfo]] = field(default_factory=dict)
    doubts: dict[str, set[str]] = field(default_factory=dict)  # each cause, with the nodes that give it


class DeviceSupply:
    def __init__(self) -> None:
        self._slices: dict[_Pool, dict[str, SliceInfo]] = {}
        self._on_node: dict[str, dict[_Pool, list[DeviceInfo]]] = {}
        self._matches: dict[Selection, _Matches] = {}

    @property
    def tracked(self) -> Collection[Selection]:
        return self._matches.keys()

    def matching(self, selection: Selection) -> Mapping[str, Sequence[DeviceInfo]]:
        """By node. Devices that several nodes can use are under the empty name."""
        return self._matches[selection].by_node

    def doubts(self, selection: Selection) -> frozenset[str]:
        """Why a count of its devices may not be the number that can be allocated."""
        return frozenset(self._matches[selection].doubts)

    def matches_all(self, selection: Selection, node: str) -> bool:
        """Whether any device of its class on the node will do. That includes a node whose driver shows none."""
        of_class = self.matching(Selection(selection.device_class)).get(node, ())
        return not selection.takes_all and len(self.matching(selection).get(node, ())) == len(of_class)

    def usable(self, node: str) -> set[DeviceId]:
        pools = (*self._on_node.get(node, {}).values(), *self._on_node.get("", {}).values())
        return {device.id for devices in pools for device in devices if not device.is_tainted}

    def set_slice(self, changed: SliceInfo, *, is_present: bool) -> set[str]:
        """Returns the nodes whose devices may have changed."""
        pool, slices = changed.pool, self._slices.pop(changed.pool, {})
        nodes = {device.node for device in _usable(slices.values())}
        for node in nodes:
            del self._on_node[node][pool]
        slices.pop(changed.name, None)
        if is_present:
            slices[changed.name] = changed
        if slices:
            self._slices[pool] = slices
        for device in _usable(slices.values()):
            self._on_node.setdefault(device.node, {}).setdefault(pool, []).append(device)
            nodes.add(device.node)
        for node in nodes:
            for selection in sorted(self._matches, key=lambda selection: not selection.is_plain):
                self._match(selection, node)
            if not self._on_node[node]:
                del self._on_node[node]
        return nodes

    def track(self, selection: Selection, expressions: Sequence[str]) -> None:
        """A class's plain selection must be tracked first: other selectors see only the devices of their class."""
        self._matches[selection] = _Matches(Selector(*expressions) if expressions else None)
        for node in self._on_node:
            self._match(selection, node)

    def untrack(self, selection: Selection) -> None:
        del self._matches[selection]

    def _match(self, selection: Selection, node: str) -> None:
        matches, doubts = self._matches[selection], set()
        if selection.is_plain:
            devices = [device for of_pool in self._on_node[node].values() for device in of_pool]
        else:
            devices = list(self.matching(Selection(selection.device_class)).get(node, ()))
        if selector := matches.selector:
            answers = [selector.matches(device) for device in devices]
            if None in answers:
                doubts.add(UNREADABLE)
            # A device that cannot be judged counts, so that no pod waits for ever. kube-scheduler has the last word.
            devices = [device for device, answer in zip(devices, answers, strict=True) if answer is not False]
        if devices and not node:
            doubts.add(NOT_LOCAL)
        if any(device.is_shareable for device in devices):
            doubts.add(SHAREABLE)
        if any(device.is_partition for device in devices):
            doubts.add(PARTITIONS)

        matches.by_node.pop(node, None)
        if devices:
            matches.by_node[node] = devices
        for doubt in doubts:
            matches.doubts.setdefault(doubt, set()).add(node)
        for doubt in matches.doubts.keys() - doubts:
            matches.doubts[doubt].discard(node)
            if not matches.doubts[doubt]:
                del matches.doubts[doubt]


def _usable(slices: Collection[SliceInfo]) -> list[DeviceInfo]:
    """The devices of a pool's newest generation, once all its slices are there."""
    newest = max((each.generation for each in slices), default=0)
    current = [each for each in slices if each.generation == newest]
    if any(len(current) < each.slice_count for each in current):
        return []
    return [device for each in current for device in each.devices]
