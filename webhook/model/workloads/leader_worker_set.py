"""A LeaderWorkerSet, each of whose groups is a job."""

from webhook.model import names
from webhook.model.meta import Meta

PREFIX = "leaderworkerset.sigs.k8s.io/"


def index_in_group(meta: Meta) -> int | None:
    """0 for a leader, and None for a pod of anything else. A worker's label may not be there yet, but its name is."""
    if PREFIX + "name" not in meta.labels:
        return None
    if meta.labels.get(PREFIX + "worker-index") == "0":
        return 0
    return names.whole_number(meta.name.rpartition("-")[2])
