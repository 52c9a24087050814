"""Health checks against the sandbox's own processes."""

import http.client
import ssl

# A kubelet does not verify the certificate of what it probes either.
UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
UNVERIFIED.check_hostname = False
UNVERIFIED.verify_mode = ssl.CERT_NONE

_TIMEOUT = 3


def answers(address: str, port: int, path: str | None = None, tls: bool = False) -> bool:
    """Whether a GET of the path succeeds; with no path, whether the port accepts a connection."""
    connection = (
        http.client.HTTPSConnection(address, port, timeout=_TIMEOUT, context=UNVERIFIED)
        if tls
        else http.client.HTTPConnection(address, port, timeout=_TIMEOUT)
    )
    try:
        connection.connect()
        if path is None:
            return True
        connection.request("GET", path)
        response = connection.getresponse()
        response.read()
        return 200 <= response.status < 400
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
