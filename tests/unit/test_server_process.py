"""What all servers share, on a real gunicorn process that runs this file's small app."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from sandbox.ports import free_port
from sandbox.waiting import wait_for
from tests.server_support import JSON, Server, log_entries
from webhook.cluster import threads
from webhook.server import runner, worker
from webhook.server.app import body, new_app, post

LIMIT = 2**20
SECRET = "hunter2"
HEAD = b"POST /echo HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"


def build():
    app = new_app(lambda: None)

    def wait_for_file():
        file = Path(body(str, LIMIT))
        file.with_suffix(".arrived").touch()
        return wait_for(file.exists, "the test's signal"), "ok"

    def keep_writing():
        writers = ThreadPoolExecutor(2)
        writers.submit(threading.Event().wait)  # a call that is never answered
        while True:
            writers.submit(time.sleep, 0.01).result()

    post(app, "/echo", lambda: (body(dict, LIMIT), "ok"))
    post(app, "/wait", wait_for_file)
    post(app, "/crash", lambda: (int(SECRET), "ok"))
    post(app, "/doom", lambda: (threads.start("doomed", lambda: {}[SECRET]), "ok"))
    post(app, "/write", lambda: (threads.start("writing", keep_writing), "ok"))
    post(app, "/process", lambda: (os.getpid(), "ok"))
    post(app, "/thread", lambda: (threading.get_native_id(), "ok"))
    return app


@contextmanager
def running(folder, patience=600, most_connections=worker.MAX_CONNECTIONS):
    server = Server(free_port())
    server.log = folder / "log"
    argv = [sys.executable, "-m", __name__, str(server.port), str(patience), str(most_connections), folder]
    # Not under a Supervisor, which would kill the worker that one test expects to follow its master.
    with (
        server.log.open("w") as log,
        subprocess.Popen(argv, stderr=log, cwd=Path(__file__).parents[2]) as process,  # noqa: TID251
    ):
        try:
            server.process = process
            wait_for(server.answers, "the server")
            yield server
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("server")) as started:
        yield started
        assert not [entry for entry in log_entries(started.log) if "stack" in entry]


def chunks(size):
    return (b" " * 2**16 for _ in range(size // 2**16))


BAD_REQUESTS = {
    "empty": (b"", JSON, 400, "not valid"),
    "cut short": (b'{"a": ', JSON, 400, "truncated"),
    "not JSON": (b"a: 1", JSON, 400, "malformed"),
    "not UTF-8": (b'{"a": "\xff"}', JSON, 400, "not valid"),
    "two values": (b"{} {}", JSON, 400, "trailing"),
    "another type": (b"[]", JSON, 400, "Expected `object`"),
    "a huge number": (b'{"a": 1e999}', JSON, 400, "out of range"),
    "deep": (b'{"a":' + b"[" * 200_000, JSON, 400, "nested too deeply"),
    "no content type": (b"{}", {}, 415, "must be application/json"),
    "YAML": (b"{}", {"Content-Type": "application/yaml"}, 415, "must be application/json"),
    "large and mistyped": (b" " * 8 * LIMIT, {"Content-Type": "text/plain"}, 415, "must be application/json"),
    "a byte too long": (b"{}".ljust(LIMIT + 1), JSON, 413, f"limit of {LIMIT} bytes"),
    "far too long": (b" " * 20 * LIMIT, JSON, 413, f"limit of {LIMIT} bytes"),
    "too long, in chunks": (list(chunks(20 * LIMIT)), JSON, 413, f"limit of {LIMIT} bytes"),
    "only said to be long": (b"", JSON | {"Content-Length": str(10**12)}, 413, f"limit of {LIMIT} bytes"),
}


@pytest.mark.parametrize(("sent", "headers", "status", "cause"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_is_refused_with_its_cause_and_counted(server, sent, headers, status, cause):
    series = {"name": "closeknit_request_seconds_count", "code": str(status), "outcome": "bad_request"}
    before = server.metric(**series) or 0

    reply = server.post("/echo", sent, headers)

    assert reply.status == status
    assert cause in reply.text
    assert server.metric(**series) == before + 1


@pytest.mark.parametrize(
    "sent",
    [b'{"a": 1}'.ljust(LIMIT), [b'{"a"', *chunks(LIMIT // 2), b": 1}"]],
    ids=["at the limit", "in chunks"],
)
def test_a_large_body_is_read_whole(server, sent):
    assert server.post("/echo", sent, {"Content-Type": "Application/JSON; charset=utf-8"}) == (200, '{"a":1}')


def test_five_hundred_levels_of_nesting_are_accepted(server):
    nested = '{"a":' * 500 + "1" + "}" * 500

    assert server.post("/echo", nested) == (200, nested)


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 hello\r\n\r\n",
        HEAD + b"Content-Length: x\r\n\r\n",
        HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
    ids=["not HTTP", "bad length", "bad chunk"],
)
def test_broken_http_gets_a_400(server, sent):
    with server.socket() as client:
        client.sendall(sent)

        assert client.makefile("rb").read().startswith(b"HTTP/1.1 400")


def test_unknown_paths_and_methods_are_refused(server):
    assert (server.post("/nothing", {}).status, server.get("/echo").status) == (404, 405)


def test_a_connection_is_kept_and_its_replies_have_a_length(server):
    served_by = set()
    with closing(server.connection()) as connection:
        for _ in range(20):
            connection.request("POST", "/thread")
            response = connection.getresponse()
            text = response.read()
            assert (response.will_close, response.headers["Content-Length"]) == (False, str(len(text.strip())))
            served_by.add(text)

    assert len(served_by) == 1


STALLS = {
    "silent": b"",
    "in the headers": b"POST /echo HT",
    "in the body": HEAD + b"Content-Length: 900000\r\n\r\n{",
    "never closing": HEAD + b"Connection: close\r\nContent-Length: 2\r\n\r\n{}",
    "idle": HEAD + b"Content-Length: 2\r\n\r\n{}",
}


def test_more_stalled_clients_than_there_is_room_for_starve_nobody(tmp_path):
    with running(tmp_path, most_connections=40) as server, ExitStack() as opened:
        kept = opened.enter_context(closing(server.connection()))
        kept.request("GET", "/healthz")
        kept.getresponse().read()
        for name, stall in STALLS.items():
            for _ in range(45):
                opened.enter_context(server.socket()).sendall(stall)

            assert server.post("/echo", {"after": name}).json == {"after": name}
            if name == "never closing":  # an API server's idle connection outlasts these
                kept.request("GET", "/healthz")
                assert kept.getresponse().read() == b"ok\n"


def test_stalled_clients_are_hung_up_on(tmp_path):
    with running(tmp_path, patience=1) as server, ExitStack() as opened:
        clients = {name: opened.enter_context(server.socket()) for name in STALLS}
        for name, client in clients.items():
            client.sendall(STALLS[name])

        heard = {name: client.makefile("rb").read() for name, client in clients.items()}

        assert [heard[name] for name in ("silent", "in the headers", "in the body")] == [b"", b"", b""]
        assert {entry["level"] for entry in log_entries(server.log)} == {"info"}


def test_sigterm_lets_requests_finish_and_does_not_wait_for_idle_clients(tmp_path):
    with running(tmp_path) as server, closing(server.connection()) as busy, server.socket() as idle:
        busy.request("POST", "/wait", json.dumps(str(tmp_path / "go")), JSON)
        wait_for((tmp_path / "go.arrived").exists, "the request to arrive")

        server.process.terminate()
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.socket()
        (tmp_path / "go").touch()

        response = busy.getresponse()
        assert (response.status, response.read(), response.will_close) == (200, b"true", True)
        assert server.process.wait(60) == 0
        assert {entry["level"] for entry in log_entries(server.log)} == {"info"}


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_stopping_neither_waits_for_background_work_nor_makes_it_fail(tmp_path, stop):
    with running(tmp_path) as server:
        server.post("/write", {})

        server.process.send_signal(stop)

        assert server.process.wait(60) == 0
        assert {entry["level"] for entry in log_entries(server.log)} == {"info"}


def test_a_worker_that_is_aborted_is_replaced_and_leaves_the_masters_files_alone(tmp_path):
    with running(tmp_path) as server:
        first = server.post("/process", {}).json

        os.kill(first, signal.SIGABRT)  # as the master does after 30 s without a sign of life

        wait_for(lambda: not Path(f"/proc/{first}").exists(), "the worker to end")
        assert server.post("/process", {}).json != first
        assert (tmp_path / "ca.crt").exists()


def test_faults_are_logged_without_values_and_a_dead_thread_fails_both_probes(tmp_path):
    with running(tmp_path) as server:
        assert server.post("/crash", {}).status == 500
        assert server.metric("closeknit_request_seconds_count", route="/crash", outcome="error") == 1
        assert server.answers("/healthz")

        server.post("/doom", {})
        stacks = wait_for(
            lambda: len(s := [e["stack"] for e in log_entries(server.log) if "stack" in e]) == 2 and s, "it"
        )

        assert server.get("/healthz") == (500, "stopped: doomed\n")
        assert server.get("/readyz") == (503, "stopped: doomed\n")
        assert [stack.splitlines()[-1] for stack in stacks] == ["ValueError", "KeyError"]
        assert SECRET not in server.log.read_text()

        os.kill(server.process.pid, signal.SIGKILL)  # the master alone
        wait_for(lambda: not server.answers("/metrics"), "the worker to follow its master")


def test_a_server_with_no_certificate_reports_no_expiry(server):
    assert server.metric("closeknit_certificate_expiry_timestamp_seconds") is None


if __name__ == "__main__":
    port, patience, worker.MAX_CONNECTIONS = map(int, sys.argv[1:4])
    authority = Path(sys.argv[4], "ca.crt")  # the Kubernetes client does this with a kubeconfig's certificates
    authority.touch()
    atexit.register(authority.unlink)
    worker._SECONDS = dict.fromkeys(worker._SECONDS, patience)
    worker._SAFE_SECONDS = 0.2
    runner.serve(build, [runner.Address("127.0.0.1", port)])
