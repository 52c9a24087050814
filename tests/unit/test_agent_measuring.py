"""From packets to readings to writes."""

import threading
import time

import pytest

from webhook.agent import packets, prober, reports
from webhook.agent.history import History
from webhook.agent.packets import REPLY, REQUEST, Packet, tag
from webhook.agent.responder import SENDER_PER_SECOND, TOTAL_PER_SECOND, RateLimit, Responder
from webhook.model.measurements import (
    MAX_ANCHORS,
    MAX_REMEMBERED,
    STALE_SECONDS,
    UNASSIGNED,
    NodeDelay,
    ProbeSet,
    Reading,
    Report,
    probe_set,
)
from webhook.model.meta import typed

NOW = 1_800_000_000
LOST = [None]


@pytest.mark.parametrize(
    ("probes", "expected"),
    [
        pytest.param([500] * 2, None, id="too few to tell"),
        pytest.param([9000, 510, 500], ("live", 510), id="a slow first probe"),
        pytest.param([500] * 9 + [90_000] * 4, ("live", 500), id="spikes"),
        pytest.param([500] * 9 + [2000] * 5, ("live", 2000), id="a real change"),
        pytest.param([500] * 3 + LOST * 4 + [500] + LOST * 4, ("live", 500), id="some loss"),
        pytest.param([500] * 3 + LOST * 5, ("silent", 500), id="stops answering"),
        pytest.param([500] * 9 + LOST * 5 + [700] * 2, ("silent", 500), id="not back yet"),
        pytest.param([500] * 9 + LOST * 5 + [700] * 3, ("live", 700), id="back by another route"),
        pytest.param(LOST * 5, ("silent", None), id="never answers"),
    ],
)
def test_smoothing(probes, expected):
    history = History()
    history.follow(["b"])

    for microseconds in probes:
        history.record("b", microseconds)

    assert history.readings() == ((Reading("b", *expected),) if expected else ())
    assert history.is_settled == bool(expected)


def test_a_previous_runs_values_are_kept_but_are_not_live():
    history = History([Reading("b", "live", 500), Reading("c", "silent", 700), Reading("d", "silent")])

    history.follow(["b"])

    assert history.readings() == (Reading("b", "remembered", 500), Reading("c", "remembered", 700))


def test_departed_peers_are_bounded_and_never_push_out_an_anchor():
    history = History([Reading("anchor", "silent", 700)])
    for number in range(200):
        history.follow(["anchor", f"n{number}"])
        for _ in range(3):
            history.record(f"n{number}", 500)
            history.record("anchor", None)

    history.follow(["anchor"])

    anchor, *others = history.readings()
    assert anchor == Reading("anchor", "silent", 700)
    assert others == [Reading(f"n{199 - age}", "remembered", 500) for age in range(MAX_REMEMBERED)]


@pytest.mark.parametrize(
    ("before", "now", "news"),
    [
        (("b", "live", 50), ("b", "live", 150), False),
        (("b", "live", 50), ("b", "live", 151), True),
        (("b", "live", 40_000), ("b", "live", 38_000), False),
        (("b", "live", 40_000), ("b", "live", 42_001), True),
        (("b", "live", 500), ("b", "silent", 500), True),
        (("b", "live", 500), ("c", "live", 500), True),
    ],
)
def test_only_real_change_is_news(before, now, news):
    assert reports.is_news([Reading(*before)], [Reading(*now)]) == news


def test_the_extender_reads_what_an_agent_writes():
    peers = {"b": Reading("b", "live", 250), "c": Reading("c", "live", 9000), "d": Reading("d", "silent")}

    body = reports.report("a", "192.0.2.1:9723", NOW, list(peers.values()))

    assert Report.of(typed(body, NodeDelay)) == ("a", "192.0.2.1:9723", NOW, peers, UNASSIGNED)
    assert body["status"]["summary"] == {"live": 2, "silent": 1, "nearest": "b 0.25ms", "farthest": "c 9.00ms"}
    assert Report.of(typed(reports.announcement("a", "192.0.2.1:9723", NOW), NodeDelay)).is_stale(NOW)


