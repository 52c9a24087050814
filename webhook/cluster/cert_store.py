"""Keeps certs/' state in a Secret, and its CA bundle in the webhook configurations."""

import base64
from collections.abc import Mapping

from certs.store import Stored
from webhook.cluster import kinds
from webhook.cluster.client import MERGE, ApiError, Client
from webhook.model.meta import Object
from webhook.model.objects import WebhookConfiguration

_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


class _Secret(Object, frozen=True):
    data: dict[str, bytes] = {}


class SecretStore:
    def __init__(self, client: Client, secret: str, configuration: str) -> None:
        self._client = client
        self._secret = secret
        self._path = kinds.path("Secret", client.namespace, secret)
        self._configuration = configuration
        self._loaded_keys: list[str] = []

    def called_as(self) -> list[str]:
        """The names by which the API server is configured to call the webhook."""
        found = self._client.find(kinds.path(_KINDS[0], name=self._configuration), WebhookConfiguration)
        configs = [hook.client_config for hook in found.webhooks] if found else []
        return [config.host for config in configs if config.host and config.host.isascii()]

    def load(self) -> Stored | None:
        secret = self._client.find(self._path, _Secret)
        self._loaded_keys = list(secret.data) if secret else []
        return None if secret is None else Stored(secret.data, secret.metadata.resource_version)

    def save(self, data: Mapping[str, bytes], version: str | None) -> bool:
        encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
        try:
            if version is None:
                # Helm owns the Secret's labels, and its next upgrade would conflict with any that were set here.
                secret = {"metadata": {"name": self._secret}, "data": encoded}
                self._client.create(kinds.path("Secret", self._client.namespace), secret)
            else:
                body = {"metadata": {"resourceVersion": version}, "data": dict.fromkeys(self._loaded_keys) | encoded}
                self._client.patch(self._path, body, MERGE)
        except ApiError as error:
            if error.status == 409 or (error.status == 404 and version is not None):
                return False
            raise
        return True

    def publish(self, bundle: bytes) -> None:
        """Never creates a webhook configuration: Helm owns them, and one that Helm has removed must stay removed."""
        for kind in _KINDS:
            path = kinds.path(kind, name=self._configuration)
            found = self._client.find(path, WebhookConfiguration)
            stale = [hook for hook in found.webhooks if hook.client_config.ca_bundle != bundle] if found else []
            if stale:
                config = {"caBundle": base64.b64encode(bundle).decode()}
                self._client.patch(path, {"webhooks": [{"name": hook.name, "clientConfig": config} for hook in stale]})
