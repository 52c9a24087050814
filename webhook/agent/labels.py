"""Which of a node's labels the agent may set, change and remove."""

from typing import NamedTuple

import msgspec

from webhook.model import keys, names
from webhook.model.meta import Json, Meta
from webhook.model.refusal import quoted

Labels = dict[str, str]

# A node annotation: the labels that the agent set, as JSON. The values show when someone else has changed one.
OWNED = keys.PREFIX + "agent-labels"

BLOCK, RACK, MACHINE = "topology.gke.io/cluster", "topology.gke.io/rack", "topology.gke.io/host"
SHORT_NAMES = {
    "region": "topology.kubernetes.io/region",
    "zone": "topology.kubernetes.io/zone",
    "block": BLOCK,
    "rack": RACK,
    "machine": MACHINE,
}


class SourceError(Exception):
    """The node's place cannot be told just now, so its labels stay as they are."""


class Change(NamedTuple):
    patch: Json | None  # a merge patch for the node
    overruled: Labels  # what someone else has set in place of a wanted value


def checked_value(name: str, value: str) -> str:
    if not names.is_label_value(value):
        rule = "1 to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
        raise SourceError(f"{name} is {quoted(value)}, but a label's value is {rule}")
    return value


def change(node: Meta, wanted: Labels) -> Change:
    recorded = _recorded(node)
    ours = {key: value for key, value in recorded.items() if node.labels.get(key) == value}
    owned = {key: value for key, value in wanted.items() if key in ours or key not in node.labels}
    overruled = {key: node.labels[key] for key in wanted.keys() - owned.keys() if node.labels[key] != wanted[key]}
    if owned == ours == recorded:
        return Change(None, overruled)
    metadata = {
        "resourceVersion": node.resource_version,  # fails if someone has set one of the labels since we looked
        "labels": dict.fromkeys(ours) | owned,
        "annotations": {OWNED: msgspec.json.encode(owned, order="sorted").decode() if owned else None},
    }
    return Change({"metadata": metadata}, overruled)


def _recorded(node: Meta) -> Labels:
    try:
        return msgspec.json.decode(node.annotations.get(OWNED, "{}"), type=Labels)
    except msgspec.DecodeError:
        return {}
