"""`dsfusion serve` as a process, beside the Python client on the same Redis."""

import asyncio
import http.client
import itertools
import json
import random
import selectors
import shutil
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

import httptools
import msgspec
import redis
import uvloop

from benchmarks.client import CONFIG, KEYS, make_reports
from benchmarks.harness import Row, best_seconds, show
from workers import Client
from workers.config import HOST
from workers.local.cleanup import child_process
from workers.local.processes import ChildProcesses
from workers.local.server import free_port, is_free, run_server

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
    def ask(self, path: str, body: bytes | None = None) -> dict:
        self.request("POST" if body else "GET", path, body)
        with self.getresponse() as response:
            answer = msgspec.json.decode(response.read())
        assert response.status in (200, 202), answer
        return answer


def run(scale: float = 1) -> Iterator[Row]:
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        url = held.enter_context(run_server(folder, aof=False)).url
        path, port = folder / "dsfusion.toml", free_port()
        path.write_text(CONFIG.format(url=url))
        plain = held.enter_context(redis.Redis.from_url(url))
        client = held.enter_context(Client(url, config=path))
        stack = held.enter_context(closing(ChildProcesses(path, url, folder / "log")))
        stack.start("serve", "--port", port)
        list(stack.waiting_for(port, "/"))
        api = held.enter_context(closing(Api(HOST, port)))

        yield from _ingestion(api, client, plain, int(50_000 * scale))
        yield _many_clients(url, port, plain, int(20_000 * scale))
        stack.start("worker", "--metrics-port", 0)
        client.publish_many(make_reports(10_000))
        while client.backlog():
            stack.check()
            time.sleep(0.1)
        yield _get(api, client)
        yield _event_delay(api, client)
        yield from _many_streams(port, client, plain, int(20_000 * scale))
        yield from _listing(api, plain, int(1_000_000 * scale))
        if find_spec("playwright") and (chromium := shutil.which("chromium")):
            yield _page_delay(chromium, port, client, plain.hlen(STATES))


def _ingestion(api: Api, client: Client, plain: redis.Redis, count: int) -> Iterator[Row]:
    """Both start from the same dicts, so the sender's encoding is on the clock too."""
    reports, encoder = make_reports(count), msgspec.json.Encoder()

    def rates(total: int, *jobs: Callable[[], object]) -> list[float]:
        def checked(job):
            api.close()  # the server has hung up if it was idle
            job()
            assert plain.xlen(KEYS.evidence) == total
            plain.unlink(KEYS.evidence)

        return [total / each for each in best_seconds(*(lambda j=j: checked(j) for j in jobs))]

    def post(size: int, total: int) -> None:
        for start in range(0, total, size):
            api.ask("/v1/reports", encoder.encode_lines(reports[start : start + size]))

    ours, theirs = rates(count, lambda: post(BATCH, count), lambda: client.publish_many(reports))
    what = f"`POST /v1/reports`, {BATCH:,} a request"
    yield Row(what, "reports/s", ours, "`Client.publish_many`", theirs, "at least 0.5x")
    few = count // 50
    ours, theirs = rates(few, lambda: post(1, few), lambda: [*map(client.publish, reports[:few])])
    yield Row("`POST /v1/reports`, one a request", "reports/s", ours, "`Client.publish`", theirs)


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
        assert plain.xlen(KEYS.evidence) == len(requests)
        plain.unlink(KEYS.evidence)

    bare_port = free_port()
    command = [sys.executable, "-c", BARE_SERVER, url, KEYS.evidence, str(bare_port)]
    with child_process(command, 5) as bare:
        while is_free(bare_port) and bare.poll() is None:
            time.sleep(0.1)
        ours, theirs = best_seconds(*(lambda p=p: uvloop.run(post(p)) for p in (port, bare_port)))
    what = "`POST /v1/reports`, one a request from 50 clients"
    peer = "a bare Starlette endpoint with one `XADD`"
    return Row(what, "reports/s", count / ours, peer, count / theirs, "at least 2x")


