"""`dsfusion serve` as a process, beside the Python client on the same Redis."""

import asyncio
import http.client
import itertools
import random
import selectors
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

import httptools
import msgspec
import redis
import uvloop

from benchmarks.client import FRAMES, make_reports, stored_rates
from benchmarks.harness import Row, best_seconds, timed
from benchmarks.traffic import KEYS, server, write_config
from workers import Client
from workers.config import HOST
from workers.local.cleanup import child_process
from workers.local.processes import ChildProcesses
from workers.local.server import free_port, is_free

BATCH = 1000
STATES = KEYS.states("vehicle")
BARE_SERVER = """
import sys, redis.asyncio, uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

url, key, port = sys.argv[1:]
client = redis.asyncio.Redis.from_url(url)

async def post(request):
    await client.xadd(key, {"data": await request.body()})
    return Response(status_code=202)

app = Starlette(routes=[Route("/v1/reports", post, methods=["POST"]), Route("/", Response())])
quiet = {"log_level": "error", "access_log": False}
uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", **quiet)
"""


class Api(http.client.HTTPConnection):
    """One connection to the server, which is kept open."""

    def ask(self, path: str, body: bytes | None = None) -> dict:
        self.request("POST" if body else "GET", path, body)
        with self.getresponse() as response:
            answer = msgspec.json.decode(response.read())
        assert response.status in (200, 202), answer
        return answer


def run(scale: float = 1) -> Iterator[Row]:
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        url = held.enter_context(server())
        path, port = write_config(folder, url, FRAMES), free_port()
        plain = held.enter_context(redis.Redis.from_url(url))
        client = held.enter_context(Client(url, config=path))
        stack = held.enter_context(closing(ChildProcesses(path, url, folder / "log")))
        stack.start("serve", "--port", port)
        list(stack.waiting_for(port, "/"))
        api = held.enter_context(closing(Api(HOST, port)))

        yield _ingestion(api, client, plain, int(50_000 * scale))
        yield _many_clients(url, port, plain, int(20_000 * scale))
        stack.start("worker", "--metrics-port", 0)
        client.publish_many(make_reports(10_000))
        while client.backlog():
            stack.check()
            time.sleep(0.1)
        yield _get(api, client)
        yield from _many_streams(port, client, plain, int(20_000 * scale))
        yield _listing(api, plain, int(1_000_000 * scale))
        if find_spec("playwright") and (chromium := shutil.which("chromium")):
            yield _page_delay(chromium, port, client)


def _ingestion(api: Api, client: Client, plain: redis.Redis, count: int) -> Row:
    """Both start from the same dicts, so the sender's encoding is on the clock too."""
    reports, encoder = make_reports(count), msgspec.json.Encoder()

    def post() -> None:
        api.close()  # the server has hung up if it was idle
        for start in range(0, count, BATCH):
            api.ask("/v1/reports", encoder.encode_lines(reports[start : start + BATCH]))

    ours, theirs = stored_rates(plain, count, post, lambda: client.publish_many(reports))
    return Row(f"Posts of {BATCH:,}", "reports/s", ours, "`publish_many`", theirs, "≥0.5x")


class Poster(asyncio.Protocol):
    """Sends the next request at each answer. A usual client would take more CPU than the server."""

    def __init__(self, requests: Iterator[bytes]) -> None:
        self.requests = requests
        self.closed = asyncio.get_running_loop().create_future()
        self.parser = httptools.HttpResponseParser(self)
        self.data_received = self.parser.feed_data

    def connection_made(self, transport) -> None:
        self.transport = transport
        self.on_message_complete()

    def on_message_complete(self) -> None:
        if request := next(self.requests, None):
            self.transport.write(request)
        else:
            self.transport.close()

    def connection_lost(self, error) -> None:
        self.closed.set_result(None)


