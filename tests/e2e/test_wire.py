"""The two servers as plain processes, with the fewest flags, called as kube-scheduler and the API server call them."""

import copy
import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from itertools import count

import pytest

from certs import issuing
from sandbox.cluster import Cluster
from sandbox.paths import SCRIPTS
from sandbox.ports import free_port
from sandbox.probes import UNVERIFIED
from sandbox.waiting import wait_for
from tests.agent_support import install_crds
from tests.builders import pod, racks, sites, stateful_set
from tests.e2e.api_proxy import ApiProxy
from tests.server_support import JSON, Server, client_pem, log_entries, review, trusting

NOW, DAY = datetime.now(UTC), timedelta(days=1)
CA = issuing.new_authority(NOW, DAY)
LEAF = issuing.new_leaf(CA, ["127.0.0.1"], NOW, DAY)
OURS = {"schedulerName": "closeknit"}
EDGE = ["edge-1", "edge-2", "edge-3"]
RACKED = ["r1-0", "r1-1", "r2-0", "r3-0"]
_serials = count()


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as started:
        install_crds(started)
        started.add_nodes([*racks("b1", r1=2, r2=1), *racks("b2", r3=1)])
        started.add_nodes(sites({("edge-1", "edge-2"): 4, ("edge-1", "edge-3"): 18}))
        for name, data in {"tls.crt": LEAF.certificate, "tls.key": LEAF.key, "ca.crt": CA.certificate}.items():
            (started.directory / name).write_bytes(data)
        yield started


def start(cluster, command, *flags, context=None, host="127.0.0.1"):
    server = Server(free_port(), context)
    if context:
        flags += ("--tls-cert", cluster.directory / "tls.crt", "--tls-key", cluster.directory / "tls.key")
    argv = [SCRIPTS / "closeknit", command, "--listen", f"{host}:{server.port}", *flags]
    server.process = cluster.spawn(f"{command}-{server.port}", argv)
    return server


def serving(cluster, command, **options):
    server = start(cluster, command, **options)
    server.process.wait_until(server.answers)
    yield server
    assert [entry for entry in log_entries(server.process.log) if "stack" in entry] == []


@pytest.fixture(scope="module")
def extender(cluster):
    yield from serving(cluster, "extender")


@pytest.fixture(scope="module")
def webhook(cluster):
    yield from serving(cluster, "webhook", context=trusting(CA.certificate))


@pytest.fixture(params=["NodeNames", "Nodes"])
def form(request):
    return request.param


@pytest.fixture
def ask(cluster, extender, form):
    def ask(verb, about, names):
        nodes = [cluster.api.get("Node", name) for name in names]
        given = names if form == "NodeNames" else {"metadata": {}, "items": nodes}
        reply = extender.post(f"/{verb}", {"Pod": about, "Nodes": None, "NodeNames": None, form: given})
        assert reply.status == 200, reply.text
        if verb == "prioritize":
            assert all(type(entry["Score"]) is int and 0 <= entry["Score"] <= 10 for entry in reply.json)
            assert sorted(entry["Host"] for entry in reply.json) == sorted(names)
            return {entry["Host"]: entry["Score"] for entry in reply.json}
        result = reply.json
        assert (result["Error"], result["FailedNodes"]) == ("", {})
        assert result["Nodes" if form == "NodeNames" else "NodeNames"] is None
        passed = result["NodeNames"]
        if form == "Nodes":
            assert all(node in nodes for node in result["Nodes"]["items"])
            passed = [node["metadata"]["name"] for node in result["Nodes"]["items"]]
        assert sorted([*passed, *result["FailedAndUnresolvableNodes"]]) == sorted(names)
        return passed, result["FailedAndUnresolvableNodes"]

    return ask


@pytest.fixture
def stored(cluster):
    """Makes a pod, and returns it as kube-scheduler sends it."""
    names = []

    def make(spec=OURS, **options):
        names.append(f"pod-{next(_serials)}")
        made = cluster.api.create(pod(names[-1], spec=spec, **options))
        return {key: made[key] for key in ("metadata", "spec", "status")}

    yield make
    for name in names:
        cluster.api.delete("Pod", name, grace=0)


