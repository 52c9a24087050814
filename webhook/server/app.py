"""What every server has: probes, metrics, and JSON in and out."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

import msgspec
from flask import Flask, Response, abort, request
from gunicorn.http.errors import ParseException
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, Histogram, generate_latest
from werkzeug.exceptions import HTTPException

from webhook.cluster import threads
from webhook.cluster.informer import Informer

T = TypeVar("T")
# A refusal is sent with status 200, or its reason would not be shown, so the metrics need this beside the status.
Outcome = Literal["ok", "held", "denied", "bad_request", "error"]

_LATENCY = Histogram(
    "closeknit_request_seconds",
    "Time to answer a request.",
    ["route", "code", "outcome"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
_CACHE_AGE = Gauge("closeknit_cache_age_seconds", "Time since the watch last showed that it is alive.", ["kind"])

# Hundreds of connections may be open, so only a few at a time may read a body that is larger than this.
_SMALL_BODY = 256 * 2**10
_LARGE_BODIES = threading.BoundedSemaphore(4)
_TURN_SECONDS = 10


def new_app(why_unready: Callable[[], str | None]) -> Flask:
    app = Flask("closeknit", static_folder=None)

    @app.get("/healthz")
    def healthz() -> Response:
        reason = _why_dead()
        return _text(reason, 500) if reason else _text("ok")

    @app.get("/readyz")
    def readyz() -> Response:
        reason = _why_dead() or why_unready()
        return _text(reason, 503) if reason else _text("ok")

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(), content_type=CONTENT_TYPE_LATEST)

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return _text(error.description or error.name, error.code or 500)

    return app


def post(app: Flask, route: str, answer: Callable[[], tuple[object, Outcome]]) -> None:
    """Adds a route that replies in JSON, and is timed."""
    for usual in ("ok", "error"):  # Prometheus misses the first increase of a series that did not start at zero
        _LATENCY.labels(route, 200, usual)

    def view() -> Response:
        started, code, outcome = time.perf_counter(), 500, "error"
        try:
            value, outcome = answer()
            code = 200
            # No trailing newline: kube-scheduler drops a connection that has unread bytes.
            return Response(msgspec.json.encode(value), content_type="application/json")
        except HTTPException as refusal:
            code = refusal.code or 500
            outcome = "bad_request" if code < 500 else "error"
            raise
        finally:
            _LATENCY.labels(route, code, outcome).observe(time.perf_counter() - started)

    app.add_url_rule(route, route, view, methods=["POST"])


def cache_check(informers: Iterable[Informer[Any, Any]]) -> Callable[[], str | None]:
    """Exports the caches' ages, and returns a check that says which are not current."""
    watched = list(informers)
    for kind in {informer.kind for informer in watched}:
        _CACHE_AGE.labels(kind).set_function(_age_of([each for each in watched if each.kind == kind]))

    def why_unready() -> str | None:
        behind = dict.fromkeys(informer.kind for informer in watched if not informer.is_current)
        return f"closeknit's cache is not in step with the API server for: {', '.join(behind)}" if behind else None

    return why_unready


def body(kind: type[T], limit: int) -> T:
    """Ends the request with a 4xx unless its body is JSON of that kind, in at most `limit` bytes."""
    if request.mimetype != "application/json":
        abort(415, "the Content-Type must be application/json")
    _check_size(request.content_length or 0, limit)
    try:
        return msgspec.json.decode(_read(limit), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        abort(400, f"the body is not valid: {error}")
    except RecursionError:
        abort(400, "the JSON is nested too deeply")
    except (OSError, ParseException):
        abort(400, "the body is cut short, or its chunks are malformed")


def _read(limit: int) -> bytes:
    stream = request.input_stream  # werkzeug's own limit silently truncates a body that comes in chunks
    data = stream.read(_SMALL_BODY)
    if len(data) == _SMALL_BODY:
        if not _LARGE_BODIES.acquire(timeout=_TURN_SECONDS):
            abort(503, "too many large requests at once")
        try:
            data += stream.read(limit + 1)
        finally:
            _LARGE_BODIES.release()
    _check_size(len(data), limit)
    return data


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        abort(413, f"the body is over the limit of {limit} bytes")


def _why_dead() -> str | None:
    dead = threads.dead()
    return f"stopped: {', '.join(dead)}" if dead else None


def _age_of(informers: list[Informer[Any, Any]]) -> Callable[[], float]:
    """Of the one that is furthest behind."""
    return lambda: max(float("inf") if each.age is None else each.age for each in informers)


def _text(text: str, status: int = 200) -> Response:
    return Response(text + "\n", status, content_type="text/plain; charset=utf-8")
