"""Supplied certificate files."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from certs import issuing
from certs.pair import Pair, as_pem, read_key
from webhook.model.refusal import Refusal
from webhook.server import tls

NOW = datetime.now(UTC)
DAY = timedelta(days=1)
CA = issuing.new_authority(NOW, 10 * DAY)
FIRST, SECOND = (issuing.new_leaf(CA, ["localhost"], NOW, DAY) for _ in range(2))
EXPIRED = issuing.new_leaf(CA, ["localhost"], NOW - 2 * DAY, DAY)


def weak_pair():
    key, name = rsa.generate_private_key(65537, 1024), x509.Name.from_rfc4514_string("CN=weak")
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, NOW, NOW + DAY).sign(key, hashes.SHA256())
    return Pair.parse(as_pem([certificate]), key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


WEAK = weak_pair()


def write(folder, certificate, key):
    files = folder / "tls.crt", folder / "tls.key"
    for file, data in zip(files, (certificate, key), strict=True):
        file.unlink(missing_ok=True)
        if data is not None:
            file.write_bytes(data)
    return files


def presented(serving):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = ssl.create_default_context(cadata=CA.certificate.decode()).wrap_bio(down, up, server_hostname="localhost")
    for side in (client, serving.context.wrap_bio(up, down, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return ssl.DER_cert_to_PEM_cert(client.getpeercert(binary_form=True)).encode()


SPELLINGS = {
    "CRLF": lambda pem: pem.replace(b"\n", b"\r\n"),
    "a byte order mark": lambda pem: b"\xef\xbb\xbf" + pem,
    "no last newline": bytes.strip,
    "indented, as pasted from YAML": lambda pem: b"    " + pem.replace(b"\n", b"\n    "),
    "text above": lambda pem: "Bag Attributes\n  friendlyName: Zürich\n".encode("latin-1") + pem,
    "all in one file": lambda _: FIRST.key + FIRST.certificate + CA.certificate,
}


@pytest.mark.parametrize("respell", SPELLINGS.values(), ids=SPELLINGS)
def test_other_spellings_of_pem_are_served(tmp_path, respell):
    assert (
        presented(tls.from_files(*write(tmp_path, respell(FIRST.certificate), respell(FIRST.key)))) == FIRST.certificate
    )


def test_a_key_in_openssls_older_form_is_served(tmp_path):
    key = read_key(FIRST.key).private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())

    assert presented(tls.from_files(*write(tmp_path, FIRST.certificate, key))) == FIRST.certificate


BAD_FILES = {
    "half replaced": (SECOND.certificate, FIRST.key, "does not match"),
    "half written": (SECOND.certificate[:300], SECOND.key, "certificate is not valid PEM"),
    "missing": (SECOND.certificate, None, "No such file"),
    "DER": (SECOND.parsed.public_bytes(Encoding.DER), SECOND.key, "certificate is not valid PEM"),
    "expired": (EXPIRED.certificate, EXPIRED.key, "it expired at"),
    "a short key": (WEAK.certificate, WEAK.key, "KEY_TOO_SMALL"),
}


@pytest.mark.parametrize(("certificate", "key", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_the_last_good_pair_is_kept_until_there_is_another(tmp_path, certificate, key, cause):
    serving = tls.from_files(*write(tmp_path, FIRST.certificate, FIRST.key))

    write(tmp_path, certificate, key)
    with pytest.raises(Refusal, match=cause):
        serving.refresh()
    assert presented(serving) == FIRST.certificate

    write(tmp_path, SECOND.certificate, SECOND.key)
    serving.refresh()
    assert presented(serving) == SECOND.certificate


def test_the_client_ca_is_reloaded_by_itself(tmp_path):
    trusted, another = tmp_path / "ca.crt", issuing.new_authority(NOW, DAY)
    trusted.write_bytes(CA.certificate)
    serving = tls.from_files(*write(tmp_path, FIRST.certificate, FIRST.key), trusted)

    trusted.write_bytes(b"")
    with pytest.raises(Refusal, match=r"cannot check clients against .*ca\.crt"):
        serving.refresh()
    trusted.write_bytes(another.certificate)
    serving.refresh()

    assert serving.context.verify_mode == ssl.CERT_REQUIRED
    assert serving.context.get_ca_certs(binary_form=True) == [another.parsed.public_bytes(Encoding.DER)]