def test_a_pod_that_did_not_opt_in_passes_everywhere(ask, stored):
    plain = stored(spec={})

    assert ask("filter", plain, RACKED) == (RACKED, {})
    assert len(set(ask("prioritize", plain, RACKED).values())) == 1


def test_no_candidates_is_an_empty_answer(ask, stored):
    bounded = stored(max_delay="node/edge-1=10ms", backup="false")

    assert (ask("filter", bounded, []), ask("prioritize", bounded, [])) == (([], {}), {})


def test_a_delay_bound_refuses_far_and_unknown_nodes_and_ranks_the_rest(ask, stored):
    bounded = stored(max_delay="node/edge-1=10ms", backup="false")

    scores = ask("prioritize", bounded, EDGE)
    passed, refused = ask("filter", bounded, ["edge-2", "edge-3", "r1-0"])

    assert scores["edge-1"] > scores["edge-2"] > scores["edge-3"]
    assert passed == ["edge-2"]
    assert set(refused.values()) == {"closeknit: not within the delay bound"}


def test_a_task_is_drawn_to_its_job_and_kept_within_its_rack(ask, stored):
    job = f"job-{next(_serials)}"
    keys = {"job": job, "roles": "worker=2", "within": "rack"}
    stored(spec=OURS | {"nodeName": "r1-0"}, **keys)
    task = stored(first_index=1, **keys)

    assert wait_for(lambda: ask("filter", task, RACKED[1:])[0], "a node to pass") == ["r1-1"]
    scores = ask("prioritize", task, RACKED[1:])
    assert scores["r1-1"] > scores["r2-0"] > scores["r3-0"]


def test_a_bad_annotation_passes_no_node(ask, stored):
    passed, refused = ask("filter", stored(max_delay="node/edge-1=10"), EDGE)

    assert (passed, set(refused.values())) == ([], {"closeknit: a label or annotation is not valid"})


def test_a_pod_and_a_node_that_the_cache_has_not_seen_are_judged_as_sent(extender):
    early = pod("early", spec=OURS, max_delay="node/edge-1=10ms", backup="false")
    early["metadata"] |= {"namespace": "default", "uid": "early", "creationTimestamp": None}
    new = sites({("edge-9", "edge-1"): 2})[0]

    reply = extender.post("/filter", {"pod": early, "nodes": {"items": [new]}})

    assert reply.json["Nodes"]["items"] == [new]


@pytest.mark.parametrize(
    ("key", "victim"), [("NodeNameToMetaVictims", {"UID": "v"}), ("NodeNameToVictims", {"metadata": {"uid": "v"}})]
)
def test_preemption_for_another_pod_is_echoed_by_uid(extender, stored, key, victim):
    offered = {"r1-0": {"Pods": [victim], "NumPDBViolations": 1}, "r1-1": {"Pods": None}}

    reply = extender.post("/preempt", {"Pod": stored(spec={}), key: offered})

    assert reply.json == {"NodeNameToMetaVictims": {"r1-0": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}}}


@pytest.mark.parametrize("path", ["/mutate", "/validate", "/filter", "/prioritize", "/preempt"])
def test_every_route_refuses_bad_input(webhook, extender, path):
    server, mebibytes = (webhook, 7) if path in ("/mutate", "/validate") else (extender, 64)
    too_long = JSON | {"Content-Length": str(mebibytes * 2**20 + 1)}

    for sent in (b"", b"{", b"null", b"[]", b"{}", b'{"Pod": 1, "request": 1}', b'{"a":' * 50_000):
        assert server.post(path, sent).status == 400
    assert server.post(path, b"{}", {"Content-Type": "text/plain"}).status == 415
    assert server.post(path, b"{}", too_long) == (413, f"the body is over the limit of {mebibytes * 2**20} bytes\n")
    assert server.get(path).status == 405


def test_an_oversized_body_over_tls_gets_its_answer(webhook):
    assert webhook.post("/mutate", b" " * 20 * 2**20).status == 413


