"""An upgrade from an earlier commit's image and chart, as the manual describes it, under running workloads."""

import pytest

from sandbox import commands
from sandbox.chart import NAMESPACE
from sandbox.paths import CHART, REPOSITORY
from sandbox.real import images, observing
from sandbox.real.cluster import RealCluster
from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, stateful_set
from tests.e2e.tenant import Tenant, condition
from tests.nodes.support import IDLE, RESTRICTED, containers_of, ready, servers
from tests.training_support import env
from webhook.model import keys

OLD = "f74454c5c05d8f1350930e785f7e0a1cbed45779"


@pytest.fixture
def old_checkout(tmp_path):
    archive = tmp_path / "old.tar"
    if (found := commands.run(["git", "cat-file", "-t", OLD], cwd=REPOSITORY, check=False)).returncode:
        pytest.skip(f"git cannot read the commit {OLD[:7]}, so try `git fetch --unshallow`: {found.stderr.strip()}")
    commands.run(["git", "archive", f"--output={archive}", OLD], cwd=REPOSITORY)
    commands.run(["tar", "--extract", "--file", archive], cwd=tmp_path)
    return tmp_path


def images_of(cluster):
    specs = (spec for pod in servers(cluster) for spec in pod["spec"]["containers"])
    return {spec["image"] for spec in specs if spec["name"] != "kube-scheduler"}


def test_running_pods_and_backup_room_stay_and_waiting_jobs_go_on(old_checkout):
    old_image = images.closeknit(old_checkout, "closeknit:old")
    with RealCluster() as cluster:
        cluster.add_image(old_image)
        cluster.add_image(images.idle(IDLE))
        cluster.add_nodes({"a": {"rtt-4": "a_b"}, "b": {}})
        cluster.api.create({"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": RESTRICTED}})
        cluster.install({"image": {"tag": "old"}}, old_checkout / "charts" / "closeknit")
        assert images_of(cluster) == {"closeknit:old"}
        tenant = Tenant(cluster)
        tenant.create(
            stateful_set("set", 2, job="set"),
            indexed_job("job", 2, job="job"),
            deployment("near", cpu="100m", max_delay="node/a=5ms"),
            stateful_set("gated", 1, job="late", roles="chief,worker"),
        )
        running = ready(tenant, "set", 2) + ready(tenant, "job", 2)
        running.append(observing.backed_up(cluster.api, tenant.namespace, "app=near"))
        wait_for(lambda: tenant.pods("gated"), "the gated pod")
        (placeholder,) = tenant.own_pods("placeholder")

        cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
        cluster.install({"image": {"tag": ""}}, flags=["--reset-then-reuse-values"])
        wait_for(lambda: len(cluster.api.list("Pod", NAMESPACE)) == 5, "the old servers to stop", 90)
        assert images_of(cluster) == {images.closeknit().name}
        tenant.create(stateful_set("chief", 1, job="late", role="chief", roles="chief,worker"))

        (released,) = ready(tenant, "gated", 1)
        assert '"chief"' in env(released)["TF_CONFIG"]
        # The old version did not write this annotation, so the new one has now looked at the pod.
        backup = wait_for(lambda: tenant.pods("near")[0]["metadata"]["annotations"].get(keys.BACKUP_NODE), "the record")
        assert backup == placeholder["spec"]["nodeName"] == "b"

        def is_ranked_as_its_pod():
            assert condition(tenant.pods("near")[0], "BackedUp")["status"] == "True"
            return [(p["spec"].get("nodeName"), p["spec"]["priority"]) for p in tenant.own_pods("placeholder")] == [
                ("b", 0)
            ]

        wait_for(is_ranked_as_its_pod, "the placeholder to take its pod's priority")
        now = tenant.pods("set") + tenant.pods("job") + tenant.pods("near")
        assert containers_of(now) == containers_of(running)
        assert not any(condition(pod, "TFConfigCurrent") for pod in now)
