"""The client on a real Cluster, and on a primary with a replica and a Sentinel."""

import asyncio
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

import pytest

from tests.support import drain, read_stream, wait_for, write_config
from workers import AsyncClient, Client, PublishError, UnavailableError
from workers.client import publishing
from workers.keys import Keys
from workers.local.server import find_server, free_port, run_server
from workers.storage.connection import FAILURES, connect, open_socket

REPORTS = [{"entity": f"t{n}", "source": "radar", "mass": {"car": 0.6}} for n in range(60)]
RIGHTS = ["+cluster|slots", "+command", "+hmget", "+xadd"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The addresses of two primaries."""
    with ExitStack() as stack:
        nodes, ports = [], []
        for slots in [(0, 8191), (8192, 16383)]:
            folder, bus = tmp_path_factory.mktemp("node"), free_port()
            options = ("--cluster-enabled", "yes", "--cluster-port", str(bus))
            server = stack.enter_context(run_server(folder, *options, aof=False))
            ports.append(server.port)
            nodes.append(stack.enter_context(connect(server.url)))
            nodes[-1].execute_command("ACL", "SETUSER", "least", "on", ">secret", "~*", *RIGHTS)
            nodes[-1].execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[0].execute_command("CLUSTER", "MEET", "127.0.0.1", server.port, bus)
        for node in nodes:
            wait_for(lambda node=node: b"state:ok" in node.execute_command("CLUSTER", "INFO"))
        yield [f"127.0.0.1:{port}" for port in ports]


async def async_backlog(url, config=None):
    async with AsyncClient(url, config=config) as client:
        return await client.backlog()


def test_closing_a_cluster_client_closes_every_connection(cluster):
    with connect(f"redis://{cluster[0]}") as node:
        last_id = node.client_id()
        with connect(f"redis+cluster://{cluster[0]}") as client:
            open_socket(client, "key").disconnect()
        wait_for(lambda: all(int(other["id"]) <= last_id for other in node.client_list()))


def test_everything_works_on_a_cluster(open_client, cluster, tmp_path, namespace):
    url = "redis+cluster://" + ",".join(cluster)
    path = write_config(tmp_path / "c.toml", url=url, namespace=namespace, shards=4)
    client = open_client(config=path)
    position = client.position()
    producer = open_client(url.replace("://", "://least:secret@"), config=path)
    assert producer.publish_many(REPORTS).accepted == client.backlog() == 60
    drain(path)
    entities = [update.result.entity for update in islice(client.subscribe(after=position), 60)]
    assert sorted(entities) == sorted(report["entity"] for report in REPORTS)
    assert client.get("t7").decision == "car"
    assert sum(shard.entities["vehicle"] for shard in client.status()) == 60
    assert asyncio.run(async_backlog(url, path)) == 0


def test_a_cluster_behind_a_plain_url_is_named(cluster, tmp_path):
    path = write_config(tmp_path / "c.toml", url=f"redis://{cluster[0]}", shards=4)
    with Client(config=path) as client, pytest.raises(UnavailableError, match=r"redis\+cluster://"):
        client.publish_many(REPORTS)


@contextmanager
def sentinel_of(primary, folder):
    port, config = free_port(), folder / "sentinel.conf"
    config.write_text(
        f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {primary.port} 1\n"
        "sentinel down-after-milliseconds main 300\nsentinel failover-timeout main 1000\n"
    )
    command = [find_server(), config, "--sentinel"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder) as process:
        try:
            with connect(f"redis://127.0.0.1:{port}") as sentinel:
                wait_for(lambda: knows_a_replica(sentinel))
            yield f"redis+sentinel://127.0.0.1:{port}/main"
        finally:
            process.terminate()


def knows_a_replica(sentinel):
    with suppress(*FAILURES):
        return any(one["master-link-status"] == "ok" for one in sentinel.sentinel_slaves("main"))
    return False


def test_a_failover_keeps_what_replicas_confirmed(tmp_path, monkeypatch):
    with ExitStack() as stack:
        at_once = ("--repl-diskless-sync-delay", "0")
        primary = stack.enter_context(run_server(tmp_path / "a", *at_once, aof=False))
        following = ("--replicaof", "127.0.0.1", str(primary.port))
        replica = stack.enter_context(run_server(tmp_path / "b", *following, aof=False))
        survivor = stack.enter_context(connect(replica.url))
        wait_for(lambda: survivor.info("replication")["master_link_status"] == "up")
        with pytest.raises(UnavailableError, match="read-only replica"):
            stack.enter_context(Client(replica.url, retry_seconds=0)).publish(REPORTS[0])

        url = stack.enter_context(sentinel_of(primary, tmp_path))
        assert asyncio.run(async_backlog(url)) == 0
        client = stack.enter_context(Client(url, wait_replicas=1, retry_seconds=60))
        client.publish_many(REPORTS[:59])
        primary.process.kill()

        monkeypatch.setattr(publishing, "WAIT_MS", 50)
        with pytest.raises(PublishError, match="only 0 of 1 replicas confirmed"):
            client.publish(REPORTS[59])
        stored = read_stream(survivor, Keys("fusion", 0).evidence)
        assert [report["entity"] for report in stored] == [report["entity"] for report in REPORTS]
