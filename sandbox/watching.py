"""Follows one kind of object, across API server restarts."""

import logging
import threading
from collections.abc import Callable
from urllib.parse import urlencode

from sandbox.api import Api, Object
from sandbox.errors import ApiError

# Called with an object's UID, and the object or None once it is gone.
Handler = Callable[[str, Object | None], None]


def follow(api: Api, path: str, handle: Handler, stopped: threading.Event, log: logging.Logger, **query: str) -> None:
    """Reports every object and then every change, until stopped. An object may be reported twice."""
    known: set[str] = set()

    def report(obj: Object, exists: bool) -> None:
        uid = obj["metadata"]["uid"]
        (known.add if exists else known.discard)(uid)
        handle(uid, obj if exists else None)

    while not stopped.is_set():
        try:
            listing = api.request("GET", f"{path}?{urlencode(query)}")
            for uid in known - {obj["metadata"]["uid"] for obj in listing["items"]}:
                report({"metadata": {"uid": uid}}, exists=False)
            for obj in listing["items"]:
                report(obj, exists=True)
            for event in api.watch(path, resourceVersion=listing["metadata"]["resourceVersion"], **query):
                if stopped.is_set():
                    break
                report(event["object"], exists=event["type"] != "DELETED")
        except ApiError as error:
            log.warning("watching %s: %s", path, error)
        stopped.wait(0.2)
