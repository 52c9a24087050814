"""Which new pods are taken for `kubectl debug`'s copies, and what they lose."""

import pytest

from tests.builders import indexed_job, pod
from tests.training_support import Namespace, env, is_gated
from webhook.admission.mutate import mutate

VARIABLE = {"f:env": {'k:{"name":"POD_INDEX"}': {}}}


def written_by(made, manager, operation="Update", fields=VARIABLE):
    writer = {"manager": manager, "operation": operation, "fieldsV1": fields}
    return made | {"metadata": made["metadata"] | {"managedFields": [writer]}}


@pytest.mark.parametrize(
    ("writer", "is_copy"),
    [
        (("kubectl",), True),
        (("kubectl.exe",), True),
        (("kubectl-create",), False),
        (("kubectl-client-side-apply",), False),
        (("kubectl", "Apply"), False),
        (("kubectl", "Update", {"f:image": {}}), False),  # kubectl create --raw, seen for the second time
    ],
)
def test_only_its_writer_tells_a_copy_from_a_bare_task(writer, is_copy):
    namespace = Namespace()
    task = namespace.admit(pod("p", job="j", roles="worker=2"))
    made = namespace.admit(written_by(task, *writer))
    assert ("closeknit.io/job" in made["metadata"]["labels"], is_gated(made)) == (not is_copy, not is_copy)
    assert "patch" not in namespace.review(mutate, made)


@pytest.mark.parametrize("scheduler", ["default-scheduler", "volcano"])
def test_whoever_copies_a_gated_task_without_its_label_gets_no_gate_of_ours(scheduler):
    spec = {"schedulerName": scheduler, "schedulingGates": [{"name": "example.com/other"}]}
    manifest = indexed_job("w", 2, job="j", roles="chief,worker", spec=spec)
    namespace = Namespace(manifest)
    made = namespace.admit(namespace.pods(manifest)[1] | {"metadata": {"name": "copy"}})
    assert made["spec"]["schedulingGates"] == [{"name": "example.com/other"}]
    assert list(env(made)) == ["POD_TASK", "POD_INDEX", "POD_COUNT", "POD_NAME", "POD_RANK", "JOB_SIZE"]


def test_a_pod_outside_any_job_keeps_its_own_variables_and_name():
    own = {"env": [{"name": name, "value": "0"} for name in ("POD_INDEX", "TF_CONFIG")]}
    namespace = Namespace()
    made = namespace.admit(pod("p", max_delay="node/a=1ms", container=own, spec={"hostname": "h"}))
    assert "patch" not in namespace.review(mutate, written_by(made, "kubectl"))
