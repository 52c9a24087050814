"""Who places a pod that carries Kueue's gates or annotations."""

import pytest

from tests.builders import indexed_job
from tests.training_support import DeniedError, Namespace

QUEUED, ASSIGNED = ("admission", "topology"), ("topology",)
RULES = [{"within": "rack"}, {"max_delay": "peers=1ms"}, {"all_or_nothing": "true"}]


def scheduler(gates, asks, rule):
    spec = {"schedulingGates": [{"name": f"kueue.x-k8s.io/{gate}"} for gate in gates]}
    annotations = {f"kueue.x-k8s.io/podset-{asks}": "x"} if asks else {}
    manifest = indexed_job("w", 2, job="j", spec=spec, annotations=annotations, **rule)
    return Namespace(manifest).pods(manifest)[0]["spec"].get("schedulerName")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("gates", "asks"), [(QUEUED, None), (ASSIGNED, None), (ASSIGNED, "unconstrained-topology")])
def test_a_hard_rule_is_kept_whatever_kueue_adds(gates, asks, rule):
    assert scheduler(gates, asks, rule) == "closeknit"


@pytest.mark.parametrize("gates", [(), QUEUED])
@pytest.mark.parametrize("asks", ["required-topology", "unconstrained-topology", "slice-required-topology-constraints"])
def test_a_user_who_asks_kueue_for_a_topology_can_have_no_hard_rule(gates, asks):
    assert scheduler(gates, asks, {}) is None
    with pytest.raises(DeniedError, match="within cannot be enforced, because Kueue places the pod by topology"):
        scheduler(gates, asks, {"within": "rack"})


@pytest.mark.parametrize(("gates", "wanted"), [(QUEUED, "closeknit"), (ASSIGNED, None)])
def test_a_job_with_no_hard_rule_is_left_to_kueue_only_once_it_has_a_topology(gates, wanted):
    assert scheduler(gates, None, {}) == wanted
