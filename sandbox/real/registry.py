"""A read-only image registry that answers for every other, so that manifests run with their image names unchanged."""

import hashlib
import os
import re
import shutil
import socket
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from sandbox.real.images import Image

PORT = 5000

_ROUTE = re.compile(r"/v2/(.+)/(?:manifests|blobs)/([\w.:-]+)")
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def full_name(name: str) -> str:
    """With the defaults that a container runtime fills in: `python` is `docker.io/library/python:latest`."""
    first, slash, _ = name.partition("/")
    if not slash:
        name = f"docker.io/library/{name}"
    elif "." not in first and ":" not in first:
        name = f"docker.io/{name}"
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


class Registry(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, directory: Path) -> None:
        """`directory` gets a hard link to each file, because another run may drop an image from the cache."""
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._directory = directory
        # By full name or digest, to the digest and the file.
        self.contents: dict[str, tuple[str, Path]] = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, image: Image) -> None:
        own = tempfile.mkdtemp(prefix="image-", dir=self._directory)
        shutil.copytree(image.directory, own, copy_function=os.link, dirs_exist_ok=True)
        for file in Path(own).iterdir():
            if file.name == "manifest.json":
                digest = f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}"
                self.contents[full_name(image.name)] = (digest, file)
            else:
                digest = f"sha256:{file.name}"
            self.contents[digest] = (digest, file)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Registry

    def do_HEAD(self) -> None:
        self._send_headers()

    def do_GET(self) -> None:
        if file := self._send_headers():
            with file.open("rb") as content, suppress(ConnectionError):
                self.connection.sendfile(content)

    def log_message(self, format: str, *args: object) -> None:
        """A failed pull shows in the pod's Events."""

    def _send_headers(self) -> Path | None:
        if not (found := self._find()):
            self.send_error(404)
            return None
        digest, file = found
        self.send_response(200)
        self.send_header("Content-Type", _MANIFEST if file.name == "manifest.json" else "application/octet-stream")
        self.send_header("Content-Length", str(file.stat().st_size))
        self.send_header("Docker-Content-Digest", digest)
        self.end_headers()
        return file

    def _find(self) -> tuple[str, Path] | None:
        url = urlsplit(self.path)
        if not (route := _ROUTE.fullmatch(url.path)):
            return None
        repository, reference = route.groups()
        if reference.startswith("sha256:"):
            return self.server.contents.get(reference)
        (upstream,) = parse_qs(url.query).get("ns", [""])  # the registry that containerd means
        return self.server.contents.get(f"{upstream}/{repository}:{reference}")
