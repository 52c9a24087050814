"""Another webhook, which injects a sidecar before or after closeknit's is called."""

import base64
import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from certs.issuing import new_authority, new_leaf
from sandbox.waiting import wait_for
from tests.builders import indexed_job, pod
from tests.training_support import env

NAMES = ("POD_TASK", "POD_INDEX", "POD_COUNT", "POD_NAME", "TF_CONFIG")
SIDECAR = {"name": "proxy", "image": "proxy", "ports": [{"containerPort": 15001}]}


class Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = json.dumps([{"op": "add", "path": "/spec/containers/0", "value": SIDECAR}]).encode()
        response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        body = json.dumps(review | {"response": response | {"patch": base64.b64encode(patch).decode()}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(params=["a-before", "z-after"])  # webhooks are called in the order of their configurations' names
def _injector(request, tenant, tmp_path):
    now, day = datetime.now(UTC), timedelta(days=1)
    authority = new_authority(now, day)
    leaf = new_leaf(authority, ["127.0.0.1"], now, day)
    (tmp_path / "pair.pem").write_bytes(leaf.certificate + leaf.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pair.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Injector) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        hook = {
            "name": "sidecar.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(authority.certificate).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        }
        kind = "MutatingWebhookConfiguration"
        made = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": request.param}}
        tenant.api.create(made | {"webhooks": [hook]})
        try:
            dry_run = tenant.api.path("Pod", None, tenant.namespace) + "?dryRun=All"
            wait_for(lambda: tenant.api.request("POST", dry_run, pod("probe"))["spec"]["containers"][1:], "a sidecar")
            yield
        finally:
            tenant.api.delete(kind, request.param)
            server.shutdown()


@pytest.mark.usefixtures("_injector")
def test_the_sidecar_gets_nothing_and_changes_nothing(tenant):
    tenant.create(indexed_job("w", 2, job="j", container={"ports": [{"containerPort": 5000}]}))
    cluster = {"worker": [f"w-{index}.j-tasks.{tenant.namespace}.svc:5000" for index in (0, 1)]}
    for index, made in enumerate(wait_for(lambda: len(pods := tenant.pods()) == 2 and pods, "both pods")):
        sidecar, main = made["spec"]["containers"]
        assert (sidecar["name"], sidecar.get("env")) == ("proxy", None)
        assert [variable["name"] for variable in main["env"]] == [*NAMES, "JOB_COMPLETION_INDEX"]
        assert json.loads(env(made, 1)["TF_CONFIG"]) == {"cluster": cluster, "task": {"type": "worker", "index": index}}
