"""The certificate that a server presents, replaced while it runs."""

import logging
import ssl
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from prometheus_client import Gauge

from certs.pair import Pair
from webhook.cluster import threads
from webhook.cluster.client import ApiError
from webhook.model.refusal import Refusal

log = logging.getLogger(__name__)

_EXPIRY = Gauge("closeknit_certificate_expiry_timestamp_seconds", "When the served certificate expires.")
_REFRESH_SECONDS = 5
_RETRY_SECONDS = 1


class Tls:
    """Keeps the last good pair when `fetch` fails. Until there is one, handshakes fail."""

    def __init__(self, fetch: Callable[[], Pair], client_ca: Path | None = None) -> None:
        self._fetch = fetch
        self._client_ca = client_ca
        self._pair: Pair | None = None
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def start(self) -> None:
        threads.start("certificates", self._run)

    def refresh(self) -> None:
        pair = self._fetch()
        if pair == self._pair:
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self._client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self._client_ca)
            except OSError as error:
                raise Refusal(f"{self._client_ca} is not a PEM file of CA certificates") from error
        with tempfile.NamedTemporaryFile() as file:  # the ssl module loads from nothing else
            file.write(pair.certificate + b"\n" + pair.key)
            file.flush()
            context.load_cert_chain(file.name)
        self._pair, self.context = pair, context
        _EXPIRY.set(pair.expires.timestamp())

    def _run(self) -> None:
        while True:
            try:
                self.refresh()
                time.sleep(_REFRESH_SECONDS)
            except (ApiError, Refusal, RuntimeError, OSError) as error:
                log.warning("certificate not refreshed: %s", error)
                time.sleep(_RETRY_SECONDS)


def from_files(certificate: Path, key: Path, client_ca: Path | None = None) -> Tls:
    """Raises Refusal unless the files are usable now."""

    def read() -> Pair:
        try:
            return Pair.parse(certificate.read_bytes(), key.read_bytes())
        except (OSError, ValueError) as error:
            raise Refusal(f"cannot serve {certificate} with {key}: {error}") from error

    tls = Tls(read, client_ca)
    tls.refresh()
    return tls
