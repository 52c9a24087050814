import pytest

from tests.builders import deployment
from tests.views_support import ago, placed, said, snapshot, stored
from webhook.model.bounds import Bound
from webhook.model.listed_pods import ListedPod
from webhook.model.meta import typed
from webhook.model.refusal import Refusal
from webhook.model.serving import Deployment, Front, serving_name, serving_type, serving_version, type_named
from webhook.views.serving import matching, narrowing_flags, servings

PORTS = [
    {"name": "grpc-serving", "port": 8500},
    {"name": "http-serving", "port": 8501},
    {"name": "http-metrics", "port": 1},
]


def labels(name="mnist", version="v1", kind="tf-serving"):
    return {"servingName": name, "servingVersion": version, "servingType": kind}


def model(name="mnist-v1", size=1, own=None, status=None, **options):
    return deployment(name, size, labels=own or labels(), **options) | {"status": status or {}}


def pod_of(made, **metadata):
    name, template = made["metadata"]["name"], made["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-abc", "controller": True}
    hashed = template["metadata"]["labels"] | {"pod-template-hash": "abc"}
    return stored(template | {"kind": "Pod"}, name=f"{name}-abc-x", labels=hashed, ownerReferences=[owner], **metadata)


def service(name="front", selector=None, own=None, status=None, namespace="ml", **spec):
    spec = {
        "clusterIP": "10.0.0.1",
        "ports": PORTS,
        "selector": {"app": "mnist-v1"} if selector is None else selector,
    } | spec
    return {
        "metadata": {"name": name, "namespace": namespace, "labels": own or {}},
        "spec": spec,
        "status": status or {},
    }


def seen(models, services=(), pods=(), **wanted):
    chosen = matching([typed(stored(made), Deployment) for made in models], **wanted)
    return servings(chosen, [typed(made, Front) for made in services], [typed(made, ListedPod) for made in pods])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (labels(), ("mnist", "v1", "Tensorflow")),
        (labels(kind="triton-serving"), ("mnist", "v1", "Triton")),
        (labels(kind="tensorflow-serving"), ("mnist", "v1", "Tensorflow")),
        (labels(kind="onnx"), ("mnist", "v1", "onnx")),
        ({"serviceName": "m", "serviceVersion": "1", "app": "tensorflow-serving"}, ("m", "1", "Tensorflow")),
        ({"serviceName": "m", "servingVersion": "2"}, ("m", "2", "Unknown")),
        ({"serviceName": "m", "app": "tensorrt-serving"}, ("m", "", "Tensorrt")),
        ({"serviceName": "someone-elses", "app": "web"}, (None, "", "Unknown")),
    ],
)
def test_arenas_labels_of_every_age_are_read(given, expected):
    assert (serving_name(given), serving_version(given), serving_type(given)) == expected


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["tf", " TF ", "Tensorflow", "tf-serving", "tensorflow-serving"], "Tensorflow"),
        (["trt", "TensorRT", "trt-serving", "tensorrt-serving"], "Tensorrt"),
        (["Triton", "triton-serving"], "Triton"),
        (["custom", "CUSTOM-SERVING"], "Custom"),
        (["kfserving", "kf", "kfs", "KF-Serving"], "KFServing"),
    ],
)
def test_a_type_goes_by_any_of_its_names(spellings, expected):
    assert {type_named(spelling) for spelling in spellings} == {expected}


@pytest.mark.parametrize("text", ["torch", "", "unknown"])
def test_an_unknown_type_lists_the_valid_ones(text):
    with pytest.raises(Refusal, match="expected tf, trt, triton, custom, kfserving"):
        type_named(text)


def counts(available, updated=2, replicas=2, *conditions):
    return {
        "availableReplicas": available,
        "updatedReplicas": updated,
        "replicas": replicas,
        "conditions": list(conditions),
    }


QUOTA = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
POD = pod_of(model())


