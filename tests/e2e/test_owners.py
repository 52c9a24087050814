"""The owner references that closeknit writes, on an API server that checks who may write them."""

from sandbox.kubelet import LINGER
from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, racks, sites
from tests.e2e.scenes import NEAR, covered, fill


def owners(made):
    return sorted(owner["name"] for owner in made["metadata"]["ownerReferences"]) if made else []


def test_each_workload_of_a_job_comes_to_own_its_service(tenant):
    def service():
        return tenant.api.get("Service", "j-tasks", tenant.namespace)

    tenant.create(indexed_job("c", 1, job="j", role="chief", roles="chief,worker"))
    first = wait_for(service, "the Service")

    tenant.create(indexed_job("w", 2, job="j", role="worker", roles="chief,worker"))

    wait_for(lambda: owners(service()) == ["c", "w"], "the second owner", 20)
    tenant.delete("Job", "c")
    wait_for(lambda: owners(service()) == ["w"], "the first owner to go")
    assert service()["metadata"]["uid"] == first["metadata"]["uid"]


def test_a_placeholder_is_owned_by_the_chart(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))

    tenant.create(deployment("p", cpu=1, max_delay=NEAR))

    covered(tenant, "p", 1)
    assert [owners(made) for made in tenant.own_pods("placeholder")] == [["closeknit-backup"]]


def test_a_guard_is_owned_by_the_chart(tenant, priority_class):
    tenant.cluster.add_nodes(racks(r1=1))
    fill(tenant, 1, annotations={LINGER: ""})

    tenant.create(indexed_job("w", 1, job="w", gpus=1, spec={"priorityClassName": priority_class(100)}))

    [guard] = wait_for(lambda: tenant.own_pods("guard"), "the guard")
    assert owners(guard) == ["closeknit-backup"]
