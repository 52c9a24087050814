"""The spread rule's short cuts, against trying every way in which a failure can go."""

import random
from collections import Counter
from itertools import product

import pytest

from tests.affinity_support import HOST
from tests.rules_support import UNREACHABLE, ZONE, cache_of, running, spread, zones
from tests.slow import seeds
from webhook.scheduling.failover.rules import ReplacementRules

FAILED = "a1"


def passes(constraint, domains, counted, target):
    """kube-scheduler's filter. `domains` has each eligible node's, and `counted` the node of each matching pod."""
    counts = Counter(dict.fromkeys(domains.values(), 0))
    counts.update(domains[node] for node in counted if node in domains)
    least = min(counts.values()) if len(counts) >= constraint["minDomains"] else 0
    return counts[domains[target]] + 1 - least <= constraint["maxSkew"]


@pytest.mark.parametrize("seed", seeds(4, quick=1))
def test_a_node_is_admitted_exactly_if_it_passes_however_the_failure_goes(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(150):
        nodes = zones(a=rng.randint(1, 3), b=rng.randint(1, 2), c=rng.randint(0, 1), d=rng.randint(0, 1))
        key, policy = rng.choice([ZONE, HOST]), rng.choice(["Honor", "Ignore"])
        constraint = spread(
            key, maxSkew=rng.randint(1, 3), minDomains=rng.choice([1, 1, 3, 4]), nodeTaintsPolicy=policy
        )
        domains = {made["metadata"]["name"]: made["metadata"]["labels"][key] for made in nodes}
        surviving = {node: domain for node, domain in domains.items() if node != FAILED}
        tolerations = [{"key": UNREACHABLE, "operator": "Exists"}] if rng.random() < 0.2 else []
        elsewhere = rng.choices([*surviving], k=rng.randint(0, 7))
        siblings = rng.choices(["ReplicaSet", "ReplicaSet", None], k=rng.randint(0, 2))
        pods = [
            running("p-0", FAILED, topologySpreadConstraints=[constraint], tolerations=tolerations),
            *(running(f"p-1{number}", node) for number, node in enumerate(elsewhere)),
            *(running(f"p-2{number}", FAILED, kind) for number, kind in enumerate(siblings)),
        ]
        eligible = [surviving, domains] if policy == "Ignore" or tolerations else [surviving]  # a Node may be deleted
        fates = list(product(*([None, FAILED, *(surviving if kind else ())] for kind in siblings)))
        expected = {
            target
            for target in surviving
            if all(passes(constraint, each, [*elsewhere, *fate], target) for each in eligible for fate in fates)
        }

        cache = cache_of([*nodes, *pods])
        found = ReplacementRules(cache).admitted(cache.bound_in("one")["one/p-0"], frozenset(domains))

        assert found.nodes - {FAILED} == expected, (constraint, domains, elsewhere, siblings, tolerations)
        outcomes[bool(expected), expected == surviving.keys()] += 1
    assert len(outcomes) == 3
