"""Pack a job in which each group of pods keeps to one domain of a rule."""

from collections.abc import Sequence, Set
from functools import partial

from webhook.placement.packing.differing import pack_differing
from webhook.placement.packing.groups.differing import place_in_turn
from webhook.placement.packing.groups.identical import pack_identical_groups
from webhook.placement.packing.groups.parts import Parts
from webhook.placement.packing.identical import pack_identical
from webhook.placement.packing.inputs import Demand, Host, Path
from webhook.placement.packing.job import Placement


def pack_groups(
    hosts: Sequence[Host],
    demands: Sequence[Demand],
    merged: Sequence[Demand],
    origins: Sequence[Sequence[int]],
    occupied: Set[Path],
) -> list[list[str]] | None:
    """Hosts come in tree order. `origins` has, for each merged demand, the indexes of those that it stands for."""
    parts = Parts(hosts, demands, merged, origins)
    placement = _placement(hosts, parts, occupied)
    return None if placement is None else parts.dealt(placement)


def _placement(hosts: Sequence[Host], parts: Parts, occupied: Set[Path]) -> Placement | None:
    pieces, free = parts.pieces, [part for part in parts.parts if part.rule]
    if len(pieces) > 1 and free:
        return pack_differing(hosts, pieces, occupied, partial(place_in_turn, parts.parts))
    if len(pieces) != 1:
        return pack_differing(hosts, pieces, occupied) if pieces else []
    alone = bool(pieces[0].avoids)
    if free:
        pods = pack_identical_groups(hosts, pieces[0], alone, occupied, free[0].rule, free[0].groups)
    else:
        pods = pack_identical(hosts, pieces[0], alone, occupied)
    return None if pods is None else [pods]