@pytest.mark.parametrize(
    ("made", "pods", "status", "reason"),
    [
        (model(size=2, status=counts(2)), [placed(POD, "n")], "RUNNING", None),
        (model(size=2), [], "PENDING", None),
        (model(size=2), [placed(POD, "", said("Planned", False, "X", "Too far."))], "PENDING", "has no node: Too far."),
        (model(size=2), [placed(POD, "n", waiting="ContainerCreating")], "PENDING", "is not ready"),
        (model(size=2), [placed(POD, "n", waiting="CrashLoopBackOff")], "FAILED", "is in CrashLoopBackOff"),
        (model(size=2, status=counts(0, 0, 0, QUOTA)), [], "FAILED", "exceeded quota"),
        (model(size=2, status=counts(1)), [], "DEGRADED", None),
        (model(size=2, status=counts(2, 1, 3)), [], "UPDATING", None),
        (model(size=2, status=counts(2, 1, 3)), [placed(POD, "n", waiting="ErrImagePull")], "DEGRADED", "ErrImagePull"),
        (model(size=2, status=counts(2)), [placed(POD, "n", phase="Failed")], "RUNNING", None),
        (model(size=0), [], "STOPPED", None),
        (stored(model(size=2, status=counts(2)), deletionTimestamp=ago(1)), [], "TERMINATING", None),
    ],
)
def test_the_status_is_true(made, pods, status, reason):
    (one,) = seen([made], pods=pods)
    assert (one.status, one.desired) == (status, made["spec"]["replicas"])
    assert reason in one.reason if reason else one.reason is None


def balancer(**ingress):
    return {"loadBalancer": {"ingress": [ingress]}}


@pytest.mark.parametrize(
    ("services", "address"),
    [
        ([], None),
        ([service()], "10.0.0.1"),
        ([service(status=balancer(ip="192.0.2.7"))], "192.0.2.7"),
        ([service(status=balancer(hostname="lb.example.com"))], "lb.example.com"),
        ([service(clusterIP="None")], "front.ml.svc"),
        ([service(namespace="other")], None),
        ([service(selector={"app": "mnist-v2"}, own=labels())], None),
        ([service(selector={})], None),
        ([service(selector={}, own=labels())], "10.0.0.1"),
        ([service(selector={"servingName": "mnist"})], "10.0.0.1"),
        ([service(selector={"servingName": "mnist"}), service(own=labels(), clusterIP="10.0.0.2")], "10.0.0.2"),
        ([service(own=labels(), ports=PORTS[2:]), service(clusterIP="10.0.0.2")], "10.0.0.2"),
    ],
)
def test_the_address_is_that_of_the_best_service_that_leads_to_the_pods(services, address):
    assert seen([model()], services)[0].address == address


@pytest.mark.parametrize(
    ("ports", "text"),
    [
        (PORTS, "GRPC:8500,RESTFUL:8501"),
        ([PORTS[0] | {"nodePort": 30001}], "GRPC:30001->8500"),
        ([{"port": 80}, {"name": "admin", "port": 81}], "80,admin:81"),
    ],
)
def test_ports_read_as_in_arena(ports, text):
    assert ",".join(map(str, seen([model()], [service(ports=ports)])[0].ports)) == text


def test_only_a_deployments_own_pods_are_listed():
    strangers = [pod_of(model("mnist-v2")), pod_of(model(), namespace="other"), stored(POD, ownerReferences=[])]
    assert len(seen([model()], pods=[POD, *strangers])[0].pods) == 1


def test_filters_match_whole_values_and_the_flags_that_narrow_are_named():
    models = [
        model("a", own=labels(version="v10")),
        model("b", own=labels(version="v2")),
        model("c", own=labels(version="v2", kind="trt-serving")),
        model("d", own=labels(name="mnist2")),
        deployment("web"),
    ]

    def names(**wanted):
        return "".join(one.deployment for one in seen(models, **wanted))

    assert (names(), names(name="mnist"), names(version="v1"), names(kind="Tensorrt")) == ("bcad", "bca", "d", "c")
    assert names(name="mnist,servingVersion=v2") == ""
    assert narrowing_flags(seen(models, name="mnist")) == ["--version", "--type"]
    assert narrowing_flags(seen(models, version="v2")) == ["--type"]


def test_the_delay_bound_is_shown_and_a_malformed_one_is_not_an_error():
    assert seen([model(max_delay="Node/edge-1 = 2500us")])[0].max_delay == ["node/edge-1=2.5ms"]
    assert seen([model(max_delay="soon")])[0].max_delay == []


def test_the_serving_anchor_finds_the_pods_that_the_view_lists():
    old = model("old", own={"serviceName": "mnist", "serviceVersion": "0"})
    models = [model(), old, model("other", own=labels(name="mnist2"))]
    pods = [placed(pod_of(made), "n") for made in models]
    anchors = snapshot(*pods).cache.anchors.of(Bound("serving", "mnist", 1), "ml").pods
    listed = [pod.name for one in seen(models, pods=pods, name="mnist") for pod in one.pods]
    assert sorted(pod.name for pod in anchors) == sorted(listed) == ["mnist-v1-abc-x", "old-abc-x"]
