"""The watch cache, the client and the Lease, against a real API server behind a proxy that brings faults."""

import json
import time
from itertools import count

import pytest
from prometheus_client import REGISTRY

from sandbox.cluster import Cluster
from sandbox.waiting import wait_for
from tests.builders import pod
from tests.e2e.api_proxy import ApiProxy
from webhook.cluster import kinds, lease, threads
from webhook.cluster.client import MERGE, ApiError, Client
from webhook.cluster.informer import Informer
from webhook.cluster.lease import Lease
from webhook.cluster.queue import WorkQueue
from webhook.cluster.workloads import workload_informers
from webhook.extender.process import Extender
from webhook.model.meta import Object
from webhook.scheduling.actions import Actions, Placeholder
from webhook.scheduling.settings import Settings
from webhook.server.app import cache_check, new_app

BUSY = (429, {"Retry-After": "1"})
DOWN = (503, {})
_serials = count()


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class Mirror:
    """An informer of one test's ConfigMaps, and the values that its changes add up to."""

    def __init__(self, cluster, client):
        self.api = cluster.api
        self.label = f"mirror-{next(_serials)}"
        self.values = {}
        self.changes = []
        options = {"label": self.label, "page_size": 2, "watch_seconds": 1}
        self.informer = Informer(client, "ConfigMap", ConfigMap, self._compact, self._on_change, **options)

    def create(self, metadata=None, **values):
        for name, value in values.items():
            meta = {"name": f"{self.label}.{name}", "labels": {self.label: ""}} | (metadata or {})
            self.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"value": value}})

    def update(self, name, value):
        self.api.patch("ConfigMap", f"{self.label}.{name}", {"data": {"value": value}})

    def delete(self, name):
        self.api.delete("ConfigMap", f"{self.label}.{name}")

    def becomes(self, **values):
        wait_for(lambda: self.values == values and self.informer.is_current, f"the cache to hold {values}")

    def _compact(self, source):
        return source.metadata.name.partition(".")[2], int(source.data["value"])

    def _on_change(self, old, new):
        self.changes.append((old, new))
        if old:
            self.values.pop(old[0], None)
        if new:
            assert new[1] >= 0
            self.values[new[0]] = new[1]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as started:
        yield started


@pytest.fixture
def proxy(cluster, tmp_path):
    with ApiProxy(cluster, tmp_path) as started:
        yield started


@pytest.fixture
def client(proxy):
    return Client.connect(str(proxy.kubeconfig))


@pytest.fixture
def mirror(cluster, client):
    dead_before = threads.dead()
    made = Mirror(cluster, client)
    yield made
    made.informer.stop()
    assert threads.dead() == dead_before


def refusing(*refusals):
    """Each of them once, and then no more."""
    left = list(refusals)
    return lambda method, path: left.pop(0) if left else None


def test_a_token_file_may_end_in_a_newline(cluster, tmp_path):
    config = json.loads(cluster.kubeconfig.read_text())
    (tmp_path / "token").write_text(config["users"][0]["user"]["token"] + "\n")
    config["users"][0]["user"] = {"tokenFile": str(tmp_path / "token")}
    (tmp_path / "config").write_text(json.dumps(config))

    found = Client.connect(str(tmp_path / "config")).get("/api/v1/namespaces/default", Object)

    assert found.metadata.name == "default"


def test_it_lists_once_in_pages_and_then_follows_changes_across_watches(mirror, proxy):
    mirror.create(a="1", b="2", c="3", d="4", e="5")
    mirror.informer.start()
    mirror.becomes(a=1, b=2, c=3, d=4, e=5)
    pages = len(proxy.lists())

    mirror.update("a", "10")
    mirror.update("b", "02")  # no change to what is kept
    wait_for(lambda: sum("watch=true" in path for _, path, _ in proxy.calls) >= 2, "the watch to be renewed")
    mirror.delete("c")
    mirror.becomes(a=10, b=2, d=4, e=5)

    assert mirror.changes[5:] == [(("a", 1), ("a", 10)), (("c", 3), None)]
    assert len(proxy.lists()) == pages >= 3


def test_a_silently_dead_watch_is_replaced_with_no_relist(mirror, proxy):
    mirror.informer.start()
    mirror.becomes()
    wait_for(proxy.silence_watches, "a watch to be open")

    mirror.create(a="1")

    mirror.becomes(a=1)
    assert len(proxy.lists()) == 1


