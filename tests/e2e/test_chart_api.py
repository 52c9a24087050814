"""The chart as a real API server takes it. None of its pods run here."""

import pytest

from sandbox.cluster import Cluster
from sandbox.errors import ApiError
from sandbox.paths import CHART
from sandbox.waiting import wait_for
from tests.chart_support import NAMESPACE, VARIANTS, define_foreign_kinds, helm, render
from tests.slow import slow


@pytest.fixture(scope="module")
def cluster():
    """The chart in a restricted namespace of a cluster with no nodes, so every call to the webhook fails."""
    with Cluster(kubelet=False, scheduler=False) as cluster:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.api.create({"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
        define_foreign_kinds(cluster)
        cluster.apply_chart({"schedulerAliases": ["custom-scheduler"]}, NAMESPACE)
        yield cluster


@pytest.mark.parametrize("variant", [name if name == "tuned" else slow(name) for name in VARIANTS])
def test_the_api_server_accepts_every_field(cluster, variant):
    values = VARIANTS[variant]
    manifests = helm("template", "closeknit", values=values | {"test": {"namespace": NAMESPACE}}).stdout

    result = cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=manifests)

    assert result.stdout.count("(server dry run)") == len(render(values))


def test_the_hooks_pods_meet_the_restricted_level(cluster):
    specs = [obj["spec"]["template"]["spec"] for (kind, _), obj in render({}).items() if kind == "Job"]
    path = cluster.api.path("Pod", namespace=NAMESPACE) + "?dryRun=All"

    assert specs
    for spec in specs:
        made = {"metadata": {"name": "hook"}, "spec": spec | {"serviceAccountName": "default"}}
        assert cluster.api.request("POST", path, made)["kind"] == "Pod"


def test_its_pods_meet_the_restricted_level(cluster):
    def created():
        pods = cluster.api.list("Pod", NAMESPACE)
        return len(pods) == 4 and sorted(pod["spec"]["serviceAccountName"] for pod in pods)

    assert wait_for(created, "the chart's pods") == ["closeknit-scheduler"] * 2 + ["closeknit-webhook"] * 2


def test_a_second_release_is_refused(cluster):
    result = cluster.helm("install", "closeknit", CHART, "-n", "default", check=False)

    assert "cannot be imported into the current release" in result.stderr


@pytest.mark.parametrize(
    ("account", "question", "answer"),
    [
        ("webhook", "patch secret/closeknit-webhook-tls -n ops", "yes"),
        ("webhook", "get secret/other -n ops", "no"),
        ("webhook", "create secrets -n default", "no"),
        ("webhook", "patch mutatingwebhookconfiguration/closeknit", "yes"),
        ("webhook", "patch mutatingwebhookconfiguration/other", "no"),
        ("scheduler", "patch lease/closeknit-extender -n ops", "yes"),
        ("scheduler", "watch lease/closeknit-extender -n ops", "yes"),
        ("scheduler", "update lease/closeknit-scheduler -n ops", "yes"),
        ("scheduler", "patch lease/other -n ops", "no"),
        ("scheduler", "delete nodedelays", "yes"),
        ("scheduler", "patch pods -n default", "no"),
        ("scheduler", "create pods -n ops", "yes"),
        ("scheduler", "create pods -n default", "no"),
    ],
)
def test_permissions_stop_at_its_own_objects(cluster, account, question, answer):
    user = f"system:serviceaccount:{NAMESPACE}:closeknit-{account}"

    assert cluster.kubectl("auth", "can-i", *question.split(), "--as", user, check=False).stdout.strip() == answer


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


def leaders(**options):
    group = {"leaderTemplate": app(**options)["spec"]["template"]}
    meta = app(**options).get("metadata", {})
    return {"apiVersion": "leaderworkerset.x-k8s.io/v1", "metadata": meta, "spec": {"leaderWorkerTemplate": group}}


def ticked(**options):
    return job(**options) | {"metadata": {"annotations": {SCHEDULED_TIME: "2030-01-01T00:00:00Z"}}}


SCHEDULED_TIME = "batch.kubernetes.io/cronjob-scheduled-timestamp"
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
    "a CronJob's plain Job": ("Job", ticked(), None),
    "a CronJob's Job with a label": ("Job", ticked(labels=JOB_LABEL), "runs"),
    "and with a run": ("Job", ticked(labels=JOB_LABEL, annotations={"closeknit.io/run": "1"}), "validate"),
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
            "LeaderWorkerSet": leaders,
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
        hooks = ("mutate", "runs", "validate")
        called = [verb for verb in hooks if f'calling webhook "{verb}.closeknit.io"' in error.message]
        return called[0] if called else error.message
    return None


@pytest.fixture(scope="module")
def strict_api(cluster):
    """Both webhooks fail closed, so a refusal tells which one was called."""
    api = cluster.api
    shipped = api.get("ValidatingWebhookConfiguration", "closeknit")["webhooks"][0]
    assert shipped["failurePolicy"] == "Ignore"
    api.patch("ValidatingWebhookConfiguration", "closeknit", {"webhooks": [shipped | {"failurePolicy": "Fail"}]})
    api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}})
    wait_for(lambda: webhook_reached(api, "Pod", pod(MISSPELT)) == "validate", "the stricter policy")
    return api


@pytest.mark.parametrize(("kind", "body", "expected"), ROUTES.values(), ids=ROUTES)
def test_only_what_concerns_closeknit_reaches_a_webhook(strict_api, kind, body, expected):
    assert webhook_reached(strict_api, kind, body) == expected
