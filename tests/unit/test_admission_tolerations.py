"""Which pods may leave a failed node early. tests/e2e/test_tolerations.py has the API server's own part."""

from functools import partial

import pytest

from tests.builders import daemon_set, deployment, indexed_job, pod
from tests.training_support import Namespace, pods_of
from webhook.admission.mutate import mutate
from webhook.admission.tolerations import has_own_toleration
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.pods import Pod

NEAR = {"max_delay": "node/a=5ms"}
NOT_READY, UNREACHABLE = DEFAULTS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]
EDGE = {"key": "edge", "operator": "Exists"}


def lasting(seconds):
    """What the API server adds when its --default-*-toleration-seconds flags are set."""
    return [each | {"tolerationSeconds": seconds} for each in DEFAULTS]


def sent(manifest, added=DEFAULTS):
    """The manifest's first pod, as the API server passes it on."""
    made = pods_of(manifest)[0]
    own = made["spec"].get("tolerations", [])
    made["metadata"]["managedFields"] = [{"fieldsV1": {"f:spec": {"f:tolerations": {}} if own else {}}}]
    made["spec"]["tolerations"] = own + added
    return made


@pytest.mark.parametrize("annotations", [{}, {keys.FAILOVER_AFTER: "0"}], ids=["", "copied"])
@pytest.mark.parametrize(
    ("make", "added", "seconds"),
    [
        (partial(deployment, "d"), DEFAULTS, "20"),
        (partial(deployment, "d"), [], "20"),
        (partial(deployment, "d"), [*DEFAULTS, EDGE], "20"),
        (partial(deployment, "d"), [NOT_READY, UNREACHABLE | {"tolerationSeconds": 3600}], "20"),
        (partial(deployment, "d"), lasting(60), "20"),
        (partial(deployment, "d", spec={"tolerations": lasting(60)}), [], None),
        (partial(deployment, "d", spec={"tolerations": lasting(60)[:1]}), lasting(60)[1:], None),
        (partial(deployment, "d"), lasting(None), None),
        (partial(deployment, "d", spec={"tolerations": DEFAULTS}), [], None),
        (partial(deployment, "d", backup="false"), DEFAULTS, None),
        (partial(deployment, "d", gpus=1), DEFAULTS, None),
        (partial(deployment, "d", gpus=1, backup="true"), DEFAULTS, "20"),
        (partial(pod, "p"), DEFAULTS, None),
        (partial(daemon_set, "d"), DEFAULTS, None),
    ],
)
def test_only_a_pod_that_wants_a_backup_and_chose_no_time_is_marked(make, added, seconds, annotations):
    made, namespace = sent(make(annotations=annotations, **NEAR), added), Namespace()
    admitted = namespace.admit(made)

    assert admitted["metadata"]["annotations"].get(keys.FAILOVER_AFTER) == seconds
    assert admitted["spec"]["tolerations"] == made["spec"]["tolerations"]
    assert "patch" not in namespace.review(mutate, admitted)


@pytest.mark.parametrize(
    ("own", "added", "reads"),
    [([], DEFAULTS, 0), (DEFAULTS, [], 0), ([UNREACHABLE], [NOT_READY], 0), ([EDGE], DEFAULTS, 1)],
)
def test_the_workload_is_read_only_when_the_pod_leaves_a_doubt(own, added, reads):
    asked, made = [], sent(deployment("d", spec={"tolerations": own}, **NEAR), added)
    Namespace().review(partial(mutate, template_of=asked.append), made)
    assert asked == [("Deployment", "ml", "d")] * reads


@pytest.mark.parametrize(("own", "is_marked"), [([EDGE], True), ([EDGE, *lasting(60)], False), (None, False)])
def test_in_doubt_a_time_other_than_300_s_is_the_clusters_only_if_the_template_lacks_it(own, is_marked):
    made = sent(deployment("d", spec={"tolerations": [EDGE]}, **NEAR), lasting(60))
    template = own and typed({"spec": {"tolerations": own}}, Pod)

    assert has_own_toleration(typed(made, Pod), made, lambda _: template) != is_marked


@pytest.mark.parametrize(
    ("restart", "own", "added", "seconds"),
    [
        ("job", [], DEFAULTS, [20, 20]),
        ("job", [EDGE, NOT_READY], [UNREACHABLE], [None, 300, 20]),
        ("job", DEFAULTS, [], [300, 300]),
        ("job", [], lasting(600), [20, 20]),
        ("job", [], lasting(5), [5, 5]),
        ("job", lasting(600), [], [600, 600]),
        ("task", [], DEFAULTS, [300, 300]),
    ],
)
def test_a_task_that_restarts_its_job_has_only_the_defaults_shortened(restart, own, added, seconds):
    manifest = indexed_job("w", 2, job="j", restart=restart, spec={"tolerations": own}, **NEAR)
    admitted = Namespace(manifest).admit(sent(manifest, added))

    assert [each.get("tolerationSeconds") for each in admitted["spec"]["tolerations"]] == seconds
    assert keys.FAILOVER_AFTER not in admitted["metadata"]["annotations"]
