"""The certificate that a server presents, replaced while it runs."""

import logging
import ssl
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from prometheus_client import Gauge

from certs.pair import Pair, as_pem, read_certificates
from webhook.cluster import threads
from webhook.cluster.client import ApiError
from webhook.model.refusal import Refusal

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 5
_RETRY_SECONDS = 1


class Tls:
    """Keeps the last good pair when `fetch` fails. Until there is one, handshakes fail."""

    def __init__(
        self, fetch: Callable[[], Pair], client_ca: Path | None = None, at_least_every: float = _REFRESH_SECONDS
    ) -> None:
        self._fetch = fetch
        self._client_ca = client_ca
        self._period = min(at_least_every, _REFRESH_SECONDS)
        self._loaded: tuple[Pair, str | None] | None = None
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def start(self) -> None:
        threads.start("certificates", self._run)

    def refresh(self) -> None:
        pair, trusted = self._fetch(), _read_authorities(self._client_ca) if self._client_ca else None
        if (pair, trusted) == self._loaded:
            return
        self.context, self._loaded = _context(pair, trusted), (pair, trusted)
        _expiry().set(pair.expires.timestamp())
        log.info("serving a certificate that expires at %s", pair.expires.isoformat())

    def _run(self) -> None:
        last_problem = ""
        while True:
            try:
                self.refresh()
                last_problem = ""
                time.sleep(self._period)
            except (ApiError, Refusal, RuntimeError, OSError) as error:
                if str(error) != last_problem:
                    log.warning("certificate not refreshed: %s", error)
                last_problem = str(error)
                time.sleep(max(getattr(error, "retry_after", 0), min(_RETRY_SECONDS, self._period)))


def from_files(certificate: Path, key: Path, client_ca: Path | None = None) -> Tls:
    """Raises Refusal unless the files are usable now."""

    def read() -> Pair:
        try:
            pair = Pair.parse(certificate.read_bytes(), key.read_bytes())
        except (OSError, ValueError) as error:
            raise Refusal(f"cannot serve {certificate} with {key}: {error}") from error
        if pair.expires < datetime.now(UTC):
            raise Refusal(f"cannot serve {certificate}: it expired at {pair.expires.isoformat()}")
        return pair

    tls = Tls(read, client_ca)
    tls.refresh()
    return tls


def _read_authorities(file: Path) -> str:
    try:
        return as_pem(read_certificates(file.read_bytes())).decode()
    except (OSError, ValueError) as error:
        raise Refusal(f"cannot check clients against {file}: {error}") from error


def _context(pair: Pair, trusted: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        if trusted:
            context.verify_mode = ssl.CERT_REQUIRED
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate CA can be the anchor
            context.load_verify_locations(cadata=trusted)
        with tempfile.NamedTemporaryFile() as file:  # the ssl module loads from nothing else
            file.write(pair.certificate + pair.key)
            file.flush()
            context.load_cert_chain(file.name)
    except ssl.SSLError as error:
        raise Refusal(f"OpenSSL refuses the certificate: {error.reason}") from error
    return context


@cache
def _expiry() -> Gauge:
    """Made on first use: a server with no certificate must not report one that expired in 1970."""
    return Gauge("closeknit_certificate_expiry_timestamp_seconds", "When the served certificate expires.")
