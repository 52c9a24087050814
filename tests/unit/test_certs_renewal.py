from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from certs import issuing
from certs.keyring import Keyring
from certs.renewal import Lifetimes, Step, what_is_due

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
SECOND = timedelta(seconds=1)
NAMES = ["webhook.ns.svc", "127.0.0.1"]
LIFETIMES = Lifetimes(ca=300 * DAY, leaf=30 * DAY, settle=60 * SECOND)


def keyring(ca_days=0, leaf_days=0, names=NAMES):
    authority = issuing.new_authority(NOW - ca_days * DAY, LIFETIMES.ca)
    return Keyring(authority, issuing.new_leaf(authority, names, NOW - leaf_days * DAY, LIFETIMES.leaf))


def staged(waited=None, leaf_days=0):
    old = keyring(201, leaf_days)
    since = None if waited is None else NOW - waited * SECOND
    return Keyring(keyring().authority, old.leaf, (old.authority.parsed,), since)


def switched(waited):
    return replace(keyring(), outgoing=(keyring(201).authority.parsed,), waiting_since=NOW - waited * SECOND)


NOTHING_DUE = {
    "new": keyring(),
    "exactly a third left": keyring(200, 20),
    "spare names": keyring(names=[*NAMES, "more"]),
    "bundle spreading": staged(waited=59),
    "old leaf, but the new CA is not trusted yet": staged(waited=59, leaf_days=25),
    "leaf spreading": switched(waited=59),
}
DUE = {
    "old leaf": (keyring(21, 21), Step.ISSUE_LEAF, "last third"),
    "expired leaf": (keyring(30, 30), Step.ISSUE_LEAF, "has expired"),
    "leaf from the future": (keyring(0, -1), Step.ISSUE_LEAF, "not valid yet"),
    "missing name": (keyring(names=NAMES[:1]), Step.ISSUE_LEAF, "does not name 127.0.0.1"),
    "old CA and leaf": (keyring(201, 21), Step.ADD_CA, "last third"),
    "expired CA": (keyring(301, 10), Step.ADD_CA, "has expired"),
    "CA from the future": (keyring(-1), Step.ADD_CA, "not valid yet"),
    "just published": (staged(), Step.START_WAIT, "published"),
    "wait from the future": (staged(waited=-86400), Step.START_WAIT, "published"),
    "leaf expired mid-rotation": (staged(waited=1, leaf_days=30), Step.ISSUE_LEAF, "has expired"),
    "bundle has spread": (staged(waited=60), Step.ISSUE_LEAF, "trust the new CA"),
    "leaf has spread": (switched(waited=60), Step.DROP_OLD_CAS, "load the new"),
}


@pytest.mark.parametrize("held", NOTHING_DUE.values(), ids=NOTHING_DUE)
def test_nothing_is_due(held):
    assert what_is_due(held, NAMES, LIFETIMES, NOW) is None


@pytest.mark.parametrize(("held", "step", "reason"), DUE.values(), ids=DUE)
def test_a_step_is_due(held, step, reason):
    due = what_is_due(held, NAMES, LIFETIMES, NOW)

    assert due.step == step
    assert reason in due.reason


@pytest.mark.parametrize("change", [{"settle": 0 * DAY}, {"settle": 6 * DAY}, {"ca": 29 * DAY}])
def test_lifetimes_too_short_for_a_rotation_are_refused(change):
    with pytest.raises(ValueError, match="lifetimes need"):
        replace(LIFETIMES, **change)


def test_the_secret_keeps_its_released_format():
    held = staged(waited=0)

    data = held.encode()

    assert sorted(data) == ["ca.crt", "ca.key", "tls.crt", "tls.key", "waiting-since"]
    assert data["ca.crt"].endswith(held.authority.certificate)
    assert data["waiting-since"] == b"2030-01-01T00:00:00+00:00"
    assert Keyring.decode(data | {"added-by-a-later-version": b"x"}) == held


@pytest.mark.parametrize("text", [b"soon", b"\xff", b"2030-01-01T00:00:00"])
def test_an_unreadable_time_only_restarts_the_wait(text):
    held = staged()

    assert Keyring.decode(held.encode() | {"waiting-since": text}) == held
