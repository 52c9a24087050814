import random
from collections import Counter

import pytest

from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.resources import described, effective_request, fits, lacking

GPU = "nvidia.com/gpu"
HUGE = "hugepages-2Mi"


def asks(name="main", limits=None, **requests):
    return {"name": name, "resources": {"requests": requests, "limits": limits}}


def sidecar(**requests):
    return asks("sidecar", **requests) | {"restartPolicy": "Always"}


def request_of(containers, status=None, **spec):
    request = effective_request(typed({"spec": {"containers": containers, **spec}, "status": status}, Pod))
    assert request.pop("pods") == 1
    return request


CASES = {
    "nothing": ([{"name": "main"}], {}, {}),
    "zero is nothing": ([asks(cpu="0")], {}, {}),
    "containers add up": ([asks(cpu="1", memory="1Ki"), asks(cpu=0.5)], {}, {"cpu": 1500, "memory": 1024}),
    "rounded after adding": ([asks(cpu="500u"), asks(cpu="500u")], {}, {"cpu": 1}),
    "a limit stands in": ([asks(cpu="1", limits={"cpu": "4", GPU: 2})], {}, {"cpu": 1000, GPU: 2}),
    "a request of zero stays": ([asks(cpu="0", limits={"cpu": "4"})], {}, {}),
    "the largest init container, by resource": (
        [asks(cpu="2", memory="1")],
        {"initContainers": [asks(cpu="1", memory="5"), asks(memory="3")]},
        {"cpu": 2000, "memory": 5},
    ),
    "a sidecar before": ([asks(cpu="1")], {"initContainers": [sidecar(cpu="1"), asks(cpu="3")]}, {"cpu": 4000}),
    "a sidecar after": ([asks(cpu="1")], {"initContainers": [asks(cpu="3"), sidecar(cpu="1")]}, {"cpu": 3000}),
    "overhead": ([asks(cpu="1")], {"overhead": {"cpu": "250m", "memory": "7"}}, {"cpu": 1250, "memory": 7}),
    "the pod's own request, never for GPUs": (
        [asks(cpu="1", memory="5", limits={GPU: 1})],
        {"resources": {"requests": {"cpu": "4", GPU: 8}}, "overhead": {"cpu": "1"}},
        {"cpu": 5000, "memory": 5, GPU: 1},
    ),
    "the pod's own limit": (
        [asks(cpu="1", limits={HUGE: "2Mi"})],
        {"resources": {"limits": {"cpu": "4", "memory": "9", HUGE: "4Mi"}}},
        {"cpu": 1000, "memory": 9, HUGE: 4 * 2**20},
    ),
}


@pytest.mark.parametrize(("containers", "spec", "expected"), CASES.values(), ids=CASES)
def test_the_effective_request(containers, spec, expected):
    assert request_of(containers, **spec) == expected


@pytest.mark.parametrize(
    ("wanted", "actual", "allocated", "reason", "expected"),
    [(4, 1, 1, "Deferred", 4), (4, 1, 2, "Infeasible", 2), (1, 3, 1, "", 3), (1, 1, 2, "", 2)],
)
@pytest.mark.parametrize("is_sidecar", [False, True])
def test_a_resize_counts_as_the_most_that_it_may_take(wanted, actual, allocated, reason, expected, is_sidecar):
    container = sidecar(cpu=wanted) if is_sidecar else asks(cpu=wanted)
    granted = asks(container["name"], cpu=actual) | {"allocatedResources": {"cpu": allocated}}
    status = {
        "initContainerStatuses" if is_sidecar else "containerStatuses": [granted],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else [],
    }
    containers, before = ([asks()], [container]) if is_sidecar else ([container], [])

    assert request_of(containers, status, initContainers=before) == {"cpu": 1000 * expected}


def test_the_request_is_the_peak_of_the_pod_starting_up():
    rng = random.Random(1)

    def amounts():
        return {name: rng.randint(1, 9) for name in rng.sample(["memory", GPU, HUGE], rng.randint(0, 3))}

    for _ in range(500):
        before = [rng.choice([asks, sidecar])(**amounts()) for _ in range(rng.randint(0, 4))]
        containers, overhead = [asks(**amounts()) for _ in range(rng.randint(1, 3))], amounts()
        in_use, peak = Counter(overhead), Counter()
        for position, container in enumerate(before + containers):
            in_use.update(container["resources"]["requests"])
            peak |= in_use
            if position < len(before) and "restartPolicy" not in container:
                in_use.subtract(container["resources"]["requests"])

        assert request_of(containers, initContainers=before, overhead=overhead) == peak


@pytest.mark.parametrize(("cpu", "cause"), [("1 core", "'1 core' is not valid"), (True, r"containers\[0\].resources")])
def test_a_bad_amount_is_refused(cpu, cause):
    with pytest.raises(Refusal, match=cause):
        request_of([asks(cpu=cpu)])


def test_what_is_lacking():
    wanted, free = {"cpu": 1500, "memory": 2**30, GPU: 1, "pods": 1}, {"cpu": 1000, "memory": 2**30}

    assert not fits(wanted, free)
    assert fits(free, wanted)
    assert described(lacking(wanted, free)) == "cpu 500m, nvidia.com/gpu 1"
