"""Users' text either parses or is refused. Nothing else may come of it."""

import random
from contextlib import suppress

import pytest

from tests.builders import pod, stateful_set
from tests.training_support import DeniedError, Namespace, pods_of
from webhook.admission.mutate import mutate
from webhook.admission.validate import validate
from webhook.model import bounds, keys, roles
from webhook.model.refusal import Refusal

AWKWARD = [" ", "\t", "\n", "\x00", "\x1c", "\xa0", "\u0663", "\xb2", "\u0130", "_", "-", "+", "%s", "{}", "9" * 5000]
SAMPLES = {
    keys.ROLES: "chief, worker=4,ps=2,evaluator",
    keys.MAX_DELAY: "node/edge-1=10ms, service/db=2.5us,peers=.5s",
    keys.FIRST_INDEX: "0",
    keys.PORT: "2222",
    keys.SERVICE: "svc",
    keys.CONTAINERS: "main",
    keys.WITHIN: "example.com/rack",
    keys.ALL_OR_NOTHING: "true",
    keys.BACKUP: "false",
}


def garbled(rng, text):
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(text))
        piece = rng.choice([*AWKWARD, *",,==/..01e", "", "", text[rng.randint(0, len(text)) :]])
        text = text[:start] + piece + text[start + rng.choice([0, 0, 1, 6]) :]
    return text


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("worker,chief", "chief,worker"),
        (" PS = 2 , Master=1,", "chief,ps=2"),
        ("worker=007,evaluator=0", "worker=7,evaluator=0"),
        ("worker=\x1c4", "worker=4"),
    ],
)
def test_roles(text, written):
    assert roles.written(roles.parse_roles(text)) == written


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("node/edge-1=10ms, service/db=2.5ms", [("node", "edge-1", 10_000), ("service", "db", 2500)]),
        (" Peers = .5 S,", [("peers", "", 500_000)]),
        ("pod/a=7us,pod/b=7\u00b5s,pod/c=7\u03bcs", [("pod", name, 7) for name in "abc"]),
        ("node/ip-10-0-0-1.internal=0.0289ms", [("node", "ip-10-0-0-1.internal", 28)]),
    ],
)
def test_bounds(text, parsed):
    assert list(bounds.from_annotation(text)) == parsed


@pytest.mark.parametrize("text", ["", ",", "node/a", "node/a=5", "node/=5ms", "job/a=5ms", "peers/a=5ms", "peers=-1s"])
def test_a_malformed_bound(text):
    with pytest.raises(Refusal, match="expected <anchor>=<delay>"):
        bounds.from_annotation(text)


@pytest.mark.parametrize(
    ("key", "parse", "write"),
    [
        (keys.ROLES, roles.parse_roles, roles.written),
        (
            keys.MAX_DELAY,
            bounds.from_annotation,
            lambda found: ",".join(f"{b.anchor}={b.limit / 1e6:f}s" for b in found),
        ),
    ],
)
def test_garbled_text_is_refused_by_its_key_or_means_something(key, parse, write):
    rng, refusals, parsed = random.Random(key), [], 0
    for _ in range(10_000):
        try:
            value = parse(garbled(rng, SAMPLES[key]))
        except Refusal as refusal:
            refusals.append(str(refusal))
        else:
            parsed += 1
            assert parse(write(value)) == value
    assert min(parsed, len(refusals)) > 200
    assert all(text.startswith(key) and text.isprintable() and len(text) < 600 for text in refusals)


@pytest.mark.parametrize("key", SAMPLES)
def test_no_garbled_annotation_faults_the_webhook(key):
    rng, refused = random.Random(key), 0
    for _ in range(300):
        annotations = {keys.ROLES: "worker=1", key: garbled(rng, SAMPLES[key])}
        try:
            Namespace().admit(pod("p", job="j", annotations=annotations))
        except DeniedError:
            refused += 1
    assert refused > 100


def places(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield value, key
        yield from places(child)


@pytest.mark.parametrize("wrong", [None, -1, "", "x", [], [None], {}, {"x": None}, True])
def test_no_wrong_type_in_any_field_faults_the_webhook(wrong):
    options = {"cpu": 1, "container": {"env": [{"name": "A"}], "ports": [{"containerPort": 1}]}}
    manifest = stateful_set("w", 2, job="j", max_delay="peers=1ms", **options)
    namespace, answered = Namespace(manifest), 0
    for handler, made in ((mutate, pods_of(manifest)[0]), (validate, manifest)):
        for parent, key in list(places(made)):
            if parent is not made or key != "kind":
                right, parent[key] = parent[key], wrong
                with suppress(DeniedError):  # a fault would fail an assertion instead
                    answered += namespace.review(handler, made)["allowed"]
                parent[key] = right
    assert answered
