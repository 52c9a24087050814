"""Reaches the cluster for a command that runs once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from webhook.cli.output import printable
from webhook.model.refusal import Refusal

if TYPE_CHECKING:
    from webhook.cluster.client import Client

_HINTS = {
    401: ": the cluster does not accept the kubeconfig's credentials",
    404: ": does the kubeconfig name a Kubernetes API server?",
}


@contextmanager
def connected(kubeconfig: str | None, context: str | None, namespace: str | None) -> Iterator["Client"]:
    """A call that fails inside it ends the command with one line, and exit status 2."""
    from webhook.cluster.client import ApiError, Client

    logging.getLogger("urllib3").setLevel(logging.ERROR)  # it would report each retry
    try:
        yield Client.connect(kubeconfig, context, namespace)
    except ApiError as error:
        raise Refusal(printable(" ".join(str(error).split())) + _HINTS.get(error.status, "")) from error
    except msgspec.DecodeError as error:
        raise Refusal(f"an object in the cluster cannot be read: {error}") from error
