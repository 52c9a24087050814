"""What `explain` says about a pod."""

from datetime import datetime

import msgspec

from webhook.views.distances import Distance


class EventRow(msgspec.Struct):
    time: datetime | None
    type: str
    reason: str
    message: str


class NodeCount(msgspec.Struct):
    count: int
    that: str


class Explanation(msgspec.Struct, rename="camel"):
    namespace: str
    name: str
    owner: str | None
    job: str | None
    task: str | None
    scheduler: str
    request: dict[str, str]
    state: str = "Waiting"
    reason: str | None = None  # a fixed word
    why: str = ""
    node: str | None = None
    domains: dict[str, str] = {}
    spans: dict[str, int] = {}  # how many domains of each level its job uses
    delays: list[Distance] = []
    backup: str | None = None
    tf_config: str | None = None
    nodes: list[NodeCount] = []
    nearest_miss: str | None = None
    changes: list[str] = []
    events: list[EventRow] = []
