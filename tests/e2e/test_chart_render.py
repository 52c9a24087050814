"""The chart as real helm renders it, and as a real API server takes it. None of its pods run here."""

import base64
import json
import subprocess

import pytest
import yaml

from sandbox import binaries
from sandbox.cluster import Cluster
from sandbox.errors import ApiError
from sandbox.paths import CHART
from sandbox.waiting import wait_for
from webhook import __version__

NAMESPACE = "ops"
WORKLOAD_KINDS = ("Deployment", "DaemonSet")
DEFAULT_MODE = {"scheduler": {"mode": "default"}}
GCE_AGENT = {"agent": {"enabled": True, "provider": "gce", "metadataUrl": "http://127.0.0.1:1/?a: b"}}
FILE_AGENT = {"agent": {"enabled": True, "provider": "file", "topologyFile": "/etc/site/place.json"}}
TUNED = {
    "image": {"repository": "example.com/closeknit", "tag": "1"},
    "imagePullSecrets": [{"name": "login"}],
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "clusterDomain": "cluster.local",
    "levels": ["example.com/hall", "rack"],
    "delays": '\ufeff,"zürich",b\r\n"zürich",0,2.5\r\nb,2.5,0\r\n',
    "schedulerAliases": ["custom-scheduler", "no"],
}
VARIANTS = {"defaults": {}, "tuned": TUNED | FILE_AGENT, "on the host": TUNED | DEFAULT_MODE | GCE_AGENT}


def helm(*args, values, version="1.34.3"):
    argv = [binaries.find("helm"), *args, CHART, "-n", NAMESPACE, "--kube-version", version, "-f", "-"]
    return subprocess.run(argv, input=json.dumps(values), capture_output=True, text=True)


def render(values, **options):
    result = helm("template", "closeknit", values=values, **options)
    assert result.returncode == 0, result.stderr
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(result.stdout) if obj}


def templates(objects):
    return {name: obj["spec"]["template"] for (kind, name), obj in objects.items() if kind in WORKLOAD_KINDS}


def containers(objects):
    return {each["name"]: each for template in templates(objects).values() for each in template["spec"]["containers"]}


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_it_lints_and_renders_the_same_twice_without_certificates(values):
    lint = helm("lint", "--strict", values=values)
    first, second = (helm("template", "closeknit", values=values).stdout for _ in range(2))

    assert lint.returncode == 0, lint.stdout
    assert first == second
    assert "caBundle" not in first
    assert "data" not in render(values)["Secret", "closeknit-webhook-tls"]


def test_the_default_image_has_the_packages_version():
    assert containers(render({}))["webhook"]["image"] == f"closeknit:{__version__}"


def test_values_reach_the_flags_and_files():
    objects = render(TUNED | FILE_AGENT | {"scheduler": {"port": 9000, "giveBackAfter": 10_000_000}})
    args = {name: set(container["args"]) for name, container in containers(objects).items()}
    config = yaml.safe_load(objects["ConfigMap", "closeknit-scheduler"]["data"]["config.yaml"])
    pods = {name: template["spec"] for name, template in templates(objects).items()}

    assert args["webhook"] >= {"--namespace=ops", "--cluster-domain=cluster.local", "--scheduler-alias=no"}
    assert args["extender"] >= {
        "--listen=127.0.0.1:9000",
        "--levels=example.com/hall,rack",
        "--delays=/etc/closeknit/delays.csv",
        "--give-back-after=10000000",
    }
    assert args["agent"] >= {"--provider=file", "--topology-file=/etc/closeknit/place.json"}
    assert objects["ConfigMap", "closeknit-delays"]["data"] == {"delays.csv": TUNED["delays"]}
    assert [profile["schedulerName"] for profile in config["profiles"]] == ["closeknit", "custom-scheduler", "no"]
    assert config["extenders"][0]["urlPrefix"] == "http://127.0.0.1:9000"
    assert {name for name, pod in pods.items() if "nodeSelector" in pod} == {"closeknit-webhook", "closeknit-scheduler"}
    assert not any(pod.get("hostNetwork") for pod in pods.values())