def test_a_quiet_cache_is_known_to_be_current_soon_after_a_failure(client, proxy):
    informer = Informer(client, "ConfigMap", Object, repr, print, label="nothing", watch_seconds=600)
    proxy.interfere = refusing(None, DOWN)
    informer.start()
    wait_for(lambda: len(proxy.calls) > 1, "the watch to fail")
    failed = time.monotonic()

    wait_for(lambda: informer.age < time.monotonic() - failed, "a sign of life, before any bookmark", 45)
    informer.stop()


@pytest.mark.slow
def test_a_stale_cache_is_unready_and_relists_once_the_api_server_has_restarted(cluster, mirror, proxy):
    probes = new_app(cache_check([mirror.informer])).test_client()
    assert probes.get("/readyz").status_code == 503
    mirror.create(kept="1", changed="2", deleted="3", replaced="4")
    mirror.informer.start()
    mirror.becomes(kept=1, changed=2, deleted=3, replaced=4)
    wait_for(lambda: probes.get("/readyz").status_code == 200, "readiness")

    proxy.interfere = lambda method, path: DOWN
    wait_for(lambda: probes.get("/readyz").status_code == 503, "readiness to fail")
    assert "not in step with the API server for: ConfigMap" in probes.get("/readyz").text
    assert REGISTRY.get_sample_value("closeknit_cache_age_seconds", {"kind": "ConfigMap"}) >= 3
    assert probes.get("/healthz").status_code == 200
    mirror.update("changed", "20")
    mirror.delete("deleted")
    mirror.delete("replaced")
    mirror.create(replaced="4", added="5")
    cluster.restart_apiserver()  # which then has no history, and answers the old watch with 410
    mirror.changes.clear()
    proxy.calls.clear()
    proxy.interfere = refusing()

    mirror.becomes(kept=1, changed=20, replaced=4, added=5)
    wait_for(lambda: probes.get("/readyz").status_code == 200, "readiness")
    assert proxy.lists()
    assert mirror.changes == [
        (None, ("added", 5)),
        (("changed", 2), ("changed", 20)),
        (("replaced", 4), None),
        (None, ("replaced", 4)),
        (("deleted", 3), None),
    ]


@pytest.mark.parametrize("fault", [(410, {}), (429, {}), (500, {}), (401, {}), (200, {})], ids=lambda fault: fault[0])
def test_a_list_that_fails_part_way_is_begun_again(mirror, proxy, fault):
    mirror.create(a="1", b="2", c="3")
    proxy.interfere = refusing(None, fault)

    mirror.informer.start()

    mirror.becomes(a=1, b=2, c=3)
    assert len(mirror.changes) == 3


def test_bad_objects_stop_neither_a_list_nor_a_watch(cluster, mirror):
    def ignored():
        return REGISTRY.get_sample_value("closeknit_cache_ignored_objects_total", {"kind": "ConfigMap"})

    def create_deep(name):
        entry = {"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": 0}
        meta = {"name": f"{mirror.label}.{name}", "labels": {mirror.label: ""}, "managedFields": [entry]}
        text = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"value": "7"}})
        nested = '"fieldsV1": ' + '{"f:a":' * 3000 + "{}" + "}" * 3000
        stdin = text.replace('"fieldsV1": 0', nested)
        stored = cluster.kubectl("create", "--raw", kinds.path("ConfigMap", "default"), "-f", "-", stdin=stdin)
        assert stored.stdout.count("f:a") == 3000

    before = ignored()
    mirror.create(a="unreadable", b="-1", c="1")
    create_deep("listed")
    mirror.informer.start()
    mirror.becomes(c=1, listed=7)

    mirror.create(d="unreadable", e="-1", f="2")
    create_deep("watched")
    mirror.update("a", "3")
    mirror.update("c", "unreadable")
    mirror.becomes(a=3, f=2, listed=7, watched=7)
    assert ignored() == before + 5


def test_a_kind_that_is_not_installed_counts_as_empty_only_if_it_is_optional(client, proxy):
    needed, optional = (Informer(client, "NodeDelay", Object, repr, print, optional=each) for each in (False, True))
    for informer in (needed, optional):
        informer.start()
    wait_for(lambda: optional.is_current and len(proxy.calls) > 3, "several attempts")
    for informer in (needed, optional):
        informer.stop()

    assert not needed.is_current


def test_of_the_workloads_only_leader_worker_sets_may_be_forbidden(client, proxy, caplog):
    proxy.interfere = lambda method, path: (403, {})
    informers = workload_informers(client, print)
    for informer in informers:
        informer.start()
    wait_for(lambda: any(each.is_current for each in informers) and len(proxy.calls) > 8, "several attempts", 5)
    for informer in informers:
        informer.stop()

    assert [each.kind for each in informers if each.is_current] == ["LeaderWorkerSet"]
    assert "going on without LeaderWorkerSet" in caplog.text


