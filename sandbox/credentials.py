"""The control plane's throwaway keys, tokens and kubeconfigs."""

import base64
import ipaddress
import json
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandbox.ports import LOCALHOST

ADMIN = "admin"
CONTROLLER_MANAGER = "system:kube-controller-manager"
SCHEDULER = "system:kube-scheduler"


class Credentials:
    def __init__(self, directory: Path, port: int) -> None:
        directory.mkdir()
        self.port = port
        self.ca = directory / "ca.crt"
        self.certificate = directory / "apiserver.crt"
        self.key = directory / "apiserver.key"
        self.signing_key = directory / "service-accounts.key"
        self.token_file = directory / "tokens.csv"
        self.tokens = {user: secrets.token_hex(16) for user in (ADMIN, CONTROLLER_MANAGER, SCHEDULER)}

        ca_key, serving_key = _write_key(directory / "ca.key"), _write_key(self.key)
        _write_key(self.signing_key)
        self.ca.write_bytes(_certificate(ca_key, signer=ca_key))
        self.certificate.write_bytes(_certificate(serving_key, signer=ca_key))
        self.token_file.write_text(
            "".join(
                f"{token},{user},{user}{',system:masters' if user == ADMIN else ''}\n"
                for user, token in self.tokens.items()
            )
        )

    def write_kubeconfig(self, path: Path, token: str, namespace: str = "default") -> Path:
        cluster = {
            "server": f"https://{LOCALHOST}:{self.port}",
            "certificate-authority-data": base64.b64encode(self.ca.read_bytes()).decode(),
        }
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    return key


def _certificate(key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey) -> bytes:
    is_ca = key is signer
    authority = x509.Name.from_rfc4514_string("CN=sandbox-ca")
    now = datetime.now(UTC)
    # Python 3.13 verifies strictly: it wants the key identifiers, and key usage on the CA.
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(authority if is_ca else x509.Name.from_rfc4514_string("CN=kube-apiserver"))
        .issuer_name(authority)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOCALHOST))]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