def damaged(value, rng):
    """A copy in which one part, at any depth, is something else."""
    whole = parent = copy.deepcopy(value)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list) and rng.random() < 0.85):
            parent[key] = rng.choice(
                [None, True, -1, 2**70, 1.5, "", "%s\n\N{SNOWMAN}", "x" * 999, [], [None], {}, {"": 1}]
            )
            return whole
        parent = parent[key]


def test_damaged_requests_are_answered_or_refused_and_never_an_internal_error(cluster, webhook, extender):
    rng = random.Random(1)
    container = {"env": [{"name": "POD_TASK", "value": "worker"}], "ports": [{"containerPort": 1}]}
    task = pod("odd", job="odd", roles="worker=1", max_delay="node/edge-1=9ms", cpu=1, spec=OURS, container=container)
    task["metadata"] |= {"namespace": "default", "uid": "odd"}
    call = {"Pod": task, "Nodes": {"items": sites({("edge-8", "edge-1"): 2})[:1]}}
    victims = {"Pod": task, "NodeNameToMetaVictims": {"edge-1": {"Pods": [{"UID": "v"}], "NumPDBViolations": 0}}}
    requests = [(webhook, path, review(task)) for path in ("/mutate", "/validate")]
    requests += [(extender, "/filter", call), (extender, "/prioritize", call), (extender, "/preempt", victims)]

    for server, path, request in requests:
        for _ in range(100):
            sent = damaged(request, rng)
            reply = server.post(path, sent)
            assert reply.status in (200, 400), json.dumps(sent)
            assert "internal error" not in reply.text, json.dumps(sent)
    assert webhook.answers("/healthz")
    assert extender.answers("/healthz")


def test_outcomes_are_counted(webhook):
    def counts():
        names = ("ok", "denied")
        return [webhook.metric("closeknit_request_seconds_count", route="/mutate", outcome=name) or 0 for name in names]

    ok, denied = counts()

    assert webhook.post("/mutate", review(pod("good", max_delay="node/a=1ms"))).json["response"]["allowed"]
    refusal = webhook.post("/mutate", review(pod("bad", max_delay="node/a=1"))).json["response"]

    assert "closeknit.io/max-delay" in refusal["status"]["message"]
    assert counts() == [ok + 1, denied + 1]
    assert webhook.metric("closeknit_certificate_expiry_timestamp_seconds") == LEAF.expires.timestamp()


def test_until_the_cache_has_synced_opted_in_pods_are_told_why_they_wait_and_then_no_call_lists(cluster, tmp_path):
    bounded = pod("bounded", spec=OURS, max_delay="node/edge-1=10ms", backup="false")
    bounded["metadata"] |= {"namespace": "default", "uid": "bounded"}
    call = {"Pod": bounded, "NodeNames": ["edge-2"]}
    with ApiProxy(cluster, tmp_path) as proxy:
        proxy.interfere = lambda method, path: (429, {}) if "/pods" in path else None
        webhook = start(cluster, "webhook", "--kubeconfig", proxy.kubeconfig, context=UNVERIFIED)
        extender = start(cluster, "extender", "--kubeconfig", proxy.kubeconfig, "--lease", "late")
        for server in (webhook, extender):
            server.process.wait_until(lambda server=server: server.answers("/healthz"))
            assert server.get("/readyz").status == 503

        assert "not in step" in webhook.post("/mutate", review(bounded)).json["response"]["status"]["message"]
        assert webhook.post("/validate", review(bounded)).json["response"]["allowed"]
        assert "not in step" in extender.post("/filter", call).json["Error"]
        assert extender.post("/filter", call | {"Pod": pod("plain")}).json["NodeNames"] == ["edge-2"]
        assert webhook.metric("closeknit_request_seconds_count", outcome="error") == 2
        assert extender.metric("closeknit_request_seconds_count", outcome="error") == 1
        assert extender.metric("closeknit_active") == 0

        proxy.interfere = lambda method, path: None
        wait_for(lambda: webhook.answers() and extender.answers(), "both to be ready")
        lists = proxy.lists()
        assert webhook.post("/mutate", review(pod("task", job="j", roles="worker=1"))).json["response"]["allowed"]
        assert extender.post("/filter", call).json["NodeNames"] == ["edge-2"]
        assert extender.metric("closeknit_active") == 1
        assert proxy.lists() == lists
        for server in (webhook, extender):
            server.process.terminate()
        assert (webhook.process.wait(), extender.process.wait()) == (0, 0)


