from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.builders import pod
from webhook.cluster.client import ApiError
from webhook.extender.statuses import Statuses
from webhook.model.meta import Condition, typed
from webhook.model.pods import Pod
from webhook.placement.pods import pod_info
from webhook.scheduling.podgroup.group import Report
from webhook.scheduling.podgroup.status import planned_on
from webhook.scheduling.scheduler import Write

WAITING = Report(Condition("closeknit.io/Planned", "False", "NoRoom", "No room."), "", 0)


@pytest.mark.parametrize(("node", "calls"), [("", 2), ("n", 1)], ids=["watch-behind", "watch-current"])
def test_a_bound_pod_gets_its_condition_where_it_cannot_be_nominated(node, calls):
    """As from Kubernetes 1.35."""
    info = replace(pod_info(typed(pod("p", job="j"), Pod)), node=node)
    write, sent, recorded = Write(info, WAITING, Report(planned_on("n"), "n", 0)), [], []

    def patch(_path, body, _content_type):
        sent.append(dict(body["status"]))
        if "nominatedNodeName" in body["status"]:
            raise ApiError(422, "status.nominatedNodeName: Forbidden: may not be set on pods that are already bound")

    scheduler = SimpleNamespace(next_write=lambda _: write, wrote=recorded.append)

    Statuses(SimpleNamespace(patch=patch), scheduler, None, lambda: True).record(info.uid)

    assert (len(sent), list(sent[-1]), recorded) == (calls, ["conditions"], [write])
    assert sent[-1]["conditions"][0]["reason"] == "Planned"
