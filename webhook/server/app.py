"""What every server has: probes, metrics, and JSON in and out."""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from flask import Flask, Response, abort, g, request
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, Histogram, generate_latest
from werkzeug.exceptions import HTTPException

from webhook.cluster import threads
from webhook.cluster.informer import Informer

T = TypeVar("T")

_LATENCY = Histogram("closeknit_request_seconds", "Time to answer a request.", ["route", "code"])
_CACHE_AGE = Gauge("closeknit_cache_age_seconds", "Time since the watch last showed that it is alive.", ["kind"])


def new_app(why_unready: Callable[[], str | None], max_body: int = 0) -> Flask:
    app = Flask("closeknit", static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = max_body

    @app.get("/healthz")
    def healthz() -> Response:
        dead = threads.dead()
        return _text(f"stopped: {', '.join(dead)}", 500) if dead else _text("ok")

    @app.get("/readyz")
    def readyz() -> Response:
        reason = why_unready()
        return _text(reason, 503) if reason else _text("ok")

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(), content_type=CONTENT_TYPE_LATEST)

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        reason = f"the body is over the limit of {max_body} bytes" if error.code == 413 else error.description
        return _text(reason or error.name, error.code or 500)

    @app.before_request
    def start_clock() -> None:
        g.started = time.perf_counter()

    @app.after_request
    def observe(response: Response) -> Response:
        if request.method == "POST" and request.url_rule:
            _LATENCY.labels(request.url_rule.rule, response.status_code).observe(time.perf_counter() - g.started)
        return response

    return app


def cache_check(informers: Iterable[Informer[Any, Any]]) -> Callable[[], str | None]:
    """Exports the caches' ages, and returns a check that says which are not current."""
    watched = list(informers)
    for informer in watched:
        _CACHE_AGE.labels(informer.kind).set_function(_age_of(informer))

    def why_unready() -> str | None:
        behind = [informer.kind for informer in watched if not informer.is_current]
        return f"closeknit's cache is not in step with the API server for: {', '.join(behind)}" if behind else None

    return why_unready


def body(kind: type[T]) -> T:
    if request.mimetype != "application/json":
        abort(415, "the Content-Type must be application/json")
    try:
        return msgspec.json.decode(request.get_data(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        abort(400, str(error))
    except RecursionError:
        abort(400, "the JSON is nested too deeply")


def reply(value: object) -> Response:
    # No trailing newline: kube-scheduler drops a connection that has unread bytes.
    return Response(msgspec.json.encode(value), content_type="application/json")


def _age_of(informer: Informer[Any, Any]) -> Callable[[], float]:
    return lambda: float("inf") if informer.age is None else informer.age


def _text(text: str, status: int = 200) -> Response:
    return Response(text + "\n", status, content_type="text/plain; charset=utf-8")