def test_an_agent_with_no_provider_needs_nothing_of_the_host_or_its_node():
    objects = render({"agent": {"enabled": True}})
    pod = templates(objects)["closeknit-agent"]["spec"]

    assert pod["containers"][0]["args"] == ["agent", "--listen=[$(POD_IP)]:9723"]
    assert "hostNetwork" not in pod
    assert pod["volumes"] == [{"name": "tmp", "emptyDir": {}}]
    assert [rule["apiGroups"] for rule in objects["ClusterRole", "closeknit-agent"]["rules"]] == [["closeknit.io"]] * 2


def test_default_mode_runs_only_the_extender_on_the_control_plane():
    objects = render(TUNED | DEFAULT_MODE)
    pod = objects["DaemonSet", "closeknit-extender"]["spec"]["template"]["spec"]

    assert set(containers(objects)) == {"webhook", "extender"}
    assert pod["hostNetwork"]
    assert pod["nodeSelector"] == {"node-role.kubernetes.io/control-plane": ""}
    assert {"--listen=127.0.0.1:8888", "--status-listen=[$(POD_IP)]:8889"} <= set(pod["containers"][0]["args"])
    assert "system:kube-scheduler" not in json.dumps(list(objects.values()))


@pytest.mark.parametrize(("off", "left"), [("webhook", "scheduler"), ("scheduler", "webhook")])
def test_a_component_that_is_off_leaves_nothing(off, left):
    objects = render(TUNED | {off: {"enabled": False}})

    assert {obj["metadata"]["labels"]["app.kubernetes.io/component"] for obj in objects.values()} == {left}


@pytest.mark.parametrize("mode", ["second", "default"])
def test_new_delays_restart_the_extender_only(mode):
    before, after = (templates(render({"scheduler": {"mode": mode}, "delays": f",a\na,{ms}"})) for ms in (1, 2))

    assert [name for name in before if before[name] == after[name]] == ["closeknit-webhook"]


