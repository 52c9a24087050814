"""The patch that /mutate answers with."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import deployment, indexed_job, pod, stateful_set
from tests.training_support import DeniedError, Namespace, env, is_gated, pods_of, tf_config
from webhook.admission.mutate import mutate
from webhook.training import assembly, members

NAMES = ["POD_TASK", "POD_INDEX", "POD_COUNT", "POD_NAME", "POD_RANK", "JOB_SIZE", "JOB_LEADER", "TF_CONFIG"]
NEAR = {"max_delay": "node/edge-1=10ms"}
SIDECAR = {"name": "proxy", "image": "proxy", "ports": [{"containerPort": 15001}]}
NOT_READY = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "tolerationSeconds": 300}


def optional(**fields):
    """Each field may be absent, null or present."""
    return st.fixed_dictionaries({}, optional={name: st.none() | value for name, value in fields.items()})


TEXT = st.text('a~/0$(é"', max_size=4)
VARIABLES = st.lists(st.sampled_from([*NAMES[1:], "A", "B"]), unique=True, max_size=3).map(
    lambda names: [{"name": name, "value": "own"} for name in names]
)
AMOUNTS = st.dictionaries(st.sampled_from(["cpu", "nvidia.com/gpu"]), st.just("1"))
CONTAINER = optional(env=VARIABLES, resources=optional(limits=AMOUNTS, requests=AMOUNTS), args=st.lists(TEXT))
SPEC = optional(
    schedulerName=st.sampled_from(["default-scheduler", "closeknit", "alias"]),
    schedulingGates=st.lists(st.just({"name": "example.com/other"}), max_size=1),
    tolerations=st.lists(st.sampled_from([NOT_READY, {"operator": "Exists"}]), max_size=2),
    subdomain=st.just("sub"),
    hostNetwork=st.booleans(),
    futureField=st.dictionaries(TEXT, TEXT, max_size=2),
)
KINDS = {
    "complete": lambda **options: stateful_set("w", 2, job="j", **options),
    "gated": lambda **options: indexed_job("w", 2, job="j", roles="chief,worker", **options),
    "one pod": lambda **options: deployment("w", job="j", roles="worker=1", **options),
    "bare": lambda **options: pod("w", job="j", roles="worker=2", **options),
    "bounded": lambda **options: deployment("w", **NEAR, **options),
}


@st.composite
def manifests(draw):
    def containers(prefix, least):
        drawn = draw(st.lists(CONTAINER, min_size=least, max_size=3))
        return [container | {"name": f"{prefix}{number}"} for number, container in enumerate(drawn)]

    spec = draw(SPEC) | {"containers": containers("main", 1), "initContainers": containers("init", 0)}
    extra = draw(st.dictionaries(st.sampled_from(["example.com/a", "delay_edge-1"]), st.just("5")))
    return KINDS[draw(st.sampled_from(list(KINDS)))](spec=spec, labels=extra)


def assert_only_grew(before, after, path=()):
    if isinstance(before, dict):
        for key, value in before.items():
            if value and key != "schedulerName":
                assert_only_grew(value, after[key], (*path, key))
    elif isinstance(before, list):
        assert len(after) == len(before) or path[-1] in ("env", "schedulingGates")
        for old, new in zip(before, after[len(after) - len(before) :], strict=True):
            assert_only_grew(old, new, path)
    else:
        assert before == after, path


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(manifests())
def test_the_patch_applies_to_any_pod_adds_only_and_is_idempotent(manifest):
    namespace = Namespace(manifest, aliases=["alias"])
    namespace.expected.clear()
    made = pods_of(manifest)[-1]
    dry = namespace.admit(made, dryRun=True)
    assert not namespace.expected

    admitted = namespace.admit(made)
    assert admitted == dry
    assert "patch" not in namespace.review(mutate, admitted)
    assert_only_grew(made, admitted)
    assert admitted["spec"]["schedulerName"] == "closeknit"
    assert admitted["spec"]["initContainers"] == made["spec"]["initContainers"]
    if "closeknit.io/job" in made["metadata"]["labels"]:
        for container in admitted["spec"]["containers"]:
            names = [variable["name"] for variable in container["env"]]
            assert len(names) == len(set(names))
            assert set(NAMES[:-1] if manifest["kind"] == "Deployment" else NAMES) <= set(names)


def first_pod(manifest, **options):
    return Namespace(manifest, **options).pods(manifest)[0]


def test_the_variables_come_first_and_the_users_are_kept():
    own = [{"name": "ARGS", "value": "--task=$(POD_INDEX)"}, {"name": "POD_COUNT", "value": "7"}]
    found = env(first_pod(stateful_set("w", 2, job="j", container={"env": own})))
    assert list(found) == ["POD_TASK", "POD_INDEX", *NAMES[3:], "ARGS", "POD_COUNT"]
    assert (found["POD_NAME"], found["ARGS"], found["POD_COUNT"]) == ("w-0", "--task=0", "7")


def test_the_containers_annotation_chooses_who_gets_them():
    spec = {"containers": [{"name": "main"}, {"name": "logs"}], "initContainers": [{"name": "fetch"}]}
    made = first_pod(indexed_job("w", 2, job="j", containers="fetch, main", spec=spec))["spec"]
    assert [len(c.get("env", ())) for c in made["initContainers"] + made["containers"]] == [8, 8, 0]


def test_a_sidecar_injected_before_or_after_is_left_alone():
    manifest = indexed_job("w", 2, job="j", container={"ports": [{"containerPort": 5000}]})
    namespace = Namespace(manifest)

    def injected(made):
        made = copy.deepcopy(made)
        made["spec"]["containers"].insert(0, SIDECAR)
        return made

    plain = namespace.admit(pods_of(manifest)[0])
    for made in (namespace.admit(injected(pods_of(manifest)[0])), namespace.admit(injected(plain))):
        assert "env" not in made["spec"]["containers"][0]
        assert env(made, 1) == env(plain)


def test_a_later_sidecar_does_not_change_a_bare_pods_port():
    first, second = (pod(f"p{n}", job="j", roles="worker=2", first_index=n) for n in (0, 1))
    namespace = Namespace()
    stored = namespace.admit(first)
    stored["spec"]["containers"].insert(0, SIDECAR)
    namespace.store(stored)
    assert tf_config(namespace.admit(second))["cluster"]["worker"][0] == "worker-0.j-tasks.ml.svc:2222"


@pytest.mark.parametrize(
    "options",
    [
        {"spec": {"nodeName": "n"}},
        {"spec": {"schedulerName": "volcano"}},
        {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}},
    ],
)
def test_a_pod_that_another_places_gets_its_variables_only(options):
    made = first_pod(indexed_job("w", 2, job="j", **options))
    assert list(env(made)) == NAMES
    assert made["spec"].get("schedulerName") != "closeknit"
    assert not made["spec"]["containers"][0]["resources"]["limits"]


def test_without_the_scheduler_a_job_gets_its_variables_only_and_no_hard_rule():
    made = first_pod(indexed_job("w", 2, job="j"), has_scheduler=False)

    assert (list(env(made)), made["spec"].get("schedulerName")) == (NAMES, None)
    with pytest.raises(DeniedError, match="within cannot be enforced, because closeknit is installed without"):
        Namespace(has_scheduler=False).apply(indexed_job("w", 2, job="j", within="rack"))


@pytest.mark.parametrize(
    ("made", "request_"),
    [
        (pod("p"), {}),
        (pod("p", labels={"delay_edge-1": "5"}), {}),
        (pod("p", **NEAR), {"operation": "UPDATE"}),
        (pod("p", **NEAR), {"subResource": "status"}),
        (deployment("d", **NEAR), {}),
    ],
)
def test_anything_but_a_new_opted_in_pod_is_untouched(made, request_):
    assert Namespace().admit(made, **request_) == made


@pytest.mark.parametrize(
    ("stored", "made", "message"),
    [
        ([], pod("p", backup="true", **NEAR), 'backup: "true" has no effect on a pod that no controller would replace'),
        ([], pod("p", movable="true", **NEAR), 'movable: "true" has no effect on a pod that no controller'),
        ([], pod("p", job="j"), 'an annotation such as closeknit.io/roles: "worker=2"'),
        ([], pod("p", job="j", roles="worker=2", spec={"nodeName": "n"}), "spec.nodeName cannot wait for its job"),
        ([], pod("p", job="j", spec={"containers": []}), "a pod needs at least one"),
        ([], pod("p", job="j", spec={"containers": "x"}), "Expected `array`, got `str` - at `spec.containers`"),
        ([], pods_of(stateful_set("w", 2, job="j"))[0], "this pod's StatefulSet w is gone"),
        ([stateful_set("w", 2, job="j")], pods_of(stateful_set("w", 3, job="j"))[2], "this is not one of them"),
        (
            [deployment("c", job="j", role="chief", roles="chief")],
            pod("p", job="j", role="chief", roles="chief"),
            "a job has one chief at most, but Deployment c and Pod p are both chiefs",
        ),
    ],
)
def test_a_pod_is_refused(stored, made, message):
    with pytest.raises(DeniedError) as denial:
        Namespace(*stored).admit(made)
    assert message in str(denial.value)


def test_the_new_chief_of_a_rename_waits_and_is_not_refused():
    old, new = (deployment(name, job="j", role="chief", roles="chief") for name in ("old", "new"))
    namespace = Namespace(old)
    namespace.store(new)
    assert is_gated(namespace.pods(new)[0])


@pytest.mark.parametrize(
    ("old", "ordinal"),
    [
        (stateful_set("w", 2, job="j"), 2),
        (stateful_set("w", 3, job="j", port=9), 0),
        (stateful_set("w", 2, job="j") | {"metadata": {"name": "w", "uid": "a forerunner's"}}, 0),
    ],
)
def test_a_pod_that_shows_the_recent_view_to_be_behind_gets_a_confirmed_one(old, ordinal):
    new = stateful_set("w", 3, job="j")
    namespace = Namespace(new)
    namespace.recent = Namespace(old).confirmed
    wanted = [f"w-{number}.j-tasks.ml.svc:2222" for number in range(3)]
    assert tf_config(namespace.admit(pods_of(new)[ordinal]))["cluster"] == {"worker": wanted}


def test_a_burst_assembles_its_job_once_and_asks_for_no_confirmed_view(monkeypatch):
    manifest = indexed_job("burst", 1000, job="j")
    namespace = Namespace()
    namespace.store(manifest)
    namespace.recent, namespace.confirmed = namespace.confirmed, None
    calls = []
    for module, name in ((assembly, "_of_members"), (members, "_derive")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, name=name, real=real: calls.append(name) or real(*args))
    assert tf_config(namespace.pods(manifest)[-1])["task"]["index"] == 999
    assert calls == ["_derive", "_of_members"]
