"""A certificate with its private key, checked to belong together."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key


@dataclass(frozen=True)
class Pair:
    certificate: bytes  # PEM; intermediates may follow the first certificate
    key: bytes = field(repr=False)  # PEM
    expires: datetime

    @classmethod
    def parse(cls, certificate: bytes, key: bytes) -> Self:
        """Raise ValueError, naming the cause, unless a TLS server could use the two."""
        first = read_certificates(certificate)[0]
        private_key = read_key(key)
        try:
            matches = first.public_key() == private_key.public_key()
        except UnsupportedAlgorithm as error:
            raise ValueError("the certificate's key is of an unsupported type") from error
        if not matches:
            raise ValueError("the key does not match the certificate")
        return cls(certificate, key, first.not_valid_after_utc)

    @property
    def parsed(self) -> x509.Certificate:
        return read_certificates(self.certificate)[0]


def read_certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion) as error:
        raise ValueError("the certificate is not valid PEM") from error


def read_key(pem: bytes) -> PrivateKeyTypes:
    try:
        return load_pem_private_key(pem, password=None)
    except TypeError as error:
        raise ValueError("the key is encrypted; supply it without a passphrase") from error
    except UnsupportedAlgorithm as error:
        raise ValueError("the key is of an unsupported type") from error
    except ValueError as error:
        raise ValueError("the key is not valid PEM") from error
