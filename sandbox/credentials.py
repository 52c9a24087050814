"""The control plane's throwaway keys, tokens and kubeconfigs."""

import base64
import json
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from certs import issuing
from sandbox.ports import LOCALHOST

ADMIN = "admin"
CONTROLLER_MANAGER = "system:kube-controller-manager"
SCHEDULER = "system:kube-scheduler"


class Credentials:
    def __init__(self, directory: Path, port: int, names: Sequence[str] = ()) -> None:
        """`names` are those that the API server has besides loopback."""
        directory.mkdir()
        self.port = port
        self.url = f"https://{LOCALHOST}:{port}"
        self.ca = directory / "ca.crt"
        self.certificate = directory / "apiserver.crt"
        self.key = directory / "apiserver.key"
        self.signing_key = directory / "service-accounts.key"
        self.token_file = directory / "tokens.csv"
        self.tokens = {user: secrets.token_hex(16) for user in (ADMIN, CONTROLLER_MANAGER, SCHEDULER)}

        now, year = datetime.now(UTC), timedelta(days=365)
        authority = issuing.new_authority(now, year)
        serving = issuing.new_leaf(authority, [LOCALHOST, *names], now, year)
        self.ca.write_bytes(authority.certificate)
        self.certificate.write_bytes(serving.certificate)
        self.key.write_bytes(serving.key)
        # Kubernetes takes the public half from a certificate, but not from a key in this form.
        signer = issuing.new_authority(now, year)
        self.signing_key.write_bytes(signer.key + signer.certificate)
        self.token_file.write_text(
            "".join(
                f"{token},{user},{user}{',system:masters' if user == ADMIN else ''}\n"
                for user, token in self.tokens.items()
            )
        )

    @property
    def apiserver_flags(self) -> dict[str, object]:
        return {
            "tls-cert-file": self.certificate,
            "tls-private-key-file": self.key,
            "token-auth-file": self.token_file,
            # Published in a ConfigMap that a second kube-scheduler reads as it starts.
            "client-ca-file": self.ca,
            "requestheader-client-ca-file": self.ca,
            "requestheader-allowed-names": "front-proxy-client",
            "requestheader-username-headers": "X-Remote-User",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self.signing_key,
            "service-account-signing-key-file": self.signing_key,
        }

    def write_kubeconfig(self, path: Path, token: str, namespace: str = "default") -> Path:
        path.touch(mode=0o600)
        path.write_text(self.kubeconfig(self.url, {"token": token}, namespace))
        return path

    def kubeconfig(self, url: str, user: Mapping[str, object], namespace: str = "default") -> str:
        cluster = {"server": url, "certificate-authority-data": base64.b64encode(self.ca.read_bytes()).decode()}
        context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        return json.dumps(config, indent=2)
