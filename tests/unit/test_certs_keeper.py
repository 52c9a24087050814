"""Replicas on one in-memory store, in simulated time."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509 import verification

from certs import issuing
from certs.keeper import Keeper
from certs.renewal import Lifetimes
from certs.store import Stored

NAME = "webhook.ns.svc"
START = datetime(2030, 1, 1, tzinfo=UTC)
TICK = timedelta(seconds=10)
LIFETIMES = Lifetimes(ca=150 * TICK, leaf=60 * TICK, settle=8 * TICK)
API_SERVER_LAG = 3 * TICK


class World:
    """A Store, a clock, and API servers that each see a new bundle up to API_SERVER_LAG late."""

    def __init__(self):
        self.now = START
        self.secret = None
        self.writes = 0
        self.bundles = []
        self.before_save = None
        self.can_publish = True

    def load(self):
        return self.secret

    def save(self, data, version):
        rival, self.before_save = self.before_save, None
        if rival:
            rival()
        if version != (self.secret.version if self.secret else None):
            return False
        self.overwrite(data)
        return True

    def overwrite(self, data):
        self.writes += 1
        self.secret = None if data is None else Stored(dict(data), str(self.writes))

    def publish(self, bundle):
        if not self.can_publish:
            raise ConnectionError
        if not self.bundles or self.bundles[-1][1] != bundle:
            self.bundles.append((self.now, bundle))

    def bundles_in_use(self):
        everywhere = [bundle for since, bundle in self.bundles if since <= self.now - API_SERVER_LAG]
        return [bundle for _, bundle in self.bundles[max(len(everywhere) - 1, 0) :]]

    def keeper(self):
        return Keeper(self, [NAME], LIFETIMES, lambda: self.now)

    def trusts(self, pair, bundle=None):
        roots = verification.Store(x509.load_pem_x509_certificates(bundle or self.bundles[-1][1]))
        verifier = verification.PolicyBuilder().store(roots).time(self.now).build_server_verifier(x509.DNSName(NAME))
        try:
            verifier.verify(pair.parsed, [])
        except verification.VerificationError:
            return False
        return True


class Replicas:
    """Three replicas that each refresh every third tick, so that they mostly disagree during a change."""

    def __init__(self, world):
        self.world = world
        self.keepers = [world.keeper() for _ in range(3)]
        self.served = [keeper.refresh() for keeper in self.keepers]
        self.history = set(self.served)

    def run(self, ticks):
        for _ in range(ticks):
            self.world.now += TICK
            turn = (self.world.now - START) // TICK % 3
            self.served[turn] = self.keepers[turn].refresh()
            self.history.add(self.served[turn])
            for bundle in self.world.bundles_in_use():
                assert all(self.world.trusts(pair, bundle) for pair in set(self.served)), f"gap at {self.world.now}"


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize("secret", [None, {}], ids=["no Secret", "the chart's empty Secret"])
def test_replicas_that_start_together_agree(world, secret):
    world.overwrite(secret)
    winners = []
    world.before_save = lambda: winners.append(world.keeper().refresh())

    loser = world.keeper().refresh()

    assert winners == [loser]
    assert len(world.bundles) == 1
    assert world.trusts(loser)


def test_a_restart_writes_nothing(world):
    first = world.keeper().refresh()

    assert world.keeper().refresh() == first
    assert world.writes == 1


@pytest.mark.parametrize("seed", range(3))
def test_rotations_leave_no_gap_through_restarts_and_races(world, seed):
    chance = random.Random(seed)
    replicas = Replicas(world)

    for _ in range(250):
        replicas.keepers[chance.randrange(3)] = world.keeper()
        world.before_save = chance.choice([None, world.keeper().refresh])
        replicas.run(1)

    assert len({pair.parsed.issuer for pair in replicas.history}) == 3
    assert len(replicas.history) > 3
    assert world.secret.data["ca.crt"].count(b"BEGIN") == 1
    assert "waiting-since" not in world.secret.data


STRANGER = issuing.new_leaf(issuing.new_authority(START, LIFETIMES.ca), [NAME], START, LIFETIMES.leaf)
DAMAGE = {
    "deleted": lambda data: None,
    "emptied": lambda data: {},
    "cut bundle": lambda data: data | {"ca.crt": data["ca.crt"][:100]},
    "wrong CA key": lambda data: data | {"ca.key": data["tls.key"]},
    "garbled key": lambda data: data | {"tls.key": b"\xff"},
    "leaf of another CA": lambda data: data | {"tls.crt": STRANGER.certificate, "tls.key": STRANGER.key},
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_running_replicas_replace_a_damaged_secret_with_no_gap(world, damage):
    replicas = Replicas(world)
    before = replicas.served[0]

    world.overwrite(damage(world.secret.data))
    replicas.run(20)

    assert len(set(replicas.served)) == 1
    assert not world.trusts(before)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_new_replica_replaces_a_damaged_secret_and_the_others_follow(world, damage):
    running = world.keeper()
    running.refresh()

    world.overwrite(damage(world.secret.data))
    pair = world.keeper().refresh()

    assert world.trusts(pair)
    assert running.refresh() == pair


def test_a_blanked_bundle_is_published_again(world):
    keeper = world.keeper()
    pair = keeper.refresh()
    world.publish(b"")

    assert keeper.refresh() == pair
    assert world.trusts(pair)


def test_one_refresh_recovers_after_everything_has_expired(world):
    world.keeper().refresh()
    world.now += 2 * LIFETIMES.ca

    assert world.trusts(world.keeper().refresh())


def test_the_wait_for_a_new_ca_counts_from_its_publication(world):
    replicas = Replicas(world)
    before = replicas.served[0]
    world.overwrite(None)
    world.can_publish = False
    with pytest.raises(ConnectionError):
        replicas.keepers[0].refresh()

    world.now += 2 * LIFETIMES.settle
    world.can_publish = True
    replicas.run(6)

    assert set(replicas.served) == {before}


def test_a_secret_that_never_settles_is_an_error_not_a_busy_loop(world):
    world.save = lambda data, version: False

    with pytest.raises(RuntimeError, match="did not settle"):
        world.keeper().refresh()
