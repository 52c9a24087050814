"""A metadata server on loopback, and agents as real processes."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandbox.paths import CHART, SCRIPTS

ATTRIBUTES = "/computeMetadata/v1/instance/attributes/"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        answer = self.server.attributes.get(self.path.removeprefix(ATTRIBUTES), 404)
        if self.headers["Metadata-Flavor"] != "Google":
            answer = 403
        status, body = (answer, b"<html>No.</html>") if isinstance(answer, int) else (200, answer.encode())
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", self.server.url + "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def metadata_server():
    """Its `attributes` map a name to a text, or to an HTTP status. `requests` lists the paths asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.attributes, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def install_crds(cluster):
    cluster.kubectl("apply", "-f", CHART / "crds")
    cluster.kubectl("wait", "--for=condition=Established", "-f", CHART / "crds")


def agent_command(node, metadata, *flags):
    """Always with the test's own metadata server, so that no fault can lead to a real one."""
    pace = ["--probe-interval=0.05", "--label-interval=0.05"]
    return [SCRIPTS / "closeknit", "agent", f"--node-name={node}", f"--metadata-url={metadata.url}", *pace, *flags]


def readings(cluster, node):
    resource = cluster.api.get("NodeDelay", node) or {"status": {}}
    return {peer["node"]: peer for peer in resource["status"].get("peers", ())}


def states(cluster, node):
    return {peer: reading["state"] for peer, reading in readings(cluster, node).items()}
