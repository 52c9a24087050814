"""The real kube-scheduler, and an extender that demands its client certificate."""

from datetime import UTC, datetime, timedelta

import pytest

from certs import issuing
from sandbox.cluster import Cluster
from sandbox.paths import SCRIPTS
from sandbox.ports import LOCALHOST, free_port
from sandbox.waiting import wait_for
from tests.builders import pod, sites
from tests.server_support import Server, client_pem
from tests.views_support import run
from webhook.model import keys


@pytest.mark.slow
def test_a_scheduler_places_opted_in_pods_only_once_it_shows_its_certificate(tmp_path):
    now, day = datetime.now(UTC), timedelta(days=1)
    authority = issuing.new_authority(now, day)
    leaf = issuing.new_leaf(authority, [LOCALHOST], now, day)
    ca, served, shown = (tmp_path / name for name in ("ca.crt", "extender.pem", "scheduler.pem"))
    ca.write_bytes(authority.certificate)
    served.write_bytes(leaf.certificate + leaf.key)
    shown.write_bytes(client_pem(authority))
    address, status = f"{LOCALHOST}:{free_port()}", Server(free_port())

    def config(*flags):
        command = ["scheduler-config", f"--url=https://{address}", "--default-scheduler", f"--ca-file={ca}", *flags]
        return run(*command).stdout

    with Cluster(kubelet=False, scheduler=False) as cluster:

        def node_of(name):
            return cluster.api.get("Pod", name, "default")["spec"].get("nodeName")

        tls = [f"--tls-cert={served}", f"--tls-key={served}", f"--client-ca={ca}"]
        listen = [f"--listen={address}", f"--status-listen={LOCALHOST}:{status.port}"]
        extender = cluster.spawn("extender", [SCRIPTS / "closeknit", "extender", *listen, *tls])
        cluster.add_nodes(sites({("near", "far"): 50}))
        extender.wait_until(status.answers)
        marked = {"resources": {"limits": {keys.MARKER_RESOURCE: "0"}}}
        routed = {"schedulerName": keys.SCHEDULER}
        cluster.api.create(pod("opted-in", max_delay="node/near=1ms", backup="false", container=marked, spec=routed))
        cluster.api.create(pod("plain"))

        cluster.start_scheduler(config())

        wait_for(lambda: "PEER_DID_NOT_RETURN_A_CERTIFICATE" in extender.log.read_text(), "the refusal")
        wait_for(lambda: node_of("plain"), "the other pod to be placed")
        assert node_of("opted-in") is None

        cluster.start_scheduler(config(f"--cert-file={shown}", f"--key-file={shown}"))

        assert wait_for(lambda: node_of("opted-in"), "the opted-in pod to be placed") == "near"
