"""What `explain` says about a pod, or about a job that has none."""

from datetime import datetime

import msgspec

from webhook.views.anchors import AnchorPod
from webhook.views.distances import Distance
from webhook.views.obstacles import Holder
from webhook.views.view import View


class EventRow(View, frozen=True):
    time: datetime | None
    type: str
    reason: str
    message: str


class NodeCount(View, frozen=True):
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
    kind: str = "Pod"  # or Job, if there is no pod to explain
    state: str = "Waiting"
    reason: str | None = None  # a fixed word
    why: str = ""
    node: str | None = None
    domains: dict[str, str] = {}
    spans: dict[str, int] = {}  # how many domains of each level its job uses
    delays: list[Distance] = []
    anchors: list[AnchorPod] = []
    within_bounds: str | None = None  # the reason of that condition
    within_bounds_reason: str | None = None  # and its message
    backup: str | None = None
    backed_up: bool = False
    replacement: str | None = None  # whether and when, for a pod on a node that is down
    replacement_at: datetime | None = None
    tf_config: str | None = None
    nodes: list[NodeCount] = []
    nearest_miss: str | None = None
    holders: list[Holder] = []
    volumes: list[str] = []  # a sentence for each claim that limits where it can run
    run: str | None = None
    job_state: str | None = None
    job_reason: str | None = None
    warnings: list[str] = []
    gives_back_at: datetime | None = None
    changes: list[str] = []
    how: str | None = None  # to make those of the changes that cannot be made in place
    events: list[EventRow] = []
