"""Keeps the shared Secret and the caBundle up to date.

Every replica runs a Keeper and none leads: each step is one conditional write, and a loser adopts the winner's.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from certs import issuing
from certs.keyring import Keyring
from certs.pair import Pair
from certs.renewal import Lifetimes, Step, what_is_due
from certs.store import Store, Stored

log = logging.getLogger(__name__)

# A refresh takes three steps at most; the rest is room for lost races.
_MAX_WRITES = 10


class Keeper:
    def __init__(
        self,
        store: Store,
        names: Sequence[str],
        lifetimes: Lifetimes = Lifetimes(),  # noqa: B008 (frozen)
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        if not names:
            raise ValueError("a serving certificate needs at least one DNS name or IP address")
        self._store = store
        self._names = tuple(names)
        self._lifetimes = lifetimes
        self._now = now
        self._last_good: Keyring | None = None

    def refresh(self) -> Pair:
        """Do whatever is due and return the pair to serve. Call it several times per `Lifetimes.settle`.

        The store's errors pass through: keep serving the last pair, and call again.
        """
        for _ in range(_MAX_WRITES):
            stored = self._store.load()
            try:
                keyring = _decode(stored)
            except ValueError as damage:
                self._save(self._replacement(), stored, f"made a new CA: the Secret is unusable: {damage}")
                continue
            self._last_good = keyring
            self._store.publish(keyring.bundle)
            due = what_is_due(keyring, self._names, self._lifetimes, self._now())
            if due is None:
                return keyring.leaf
            self._save(self._take(due.step, keyring), stored, f"{due.step.value}: {due.reason}")
        raise RuntimeError(f"the certificate Secret did not settle in {_MAX_WRITES} writes; what else writes it?")

    def _replacement(self) -> Keyring:
        # The other replicas still serve the lost keyring's leaf, so rotate away from it instead of cutting them off.
        if self._last_good:
            return self._take(Step.ADD_CA, self._last_good)
        authority = self._new_authority()
        return Keyring(authority, self._new_leaf(authority))

    def _take(self, step: Step, keyring: Keyring) -> Keyring:
        match step:
            case Step.ADD_CA:
                return Keyring(self._new_authority(), keyring.leaf, (*keyring.outgoing, keyring.authority.parsed))
            case Step.START_WAIT:
                return replace(keyring, waiting_since=self._now())
            case Step.ISSUE_LEAF:
                waiting_since = self._now() if keyring.outgoing else None
                return replace(keyring, leaf=self._new_leaf(keyring.authority), waiting_since=waiting_since)
            case Step.DROP_OLD_CAS:
                return Keyring(keyring.authority, keyring.leaf)

    def _new_authority(self) -> Pair:
        return issuing.new_authority(self._now(), self._lifetimes.ca)

    def _new_leaf(self, authority: Pair) -> Pair:
        return issuing.new_leaf(authority, self._names, self._now(), self._lifetimes.leaf)

    def _save(self, keyring: Keyring, over: Stored | None, change: str) -> None:
        if self._store.save(keyring.encode(), over.version if over else None):
            log.info("%s", change)


def _decode(stored: Stored | None) -> Keyring:
    if stored is None:
        raise ValueError("it does not exist")
    return Keyring.decode(stored.data)
