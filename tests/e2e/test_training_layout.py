"""What needs a control plane of its own: a cluster domain, pods older than the webhook, and a watch that lags."""

import json

import pytest

from sandbox.cluster import Cluster
from sandbox.nodes import node
from sandbox.paths import REPOSITORY
from sandbox.waiting import wait_for
from tests.builders import indexed_job, stateful_set
from tests.e2e.tenant import Tenant, condition
from tests.training_support import env
from webhook.cluster.client import Client
from webhook.controllers import job_cache
from webhook.model.workloads import JobKey, Ref


@pytest.fixture(scope="module")
def early():
    """A tenant whose job started before closeknit was installed."""
    with Cluster() as cluster:
        cluster.add_nodes([node("one")])
        tenant = Tenant(cluster)
        tenant.create(indexed_job("early", 2, job="early"))
        tenant.bound("early", 2)
        cluster.install({"clusterDomain": "cluster.local", "webhook": {"replicas": 1}, "scheduler": {"replicas": 1}})
        yield tenant


def test_the_example_of_a_chief_and_twelve_workers(early):
    def running():
        pods = [made for made in early.api.list("Pod", "tensorflow") if made["status"]["phase"] == "Running"]
        return len(pods) == 13 and pods

    assert not early.cluster.kubectl("apply", "-f", REPOSITORY / "examples" / "chief-and-workers.yaml").stderr
    workers = [f"tensorflow-worker-{index}.worker-svc.tensorflow.svc.cluster.local:2222" for index in range(12)]
    cluster = {"chief": ["chief-svc:2222"], "worker": workers}
    for made in wait_for(running, "thirteen running pods"):
        role = made["metadata"]["labels"]["app"]
        index = int(made["metadata"]["name"].rpartition("-")[2]) if role == "worker" else 0
        assert env(made) == {
            "POD_INDEX": str(index),
            "POD_COUNT": str(len(cluster[role])),
            "POD_NAME": made["metadata"]["name"],
            "POD_RANK": str(index + (role == "worker")),
            "JOB_SIZE": "13",
            "JOB_LEADER": "chief-svc",
            "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": index}}),
            "POD_TASK": role,
        }
    assert [made["metadata"]["name"] for made in early.api.list("Service", "tensorflow")] == ["chief-svc", "worker-svc"]


def test_pods_that_missed_the_webhook_are_told(early):
    assert "Restart the job: delete its Jobs" in early.event("TFConfigMissing", "without closeknit's webhook")
    wait_for(lambda: all(condition(made, "TFConfigCurrent") for made in early.pods("early")), "both conditions")
    assert {condition(made, "TFConfigCurrent")["reason"] for made in early.pods("early")} == {"Missing"}


def test_a_burst_shares_a_live_read_only_while_the_cache_agrees_with_it(early, monkeypatch):
    reads, read = [], job_cache.read_workload
    monkeypatch.setattr(job_cache, "read_workload", lambda client, ref: reads.append(ref) or read(client, ref))
    monkeypatch.setattr(job_cache, "RECENT_SECONDS", 3600)
    jobs = job_cache.Jobs(Client.connect(str(early.cluster.kubeconfig)), lambda job: None)
    job, ref = JobKey(early.namespace, "w"), Ref("StatefulSet", early.namespace, "w")
    early.create(stateful_set("w", 2, job="w"))
    # The revision is part of what is cached, and the controller writes it a moment later.
    wait_for(lambda: early.api.get("StatefulSet", "w", early.namespace)["status"].get("updateRevision"), "a revision")

    def sizes(view):
        return [workload.size for workload in view(job, [ref])]

    # No watch runs, so the cache is as far behind as the test leaves it.
    assert [sizes(jobs.recent) for _ in range(3)] == [[2]] * 3
    assert len(reads) == 3
    jobs._set_workload(None, *jobs.confirmed(job, [ref]))
    reads.clear()
    assert [sizes(jobs.recent) for _ in range(1000)] == [[2]] * 1000
    assert len(reads) == 1

    early.patch("StatefulSet", "w", {"spec": {"replicas": 3}})
    assert [sizes(jobs.recent), sizes(jobs.confirmed), sizes(jobs.recent)] == [[2], [3], [3]]
    early.patch("StatefulSet", "w", {"spec": {"replicas": 2}})
    assert sizes(jobs.recent) == [2]
    early.patch("StatefulSet", "w", {"spec": {"replicas": 4}})
    monkeypatch.setattr(job_cache, "RECENT_SECONDS", 0)
    assert sizes(jobs.recent) == [4]