@pytest.mark.parametrize(("age", "stale"), [(-5, False), (STALE_SECONDS, False), (361, True), (-361, True)])
def test_staleness(age, stale):
    assert Report("a", "", NOW - age, {}).is_stale(NOW) == stale


def test_the_probe_set_is_capped_and_its_patch_drops_the_rest():
    first = typed(probe_set({f"n{number}": "" for number in range(100)}), ProbeSet)

    patch = probe_set({"n0": "192.0.2.1:9723"}, first)

    assert list(first.spec.addresses) == [f"n{number}" for number in range(MAX_ANCHORS)]
    assert patch["spec"]["addresses"] == dict.fromkeys(first.spec.addresses) | {"n0": "192.0.2.1:9723"}


@pytest.mark.parametrize(
    ("address", "endpoint"),
    [
        ("192.0.2.1:9723", ("192.0.2.1", 9723)),
        ("[2001:db8::1]:9723", ("2001:db8::1", 9723)),
        ("edge-1:9723", None),
        ("192.0.2.1:70000", None),
        ("", None),
    ],
)
def test_an_address_is_an_ip_and_a_port(address, endpoint):
    assert packets.endpoint(address) == endpoint


def test_the_rate_limit_holds_for_one_sender_and_for_all():
    limit = RateLimit()

    assert sum(limit.allows("loud", 1.0) for _ in range(1000)) == SENDER_PER_SECOND
    assert sum(limit.allows(str(number), 1.9) for number in range(20_000)) == TOTAL_PER_SECOND - SENDER_PER_SECOND
    assert limit.allows("loud", 2.0)


@pytest.fixture
def sockets():
    with packets.open_socket("127.0.0.1", 0) as asking, packets.open_socket("127.0.0.1", 0) as answering:
        asking.settimeout(30)
        answering.settimeout(30)
        yield asking, answering


def test_only_a_request_for_this_node_is_answered_and_with_no_more_bytes(sockets):
    asking, answering = sockets
    responder = Responder(answering, "b")
    other, request = (Packet(REQUEST, tag("b"), nonce).encode() for nonce in (b"ignored!", b"answered"))
    reply, misdirected = other.replace(REQUEST, REPLY), other.replace(tag("b"), tag("c"))

    for datagram in (b"", other[:-1], other + b"x", reply, misdirected, request):
        asking.sendto(datagram, answering.getsockname())
        responder.answer_next()

    first_answer = asking.recv(1000)
    assert first_answer.startswith(REPLY + tag("b") + b"answered")
    assert len(first_answer) == len(request)


def test_the_responder_stops_answering_a_loud_sender(sockets, monkeypatch):
    asking, answering = sockets
    responder = Responder(answering, "b")
    for second, nonce, count in ((1.0, b"too many", 60), (2.0, b"the last", 1)):
        monkeypatch.setattr(time, "monotonic", lambda second=second: second)
        for _ in range(count):
            asking.sendto(Packet(REQUEST, tag("b"), nonce).encode(), answering.getsockname())
            responder.answer_next()

    answers = list(iter(lambda: packets.receive(asking).packet.nonce, b"the last"))

    assert len(answers) == SENDER_PER_SECOND


def test_a_busy_responder_does_not_count_as_delay(sockets):
    asking, answering = sockets
    results = []
    probing = prober.Prober(asking, lambda _, microseconds: results.append(microseconds))
    responder = Responder(answering, "b")

    for _ in range(3):  # the kernel takes a moment to start stamping
        threading.Timer(0.1, responder.answer_next).start()
        probing.round({"b": "{}:{}".format(*answering.getsockname())}, 0.15)
    while len(results) < 3:
        probing.round({}, 0.01)

    assert 0 < min(results) < 20_000


def test_no_answer_and_no_address_are_both_misses(sockets, monkeypatch):
    asking, unread = sockets
    monkeypatch.setattr(prober, "TIMEOUT", 0.01)
    results = {}
    probing = prober.Prober(asking, results.__setitem__)

    probing.round({"b": "{}:{}".format(*unread.getsockname()), "c": ""}, 0.05)

    assert results == {"b": None, "c": None}
