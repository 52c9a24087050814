"""The control plane's throwaway keys, tokens and kubeconfigs."""

import base64
import json
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from certs import issuing
from sandbox.ports import LOCALHOST

ADMIN = "admin"
CONTROLLER_MANAGER = "system:kube-controller-manager"
SCHEDULER = "system:kube-scheduler"


class Credentials:
    def __init__(self, directory: Path, port: int) -> None:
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
        serving = issuing.new_leaf(authority, [LOCALHOST], now, year)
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

    def write_kubeconfig(self, path: Path, token: str, namespace: str = "default") -> Path:
        cluster = {
            "server": self.url,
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
