"""The chart's servers under faults."""

import json
import os
import signal
from contextlib import closing

from sandbox.probes import UNVERIFIED
from sandbox.waiting import wait_for
from tests.builders import indexed_job, pod, racks, stateful_set
from tests.server_support import JSON, Server, log_entries, review
from tests.training_support import tf_config

SIZE = 40


def ready(container):
    return Server(10250, UNVERIFIED, container.address).answers()


def test_the_webhook_leaves_the_api_server_no_connection_to_reuse_after_its_node_dies(installed):
    server = Server(10250, UNVERIFIED, installed.containers("webhook")[0].address)
    with closing(server.connection()) as connection:
        connection.request("POST", "/mutate", json.dumps(review(pod("plain"))), JSON)
        response = connection.getresponse()

    assert (response.status, response.getheader("Connection")) == (200, "close")


def test_a_webhook_replica_killed_under_load_costs_no_task_its_cluster(installed, tenant):
    victim = installed.containers("webhook")[0]
    tenant.create(stateful_set("set", SIZE, job="set"), indexed_job("batch", SIZE, job="batch"))
    wait_for(tenant.pods, "the first pod")

    os.kill(victim.pid, signal.SIGKILL)
    tenant.create(pod("bystander"))

    for app in ("set", "batch"):
        wait_for(lambda app=app: sum(not p["spec"].get("schedulingGates") for p in tenant.pods(app)) == SIZE, app, 120)
        configs = [tf_config(made) for made in tenant.pods(app)]
        assert sorted(config["task"]["index"] for config in configs) == list(range(SIZE))
        assert all(config["cluster"] == configs[0]["cluster"] for config in configs)
        assert len(set(configs[0]["cluster"]["worker"])) == SIZE
    wait_for(
        lambda: sum(ready(c) for c in installed.containers("webhook") if c.pid != victim.pid) == 2, "its successor"
    )


def test_bad_objects_stop_no_other_job_and_their_variables_reach_no_log(installed, tenant):
    secret = "hunter2"
    variables = {"env": [{"name": name, "value": secret} for name in ("PASSWORD", "TF_CONFIG", "POD_TASK")]}
    installed.add_nodes(racks(r1=2))
    assert tenant.apply(pod("refused", job="refused", container=variables), check=False).returncode
    # A label that comes later is seen by no admission of a new pod, only by the caches.
    tenant.create(pod("late", container=variables), pod("huge", cpu="1e2000"))
    labels = {"metadata": {"labels": {"closeknit.io/job": "late"}}}
    installed.kubectl("patch", "pod", "late", "-n", tenant.namespace, "-p", json.dumps(labels), check=False)
    assert "closeknit.io/job" in tenant.api.get("Pod", "late", tenant.namespace)["metadata"]["labels"]

    tenant.create(indexed_job("good", 2, job="good", container={"env": variables["env"][:1]}))

    tenant.bound("good", 2)
    for container in (*installed.containers("webhook"), *installed.containers("extender")):
        assert all({"time", "level", "logger", "message"} <= entry.keys() for entry in log_entries(container.log))
        assert secret not in container.log.read_text()
