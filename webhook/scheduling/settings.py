"""What an admin chooses about placement."""

from dataclasses import dataclass, field

from webhook.model.delay_table import DelayTable
from webhook.model.resources import Resources


@dataclass(frozen=True)
class Settings:
    namespace: str = ""  # where guards and placeholders live
    levels: tuple[str, ...] = ()
    delays: DelayTable = field(default_factory=dict)
    give_back_after: float = 300
    cloud_only: bool = False
    backup_cap: Resources = field(default_factory=dict)
    moves: bool = False
    no_preemption: bool = False  # no pod is evicted for one of higher priority
    dedicated: bool = False  # our scheduler has no other profile, so no guard can hide a node from it
    device_policy: bool = False  # an admission policy keeps other schedulers off the devices that a guard lists
    lookahead_nodes: int = 500  # from this many nodes, it pays to nominate pods before kube-scheduler reaches them
