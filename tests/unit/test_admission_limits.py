"""No manifest makes the webhook's work, its reply or its reads grow without bound."""

import json
from collections import Counter

import pytest

from tests.builders import deployment, indexed_job, pod, stateful_set
from tests.training_support import DeniedError, Namespace, job_set, pods_of
from webhook.admission import spelling, validate
from webhook.admission.mutate import mutate
from webhook.cluster import kinds
from webhook.controllers.job_cache import read_workload
from webhook.model.refusal import Refusal
from webhook.model.workloads import Ref
from webhook.training import assembly, members

ODD_NAMES = ["..", ".", "x/../y?z=1#%", "\x1b[31m\n", "x" * 200_000]


def containers(count):
    return {"containers": [{"name": f"c{number}"} for number in range(count)]}


def entries(count, job=lambda _: {}):
    return job_set("s", {f"e{number}": (1, 1, job(number)) for number in range(count)})


def counted(monkeypatch, *functions):
    calls = Counter()
    for module, name in functions:
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, name=name, real=real: calls.update([name]) or real(*args))
    return calls


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (stateful_set("w", 2, job="j", spec=containers(129)), "129 containers are more than the limit of 128"),
        (stateful_set("w", 3000, job="j", spec=containers(12)), "12 containers of StatefulSet w would each get a TF_"),
        (stateful_set("w", 2, job="j", containers="main," * 200), "expected at most 128 names"),
    ],
)
def test_too_many_containers_are_refused_at_apply_and_at_creation(manifest, message):
    namespace = Namespace()
    with pytest.raises(DeniedError, match=message):
        namespace.apply(manifest)
    namespace.store(manifest)  # as after kubectl scale, or while the webhook was down
    with pytest.raises(DeniedError, match=message):
        namespace.admit(pods_of(manifest | {"spec": manifest["spec"] | {"replicas": 1}})[0])


@pytest.mark.parametrize(
    "manifest",
    [
        stateful_set("w", 2, job="j", spec=containers(128)),
        stateful_set("w", 3000, job="j", spec=containers(8)),
        stateful_set("w", 3000, job="j", containers="c0", spec=containers(128)),
        deployment("d", max_delay="node/a=1ms", spec=containers(500)),
    ],
)
def test_what_is_within_the_limits_gets_a_reply_that_can_be_stored(manifest):
    made = pods_of(manifest | {"spec": manifest["spec"] | {"replicas": 1}})[0]
    assert len(json.dumps(Namespace(manifest).admit(made))) < 1.5 * 2**20


def test_a_workload_is_refused_if_it_would_make_anothers_pods_too_large():
    job = {"job": "j", "roles": "chief,worker"}
    namespace = Namespace(indexed_job("c", 1, role="chief", spec=containers(12), **job))
    with pytest.raises(DeniedError, match="12 containers of Job c"):
        namespace.apply(stateful_set("w", 3000, **job))


def test_a_repeated_container_name_gets_one_copy_of_the_variables():
    manifest = indexed_job("w", 2, job="j")
    made = pods_of(manifest)[0]
    made["spec"]["containers"] = [{"name": "main"} for _ in range(100)]
    assert json.dumps(Namespace(manifest).admit(made)).count("TF_CONFIG") == 1


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (entries(1001), "at most 1000 entries in one JobSet, not 1001"),
        (entries(65, lambda number: {"job": f"j{number}"}), "at most 64 values of closeknit.io/job"),
        (job_set("s", {"x" * 200_000: (1, 1, {"job": "j"})}), "expected at most 63 characters"),
        (
            job_set("s", {"w": (9, 9, {"job": "j"})}, network={"subdomain": "x" * 200_000}),
            "200015 characters, and DNS allows",
        ),
    ],
    ids=range(4),
)
def test_a_jobset_over_a_limit_is_refused_before_its_addresses_are_built(manifest, message, monkeypatch):
    monkeypatch.setattr(assembly.Layout, "__init__", None)
    with pytest.raises(DeniedError, match=message):
        Namespace().apply(manifest)


def test_an_entrys_template_is_read_as_often_for_many_jobs_as_for_two(monkeypatch):
    calls = counted(monkeypatch, (members, "_derive"), (validate, "intent_of"), (validate, "hazards"))
    Namespace().apply(job_set("s", {"w": (500, 2, {"job": "j"})}))
    assert calls == {"_derive": 1, "intent_of": 1, "hazards": 2}


def test_a_variable_that_suits_only_an_entrys_first_job_is_warned_about():
    first = {"job": "j", "container": {"env": [{"name": "POD_INDEX", "value": "0"}]}}
    (warning,) = Namespace().apply(job_set("s", {"w": (3, 1, first)}))
    assert "sets its own POD_INDEX" in warning


def test_the_search_for_look_alikes_has_one_bound_for_a_whole_object(monkeypatch):
    def alike(entry):
        return {"labels": {f"closeknit.ai/z{entry}-{number}": "" for number in range(600)}}

    calls, manifest = counted(monkeypatch, (spelling, "_misspelling")), entries(5, alike)
    assert Namespace().apply(manifest) == []
    assert calls["_misspelling"] == spelling.MAX_SEARCHED_KEYS

    manifest["metadata"]["labels"] = {"closeknit.io/jbo": "j"}
    with pytest.raises(DeniedError, match=r"did you mean closeknit\.io/job"):
        Namespace().apply(manifest)


def test_warnings_are_few():
    labels = {f"delay_n{number}": "1" for number in range(5000)}
    assert len(Namespace().apply(stateful_set("w", 2, job="j", labels=labels))) == 50


@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
@pytest.mark.parametrize("owner", [{"kind": "StatefulSet"}, {"kind": "ReplicaSet"}, {"name": "w"}])
@pytest.mark.parametrize("options", [{"job": "j", "roles": "worker=1"}, {"max_delay": "node/a=1ms"}])
def test_an_owner_that_cannot_exist_is_refused_unread(name, owner, options):
    made, namespace = pod("p", **options), Namespace()
    reference = {"apiVersion": "apps/v1", "kind": name, "name": name, "controller": True} | owner
    made["metadata"]["ownerReferences"] = [reference]
    namespace.recent = namespace.confirmed = None
    with pytest.raises(DeniedError, match=r"metadata\.ownerReferences\.(name|kind): .* is not valid") as denial:
        namespace.review(mutate, made)
    assert len(str(denial.value)) < 200


@pytest.mark.parametrize("name", ODD_NAMES[-2:], ids=["escape", "long"])
def test_a_pods_own_unchecked_name_is_made_safe_in_a_message(name):
    with pytest.raises(DeniedError, match=r"^Pod .* may be only some") as denial:
        Namespace().admit(pod(name, job="j"))
    assert str(denial.value).isprintable()
    assert len(str(denial.value)) < 1100


@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_no_path_is_made_from_an_odd_name(name):
    for arguments in (("ml", name), (name, "w")):
        with pytest.raises(Refusal, match="is not the name of a Kubernetes object"):
            kinds.path("StatefulSet", *arguments)


@pytest.mark.parametrize("name", ["", *ODD_NAMES], ids=range(len(ODD_NAMES) + 1))
def test_a_workload_with_an_odd_name_is_absent_without_a_read(name):
    assert read_workload(None, Ref("Deployment", "ml", name)) is None
