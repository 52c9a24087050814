"""A certificate with its private key, checked to belong together."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key


@dataclass(frozen=True)
class Pair:
    certificate: bytes  # PEM; intermediates may follow the first certificate
    key: bytes = field(repr=False)  # PEM
    expires: datetime

    @classmethod
    def parse(cls, certificate: bytes, key: bytes) -> Self:
        """Raise ValueError, naming the cause, unless a TLS server could use the two.

        Both are written out afresh, because OpenSSL reads fewer spellings of PEM than this does.
        """
        chain = read_certificates(certificate)
        first, private_key = chain[0], read_key(key)
        try:
            matches = first.public_key() == private_key.public_key()
        except UnsupportedAlgorithm as error:
            raise ValueError("the certificate's key is of an unsupported type") from error
        if not matches:
            raise ValueError("the key does not match the certificate")
        key = private_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return cls(as_pem(chain), key, first.not_valid_after_utc)

    @property
    def parsed(self) -> x509.Certificate:
        return read_certificates(self.certificate)[0]


def read_certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion) as error:
        raise ValueError("the certificate is not valid PEM") from error


def as_pem(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def read_key(pem: bytes) -> PrivateKeyTypes:
    try:
        return load_pem_private_key(pem, password=None)
    except TypeError as error:
        raise ValueError("the key is encrypted; supply it without a passphrase") from error
    except UnsupportedAlgorithm as error:
        raise ValueError("the key is of an unsupported type") from error
    except ValueError as error:
        raise ValueError("the key is not valid PEM") from error
