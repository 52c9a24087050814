"""Choose hosts for a whole job, as close together as the network allows. `pack` states the objective."""

from webhook.placement.packing.inputs import Demand, Host, slots
from webhook.placement.packing.planner import pack

__all__ = ["Demand", "Host", "pack", "slots"]
