"""Kubernetes Events. An Event's name comes from what it says, so replicas and retries make only one."""

import hashlib
import logging
import time
from functools import lru_cache

from webhook.cluster import kinds
from webhook.cluster.client import ApiError, Client, timestamp
from webhook.model import keys
from webhook.model.workloads import Ref

log = logging.getLogger(__name__)

# The API server drops an Event after an hour, so an Event that is still true is created again before that.
REPEAT_SECONDS = 1800
_MAX_MESSAGE = 1024


class Events:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._create_once = lru_cache(maxsize=8192)(self._create)

    def say(self, about: Ref, uid: str, reason: str, message: str, *, warning: bool = True) -> None:
        period = int(time.time() // REPEAT_SECONDS)
        self._create_once(about.stored, uid, reason, message[:_MAX_MESSAGE], warning, period)

    def _create(self, about: Ref, uid: str, reason: str, message: str, warning: bool, period: int) -> None:
        digest = hashlib.sha256(f"{uid} {reason} {message} {period}".encode()).hexdigest()[:16]
        event = {
            "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": {"apiVersion": about.api_version, "uid": uid, **about._asdict()},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": keys.MANAGER},
            "reportingComponent": keys.MANAGER,
            "count": 1,
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
        }
        try:
            self._client.create(kinds.path("Event", about.namespace), event)
        except ApiError as error:
            if error.is_final:  # as in a namespace that is being deleted
                log.warning("no Event for %s: %s", about, error)
            elif error.status != 409:
                raise
