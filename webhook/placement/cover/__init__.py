"""Where shared backup room goes: a second node for each pod, such that any one node may fail."""

from webhook.placement.cover.chains import restartable
from webhook.placement.cover.narrowing import narrowed
from webhook.placement.cover.needs import Companion, Need, backup_room, over_cap
from webhook.placement.cover.solver import assign

__all__ = ["Companion", "Need", "assign", "backup_room", "narrowed", "over_cap", "restartable"]
