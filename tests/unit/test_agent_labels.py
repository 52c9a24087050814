"""Where a node's labels come from, and which of them the agent may touch."""

import json
import socket

import pytest

from tests.agent_support import ATTRIBUTES, metadata_server
from tests.views_support import run
from webhook.agent import gce, pacing, topology_file
from webhook.agent.labels import BLOCK, MACHINE, OWNED, RACK, SourceError, change
from webhook.model.meta import Meta

PLACE = {BLOCK: "b1", RACK: "r7", MACHINE: "m3"}


@pytest.mark.parametrize(
    ("present", "recorded", "wanted", "patched", "owned", "overruled"),
    [
        pytest.param({}, {}, {"a": "1"}, {"a": "1"}, {"a": "1"}, {}, id="sets"),
        pytest.param({"a": "1"}, {"a": "1"}, {"a": "2"}, {"a": "2"}, {"a": "2"}, {}, id="changes its own"),
        pytest.param({"a": "1", "b": "2"}, {"a": "1"}, {}, {"a": None}, None, {}, id="removes only its own"),
        pytest.param({}, {"a": "1"}, {"a": "1"}, {"a": "1"}, {"a": "1"}, {}, id="restores its own"),
        pytest.param({"a": "9"}, {"a": "1"}, {"a": "1"}, {}, None, {"a": "9"}, id="yields to an edit"),
        pytest.param({"a": "9"}, {"a": "1"}, {}, {}, None, {}, id="does not remove an edit"),
        pytest.param({"a": "9"}, {}, {"a": "1", "b": "2"}, {"b": "2"}, {"b": "2"}, {"a": "9"}, id="sets the rest"),
    ],
)
def test_a_change(present, recorded, wanted, patched, owned, overruled):
    node = Meta(resource_version="5", labels=present, annotations={OWNED: json.dumps(recorded)})
    record = owned and json.dumps(owned, separators=(",", ":"))

    metadata = {"resourceVersion": "5", "labels": patched, "annotations": {OWNED: record}}
    assert change(node, wanted) == ({"metadata": metadata}, overruled)


@pytest.mark.parametrize(
    ("annotations", "wanted"),
    [
        pytest.param({OWNED: '{"a": "1"}'}, {"a": "1"}, id="in step"),
        pytest.param({}, {"a": "1"}, id="someone else set the same"),
        pytest.param({}, {"a": "2"}, id="someone else set another"),
        pytest.param({OWNED: "[damaged"}, {}, id="a damaged record owns nothing"),
    ],
)
def test_no_change(annotations, wanted):
    assert change(Meta(labels={"a": "1"}, annotations=annotations), wanted).patch is None


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        (b"block=b1\nrack=r7\nmachine=m3", PLACE),
        (b"# hall 2\r\n\r\n Block = b1 # by the door\r\nRACK: 'r7'\r\nmachine=\"m3\"\r\nrack=r7\r\n", PLACE),
        *(("rack=r7\r\n".encode(encoding), {RACK: "r7"}) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
        (b"zone=z\nexample.com/hall=H_2", {"topology.kubernetes.io/zone": "z", "example.com/hall": "H_2"}),
        (b"# not racked yet\n", {}),
    ],
)
def test_a_file(tmp_path, content, labels):
    (tmp_path / "place").write_bytes(content)

    assert topology_file.read(tmp_path / "place") == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, ": No such file"),
        (b"\n", " is empty"),
        (b"# a\nrack r7", ": line 2: 'rack r7' is not key=value"),
        (b"rak=r7", ": line 1: 'rak' is not region, zone, block, rack, machine or a label key"),
        (b"rack=", ": line 1: rack is '', but"),
        (b"rack=row 7", ": line 1: rack is 'row 7', but"),
        (b"rack=r7\ntopology.gke.io/rack=r8", ": line 2: topology.gke.io/rack is already set to r7"),
        (b"node-role.kubernetes.io/cloud=yes", ": line 1: node-role.kubernetes.io/cloud is reserved"),
        (b"rack=r7\n# Z\xfcrich", ": line 2: this is not UTF-8 text"),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_cause(tmp_path, content, message):
    path = tmp_path / "place"
    if content:
        path.write_bytes(content)

    with pytest.raises(SourceError) as error:
        topology_file.read(path)

    assert str(error.value).startswith(f"{path}{message}")


@pytest.fixture
def metadata():
    with metadata_server() as server:
        yield server


def topology(**fields):
    return json.dumps({"cluster": "us-east5-a-1", "block": "b1", "subBlock": "r7", "host": "m3"} | fields)


@pytest.mark.parametrize(
    ("attributes", "labels"),
    [
        ({"physical_host": "/b1/r7/m3\n"}, PLACE),
        ({"physical_host": "///m3"}, {MACHINE: "m3"}),
        ({"physical_host_topology": topology()}, PLACE),
        ({"physical_host_topology": topology(cluster=None, block=None, subBlock=None)}, {MACHINE: "m3"}),
        ({"physical_host": "/c/b1/r7/m3", "physical_host_topology": topology()}, PLACE),
        ({}, {}),
    ],
)
@pytest.mark.parametrize("root", ["", "/computeMetadata/v1/"])
def test_gce_metadata(metadata, attributes, labels, root):
    metadata.attributes = attributes

    assert gce.read(metadata.url + root) == labels


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"physical_host": 503}, "answered 503"),
        ({"physical_host_topology": 429}, "answered 429"),
        ({"physical_host": "/b1/r7"}, "not /CLUSTER/RACK/HOST"),
        ({"physical_host": "/b1/r 7/m3"}, "rack is 'r 7'"),
        ({"physical_host": "x" * 5000}, "too long"),
        ({"physical_host_topology": "<html>"}, "physical_host_topology is '<html>'"),
    ],
)
def test_bad_metadata_is_not_taken_for_having_no_place(metadata, attributes, message):
    metadata.attributes = attributes

    with pytest.raises(SourceError, match=message):
        gce.read(metadata.url)


def test_metadata_calls_use_no_proxy_and_follow_no_redirect(metadata, monkeypatch):
    metadata.attributes = {"physical_host": 302}
    with metadata_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")

        with pytest.raises(SourceError, match="answered 302"):
            gce.read(metadata.url)

    assert (metadata.requests, proxy.requests) == ([ATTRIBUTES + "physical_host"], [])


def test_a_hung_metadata_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as hung, pytest.raises(SourceError, match="timed out"):
        gce.read(f"http://127.0.0.1:{hung.getsockname()[1]}", timeout=0.05)


@pytest.mark.parametrize(("failures", "seconds"), [(0, 30), (1, 1), (2, 2), (5, 16), (7, 60), (10_000, 60)])
def test_backoff(failures, seconds):
    assert pacing.pause(30, failures) == seconds


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--node-name"),
        (["--node-name=$(NODE)"], "is not a node's name"),
        (["--node-name=a", "--provider=auto"], "'gce', 'file'"),
        (["--node-name=a", "--provider=file"], "go together"),
        (["--node-name=a", "--topology-file=place"], "go together"),
        (["--node-name=a", "--metadata-url=127.0.0.1"], "is not a URL"),
        (["--probe-interval=400"], "not in the range 0.05<=x<=60"),
    ],
)
def test_bad_flags_are_refused(metadata, tmp_path, flags, message):
    result = run("agent", f"--kubeconfig={tmp_path}/none", f"--metadata-url={metadata.url}", *flags, status=2)

    assert message in result.output
