"""The extender knows which pods a StatefulSet would replace, though it belongs to no job."""

import time

from sandbox.waiting import wait_for
from tests.builders import stateful_set
from tests.e2e.api_proxy import ApiProxy
from tests.plan_support import running
from webhook.cluster.client import Client
from webhook.extender.informers import informers
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.placement.pods import pod_info
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.settings import Settings


def test_a_stateful_set_awaits_only_the_pods_that_it_would_make(tenant, tmp_path):
    scheduler = Scheduler(Settings(), time)
    made = [running(f"db-{ordinal}", "a", owner=("StatefulSet", "db")) for ordinal in range(4)]
    for each in made:
        each["metadata"]["namespace"] = tenant.namespace
    pods = [pod_info(typed(each, Pod)) for each in made]

    def awaited():
        return [pod.name for pod in pods if scheduler.cache.stateful_sets.awaits(pod)]

    with ApiProxy(tenant.cluster, tmp_path) as proxy:
        (watch,) = (w for w in informers(Client.connect(str(proxy.kubeconfig)), scheduler) if w.kind == "StatefulSet")
        watch.start()
        try:
            tenant.create(stateful_set("db", 2, extra={"ordinals": {"start": 1}}))
            wait_for(lambda: awaited() == ["db-1", "db-2"], "its two ordinals")
            tenant.patch("StatefulSet", "db", {"spec": {"replicas": 1}})
            wait_for(lambda: awaited() == ["db-1"], "the scale-down")
            tenant.delete("StatefulSet", "db")
            wait_for(lambda: awaited() == [], "its deletion")
        finally:
            watch.stop()