@pytest.mark.parametrize(
    ("cluster_version", "override", "tag", "gated"),
    [
        ("v1.30.8-eks-2d5f260", "", "v1.30.8", False),
        ("v1.32.2+k3s1", "", "v1.32.2", False),
        ("v1.33.5-gke.1080000", "", "v1.33.5", True),
        ("1.34", "", "v1.34.0", True),
        ("v1.35.0", "", "v1.35.0", False),
        ("v1.33.1", "v1.32.9", "v1.32.9", False),
        ("v1.34.1", "patched", "patched", True),
    ],
)
def test_the_scheduler_follows_the_clusters_version(cluster_version, override, tag, gated):
    objects = render({"scheduler": {"image": {"tag": override}}}, version=cluster_version)
    scheduler = containers(objects)["kube-scheduler"]

    assert scheduler["image"].endswith(f"/kube-scheduler:{tag}")
    assert ("--feature-gates=SchedulerAsyncPreemption=false" in scheduler["args"]) == gated


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"webhok": {}}, "webhok"),
        ({"webhook": {"replicas": 0}}, "replicas"),
        ({"scheduler": {"mode": "third"}}, "mode"),
        ({"levels": ["zone,rack"]}, "levels"),
        ({"delays": "delays.csv"}, "delays"),
        ({"schedulerAliases": ["default-scheduler"]}, "scheduler.mode=default"),
        ({"schedulerAliases": ["it's"]}, "schedulerAliases"),
        ({"agent": {"enabled": True, "provider": "aws"}}, "provider"),
        ({"agent": {"enabled": True, "provider": "file"}}, "agent.topologyFile"),
        ({"agent": {"topologyFile": "/place.json"}}, "topologyFile"),
        ({"agent": FILE_AGENT["agent"] | {"metadataUrl": "http://127.0.0.1:1"}}, "agent.metadataUrl"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    result = helm("template", "closeknit", values=values)

    assert result.returncode != 0
    assert named in result.stderr


def test_an_old_cluster_is_refused():
    assert "kubeVersion" in helm("template", "closeknit", values={}, version="1.29.9").stderr


@pytest.fixture(scope="module")
def installed():
    """The chart in a restricted namespace of a cluster with no nodes, so every call to the webhook fails."""
    with Cluster(kubelet=False, scheduler=False) as cluster:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.api.create({"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
        cluster.api.create(JOBSET_DEFINITION)
        cluster.helm("install", "closeknit", CHART, "-n", NAMESPACE, "--set", "schedulerAliases={custom-scheduler}")
        yield cluster


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_the_api_server_accepts_every_field(installed, values):
    manifests = helm("template", "closeknit", values=values).stdout

    result = installed.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=manifests)

    assert result.stdout.count("(server dry run)") == len(render(values))


def test_its_pods_meet_the_restricted_level(installed):
    def created():
        pods = installed.api.list("Pod", NAMESPACE)
        return len(pods) == 3 and sorted(pod["spec"]["serviceAccountName"] for pod in pods)

    assert wait_for(created, "the chart's pods") == ["closeknit-scheduler", "closeknit-webhook", "closeknit-webhook"]


def test_a_second_release_is_refused(installed):
    result = installed.helm("install", "closeknit", CHART, "-n", "default", check=False)

    assert "cannot be imported into the current release" in result.stderr


@pytest.mark.parametrize(
    ("account", "question", "answer"),
    [
        ("webhook", "patch secret/closeknit-webhook-tls -n ops", "yes"),
        ("webhook", "get secret/other -n ops", "no"),
        ("webhook", "create secrets -n default", "no"),
        ("webhook", "patch mutatingwebhookconfiguration/closeknit", "yes"),
        ("webhook", "patch mutatingwebhookconfiguration/other", "no"),
        ("scheduler", "watch lease/closeknit-extender -n ops", "yes"),
        ("scheduler", "update lease/closeknit-scheduler -n ops", "yes"),
        ("scheduler", "patch lease/other -n ops", "no"),
        ("scheduler", "create pods -n ops", "yes"),
        ("scheduler", "create pods -n default", "no"),
    ],
)
def test_permissions_stop_at_its_own_objects(installed, account, question, answer):
    user = f"system:serviceaccount:{NAMESPACE}:closeknit-{account}"

    assert installed.kubectl("auth", "can-i", *question.split(), "--as", user, check=False).stdout.strip() == answer


def pod(labels=None, annotations=None, scheduler=None, restart="Never", **metadata):
    spec = {"schedulerName": scheduler, "restartPolicy": restart, "containers": [{"name": "main", "image": "pause"}]}
    return {"metadata": {"labels": labels or {}, "annotations": annotations or {}, **metadata}, "spec": spec}


def job(outer=None, **options):
    return {"metadata": {"annotations": outer or {}}, "spec": {"template": pod(**options)}}


def app(outer=None, labels=None, **options):
    template = pod({"app": "a", **(labels or {})}, restart="Always", **options)
    return {
        "metadata": {"annotations": outer or {}},
        "spec": {"selector": {"matchLabels": {"app": "a"}}, "template": template},
    }


def cron_job(**options):
    return {"spec": {"schedule": "@daily", "jobTemplate": job(**options)}}


def job_set(**options):
    return {"apiVersion": "jobset.x-k8s.io/v1alpha2", "spec": {"replicatedJobs": [{}, {"template": job(**options)}]}}


JOBSET_DEFINITION = {
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "jobsets.jobset.x-k8s.io"},
    "spec": {
        "group": "jobset.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "JobSet", "plural": "jobsets"},
        "versions": [
            {
                "name": "v1alpha2",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}
JOB_LABEL = {"closeknit.io/job": "j"}
MISSPELT = {"CloseKnit-job": "j"}
OWNER = {"apiVersion": "v1", "kind": "ReplicationController", "name": "o", "uid": "1"}
ROUTES = {
    "plain pod": ("Pod", pod(), None),
    "closeknit as a value": ("Pod", pod({"app": "closeknit"}, {"note": "closeknit"}), None),
    "third scheduler": ("Pod", pod(scheduler="volcano"), None),
    "job label": ("Pod", pod(JOB_LABEL), "mutate"),
    "delay bound": ("Pod", pod(annotations={"closeknit.io/max-delay": "node/a=1ms"}), "mutate"),
    "our scheduler": ("Pod", pod(scheduler="closeknit"), "mutate"),
    "an alias": ("Pod", pod(scheduler="custom-scheduler"), "mutate"),
    "own namespace": ("Pod", pod(JOB_LABEL, namespace=NAMESPACE), None),
    "kube-system": ("Pod", pod(JOB_LABEL, namespace="kube-system"), None),
    "misspelt on a bare pod": ("Pod", pod(MISSPELT), "validate"),
    "misspelt on an owned pod": ("Pod", pod(MISSPELT, ownerReferences=[OWNER]), "validate"),
    "misspelt on a controller's pod": ("Pod", pod(MISSPELT, ownerReferences=[OWNER | {"controller": True}]), None),
    **{
        f"{kind} {case}": (kind, build(**options), "validate" if options else None)
        for kind, build in {
            "StatefulSet": app,
            "Deployment": app,
            "DaemonSet": app,
            "Job": job,
            "CronJob": cron_job,
            "JobSet": job_set,
        }.items()
        for case, options in {
            "plain": {},
            "with a label": {"labels": JOB_LABEL},
            "with a misspelt annotation": {"annotations": MISSPELT},
            "with a key above the template": {"outer": JOB_LABEL},
            "with an alias": {"scheduler": "custom-scheduler"},
        }.items()
    },
}


def webhook_reached(api, kind, body):
    metadata = {"namespace": "default", "name": "probe", **body.get("metadata", {})}
    path = api.path(kind, namespace=metadata["namespace"])
    try:
        api.request("POST", f"{path}?dryRun=All", body | {"kind": kind, "metadata": metadata})
    except ApiError as error:
        # Any other refusal, such as an error in a match condition, is returned whole to fail the test.
        called = [verb for verb in ("mutate", "validate") if f'calling webhook "{verb}.closeknit.io"' in error.message]
        return called[0] if called else error.message
    return None


@pytest.fixture(scope="module")
def strict_api(installed):
    """Both webhooks fail closed, so a refusal tells which one was called."""
    api = installed.api
    [shipped] = api.get("ValidatingWebhookConfiguration", "closeknit")["webhooks"]
    assert shipped["failurePolicy"] == "Ignore"
    api.patch("ValidatingWebhookConfiguration", "closeknit", {"webhooks": [shipped | {"failurePolicy": "Fail"}]})
    api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}})
    wait_for(lambda: webhook_reached(api, "Pod", pod(MISSPELT)) == "validate", "the stricter policy")
    yield api
    api.patch("ValidatingWebhookConfiguration", "closeknit", {"webhooks": [shipped]})


@pytest.mark.parametrize(("kind", "body", "expected"), ROUTES.values(), ids=ROUTES)
def test_only_what_concerns_closeknit_reaches_a_webhook(strict_api, kind, body, expected):
    assert webhook_reached(strict_api, kind, body) == expected


def test_upgrade_and_rollback_keep_the_certificates_and_uninstall_removes_them():
    pem = base64.b64encode(b"written by the webhook").decode()
    with Cluster(kubelet=False, scheduler=False) as cluster:
        api = cluster.api
        cluster.helm("install", "closeknit", CHART, "-n", NAMESPACE, "--create-namespace")
        api.patch("Secret", "closeknit-webhook-tls", {"data": {"ca.crt": pem}}, NAMESPACE)
        [hook] = api.get("MutatingWebhookConfiguration", "closeknit")["webhooks"]
        hook["clientConfig"]["caBundle"] = pem
        api.patch("MutatingWebhookConfiguration", "closeknit", {"webhooks": [hook]})

        cluster.helm("upgrade", "closeknit", CHART, "-n", NAMESPACE, "--set", "schedulerAliases={custom-scheduler}")
        cluster.helm("rollback", "closeknit", "-n", NAMESPACE)

        assert api.get("MutatingWebhookConfiguration", "closeknit")["webhooks"] == [hook]
        assert api.get("Secret", "closeknit-webhook-tls", NAMESPACE)["data"] == {"ca.crt": pem}

        cluster.helm("uninstall", "closeknit", "-n", NAMESPACE)

        assert api.list("Secret", NAMESPACE) == []
        assert api.list("MutatingWebhookConfiguration") == []