def _many_clients(url: str, port: int, plain: redis.Redis, count: int) -> Row:
    head = b"POST /v1/reports HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    bodies = map(msgspec.json.encode, make_reports(count))
    requests = [b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body) for body in bodies]

    async def post(to_port: int) -> None:
        connect, left = asyncio.get_running_loop().create_connection, iter(requests)
        opened = await asyncio.gather(
            *(connect(lambda: Poster(left), HOST, to_port) for _ in range(50))
        )
        await asyncio.gather(*(poster.closed for _, poster in opened))

    bare_port = free_port()
    command = [sys.executable, "-c", BARE_SERVER, url, KEYS.evidence, str(bare_port)]
    with child_process(command, 5) as bare:
        while is_free(bare_port) and bare.poll() is None:
            time.sleep(0.1)
        jobs = (lambda p=p: uvloop.run(post(p)) for p in (port, bare_port))
        ours, theirs = stored_rates(plain, count, *jobs)
    return Row("Posts of one, 50 clients", "reports/s", ours, "Starlette", theirs, "≥2x")


def _many_streams(port: int, client: Client, plain: redis.Redis, count: int) -> Iterator[Row]:
    """Each stream gets every result."""
    reports = make_reports(count)

    def follow(clients: int) -> tuple[float, float]:
        """The seconds until all have the last result, and the MB that Redis has sent."""
        with ExitStack() as held, selectors.DefaultSelector() as streams:
            for _ in range(clients):
                stream = held.enter_context(socket.create_connection((HOST, port)))
                stream.sendall(b"GET /v1/results HTTP/1.0\r\n\r\n")
                assert b" 200 " in stream.recv(4096)
                streams.register(stream, selectors.EVENT_READ, bytearray())
            time.sleep(1.5)
            sent_before, start = plain.info()["total_net_output_bytes"], time.perf_counter()
            added = int(client.position().rpartition(".")[2])
            client.publish_many(reports)
            last_id, buffer = b".%d\n" % (added + count), bytearray(1 << 20)
            while streams.get_map():
                for key, _ in streams.select():
                    size = key.fileobj.recv_into(buffer)
                    assert size
                    key.data[:] = key.data[-2000:] + buffer[max(0, size - 2000) : size]
                    if last_id in key.data:
                        streams.unregister(key.fileobj)
            seconds = time.perf_counter() - start
            return seconds, (plain.info()["total_net_output_bytes"] - sent_before) / 1e6

    alone, together = follow(1), follow(256)
    yield Row(f"256 event streams, {count:,} results", "s", together[0], "one", alone[0])
    yield Row("Read from Redis meanwhile", "MB", together[1], "one", alone[1], "≤1.5x")


def _get(api: Api, client: Client) -> Row:
    entities = [f"track-{number}" for number in random.sample(range(2000), 400)]
    assert client.get(entities[0]).sources == 5
    api.close()
    ours, theirs = (
        seconds / len(entities) * 1e6
        for seconds in best_seconds(
            lambda: [api.ask(f"/v1/entities/{entity}") for entity in entities],
            lambda: [client.get(entity) for entity in entities],
        )
    )
    return Row("An entity", "µs", ours, "`get`", theirs)


def _listing(api: Api, plain: redis.Redis, count: int) -> Row:
    """Five-source states that the worker wrote are copied under new names, to save minutes."""
    states = itertools.cycle(plain.hmget(STATES, [f"track-{number}" for number in range(2000)]))
    for start in range(plain.hlen(STATES), count, 10_000):
        numbers = range(start, min(start + 10_000, count))
        plain.hset(STATES, mapping={f"track-{number}": next(states) for number in numbers})

    def scan() -> None:
        cursor = None
        while cursor != 0:
            cursor, _ = plain.hscan(STATES, cursor or 0, count=2000)

    floor = timed(scan).seconds
    api.close()
    seconds, _, page = timed(api.ask, "/v1/entities?order=conflict&limit=50")
    assert page["matches"] == plain.hlen(STATES)
    return Row(f"First list of {count:,} entities", "s", seconds, "`HSCAN`", floor)


def _page_delay(chromium: str, port: int, client: Client) -> Row:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(f"http://{HOST}:{port}/")
        page.wait_for_selector("a.row")

        def seconds_to_show(number: int) -> float:
            time.sleep(random.random() / 2)
            start = time.perf_counter()
            entity = f"clash-{number}"
            client.publish_many(
                {"entity": entity, "source": s, "mass": {s: 1}} for s in ("car", "bus")
            )
            while not page.get_by_text(entity).count():
                time.sleep(0.01)
            return time.perf_counter() - start

        return Row(
            "Live page's longest delay", "s", max(map(seconds_to_show, range(10))), target="<1"
        )