def test_a_task_gets_its_node_through_429s_and_conflicts(cluster, stored, tmp_path):
    attempts = Counter()

    def refuse_at_first(method, path):
        attempts[call := (method, path.partition("?")[0])] += 1
        return {1: (429, {}), 2: (409 if method != "GET" else 503, {})}.get(attempts[call])

    task = stored(job="patient", roles="worker=1", within="rack")
    with ApiProxy(cluster, tmp_path) as proxy:
        proxy.interfere = refuse_at_first
        server = start(cluster, "extender", "--kubeconfig", proxy.kubeconfig, "--lease", "patient")
        server.process.wait_until(server.answers)

        wait_for(lambda: server.post("/filter", {"Pod": task, "NodeNames": RACKED}).json["NodeNames"], "a node")

        assert ("POST", 409) in {(method, status) for method, _, status in proxy.calls}
        assert server.answers("/healthz")
        server.process.kill()


@pytest.mark.slow
def test_both_servers_carry_on_after_the_api_server_restarts(cluster, webhook, extender, stored):
    cluster.restart_apiserver()
    cluster.add_nodes(sites({("edge-7", "edge-1"): 3})[:1])
    cluster.api.create(stateful_set("later", 2, job="later"))
    call = {"Pod": stored(max_delay="node/edge-1=10ms", backup="false"), "NodeNames": ["edge-7"]}

    wait_for(lambda: extender.post("/filter", call).json["NodeNames"] == ["edge-7"], "the extender to see the node")
    wait_for(lambda: cluster.api.get("Service", "later-tasks"), "the webhook to see the job")

    assert webhook.answers()
    assert extender.answers()


def client_context(folder, authority):
    (folder / "client.pem").write_bytes(client_pem(authority))
    context = trusting(CA.certificate)
    context.load_cert_chain(folder / "client.pem")
    return context


def test_off_loopback_the_extender_will_not_start_without_a_client_ca(cluster):
    # With no cluster to find, it could not get as far as listening even if the check were lost.
    nowhere = ("--kubeconfig", cluster.directory / "absent")
    process = start(cluster, "extender", *nowhere, host="0.0.0.0", context=UNVERIFIED).process

    assert process.wait() == 2
    assert "--client-ca" in process.log.read_text()


def test_with_a_client_ca_only_its_clients_get_a_verdict_and_probes_need_no_certificate(cluster, tmp_path):
    status, call = Server(free_port()), {"Pod": pod("plain"), "NodeNames": ["r1-0"]}
    flags = (
        "--client-ca",
        cluster.directory / "ca.crt",
        "--status-listen",
        f"127.0.0.1:{status.port}",
        "--lease",
        "tls",
    )
    scheduler = start(cluster, "extender", *flags, context=client_context(tmp_path, CA))
    scheduler.process.wait_until(status.answers)

    assert scheduler.post("/filter", call).json["NodeNames"] == ["r1-0"]
    assert status.post("/filter", call, JSON | {"Host": f"127.0.0.1:{scheduler.port}"}).status == 404
    for stranger in (None, trusting(CA.certificate), client_context(tmp_path, issuing.new_authority(NOW, DAY))):
        with pytest.raises((OSError, HTTPException)):
            Server(scheduler.port, stranger).post("/filter", call)
    assert status.metric("closeknit_request_seconds_count", outcome="ok") == 1
    assert "PEER_DID_NOT_RETURN_A_CERTIFICATE" in wait_for(
        lambda: (text := scheduler.process.log.read_text()).count("TLS with") == 3 and text, "each refusal to be logged"
    )
    scheduler.process.kill()


def test_a_running_server_takes_up_new_files(cluster, webhook):
    renewed = issuing.new_leaf(CA, ["127.0.0.1"], NOW, DAY)

    (cluster.directory / "tls.crt").write_bytes(renewed.certificate)
    assert webhook.certificate() == LEAF.certificate
    (cluster.directory / "tls.key").write_bytes(renewed.key)

    wait_for(lambda: webhook.certificate() == renewed.certificate, "the new certificate")
