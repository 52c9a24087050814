"""A plain-HTTP proxy on loopback in front of the real API server, which can refuse calls or lose their answers."""

import json
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandbox.credentials import ADMIN


class ApiProxy(ThreadingHTTPServer):
    """`interfere(method, path)` may return a status and headers to answer with. `calls` has what came, and its fate."""

    request_queue_size = 128

    def __init__(self, cluster, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = cluster.credentials.port
        self.context = ssl.create_default_context(cafile=cluster.credentials.ca)
        self.token = cluster.credentials.tokens[ADMIN]
        config = json.loads(cluster.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_port}"}
        self.kubeconfig = folder / "proxied.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        self.interfere = lambda method, path: None
        self.calls = []
        self.watches = set()
        self.silenced = set()
        self.ended = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.ended.set()
        self.shutdown()
        self.server_close()

    def silence_watches(self):
        """Those that are open stay open, and never carry another byte. Returns whether there were any."""
        watches = set(self.watches)
        self.silenced |= watches
        return bool(watches)

    def lists(self):
        return [path for method, path, status in self.calls if "limit=" in path and status == 200]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.close_connection = True
        with suppress(OSError, HTTPException):
            if refusal := self.server.interfere(self.command, self.path):
                self._begin(*refusal)
                self._chunk(b'{"message": "refused by the proxy"}')
            else:
                self._forward(sent)
            self._chunk(b"")
            self.close_connection = self.server.ended.is_set()

    do_POST = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def _forward(self, sent):
        proxy, this_call = self.server, object()
        with closing(HTTPSConnection("127.0.0.1", proxy.upstream_port, context=proxy.context)) as upstream:
            headers = {"Content-Type": self.headers["Content-Type"], "Authorization": f"Bearer {proxy.token}"}
            upstream.request(self.command, self.path, sent, headers)
            response = upstream.getresponse()
            self._begin(
                response.status, {name: value for name, value in response.getheaders() if name == "Retry-After"}
            )
            if "watch=true" in self.path:
                proxy.watches.add(this_call)
            try:
                while (data := response.read1()) and this_call not in proxy.silenced:
                    self._chunk(data)
            finally:
                proxy.watches.discard(this_call)
        if this_call in proxy.silenced:
            proxy.ended.wait()

    def _begin(self, status, headers):
        self.server.calls.append((self.command, self.path, status))
        self.send_response(status)
        for name, value in (headers | {"Transfer-Encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *arguments):
        pass
