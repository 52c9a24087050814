from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.builders import pod
from webhook.cluster.client import ApiError
from webhook.extender.statuses import write_status
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.model.records import Record
from webhook.placement.pods import pod_info
from webhook.scheduling.actions import StatusUpdate
from webhook.scheduling.podgroup.status import planned_on

WAITING = Record("closeknit.io/Planned", "False", "NoRoom", "No capacity.")


@pytest.mark.parametrize(("node", "calls"), [("", 2), ("n", 1)], ids=["watch-behind", "watch-current"])
def test_a_bound_pod_gets_its_condition_where_it_cannot_be_nominated(node, calls):
    """As from Kubernetes 1.35."""
    info = replace(pod_info(typed(pod("p", job="j"), Pod)), node=node)
    write, sent = StatusUpdate(info, WAITING.type, planned_on("n"), WAITING, None if node else "n"), []

    def patch(_path, body, _content_type):
        sent.append(dict(body["status"]))
        if "nominatedNodeName" in body["status"]:
            raise ApiError(422, "status.nominatedNodeName: Forbidden: may not be set on pods that are already bound")

    write_status(SimpleNamespace(patch=patch), None, write, 0)

    assert (len(sent), list(sent[-1])) == (calls, ["conditions"])
    assert sent[-1]["conditions"][0]["reason"] == "Planned"
