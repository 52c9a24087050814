"""Another webhook, which injects a sidecar before or after closeknit's is called."""

import json

import pytest

from sandbox.waiting import wait_for
from tests.builders import indexed_job
from tests.e2e.other_webhook import ORDERS, other_webhook
from tests.training_support import env

NAMES = ("POD_TASK", "POD_INDEX", "POD_COUNT", "POD_NAME", "POD_RANK", "JOB_SIZE", "JOB_LEADER", "TF_CONFIG")
SIDECAR = {"name": "proxy", "image": "proxy", "ports": [{"containerPort": 15001}]}


@pytest.fixture(params=ORDERS)
def _injector(request, tenant, tmp_path):
    with other_webhook(tenant, request.param, tmp_path, lambda _: ("/spec/containers/0", SIDECAR)):
        yield


@pytest.mark.usefixtures("_injector")
def test_the_sidecar_gets_nothing_and_changes_nothing(tenant):
    tenant.create(indexed_job("w", 2, job="j", container={"ports": [{"containerPort": 5000}]}))
    cluster = {"worker": [f"w-{index}.j-tasks.{tenant.namespace}.svc:5000" for index in (0, 1)]}
    for index, made in enumerate(wait_for(lambda: len(pods := tenant.pods()) == 2 and pods, "both pods")):
        sidecar, main = made["spec"]["containers"]
        assert (sidecar["name"], sidecar.get("env")) == ("proxy", None)
        assert [variable["name"] for variable in main["env"]] == [*NAMES, "JOB_COMPLETION_INDEX"]
        assert json.loads(env(made, 1)["TF_CONFIG"]) == {"cluster": cluster, "task": {"type": "worker", "index": index}}
