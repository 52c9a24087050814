"""Another tool's mutating webhook, on loopback and for one tenant's pods."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from certs.issuing import new_authority, new_leaf
from sandbox.waiting import wait_for
from tests.builders import pod

ORDERS = ("a-before", "z-after")  # webhooks are called in the order of their configurations' names
_KIND = "MutatingWebhookConfiguration"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        added = self.server.addition(request["object"])
        pairs = zip(added[::2], added[1::2], strict=True)
        patch = json.dumps([{"op": "add", "path": path, "value": value} for path, value in pairs]).encode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        body = json.dumps(review | {"response": response | {"patch": base64.b64encode(patch).decode()}}).encode()
        self.server.was_called = True
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def other_webhook(tenant, name, directory, addition, resources=("pods",)):
    """`addition` takes a new object, and returns JSON pointers, each followed by the value to add there."""
    now, day = datetime.now(UTC), timedelta(days=1)
    authority = new_authority(now, day)
    leaf = new_leaf(authority, ["127.0.0.1"], now, day)
    (directory / "pair.pem").write_bytes(leaf.certificate + leaf.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "pair.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.addition, server.was_called = addition, False
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        hook = {
            "name": "other.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(authority.certificate).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
            "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["v1"], "resources": resources}],
        }
        made = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": _KIND, "metadata": {"name": name}}
        tenant.api.create(made | {"webhooks": [hook]})
        try:
            dry_run = tenant.api.path("Pod", None, tenant.namespace) + "?dryRun=All"
            wait_for(lambda: tenant.api.request("POST", dry_run, pod("probe")) and server.was_called, "the webhook")
            yield
        finally:
            tenant.api.delete(_KIND, name)
            server.shutdown()
