"""Where shared backup room goes: a second node for each pod, such that any one node may fail."""

from webhook.placement.cover.needs import Need, backup_room, over_cap
from webhook.placement.cover.solver import assign

__all__ = ["Need", "assign", "backup_room", "over_cap"]
