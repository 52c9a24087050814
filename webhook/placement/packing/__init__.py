"""Choose hosts for a whole job, as close together as the network allows.

Start at `planner.py`, whose `pack` states the objective. It calls `identical.py`, which is exact, `differing.py`, which
is a bounded search, or `groups/`. `affinity.py` wraps `pack`, and `following.py` wraps that. `shortlist.py` narrows
the input on a large cluster.
"""

from webhook.placement.packing.affinity import pack_with_affinity
from webhook.placement.packing.following import pack_with_followers
from webhook.placement.packing.inputs import Demand, Follows, Groups, Host, Together, slots
from webhook.placement.packing.planner import pack
from webhook.placement.packing.shortlist import Shortlist

__all__ = [
    "Demand",
    "Follows",
    "Groups",
    "Host",
    "Shortlist",
    "Together",
    "pack",
    "pack_with_affinity",
    "pack_with_followers",
    "slots",
]
