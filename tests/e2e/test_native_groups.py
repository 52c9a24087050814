"""The sandbox's Kubernetes has no PodGroups, and serves no CRD in their API group. Unit tests make them up instead."""

import pytest

from sandbox.probes import UNVERIFIED
from tests.builders import pod
from tests.server_support import Server, review


def test_a_pod_whose_group_is_not_there_is_admitted_with_a_warning(tenant):
    """The API server would drop the field, so the review goes to the webhook directly."""
    server = Server(10250, UNVERIFIED, tenant.cluster.containers("webhook")[0].address)
    sent = review(pod("w", job="", spec={"schedulingGroup": {"podGroupName": "g"}}), tenant.namespace)

    admitted = server.post("/mutate", sent).json["response"]
    assert admitted["allowed"], admitted
    [warning] = server.post("/validate", sent).json["response"]["warnings"]
    assert "PodGroup 'g' does not exist yet" in warning


@pytest.mark.parametrize("resource", ["podgroups", "compositepodgroups"])
def test_the_webhook_may_read_them(installed, resource):
    asked = {"verb": "get", "group": "scheduling.k8s.io", "resource": resource, "namespace": "default"}
    spec = {"user": "system:serviceaccount:closeknit:closeknit-webhook", "resourceAttributes": asked}

    assert installed.api.create({"kind": "SubjectAccessReview", "spec": spec})["status"]["allowed"]
