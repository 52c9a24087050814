"""The nodes that pods record. Format 1 had them only in the conditions' messages."""

import pytest

from tests.builders import pod
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.model.records import ANNOTATION_OF, read_record

PLANNED, BACKED_UP, REPLACEMENT = keys.PLACEMENT_CONDITION, keys.BACKUP_CONDITION, keys.REPLACEMENT_CONDITION
NODE = "ip-10-0-1-7.eu-west-1.compute.internal"
WITH_NODE = [
    (PLANNED, "True", "Planned", f"Planned on node {NODE}."),
    (PLANNED, "False", "MakingRoom", f"Waiting for 2 pods to leave. Planned on node {NODE}."),
    (BACKED_UP, "True", "Covered", f"Backup room is kept on node {NODE}."),
    (REPLACEMENT, "True", "NodeLost", f"Room for its replacement is kept on node {NODE}."),
    (REPLACEMENT, "True", "Moving", f"Room for its replacement is kept on node {NODE}."),
]
WITHOUT_NODE = [
    (PLANNED, "False", "NoRoom", "The pod needs cpu 2; there is no room on the 1 node within 4 ms of node/a."),
    (BACKED_UP, "False", "NoBackup", "The pod runs with no backup room: no placeholder could be put on node a."),
    (REPLACEMENT, "False", "Replaced", "No room is kept any longer."),
]


def stored(kind, status, reason, message, annotations=None):
    condition = {"type": kind, "status": status, "reason": reason, "message": message}
    return typed(pod("p", annotations=annotations) | {"status": {"conditions": [condition]}}, Pod)


@pytest.mark.parametrize("condition", WITH_NODE, ids=lambda condition: condition[2])
def test_format_1_is_read_whole_and_marked_for_rewriting(condition):
    assert read_record(stored(*condition), condition[0]) == (*condition, NODE, True)


@pytest.mark.parametrize("condition", WITH_NODE, ids=lambda condition: condition[2])
def test_the_node_is_read_however_the_message_is_worded(condition):
    kind, status, reason, _ = condition

    record = read_record(
        stored(kind, status, reason, f"At node {NODE}, and not on node x.", {ANNOTATION_OF[kind]: NODE}), kind
    )

    assert (record.node, record.is_format_1) == (NODE, False)


@pytest.mark.parametrize("condition", WITHOUT_NODE, ids=lambda condition: condition[2])
@pytest.mark.parametrize("is_annotated", [False, True])
def test_a_condition_that_names_no_node_has_none(condition, is_annotated):
    annotations = {ANNOTATION_OF[condition[0]]: "a"} if is_annotated else None

    assert read_record(stored(*condition, annotations), condition[0]).node == ""


@pytest.mark.parametrize("condition", WITH_NODE, ids=lambda condition: condition[2])
@pytest.mark.parametrize("other", ["far", NODE[:-1], "kept", "node"])
def test_an_annotation_that_was_edited_or_left_by_a_rollback_is_overruled(condition, other):
    record = read_record(stored(*condition, {ANNOTATION_OF[condition[0]]: other}), condition[0])

    assert (record.node, record.is_format_1) == (NODE, True)


def test_an_annotation_alone_records_nothing():
    assert read_record(typed(pod("p", annotations={keys.PLANNED_NODE: "a"}), Pod), PLANNED) is None
