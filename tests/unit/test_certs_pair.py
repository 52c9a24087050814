import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from certs import issuing
from certs.pair import Pair, read_key

NOW = datetime.now(UTC).replace(microsecond=0)
CA = issuing.new_authority(NOW, timedelta(days=10))
LEAF = issuing.new_leaf(CA, ["webhook.ns.svc", "127.0.0.1", "::1"], NOW, timedelta(days=1))


def pem(key, encryption=None):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption or serialization.NoEncryption()
    )


def handshake(folder, bundle, name):
    """A whole TLS handshake in memory, with the strict checks that are Python 3.13's default."""
    (folder / "pair.pem").write_bytes(LEAF.certificate + LEAF.key)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(folder / "pair.pem")
    verifying = ssl.create_default_context(cadata=bundle.decode())
    verifying.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = verifying.wrap_bio(down, up, server_hostname=name)
    for side in (client, serving.wrap_bio(up, down, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return client.getpeercert(binary_form=True)


@pytest.mark.parametrize("name", ["webhook.ns.svc", "127.0.0.1", "::1"])
def test_a_strict_client_accepts_each_name_with_two_cas_in_its_bundle(tmp_path, name):
    other = issuing.new_authority(NOW, timedelta(days=10))

    served = handshake(tmp_path, other.certificate + CA.certificate, name)

    assert served == ssl.PEM_cert_to_DER_cert(LEAF.certificate.decode())


def test_a_strict_client_refuses_another_name(tmp_path):
    with pytest.raises(ssl.SSLCertVerificationError, match="Hostname mismatch"):
        handshake(tmp_path, CA.certificate, "other.ns.svc")


def test_a_leaf_never_outlives_its_ca():
    assert issuing.new_leaf(CA, ["a"], NOW, timedelta(days=99)).expires == CA.expires


def test_a_chain_is_kept_whole_and_expires_with_its_first_certificate():
    chain = LEAF.certificate + CA.certificate

    assert Pair.parse(chain, LEAF.key) == Pair(chain, LEAF.key, NOW + timedelta(days=1))


def test_a_printed_pair_hides_its_key():
    assert "PRIVATE" not in repr(LEAF)


BAD_PAIRS = {
    "empty certificate": (b"", LEAF.key, "certificate is not valid PEM"),
    "half-written certificate": (LEAF.certificate[:200], LEAF.key, "certificate is not valid PEM"),
    "swapped": (LEAF.key, LEAF.certificate, "certificate is not valid PEM"),
    "binary key": (LEAF.certificate, b"\xff\x00", "key is not valid PEM"),
    "another key": (LEAF.certificate, CA.key, "does not match"),
    "another kind of key": (LEAF.certificate, pem(ed25519.Ed25519PrivateKey.generate()), "does not match"),
    "chain in the wrong order": (CA.certificate + LEAF.certificate, LEAF.key, "does not match"),
    "encrypted": (LEAF.certificate, pem(read_key(LEAF.key), serialization.BestAvailableEncryption(b"x")), "encrypted"),
}


@pytest.mark.parametrize(("certificate", "key", "cause"), BAD_PAIRS.values(), ids=BAD_PAIRS)
def test_a_bad_pair_is_refused_with_its_cause(certificate, key, cause):
    with pytest.raises(ValueError, match=cause):
        Pair.parse(certificate, key)
