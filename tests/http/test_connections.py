"""Clients that are silent, slow or many do not keep others out."""

import socket
import threading
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.http.helpers import report
from tests.support import wait_for
from workers.config import load_config
from workers.daemon.monitor import MAX_CONNECTIONS, monitor
from workers.daemon.worker import Worker
from workers.http.connections import MAX_HEADER_BYTES
from workers.local.server import free_port

SILENT = b""
HALF_A_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: local"
HALF_A_BODY = b"POST /v1/reports HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"
STREAM = b"GET /v1/results HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def dial():
    """`dial(port, data, count)` gives so many sockets that have each sent the data."""
    with ExitStack() as held:

        def open_sockets(port, data, count=1):
            sockets = []
            for _ in range(count):
                sockets.append(
                    held.enter_context(socket.create_connection(("127.0.0.1", port), 30))
                )
                sockets[-1].sendall(data)
            return sockets

        yield open_sockets


@pytest.mark.parametrize("sent", [SILENT, HALF_A_REQUEST, HALF_A_BODY])
def test_waiting_connections_make_room_for_real_ones(serve, config, dial, monkeypatch, sent):
    monkeypatch.setattr("workers.http.connections.MAX_CONNECTIONS", 20)
    api = serve(config)
    [stream] = dial(api.base_url.port, STREAM)
    assert stream.recv(12) == b"HTTP/1.1 200"
    dial(api.base_url.port, sent, 100)
    assert api.get("/healthz").status_code == 200
    assert api.post("/v1/reports", json=report()).status_code == 202
    assert len(api.server.server_state.connections) <= 20
    assert api.server.backend.open_streams == 1


def test_a_stalled_client_is_dropped_in_time(api, dial, redis, keys, monkeypatch):
    monkeypatch.setattr("workers.http.connections.HEADERS_SECONDS", 0.1)
    monkeypatch.setattr("workers.http.connections.STALL_SECONDS", 0.1)
    [trickling], [not_reading] = (
        dial(api.base_url.port, data) for data in (HALF_A_REQUEST, STREAM)
    )
    assert not_reading.recv(12) == b"HTTP/1.1 200"

    def is_dropped():
        with suppress(ConnectionError):
            trickling.sendall(b"x")
            return False
        return True

    def is_released():
        redis.xadd(keys.results, {"data": b"x" * 1_000_000})
        return api.server.backend.open_streams == 0

    wait_for(is_released, 10)
    wait_for(is_dropped, 10)


@pytest.mark.parametrize("start", [HALF_A_REQUEST, b"GET /", HALF_A_REQUEST + b"\r\nName"])
def test_headers_are_limited(api, dial, start):
    [endless] = dial(api.base_url.port, start + b"x" * MAX_HEADER_BYTES)
    assert endless.recv(12) == b"HTTP/1.1 400"


def test_an_offer_to_upgrade_is_ignored_and_its_body_is_kept(api):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMA"}
    for count in (1, 5000):
        answer = api.post("/v1/reports", json=[report()] * count, headers=offer)
        assert answer.json() == {"accepted": count, "refused": []}


def test_streams_that_open_at_once_keep_to_the_limit(api, dial, monkeypatch):
    monkeypatch.setattr("workers.http.events.MAX_STREAMS", 5)
    sockets = dial(api.base_url.port, STREAM[:-2], 12)
    for each in sockets:
        each.sendall(STREAM[-2:])
    assert sorted(each.recv(12)[-3:] for each in sockets) == [b"200"] * 5 + [b"503"] * 7
    for each in sockets:
        each.close()
    wait_for(lambda: api.server.backend.open_streams == 0, 30)


@pytest.mark.parametrize("path", ["/v1/changes", "/v1/results?after=start"])
def test_head_on_a_stream_ends(api, path):
    assert api.head(path).headers["content-type"].startswith("text/event-stream")
    assert api.get("/healthz", timeout=30).status_code == 200  # on the same connection
    assert api.server.backend.open_streams == 0


@pytest.mark.parametrize("sent", [SILENT, HALF_A_REQUEST])
def test_the_metrics_port_outlasts_silent_sockets(config, dial, sent):
    port = free_port()
    threads = threading.active_count()
    with monitor(Worker(load_config(config)), "127.0.0.1", port):
        dial(port, sent, 3 * MAX_CONNECTIONS)
        assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).status_code == 200
        wait_for(lambda: threading.active_count() <= threads + MAX_CONNECTIONS + 1, 5)
