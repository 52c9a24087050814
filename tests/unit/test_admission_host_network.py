"""Tasks on their node's network declare the port on which they listen."""

import pytest

from sandbox.nodes import node
from tests.builders import deployment, indexed_job, plain_job, pod
from tests.plan_support import Planned
from tests.training_support import Namespace, pods_of, tf_config
from webhook.admission.mutate import mutate

HOST = {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
TCP = {"containerPort": 2222}


def added(manifest):
    namespace = Namespace(manifest)
    admitted = namespace.admit(pods_of(manifest)[0])
    assert "patch" not in namespace.review(mutate, admitted)
    return ours(admitted)


def ours(made):
    ports = [port for container in made["spec"]["containers"] for port in container.get("ports", ())]
    return [(port["hostPort"], port["protocol"]) for port in ports if port.get("name") == "closeknit-task"]


def workers(*ports, spec=None, **options):
    return indexed_job("w", 2, job="j", container={"ports": list(ports)}, spec=HOST | (spec or {}), **options)


@pytest.mark.parametrize(
    ("manifest", "port"),
    [
        (workers(), 2222),
        (workers(port=7), 7),
        (workers(roles="chief,worker"), 2222),
        (workers({"containerPort": 6006}), 2222),
        (workers(TCP, port=7), 7),
        (workers({"containerPort": 7, "protocol": "UDP"}), 7),
        (workers(TCP | {"hostIP": "127.0.0.1"}), 2222),
        (workers(spec={"initContainers": [{"name": "i", "ports": [TCP]}]}), 2222),
        (workers(spec={"initContainers": [{"name": "i", "ports": [TCP], "restartPolicy": "Always"}]}), 2222),
        (workers(spec={"schedulerName": "volcano"}), 2222),
        (workers(spec={"nodeName": "n"}), 2222),
        (workers(TCP), None),
        (workers(TCP | {"hostIP": "0.0.0.0"}), None),
        (workers(spec={"containers": [{"name": "main"}, {"name": "other", "ports": [TCP]}]}), None),
        (workers(spec={"hostNetwork": False}), None),
        (indexed_job("alone", 1, job="j", spec=HOST), None),
        (deployment("d", max_delay="node/n=1ms", spec=HOST), None),
    ],
)
def test_the_port_is_declared_once_where_schedulers_look(manifest, port):
    assert added(manifest) == ([(port, "TCP")] if port else [])


def test_a_later_webhook_may_put_the_task_on_the_hosts_network():
    manifest = indexed_job("w", 2, job="j", port=7)
    namespace = Namespace(manifest)
    made = namespace.pods(manifest)[0]
    made["spec"] |= HOST
    assert ours(namespace.admit(made)) == [(7, "TCP")]


def test_a_template_that_was_cut_from_a_pod_gets_no_second_port_of_one_name():
    manifest = workers({"name": "closeknit-task", "containerPort": 2222}, port=7)
    ports = Namespace(manifest).pods(manifest)[0]["spec"]["containers"][0]["ports"]
    assert [(port.get("name"), port["containerPort"]) for port in ports] == [("closeknit-task", 2222), (None, 7)]


def test_the_declared_port_does_not_change_a_bare_pods_address():
    options = {"job": "j", "roles": "worker=2", "container": {"ports": [{"containerPort": 7, "protocol": "UDP"}]}}
    namespace = Namespace()
    assert ours(namespace.pods(pod("p0", spec=HOST, **options))[0]) == [(7, "TCP")]
    (second,) = namespace.pods(pod("p1", first_index=1, spec=HOST, **options))
    assert tf_config(second)["cluster"]["worker"] == [f"worker-{index}.j-tasks.ml.svc:7" for index in (0, 1)]


@pytest.mark.parametrize(("port", "nodes"), [(2222, 5), (2223, 3)])
def test_plan_keeps_tasks_of_one_port_apart_across_roles_and_jobs(port, nodes):
    pair = {"job": "j", "roles": "chief,worker", "spec": HOST}
    planned = Planned(
        *(node(f"n{number}") for number in range(nodes)),
        plain_job("c", role="chief", **pair),
        indexed_job("w", 2, **pair),
        indexed_job("other", 2, job="k", port=port, spec=HOST),
    )
    assert planned.status == 0
    assert len({*planned.of("c"), *planned.of("w")}) == 3
    assert len({*planned.of("c"), *planned.of("w"), *planned.of("other")}) == nodes
