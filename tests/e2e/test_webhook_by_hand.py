"""`closeknit webhook` from a shell, beside the chart's own."""

from sandbox.paths import SCRIPTS
from sandbox.ports import free_port
from sandbox.probes import UNVERIFIED
from sandbox.waiting import wait_for
from tests.server_support import Server


def test_it_shares_the_installed_certificates_and_leaves_the_ca_bundle_alone(installed):
    def bundles():
        hooks = installed.api.get("MutatingWebhookConfiguration", "closeknit")["webhooks"]
        return {hook["clientConfig"]["caBundle"] for hook in hooks}

    before = bundles()
    port = free_port()
    process = installed.spawn("by-hand", [SCRIPTS / "closeknit", "webhook", "--listen", f"127.0.0.1:{port}"])
    try:
        wait_for(Server(port, UNVERIFIED).answers, "the webhook", 60)

        assert installed.api.get("Secret", "closeknit-webhook-tls", "default") is None
        assert bundles() == before
    finally:
        process.terminate()
        process.wait()
