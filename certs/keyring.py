"""What the Secret holds. Replicas of different versions share it, so this format is released (docs/install.md).

ca.crt         every CA to trust, oldest first: the caBundle
ca.key         the key of the last of them, the only one that signs
tls.crt        the serving certificate, issued by one of them
tls.key        its key
waiting-since  only during a CA rotation: when its current wait began, in RFC 3339
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from cryptography import x509

from certs import issuing
from certs.pair import Pair, as_pem, read_certificates


@dataclass(frozen=True)
class Keyring:
    authority: Pair
    leaf: Pair
    outgoing: tuple[x509.Certificate, ...] = ()  # earlier CAs that a replica may still depend on
    waiting_since: datetime | None = None

    @property
    def bundle(self) -> bytes:
        return as_pem(self.outgoing) + self.authority.certificate

    def encode(self) -> dict[str, bytes]:
        data = {
            "ca.crt": self.bundle,
            "ca.key": self.authority.key,
            "tls.crt": self.leaf.certificate,
            "tls.key": self.leaf.key,
        }
        if self.waiting_since:
            data["waiting-since"] = self.waiting_since.isoformat().encode()
        return data

    @classmethod
    def decode(cls, data: Mapping[str, bytes]) -> Self:
        """Raise ValueError, naming the entry at fault, unless the data is whole and consistent."""
        if missing := [name for name in ("ca.crt", "ca.key", "tls.crt", "tls.key") if not data.get(name)]:
            raise ValueError(f"it has no {', '.join(missing)}")
        try:
            *outgoing, newest = trusted = read_certificates(data["ca.crt"])
            authority = Pair.parse(as_pem([newest]), data["ca.key"])
            issuing.signing_key(authority)
        except ValueError as error:
            raise ValueError(f"ca.crt and ca.key: {error}") from error
        try:
            leaf = Pair.parse(data["tls.crt"], data["tls.key"])
        except ValueError as error:
            raise ValueError(f"tls.crt and tls.key: {error}") from error
        if not any(issuing.is_issued_by(leaf.parsed, ca) for ca in trusted):
            raise ValueError("tls.crt was not issued by a CA in ca.crt")
        return cls(authority, leaf, tuple(outgoing), _read_time(data.get("waiting-since", b"")))


def _read_time(text: bytes) -> datetime | None:
    """An unreadable time counts as none, which only restarts the wait."""
    try:
        time = datetime.fromisoformat(text.decode())
    except ValueError:
        return None
    return time if time.tzinfo else None
