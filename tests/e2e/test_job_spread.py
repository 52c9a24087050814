"""Jobs with hard topology spread, which the real kube-scheduler checks pod by pod."""

from collections import Counter

import pytest

from tests.builders import RACK, hard_spread, indexed_job, racks, stateful_set
from tests.views_support import run

pytestmark = pytest.mark.versions


def test_a_job_binds_nothing_until_it_can_keep_its_spread(tenant):
    tenant.cluster.add_nodes(racks(r1=4, r2=1))

    tenant.create(stateful_set("w", 4, job="w", gpus=1, spec=hard_spread("w")))

    assert "Domain r2 can have at most 1 matching pod" in tenant.waiting("w", "NoRoom")
    assert tenant.nodes_of("w") == []
    said = run("explain", "w", "--kubeconfig", tenant.cluster.kubeconfig, "-n", tenant.namespace).stdout
    assert "topology spread of maxSkew 1" in " ".join(said.split())
    assert "would fit" not in said
    tenant.cluster.add_nodes(racks(r3=1))
    assert Counter(name[:2] for name in tenant.bound("w", 4)) == {"r1": 2, "r2": 1, "r3": 1}


def test_pods_that_share_nodes_are_all_bound_under_two_constraints(tenant):
    tenant.cluster.add_nodes(racks(gpus=8, r1=2, r2=2))

    tenant.create(indexed_job("w", 16, job="w", gpus=1, spec=hard_spread("w", RACK, "kubernetes.io/hostname")))

    assert Counter(tenant.bound("w", 16)) == {"r1-0": 4, "r1-1": 4, "r2-0": 4, "r2-1": 4}