def _many_streams(port: int, client: Client, plain: redis.Redis, count: int) -> Iterator[Row]:
    """Each stream gets every result, or those of one entity."""
    reports = make_reports(count)

    def follow(queries: list[str]) -> tuple[float, float]:
        """The seconds until all have the last result, and the MB that Redis has sent."""
        with ExitStack() as held, selectors.DefaultSelector() as streams:
            for query in queries:
                stream = held.enter_context(socket.create_connection((HOST, port)))
                stream.sendall(f"GET /v1/results{query} HTTP/1.0\r\n\r\n".encode())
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

    alone = follow([""])
    for each, queries in {
        "all": [""] * 256,
        "one entity's": [f"?entity=track-{number}" for number in range(256)],
    }.items():
        time.sleep(1)  # until the server has seen the last ones close
        seconds, megabytes = follow(queries)
        what = f"256 event streams, each with {each} of {count:,} results"
        yield Row(what, "s", seconds, "one stream", alone[0])
        yield Row(
            "What Redis sends meanwhile", "MB", megabytes, "one stream", alone[1], "at most 1.5x"
        )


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
    return Row("`GET /v1/entities/{entity}`", "µs", ours, "`Client.get`", theirs)


def _median_ms(job: Callable[[int], object], count: int, pause_seconds: float = 0.002) -> float:
    times = []
    for number in range(count):
        time.sleep(pause_seconds)
        start = time.perf_counter()
        job(number)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def _event_delay(api: Api, client: Client) -> Row:
    def report(entity: str) -> dict:
        return {"entity": entity, "source": "s", "mass": {"car": 0.8}}

    with closing(Api(HOST, api.port)) as listener:
        listener.request("GET", "/v1/changes")
        events = (line for line in listener.getresponse() if line.startswith(b"data:"))

        def through_http(number: int) -> None:
            api.ask("/v1/reports", json.dumps(report(f"posted-{number}")).encode())
            assert b'"posted-%d"' % number in next(events)

        ours = _median_ms(through_http, 200)
    updates = client.subscribe("changes")
    theirs = _median_ms(lambda n: (client.publish(report(f"sent-{n}")), next(updates)), 200)
    what = "From a POST to its change on the event stream, median"
    return Row(what, "ms", ours, "`Client.publish` to `subscribe`", theirs)


def _listing(api: Api, plain: redis.Redis, count: int) -> Iterator[Row]:
    """Five-source states that the worker wrote are copied under new names, to save minutes."""
    states = itertools.cycle(plain.hmget(STATES, [f"track-{number}" for number in range(2000)]))
    for start in range(plain.hlen(STATES), count, 10_000):
        numbers = range(start, min(start + 10_000, count))
        plain.hset(STATES, mapping={f"track-{number}": next(states) for number in numbers})

    def scan() -> None:
        cursor = None
        while cursor != 0:
            cursor, _ = plain.hscan(STATES, cursor or 0, count=2000)

    def ask(query: str) -> dict:
        return api.ask(f"/v1/entities?order=conflict&limit=50&{query}")

    peer, floor_ms = "one `HSCAN` of them all", _median_ms(lambda _: scan(), 1)
    api.close()
    first_ms = _median_ms(lambda _: ask(""), 1)
    assert ask("")["matches"] == plain.hlen(STATES)
    yield Row(f"The first list of {count:,} entities", "ms", first_ms, peer, floor_ms)
    listing_ms = _median_ms(lambda _: ask(""), 15)
    yield Row("Later lists, most conflicted first", "ms", listing_ms, peer, floor_ms)
    search_ms = _median_ms(lambda _: ask(f"search=track-{random.randrange(count // 100)}"), 15)
    yield Row("A search of their names", "ms", search_ms, peer, floor_ms)


def _page_delay(chromium: str, port: int, client: Client, entities: int) -> Row:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(f"http://{HOST}:{port}/")
        page.wait_for_selector("a.row")

        def make_conflict(number: int) -> None:
            entity = f"clash-{number}"
            client.publish_many(
                {"entity": entity, "source": s, "mass": {s: 1}} for s in ("car", "bus")
            )
            while not page.get_by_text(entity).count():
                time.sleep(0.01)

        worst_ms = max(
            _median_ms(lambda _, number=number: make_conflict(number), 1, random.random() / 2)
            for number in range(10)
        )
    what = f"From a report to its row in Chromium, among {entities:,}, worst of 10"
    return Row(what, "ms", worst_ms, "one second", 1000, "at most 1x")


if __name__ == "__main__":
    show(run())
