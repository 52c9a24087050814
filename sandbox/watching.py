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

    def report(uid: str, obj: Object | None) -> None:
        if obj is None:
            known.discard(uid)
        else:
            known.add(uid)
        handle(uid, obj)

    while not stopped.is_set():
        try:
            listing = api.request("GET", f"{path}?{urlencode(query)}")
            listed = {obj["metadata"]["uid"]: obj for obj in listing["items"]}
            for uid in known - listed.keys():
                report(uid, None)
            for uid, obj in listed.items():
                report(uid, obj)
            for event in api.watch(path, resourceVersion=listing["metadata"]["resourceVersion"], **query):
                if stopped.is_set():
                    break
                obj = event["object"]
                report(obj["metadata"]["uid"], None if event["type"] == "DELETED" else obj)
        except ApiError as error:
            log.warning("watching %s: %s", path, error)
        stopped.wait(0.2)
