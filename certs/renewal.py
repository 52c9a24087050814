"""Decides what is due for a keyring, and why. No I/O and no clock.

A CA is replaced in four steps, so that whatever a replica serves is trusted by every API server throughout:
add the new CA to the bundle; once that is published, wait; switch to a leaf of the new CA and wait again; drop the old.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum

from certs import issuing
from certs.keyring import Keyring
from certs.pair import Pair


@dataclass(frozen=True)
class Lifetimes:
    """The CA and the leaf are each renewed when a third of their lifetime is left."""

    ca: timedelta = timedelta(days=365)
    leaf: timedelta = timedelta(days=30)
    # Long enough for every API server to see a new bundle, and for every replica to refresh several times.
    settle: timedelta = timedelta(minutes=5)

    def __post_init__(self) -> None:
        # Certificates count in whole seconds, and both waits of a rotation must fit in a leaf's last third.
        if not timedelta(seconds=1) <= self.settle <= self.leaf / 6 <= self.ca / 6:
            raise ValueError("lifetimes need settle >= 1 s, leaf >= 6 * settle and ca >= leaf")


class Step(Enum):
    ADD_CA = "added a new CA"
    START_WAIT = "began to wait for the bundle to spread"
    ISSUE_LEAF = "issued a serving certificate"
    DROP_OLD_CAS = "dropped the old CA"


@dataclass(frozen=True)
class Due:
    step: Step
    reason: str


def what_is_due(keyring: Keyring, names: Sequence[str], lifetimes: Lifetimes, now: datetime) -> Due | None:
    """The next step for a keyring whose bundle has been published."""
    if problem := _invalidity(keyring.authority, now) or _old_age(keyring.authority, lifetimes.ca, now):
        return Due(Step.ADD_CA, f"the CA {problem}")
    # Calls fail already in these two cases, so waiting for a rotation would protect nothing.
    if problem := _invalidity(keyring.leaf, now):
        return Due(Step.ISSUE_LEAF, f"the serving certificate {problem}")
    if missing := issuing.missing_names(keyring.leaf, names):
        return Due(Step.ISSUE_LEAF, f"the serving certificate does not name {', '.join(missing)}")
    if keyring.outgoing:
        return _due_in_rotation(keyring, lifetimes.settle, now)
    if problem := _old_age(keyring.leaf, lifetimes.leaf, now):
        return Due(Step.ISSUE_LEAF, f"the serving certificate {problem}")
    return None


def _due_in_rotation(keyring: Keyring, settle: timedelta, now: datetime) -> Due | None:
    if keyring.waiting_since is None or keyring.waiting_since > now + issuing.CLOCK_SKEW:
        return Due(Step.START_WAIT, "the new CA is published")
    if now - keyring.waiting_since < settle:
        return None
    if not issuing.is_issued_by(keyring.leaf.parsed, keyring.authority.parsed):
        return Due(Step.ISSUE_LEAF, "the API servers have had time to trust the new CA")
    return Due(Step.DROP_OLD_CAS, "the replicas have had time to load the new serving certificate")


def _invalidity(pair: Pair, now: datetime) -> str | None:
    if now < pair.parsed.not_valid_before_utc:
        return "is not valid yet"
    return "has expired" if now >= pair.expires else None


def _old_age(pair: Pair, lifetime: timedelta, now: datetime) -> str | None:
    return "is in the last third of its life" if pair.expires - now < lifetime / 3 else None
