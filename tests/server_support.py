"""Talking to a server process as its clients do."""

import json
import socket
import ssl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from prometheus_client.parser import text_string_to_metric_families

from certs import issuing
from certs.pair import as_pem

JSON = {"Content-Type": "application/json"}


class Reply(NamedTuple):
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Server:
    """With a `context`, over TLS."""

    def __init__(self, port, context=None, host="127.0.0.1"):
        self.host, self.port, self.context = host, port, context

    def connection(self):
        if self.context:
            return HTTPSConnection(self.host, self.port, timeout=60, context=self.context)
        return HTTPConnection(self.host, self.port, timeout=60)

    def socket(self):
        return socket.create_connection((self.host, self.port), timeout=60)

    def get(self, path):
        return self._call("GET", path)

    def post(self, path, body, headers=JSON):
        return self._call("POST", path, json.dumps(body) if isinstance(body, dict) else body, headers)

    def answers(self, path="/readyz"):
        try:
            return self.get(path).status == 200
        except (OSError, HTTPException):
            return False

    def certificate(self):
        """The one that a new connection is shown, in PEM."""
        with closing(self.connection()) as connection:
            connection.connect()
            return ssl.DER_cert_to_PEM_cert(connection.sock.getpeercert(binary_form=True)).encode()

    def metric(self, name, **labels):
        """The sum of the series that have these labels. None if there is none."""
        samples = (
            each for family in text_string_to_metric_families(self.get("/metrics").text) for each in family.samples
        )
        values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
        return sum(values) if values else None

    def _call(self, method, path, body=None, headers=None):
        with closing(self.connection()) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.read().decode())


def trusting(bundle):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=bundle.decode())
    return context


def client_pem(authority):
    """A client's certificate from that CA, and its key."""
    now, day, name = datetime.now(UTC), timedelta(days=1), x509.Name.from_rfc4514_string("CN=kube-scheduler")
    leaf = issuing.new_leaf(authority, ["unused"], now, day)
    for_clients = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CLIENT_AUTH])
    builder = x509.CertificateBuilder(authority.parsed.subject, name, leaf.parsed.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(for_clients, False).sign(issuing.signing_key(authority), hashes.SHA256())
    return as_pem([certificate]) + leaf.key


def log_entries(log):
    """Fails unless every whole line is a JSON object."""
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]]


def review(pod, namespace="default"):
    request = {"uid": "u1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": namespace, "object": pod}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
