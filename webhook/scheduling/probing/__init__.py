"""Which pairs of nodes the agents measure.

While the anchors fit in the ProbeSet, every agent probes them all. Beyond that they take turns in it, which shows the
nodes that are near each. Those pairs, and the ones that pods rest on, are then assigned to the agents at their ends.
"""

from webhook.scheduling.probing.needs import Probing

__all__ = ["Probing"]