def test_a_call_waits_out_a_brief_429_but_not_a_lasting_one(client, proxy):
    path = kinds.path("ConfigMap", "default")
    proxy.interfere = refusing(BUSY)
    client.create(path, {"metadata": {"name": "once"}})
    assert [status for _, _, status in proxy.calls] == [429, 201]

    proxy.interfere = lambda method, path: BUSY
    with pytest.raises(ApiError) as raised:
        client.create(path, {"metadata": {"name": "never"}})
    assert (raised.value.status, raised.value.is_final, len(proxy.calls)) == (429, False, 5)


def test_queued_writes_outlast_conflicts_and_pause_as_long_as_they_are_told(cluster, client, proxy):
    attempts = []

    def write(name):
        attempts.append(time.monotonic())
        client.create(kinds.path("ConfigMap", "default"), {"metadata": {"name": name}})

    proxy.interfere = refusing((429, {"Retry-After": "2"}), (409, {}), DOWN)
    queue = WorkQueue("persistent", write)
    queue.start(workers=1)
    queue.add("written")

    wait_for(lambda: cluster.api.get("ConfigMap", "written"), "the write")
    assert attempts[1] - attempts[0] >= 2
    assert REGISTRY.get_sample_value("closeknit_work_failures_total", {"queue": "persistent"}) == 3


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ({"spec": {"containers": [{"name": "main", "image": "x", "env": [{"name": "A", "value": "b"}]}]}}, "may not"),
        ({"spec": {"priority": "high"}}, "cannot unmarshal"),
    ],
    ids=["a diff", "the whole object"],
)
def test_an_error_does_not_repeat_the_pod_that_the_api_server_quotes(cluster, client, patch, cause):
    name = f"private-{next(_serials)}"
    cluster.api.create(pod(name, container={"env": [{"name": "A", "value": "hunter2: {x}"}]}))
    assert (
        "hunter2" in cluster.kubectl("patch", "pod", name, "--type=merge", "-p", json.dumps(patch), check=False).stderr
    )

    with pytest.raises(ApiError, match=cause) as raised:
        client.patch(kinds.path("Pod", "default", name), patch, MERGE)

    assert "hunter2" not in str(raised.value)


def test_the_lease_goes_to_whoever_is_called_and_the_other_stands_down_before_its_next_renewal(client, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 600)
    monkeypatch.setattr(lease, "_DURATION_SECONDS", 6000)
    taken = []
    one, other = (Lease(client, "acting", name, lambda name=name: taken.append(name)) for name in ("one", "other"))
    may_act = [True]
    try:
        one.start(lambda: may_act)
        wait_for(lambda: one.held, "the first to take a free Lease")
        other.start(lambda: may_act)

        other.take()

        wait_for(lambda: not one.held, "the first to stand down")
        assert other.held

        one.take()

        wait_for(lambda: not other.held, "the second to stand down")
        assert one.held
        assert taken == ["one", "other", "one"]
    finally:
        may_act.clear()


def test_a_lease_that_lapses_and_is_renewed_by_the_same_holder_counts_as_taken_again(client, monkeypatch):
    monkeypatch.setattr(lease, "_DURATION_SECONDS", 1)
    taken = []
    one = Lease(client, "lapsing", "one", lambda: taken.append("one"))
    one.take()
    wait_for(lambda: not one.held, "the Lease to lapse")

    one.take()

    assert taken == ["one", "one"]


def test_a_holder_whose_renewal_meets_a_takeover_stands_down_at_once(client, monkeypatch):
    holder, taker = (Lease(client, "contested", name, lambda: None) for name in ("holder", "taker"))
    holder.take()
    find = client.find

    def find_then_lose(*args):
        found = find(*args)
        monkeypatch.undo()
        taker.take()
        return found

    monkeypatch.setattr(client, "find", find_then_lose)

    holder._renew_or_inherit()

    assert (holder.held, taker.held) == (False, True)


@pytest.mark.parametrize("is_taken", [False, True])
def test_an_extender_whose_watch_has_yet_to_show_a_takeover_creates_no_placeholder(cluster, client, is_taken):
    name = f"backup-{next(_serials)}"
    extender = Extender(client, Settings(), name, "holder", "pause")  # not started, so nothing watches the Lease
    extender.informers = []
    extender.scheduler.actions = lambda: Actions(additions=[Placeholder(name, "edge", {"cpu": 1000}, "")])
    extender.lease.take()
    if is_taken:
        Lease(client, name, "taker", lambda: None).take()

    extender.executor.collect()
    assert extender.executor.pods.run_next()

    assert bool(cluster.api.get("Pod", name, client.namespace)) == extender.lease.held == (not is_taken)
