"""Manifests as people really save them."""

import codecs
import copy
import json
import os
import pty
import random
import re
import sys
import tracemalloc

import pytest
import yaml

from sandbox import commands
from sandbox.paths import REPOSITORY
from tests.builders import deployment, indexed_job, pod, stateful_set
from tests.plan_support import listed, run, running
from tests.slow import seeds, slow
from webhook.inputs.documents import parse_documents

NODE = """\
apiVersion: v1
kind: Node
metadata:
  name: n1
  labels:
    topology.gke.io/rack: "1.10"
status:
  allocatable:
    cpu: "4"
"""
JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: w
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        closeknit.io/job: w
      annotations:
        closeknit.io/port: "3333"
        closeknit.io/within: rack
        closeknit.io/all-or-nothing: "true"
    spec:
      nodeSelector:
        topology.gke.io/rack: "1.10"
      containers:
        - name: main
          resources:
            requests:
              cpu: 500m
"""
CLEAN = f"{JOB}---\n{NODE}"
OBJECTS = list(yaml.safe_load_all(CLEAN))
UNKNOWN_KIND = {"apiVersion": "example.com/v1", "kind": "Widget", "spec": "@"}
SAME_OBJECTS = {
    "a BOM and CRLF": codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16 from PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-be"),
    "files with BOMs, joined": f"\ufeff{JOB}\ufeff---\n\ufeff{NODE}".encode(),
    "empty documents": f"---\n# Source: none\n---\n{JOB}---\n---\nnull\n---\n{{}}\n---\n{NODE}...\n".encode(),
    "unknown kinds": f"{CLEAN}---\napiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nspec: 3\n".encode(),
    "a List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": OBJECTS}).encode(),
    "a JSON List, with tabs": json.dumps(json.loads(listed(OBJECTS)), indent="\t").encode(),
    "JSON's 2.0": listed(OBJECTS).replace(": 2,", ": 2.0,").encode(),
    "a JSON array": json.dumps(OBJECTS).encode("utf-16"),
    "one JSON object after another": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "JSON between dashes": "\n---\n".join(map(json.dumps, OBJECTS)).encode(),
    "a List with an endless number": listed([*OBJECTS, UNKNOWN_KIND]).replace('"@"', "9" * 5000).encode(),
    "an array with an endless number": json.dumps([*OBJECTS, UNKNOWN_KIND]).replace('"@"', "9" * 5000).encode(),
    "unquoted numbers": CLEAN.replace('"', "").replace("500m", "0.5").encode(),
    "spaces and case": CLEAN.replace(": rack", ': " Rack "')
    .replace('"3333"', '" 3333"')
    .replace("true", "TRUE")
    .encode(),
    "nulls and a date": CLEAN.replace(
        "  name: w\n", "  name: w\n  creationTimestamp: null\n  labels: {d: 2026-01-02}\n"
    ).encode(),
    "the same object twice": f"{JOB.replace('3333', '1')}---\n{CLEAN}".encode(),
}


def plan(data):
    return run("-f", "-", "-o", "json", stdin=data)


@pytest.mark.parametrize("data", SAME_OBJECTS.values(), ids=SAME_OBJECTS)
def test_every_spelling_gives_the_same_plan(data):
    result = plan(data)

    assert (result.exit_code, result.stdout) == (0, plan(CLEAN).stdout)
    assert "w-1.w-tasks.default.svc:3333" in result.stdout


def test_an_unquoted_number_keeps_its_spelling_and_gets_a_warning():
    warnings = plan(CLEAN.replace('"', "")).stderr

    assert 'line 14: kubectl will refuse 3333 without quotes here: write "3333"' in warnings
    assert 'line 19: kubectl will refuse 1.10 without quotes here: write "1.10"' in warnings


def test_scalars_and_merges_are_read_as_kubectl_reads_them():
    text = "kind: K\napiVersion: v\nbase: &b {a: 1, b: 2}\nv: [0644, 0x10, 1:30, yes, 2.0, =, ~, {<<: *b, a: 3}]"

    assert next(parse_documents(text, "f")).raw["v"] == [420, 16, "1:30", True, 2, "=", None, {"a": 3, "b": 2}]


def test_a_key_may_have_an_anchor_or_be_an_alias():
    text = "kind: K\napiVersion: v\n&k a: 1\nv: {*k : 2, &m <<: {b: 3}}"

    assert next(parse_documents(text, "f")).raw["v"] == {"a": 2, "b": 3}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
FAULTS = [
    (JOB + NODE, "line 25: 'apiVersion' is given twice: is a line with --- missing above it?"),
    (JOB.replace("  name: w", "\tname: w"), "line 4: YAML is indented with spaces, and this line has a tab"),
    (JOB.replace("  parallelism", "   parallelism"), "line 8: this is not valid YAML"),
    (JOB.replace("name: w", "name: {{ .Release.Name }}"), "line 4: this is a template: render it first"),
    (JOB.replace("name: w", "name: w\x1b"), "line 4: YAML does not allow the character U+001B"),
    (JOB.replace("completions: 2", 'completions: "2"'), "line 7: spec.completions: expected a whole number, got text"),
    (JOB.replace("completions: 2", "completions: -2"), "line 7: completions cannot be negative"),
    (JOB.replace("Indexed", "indexed"), "line 6: completionMode: 'indexed' is not Indexed or NonIndexed"),
    (f"{NODE}---\n{JOB.replace('500m', '2 cores')}", "line 34: cpu: '2 cores' is not valid"),
    (JOB.replace("- name", "  name"), "line 20: spec.template.spec.containers: expected a list, got a mapping"),
    (JOB.replace("containers", "container"), "line 17: spec.template.spec.containers is missing or empty"),
    (JOB.replace("kind: Job", "kind: job"), "line 2: there is no kind 'job': did you mean Job?"),
    (JOB.replace("kind: Job", "kind: Job."), "line 2: there is no kind 'Job.': did you mean Job?"),
    (JOB.replace("batch/v1", "v1"), "line 1: a Job is in the API group batch, not in 'v1'"),
    (JOB.replace("name: w", "name: My_Job"), "line 4: 'My_Job' is not a valid name"),
    (JOB.replace("name: w", "nome: w"), "line 1: this Job has no metadata.name"),
    (f"{NODE}---\nreplicas: 3\n", "line 11: this is not a Kubernetes object: it has no kind"),
    ("NAME   STATUS\nn1   Ready\n", "is not a Kubernetes object: print it with kubectl get -o yaml"),
    ('{"kind": "Pod",\n "apiVersion": "v1"\n "spec": {}}', "line 3: this is not valid JSON"),
    ("{}\n" + json.dumps(OBJECTS, indent=1).replace('"4"', '"4 GB"'), "line 53: cpu: '4 GB' is not valid"),
    (f"```yaml\n{JOB}```\n", "line 1: this is a Markdown fence"),
    (JOB.replace("apiVersion: ", "apiVersion:\xa0"), "line 1: this line has a no-break space"),
    ("// saved\n" + json.dumps(OBJECTS, indent=1), "line 1: a comment starts with # in YAML, and JSON has none"),
    ("# nothing\n", "there is no Kubernetes object in it"),
    (JOB.replace("main", "caf\xe9").encode("latin-1"), "line 21: this is not UTF-8 text"),
    (b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00!\x00b\xee\x9dh", "save it as UTF-8, or a workbook as CSV"),
    ("[" * 100_000, "nested too deeply"),
    ("a: " + "[" * 100_000, "nest"),
    ("a: &a [*a]", "nested too deeply"),
    (listed([deployment("d", spec={"volumes": [{"x": "@"}]})]).replace('"@"', "[" * 600 + "]" * 600), "too deeply"),
    (JOB.replace("cpu: 500m", '"\\e]0;x\\a\\u202e\\n": y'), r"line 24: \x1b]0;x\x07\u202e\n: 'y' is not valid"),
    slow(BOMB, "its aliases expand to too many values"),
    (f"{JOB}a: &a {'x' * 100_000}\nb: [{'*a, ' * 300}]", "line 25: its aliases expand to too many values, or too much"),
    (f"{JOB}a: &a {'x' * 100_000}\nb: [{'{*a : 1}, ' * 300}]", "line 25: its aliases expand to too many values"),
    (JOB.replace("500m", "0x" + "f" * 20_000), "line 24: cpu: '0xffff"),
    (JOB.replace("500m", "0" + "7" * 20_000), "line 24: cpu: '07777"),
    (JOB.replace("parallelism: 2", "parallelism: 0b" + "1" * 20_000), "line 8: spec.parallelism: expected a whole"),
    ("0x" + "f" * 20_000, "is not a Kubernetes object"),
]


@pytest.mark.parametrize(("data", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_one_line_with_its_file_line_and_cause(data, message):
    result = plan(data)

    assert (result.exit_code, result.stdout) == (2, "")
    assert re.fullmatch(r"Error: standard input: .*\n", result.stderr)
    assert message in result.stderr


def test_files_are_named_as_for_kubectl(tmp_path):
    job, node = tmp_path / "job.yml", tmp_path / "deeper" / "node.JSON"
    node.parent.mkdir()
    job.write_text(JOB)
    node.write_text(json.dumps(OBJECTS[1]))
    (tmp_path / "README.md").write_text("{")
    (tmp_path / "empty").mkdir()

    for args in ([job, "-f", node], [job, node], [f"{job},{node}"], [tmp_path, "-R"], [tmp_path, "-f", "-"]):
        assert run("-o", "json", "-f", *args, stdin=NODE).stdout == plan(CLEAN).stdout
    assert run("-f", tmp_path).exit_code == 1
    assert "Warning: standard input is empty" in run("-f", job, "-f", "-", stdin="").stderr
    for name, message in (
        (tmp_path / "absent.yaml", "absent.yaml: No such file or directory"),
        (tmp_path / "empty", "empty: the folder has no .yaml, .yml or .json file"),
        ("http://127.0.0.1:1/job.yaml", "a URL is not read"),
    ):
        result = run("-f", name)
        assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize("text", ["replicas: 2\n", "apiVersion: v2\nname: chart\n", '[{"op": "remove"}]', "7"])
def test_a_file_that_is_no_manifest_is_skipped_only_if_its_folder_was_named(tmp_path, text):
    (tmp_path / "job.yaml").write_text(CLEAN)
    (other := tmp_path / "other.yaml").write_text(text)

    result = run("-o", "json", "-f", tmp_path)

    assert (result.exit_code, result.stdout) == (0, plan(CLEAN).stdout)
    assert f"Warning: {other} is skipped" in result.stderr
    assert run("-f", other).exit_code == run("-f", f"{tmp_path},{other}").exit_code == 2


@pytest.mark.parametrize("text", ["apiVersion: v1\nmetadata: {name: a}\n", NODE + "---\nreplicas: 2\n", "a: [\n"])
def test_a_damaged_manifest_in_a_folder_is_not_skipped(tmp_path, text):
    (tmp_path / "job.yaml").write_text(CLEAN)
    (tmp_path / "other.yaml").write_text(text)

    result = run("-f", tmp_path)

    assert (result.exit_code, "other.yaml: line " in result.stderr) == (2, True)


def test_the_folder_of_examples_is_planned_whole():
    assert run("-f", REPOSITORY / "examples").exit_code == run("-Rf", REPOSITORY / "examples").exit_code == 0


def test_a_faulty_table_of_delays_is_named(tmp_path):
    (tmp_path / "rtt.csv").write_text(",a\nb,soon\n", "utf-16")

    result = run("-f", "-", "--delays", tmp_path / "rtt.csv", stdin=CLEAN)

    assert (result.exit_code, "rtt.csv: line 2: 'soon' is not a delay" in result.stderr) == (2, True)


def assert_answered(data):
    result = run("-f", "-", stdin=data)
    assert result.exit_code in (0, 1) or result.stderr.startswith("Error: standard input"), data


@pytest.mark.parametrize("seed", seeds(3, quick=1))
def test_damaged_text_is_planned_or_refused_but_never_crashes(seed):
    rng = random.Random(seed)
    samples = [*SAME_OBJECTS.values(), (REPOSITORY / "examples" / "near-a-node.yaml").read_bytes()]
    pieces = [
        b"",
        b"\n",
        b"---\n",
        b"<<: ",
        b"!!int ",
        b"&a ",
        b"\\ud800",
        *(bytes([b]) for b in b"\0\xff\t :-[{\"'#*?|%9"),
    ]
    for _ in range(200):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            data[start : start + rng.choice([0, 1, 12])] = rng.choice(pieces)
        assert_answered(bytes(data))


def _slots(value):
    for key, item in enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else ():
        yield value, key
        yield from _slots(item)


def _assorted():
    env = {"env": [{"name": "A", "value": "b"}, {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "x"}}}]}
    job = indexed_job("j", 2, job="j", cpu=1, container=env)
    entries = [{"name": "e", "replicas": 2, "template": {"spec": indexed_job("s", 1, job="s")["spec"]}}]
    limits = [{"type": "Container", "default": {"cpu": "1"}}]
    old = pod("old", job="old", spec={"nodeName": "n1"}) | {"status": {"phase": "Running"}}
    return [
        job,
        old,
        pod("bare", job="b", roles="chief", role="chief", spec={"priorityClassName": "high"}),
        stateful_set("t", 2, job="t", extra={"serviceName": "t", "podManagementPolicy": "OrderedReady"}),
        deployment("d", max_delay="node/n1=1ms", spec={"affinity": {"nodeAffinity": {}}}),
        deployment("ds", spec={"tolerations": [{"key": "k"}]}) | {"kind": "DaemonSet"},
        job | {"kind": "CronJob", "spec": {"jobTemplate": {"spec": job["spec"]}}},
        job | {"kind": "JobSet", "apiVersion": "jobset.x-k8s.io/v1alpha2", "spec": {"replicatedJobs": entries}},
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": limits}},
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 5},
    ]


@pytest.mark.parametrize("seed", seeds(3, quick=1))
def test_any_value_in_any_field_is_planned_or_refused_but_never_crashes(seed):
    rng = random.Random(seed)
    values = [None, "", "x", "\ud800", 0, -1, 3, 10**30, 1.5, 1e300, True, [], [None], ["x"], [{}], {}, {"x": {}}]
    for _ in range(300):
        objects = json.loads(json.dumps([OBJECTS[1], *rng.sample(_assorted(), 2)]))
        for _ in range(rng.randint(1, 2)):
            parent, key = rng.choice(list(_slots(objects)))
            parent[key] = copy.deepcopy(rng.choice(values))
        assert_answered(listed(objects))


def dump_of(form, *objects):
    """As kubectl prints it: the items come before the kind."""
    made = {"apiVersion": "v1", "items": json.loads(json.dumps(objects)), "kind": "List"}
    return json.dumps(made, indent=4) if form == "json" else yaml.safe_dump(made)


def line_of(text, words):
    return text.count("\n", 0, text.index(words)) + 1


@pytest.mark.parametrize("form", ["json", "yaml"])
@pytest.mark.parametrize(
    ("change", "words", "cause"),
    [
        ({"cpu": "2 cores"}, "2 cores", "cpu: '2 cores' is not valid"),
        ({"cpu": "-7"}, "-7", "cpu: it cannot be negative"),
        ({"spec": {"overhead": {"cpu": "much"}}}, "much", "cpu: 'much' is not valid"),
        ({"spec": {"priority": "top"}}, "top\n", "spec.priority: expected a whole number"),
        ({"name": "My_Pod"}, "My_Pod", "'My_Pod' is not a valid name"),
    ],
)
def test_a_fault_in_a_dumps_running_pod_is_told_with_its_line(form, change, words, cause):
    faulty = running(**{"name": "b", "on": "n1"} | change)
    text = dump_of(form, OBJECTS[1], running("a", "n1"), faulty, running("c", "n1"))
    words = words.replace("\n", '"') if form == "json" else words

    assert f"line {line_of(text, words)}: {cause}" in plan(text).stderr


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_dump_that_was_cut_short_is_refused(form):
    text = dump_of(form, *OBJECTS)

    result = plan(text[: text.rindex("kind")])

    assert (result.exit_code, result.stdout) == (2, "")


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_lists_items_take_their_kind_from_it_even_if_that_comes_last(form):
    bare = {key: value for key, value in OBJECTS[1].items() if key not in ("kind", "apiVersion")}
    text = dump_of(form, bare).replace("List", "NodeList")

    assert [document.kind for document in parse_documents(text, "f")] == ["Node"]


def test_two_dumps_with_no_dashes_between_them_are_refused():
    assert "'items' is given twice" in plan(dump_of("yaml", OBJECTS[0]) + dump_of("yaml", OBJECTS[1])).stderr


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_dump_is_read_without_holding_all_of_its_objects(form):
    text = dump_of(form, *(running(f"p{number}", "n1", cpu=1) for number in range(1000)))

    tracemalloc.start()
    count = sum(1 for _ in parse_documents(text, "f"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert count == 1000
    assert peak < 1000 * 1000  # as dicts, each pod takes over 2,000 bytes


def test_a_large_file_gets_a_progress_bar_only_on_a_terminal(tmp_path):
    (tmp_path / "dump.yaml").write_text(f"{CLEAN}# {'x' * 1_000_000}\n")
    argv = [sys.executable, "-m", "webhook", "plan", "-f", str(tmp_path / "dump.yaml")]
    ours, theirs = pty.openpty()

    commands.run(["sh", "-c", '"$@" 2>&1 >/dev/null', "sh", *argv], stdout=theirs)

    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert re.search(rb"Reading \S+dump.yaml .*100%", shown)
    assert "Reading" not in commands.run(argv).stderr


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([], "spec.replicatedJobs is missing or empty"),
        ([{"template": OBJECTS[0]}], "spec.replicatedJobs[0]: it has no name"),
        ([{"name": "e"}], "spec.replicatedJobs[0].template.spec.template.spec.containers is missing"),
        ([{"name": "e", "replicas": -1, "template": OBJECTS[0]}], "replicas cannot be negative"),
        ([{"name": "e", "replicas": 10_001, "template": OBJECTS[0]}], "plan takes at most 10000 Jobs"),
    ],
)
def test_a_jobset_that_can_make_no_jobs_is_refused(entries, cause):
    jobset = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "s"}}

    result = plan(listed([jobset | {"spec": {"replicatedJobs": entries}}]))

    assert (result.exit_code, cause in result.stderr) == (2, True)
