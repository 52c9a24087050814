"""Choose hosts for a whole job, as close together as the network allows. `pack` states the objective."""

from webhook.placement.packing.affinity import pack_with_affinity
from webhook.placement.packing.inputs import Demand, Groups, Host, Together, slots
from webhook.placement.packing.planner import pack
from webhook.placement.packing.shortlist import Shortlist

__all__ = ["Demand", "Groups", "Host", "Shortlist", "Together", "pack", "pack_with_affinity", "slots"]
