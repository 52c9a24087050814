"""The webhook process: /mutate and /validate, with the job controller beside them."""

from dataclasses import dataclass
from functools import cache

from flask import Flask, Response, abort

from certs.keeper import Keeper
from webhook.admission.mutate import Settings, mutate
from webhook.admission.review import Review, respond
from webhook.admission.validate import validate
from webhook.cluster.cert_store import SecretStore
from webhook.cluster.client import Client
from webhook.controllers.jobs import JobController
from webhook.server.app import body, cache_check, new_app, reply
from webhook.server.runner import Address
from webhook.server.tls import Tls

# Two objects of the API server's largest size, 3 MiB, and the rest of the review.
MAX_BODY = 7 * 2**20


@dataclass(frozen=True)
class Installation:
    """The names of the chart's objects."""

    service: str
    secret: str
    configuration: str


def managed_tls(client: Client, names: Installation, listen: Address) -> Tls:
    subjects = [f"{names.service}.{client.namespace}.svc"]
    if listen.is_loopback:  # for an API server on this machine that calls by URL
        subjects += ["localhost", "127.0.0.1", "::1"]
    store = SecretStore(client, names.secret, names.configuration)
    keeper = cache(lambda wanted: Keeper(store, wanted))
    return Tls(lambda: keeper(tuple(sorted({*subjects, *store.called_as()}))).refresh())


def build(client: Client, settings: Settings) -> Flask:
    controller = JobController(client, settings.cluster_domain)
    why_unready = cache_check(controller.informers)
    app = new_app(why_unready, MAX_BODY)

    def review() -> Review:
        received = body(Review)
        if reason := why_unready():
            abort(503, reason)
        return received

    @app.post("/mutate")
    def mutating() -> Response:
        return reply(respond(review(), lambda request: mutate(request, controller.jobs, settings), on_fault="deny"))

    @app.post("/validate")
    def validating() -> Response:
        return reply(respond(review(), lambda request: validate(request, controller.jobs, settings), on_fault="allow"))

    controller.start()
    return app
