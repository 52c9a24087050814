"""What the extender stores on a pod and reads back: a condition, with the node that it concerns in an annotation."""

import re
from typing import NamedTuple

from webhook.model import keys
from webhook.model.meta import Condition
from webhook.model.pods import Pod

ANNOTATION_OF = {
    keys.PLACEMENT_CONDITION: keys.PLANNED_NODE,
    keys.BACKUP_CONDITION: keys.BACKUP_NODE,
    keys.REPLACEMENT_CONDITION: keys.REPLACEMENT_NODE,
}

BACKUP_UNAVAILABLE = "BackupUnavailable"  # a reason: the backup room is on a node that the pod cannot use now
_FORMAT_1_NODE = re.compile(r"on node (\S+)\.$")


class Record(NamedTuple):
    type: str
    status: str
    reason: str
    message: str
    node: str = ""
    is_format_1: bool = False  # the node was in the message alone, so the record is due to be written again

    @property
    def condition(self) -> Condition:
        return Condition(self.type, self.status, self.reason, self.message)


def read_record(pod: Pod, condition_type: str) -> Record | None:
    """A tenant can edit the annotation, and a rollback leaves it stale. So it counts only if the condition names it."""
    condition = pod.condition(condition_type)
    if condition is None:
        return None
    record = Record(condition.type, condition.status, condition.reason, condition.message)
    awaits_node = condition.reason == "MakingRoom" and keys.JOB not in pod.metadata.labels
    is_kept = condition.reason == BACKUP_UNAVAILABLE
    if condition_type not in ANNOTATION_OF or (condition.status != "True" and not awaits_node and not is_kept):
        return record
    node = pod.metadata.annotations.get(ANNOTATION_OF[condition_type], "")
    if node and re.search(rf"\bnode {re.escape(node)}[.,;:]?( |$)", condition.message):
        return record._replace(node=node)
    if match := _FORMAT_1_NODE.search(condition.message):
        return record._replace(node=match[1], is_format_1=True)
    return record
