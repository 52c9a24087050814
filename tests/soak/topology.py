"""The soak's nodes: two blocks of four racks of seven GPU nodes, and eight edge nodes in a line, 4 ms apart."""

from sandbox.nodes import node
from tests.builders import BLOCK, RACK

_BLOCK_OF = {f"r{number}": f"b{number // 4}" for number in range(8)}
EDGE_TAINT = {"key": "edge", "effect": "NoSchedule"}

EDGE = [f"edge-{number}" for number in range(8)]
CLOUD = {f"{rack}-{slot}": rack for rack in _BLOCK_OF for slot in range(7)}
NODES = {name: node(name, cpu="4", memory="8Gi", taints=[EDGE_TAINT]) for name in EDGE} | {
    name: node(name, {BLOCK: _BLOCK_OF[rack], RACK: rack, "kubernetes.io/role": "cloud"}, gpus=4)
    for name, rack in CLOUD.items()
}


def domain(name, level):
    """None for an edge node, which is in no rack and no block."""
    return NODES[name]["metadata"]["labels"].get({"rack": RACK, "block": BLOCK}[level])


def delay(one, other):
    """The round trip between two nodes, in ms."""
    if one == other:
        return 0.0
    return _between_places(CLOUD.get(one, one), CLOUD.get(other, other))


def delay_table():
    places = [*EDGE, *_BLOCK_OF]
    rows = [["", *places]]
    for one in places:
        rows.append([one, *(str(_between_places(one, other)) for other in places)])
    return "\n".join(map(",".join, rows))


def _between_places(one, other):
    """A place is an edge node or a rack."""
    if one in EDGE and other in EDGE:
        return 4.0 * abs(EDGE.index(one) - EDGE.index(other))
    if one in EDGE or other in EDGE:
        return 60.0
    if one == other:
        return 0.1
    if _BLOCK_OF[one] == _BLOCK_OF[other]:
        return 0.5
    return 2.0
