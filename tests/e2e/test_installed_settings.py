"""The settings that the chart publishes, as the command line reads them. None of the chart's pods run here."""

import pytest

from sandbox.cluster import Cluster
from sandbox.waiting import wait_for
from tests.builders import RACK, racks
from tests.chart_support import DEFAULT_MODE, TUNED
from tests.slow import slow
from tests.views_support import run
from webhook.cluster.client import Client
from webhook.inspection.state import read_state
from webhook.scheduling.settings import Settings


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        cluster.add_nodes(racks(r1=2))
        yield cluster


def state_of(cluster, kubeconfig=None, **flags):
    return read_state(Client.connect(str(kubeconfig or cluster.kubeconfig)), **flags)


@pytest.mark.parametrize("mode", ["second", slow("default")])
def test_each_value_reaches_the_command_line(cluster, mode):
    scheduler = {"mode": mode, "giveBackAfter": 9, "allowMoves": True, "preemption": False}
    cluster.apply_chart(TUNED | {"delays": "\ufeff,a,b\r\na,,2.5\r\n", "scheduler": scheduler}, "ops")

    state = state_of(cluster)

    assert state.settings == Settings(
        namespace="ops",
        levels=("example.com/hall", "rack"),
        delays={("a", "b"): 2500},
        give_back_after=9,
        cloud_only=True,
        backup_cap={"cpu": 8000, "memory": 2**35},
        moves=True,
        no_preemption=True,
        dedicated=mode == "second",
        device_policy=mode == "second",
    )
    installed = state.installation
    assert (installed.cluster_domain, installed.aliases) == ("cluster.local", ("custom-scheduler", "no"))
    assert (installed.has_scheduler, installed.failover_after, state.notes) == (True, 7, [])
    assert state_of(cluster, levels=(RACK,)).settings.levels == (RACK,)


@pytest.mark.slow
def test_a_scheduler_that_is_off_is_published(cluster):
    no_hook = {"cleanup": {"enabled": False}}  # there is no kubelet to run it
    cluster.apply_chart({"scheduler": {"enabled": False}} | no_hook, "ops")

    state = state_of(cluster)

    assert (state.installation.has_scheduler, state.settings, state.notes) == (False, Settings(namespace="ops"), [])


def test_a_user_who_may_not_read_them_is_told_of_the_role_that_allows_it(cluster):
    cluster.apply_chart({"levels": [RACK]}, "ops")
    cluster.kubectl("create", "serviceaccount", "user")
    cluster.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=pods,nodes")
    cluster.kubectl("create", "clusterrolebinding", "lister", "--clusterrole=lister", "--serviceaccount=default:user")
    user = cluster.kubeconfig_as(cluster.api.token("user", "default"), "user")
    wait_for(lambda: state_of(cluster, user).installation.namespace == "ops", "the user to see closeknit's pods")

    notes = run("topology", "--kubeconfig", user).stderr

    assert "you may not read ConfigMap ops/closeknit-settings" in notes
    assert "the Role closeknit-settings-reader" in notes
    binding = ("--role=closeknit-settings-reader", "--serviceaccount=default:user")
    cluster.kubectl("-n", "ops", "create", "rolebinding", "user", *binding)
    wait_for(lambda: state_of(cluster, user).settings.levels == (RACK,), "the Role to apply")


@pytest.mark.slow
def test_settings_that_are_damaged_or_absent_give_a_note_and_the_defaults(cluster):
    cluster.apply_chart(DEFAULT_MODE | {"levels": [RACK]}, "ops")
    wait_for(lambda: cluster.api.list("Pod", "ops"), "closeknit's pods")

    cluster.api.patch("ConfigMap", "closeknit-settings", {"data": {"backup-cap": "8"}}, "ops")
    damaged = state_of(cluster)
    cluster.kubectl("-n", "ops", "delete", "configmap", "closeknit-settings")
    absent = state_of(cluster)

    assert damaged.settings == absent.settings == Settings(namespace="ops")
    assert "ConfigMap ops/closeknit-settings is not valid" in damaged.notes[0]
    assert "there is no ConfigMap ops/closeknit-settings" in absent.notes[0]
