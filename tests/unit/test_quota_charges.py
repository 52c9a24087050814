"""What a ResourceQuota charges for a pod, by the rules of Kubernetes' pod evaluator."""

import pytest

from tests.builders import GPU, pod
from tests.quota_support import GPUS, limit_range, quota
from webhook.model.defaults import LimitRange, PriorityClass, with_defaults
from webhook.model.meta import Meta, typed
from webhook.model.pods import Pod
from webhook.model.quotas import Limits, ResourceQuota, charge_of

MI = 2**20


def container(name="main", restart="", **resources):
    return {"name": name, "restartPolicy": restart, "resources": resources}


def cost(spec, hard, ranges=(), classes=None, **scopes):
    made = with_defaults(typed(pod("p", spec=spec), Pod), [typed(each, LimitRange) for each in ranges], classes or {})
    limits = Limits([typed(quota(dict.fromkeys(hard, 9), **scopes), ResourceQuota)])
    return {key.removeprefix("q "): units for key, units in limits.cost(charge_of(made)).items()}


BURSTABLE = container(requests={"cpu": "100m"}, limits={"cpu": "1", "memory": "8Mi"})


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"containers": [BURSTABLE]}, {"cpu": 100, "requests.cpu": 100, "limits.cpu": 1000, "memory": 8 * MI}),
        ({}, {"pods": 1, "count/pods": 1, "cpu": None, "services": None, "requests.storage": None}),
        ({"containers": [container(limits={GPU: 2})]}, {GPUS: 2, GPU: None, f"limits.{GPU}": None}),
        (
            {"containers": [container(limits={"hugepages-2Mi": "4Mi", "ephemeral-storage": "1Mi"})]},
            {"hugepages-2Mi": 4 * MI, "requests.hugepages-2Mi": 4 * MI, "limits.ephemeral-storage": MI},
        ),
        (
            {"containers": [BURSTABLE], "initContainers": [container("i", requests={"cpu": "500m"})]},
            {"requests.cpu": 500, "limits.cpu": 1000},
        ),
        (
            {"containers": [BURSTABLE], "initContainers": [container("s", "Always", limits={"cpu": "2"})]},
            {"requests.cpu": 2100, "limits.cpu": 3000},
        ),
        (
            {"containers": [container(limits={"cpu": "1"})], "overhead": {"cpu": "50m", "memory": "1Mi"}},
            {"requests.cpu": 1050, "limits.cpu": 1050, "requests.memory": MI, "limits.memory": None},
        ),
        (
            {"containers": [BURSTABLE], "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "4"}}},
            {"requests.cpu": 2000, "limits.cpu": 4000},
        ),
    ],
)
def test_a_pod_is_charged_under_each_of_a_quotas_names(spec, expected):
    assert cost(spec, expected) == {name: units for name, units in expected.items() if units}


@pytest.mark.parametrize(
    ("resources", "item", "expected"),
    [
        ({}, {"default": {"cpu": "2"}, "defaultRequest": {"cpu": "1"}}, (1000, 2000)),
        ({}, {"max": {"cpu": "3"}}, (3000, 3000)),
        ({"limits": {"cpu": "4"}}, {"default": {"cpu": "2"}, "defaultRequest": {"cpu": "1"}}, (4000, 4000)),
        ({"requests": {"cpu": "1"}}, {"default": {"cpu": "2"}}, (1000, 2000)),
        ({"limits": {"cpu": "1"}}, {"type": "Pod", "max": {"cpu": "8"}}, (1000, 1000)),
    ],
)
def test_a_limit_range_fills_in_what_a_container_leaves_out(resources, item, expected):
    charged = cost({"containers": [container(**resources)]}, ["requests.cpu", "limits.cpu"], [limit_range(**item)])

    assert (charged["requests.cpu"], charged["limits.cpu"]) == expected


def by_class(operator, *values):
    return {
        "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}
    }


def preferring(**term):
    return {
        "affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term}]}}
    }


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 5}, {}),
        ({"scopes": ["NotTerminating"]}, {}, {"activeDeadlineSeconds": 5}),
        ({"scopes": ["BestEffort"]}, {"containers": [container(limits={GPU: 1})]}, {"containers": [BURSTABLE]}),
        ({"scopes": ["NotBestEffort", "NotTerminating"]}, {"containers": [BURSTABLE]}, {}),
        ({"scopes": ["PriorityClass"]}, {"priorityClassName": "a"}, {}),
        (by_class("In", "a"), {"priorityClassName": "a"}, {"priorityClassName": "b"}),
        (by_class("NotIn", "a"), {}, {"priorityClassName": "a"}),
        (by_class("DoesNotExist"), {}, {"priorityClassName": "a"}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, preferring(namespaceSelector={}), preferring()),
    ],
)
def test_a_quota_charges_only_the_pods_in_its_scope(scope, inside, outside):
    assert (cost(inside, ["pods"], **scope), cost(outside, ["pods"], **scope)) == ({"pods": 1}, {})


def test_the_default_priority_class_puts_a_pod_in_that_classs_quota():
    classes = {"usual": PriorityClass(Meta(name="usual"), global_default=True)}

    assert cost({}, ["pods"], classes=classes, **by_class("In", "usual")) == {"pods": 1}


def test_a_quota_on_other_objects_is_not_watched():
    others = dict.fromkeys(["services", "requests.storage", "count/jobs.batch", "a.io/requests.storage"], 1)

    assert not typed(quota(others), ResourceQuota).limits_pods
    assert typed(quota(others | {"pods": 1}), ResourceQuota).limits_pods
