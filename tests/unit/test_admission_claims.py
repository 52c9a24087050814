"""PyTorch's number of processes, where the GPUs come from claims. `plan` calls the webhook's own handler."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tests.builders import indexed_job, pod, racks
from tests.device_support import DRIVER, allocated_claim, claim_template, claiming, device_class, slices
from tests.plan_support import Planned
from webhook.admission.claims import ClaimedGpus
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal

NODES = racks(gpus=4, r1=2)
CHANNEL = "compute-domain-default-channel.nvidia.com"
PROCESSES = "PET_NPROC_PER_NODE"


def asking(*requests):
    return claim_template() | {"spec": {"spec": {"devices": {"requests": list(requests)}}}}


def exactly(name, count, of=DRIVER):
    return {"name": name, "exactly": {"deviceClassName": of, "count": count}}


def first_of(*choices):
    listed = [{"name": f"c{n}", "deviceClassName": of, "count": count} for n, (of, count) in enumerate(choices)]
    return {"name": "gpu", "firstAvailable": listed}


def using(*claims, **resources):
    return {"resources": {"claims": list(claims), **resources}}


WHOLE = using({"name": "gpu"})
CASES = {
    "a count": ([claim_template(count=8)], WHOLE, "8"),
    "one": ([claim_template()], WHOLE, "1"),
    "all of a node's": ([claim_template(count="All")], WHOLE, "auto"),
    "a claim that the container does not use": ([claim_template(count=8)], using(), "1"),
    "no GPU": ([claim_template(count="All", device_class=CHANNEL)], WHOLE, "1"),
    "GPUs and a channel": ([asking(exactly("a", 2), exactly("b", 1, CHANNEL), exactly("c", 1))], WHOLE, "3"),
    "one request": ([asking(exactly("a", 2), exactly("b", 4))], using({"name": "gpu", "request": "b"}), "4"),
    "a request twice": ([asking(exactly("a", 2))], using({"name": "gpu"}, {"name": "gpu", "request": "a"}), "2"),
    "a class that serves GPUs": ([device_class("h100", extended=True), asking(exactly("a", 2, "h100"))], WHOLE, "2"),
    "equal choices": ([asking(first_of((DRIVER, 2), ("mig.nvidia.com", 2)))], WHOLE, "2"),
    "choices that differ": ([asking(first_of((DRIVER, 2), (DRIVER, 4)))], WHOLE, "auto"),
    "a limit beside an unknown claim": ([], using({"name": "gpu"}, limits={"nvidia.com/gpu": "4"}), "4"),
    "the user's own": ([claim_template(count=8)], WHOLE | {"env": [{"name": PROCESSES, "value": "2"}]}, "2"),
}


def planned(*objects):
    return Planned(*NODES, device_class(), *slices(NODES, 8), *objects)


@pytest.mark.parametrize(("objects", "container", "expected"), CASES.values(), ids=CASES)
def test_each_gpu_that_the_container_claims_gets_a_process(objects, container, expected):
    job = indexed_job("w", 2, job="w", framework="pytorch", spec=claiming(), container=container)

    found = planned(job, *objects).of("w", "env")

    assert [(env[PROCESSES], "LOCAL_RANK" in env) for env in found] == [(expected, expected == "1")] * 2


@pytest.mark.parametrize(("api_version", "kind", "is_refused"), [("batch/v1", "Job", True), ("x.io/v1", "Flow", False)])
def test_a_missing_template_refuses_only_a_pod_whose_controller_is_known_to_retry(api_version, kind, is_refused):
    made = pod("p", spec=claiming(), container=WHOLE)
    made["metadata"]["ownerReferences"] = [{"apiVersion": api_version, "kind": kind, "name": "w", "controller": True}]
    read = typed(made, Pod)
    claimed = ClaimedGpus(read, SimpleNamespace(is_complete=True, find=lambda *_: None))

    with pytest.raises(Refusal, match="does not exist yet") if is_refused else nullcontext():
        assert claimed.of(read.spec.containers[0]) is None


def test_a_claim_that_the_pod_names_is_counted():
    spec = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]}
    made = pod("p", job="", framework="pytorch", spec=spec, container=WHOLE)
    assert planned(made, allocated_claim("mine", "r1-0", ["gpu-0", "gpu-1"])).pods["p"]["env"][PROCESSES] == "2"
