"""The checks at the start, and what a worker says and does when Redis or a loop fails later."""

import json
import logging
import threading

import pytest
from redis.crc import key_slot

from tests.support import cli, drain, send, wait_for, worker_thread
from tests.worker.helpers import Scrape, fetch, report, status
from workers.daemon import runner
from workers.daemon.monitor import monitor
from workers.errors import ConfigError, UnavailableError
from workers.local.server import free_port, run_server
from workers.logs import LogFormatter
from workers.pipeline.core import Pipeline
from workers.storage.connection import connect


@pytest.fixture
def own_server(tmp_path):
    """(URL, client) of a server that the test may misconfigure."""
    with run_server(tmp_path / "redis", aof=False) as server, connect(server.url) as client:
        yield server.url, client


@pytest.fixture(autouse=True)
def restored_logging(monkeypatch):
    """The command points the logs at a stream that closes with it."""
    monkeypatch.setattr(logging.getLogger("workers"), "handlers", [])


def test_an_unreachable_redis_gives_one_message_with_no_secret(config_file):
    url = f"redis://user:hunter2@127.0.0.1:{free_port()}"
    run = cli("worker", "--config", config_file(url=url), "--metrics-port", 0)
    [message] = run.stderr.splitlines()
    assert run.exit_code == 2
    assert "cannot be reached" in message and "hunter2" not in message


def test_a_bad_config_gives_one_message(config_file):
    run = cli("worker", "--config", config_file('[frames.f]\nhypotheses = ["a", "b"]'))
    [message] = run.stderr.splitlines()
    assert run.exit_code == 2 and "frames.f.ttl" in message


@pytest.mark.parametrize("denied", [[], ["-info"]])
def test_a_policy_that_could_evict_state_is_refused(configure, own_server, denied):
    url, client = own_server
    client.config_set("maxmemory-policy", "allkeys-lru")
    client.execute_command("ACL", "SETUSER", "default", *denied)
    with pytest.raises(ConfigError, match=r"allkeys-lru.*noeviction"):
        drain(configure(url=url))


def test_a_server_that_hides_its_settings_is_used(configure, own_server, namespace, keys):
    url, client = own_server
    client.execute_command("ACL", "SETUSER", "default", "-info", "-config")
    send(client, namespace, report())
    drain(configure(url=url))
    assert client.xlen(keys.results) == 1


def test_a_full_server_gives_leases_and_evicts_no_state(configure, own_server, namespace, keys):
    url, client = own_server
    send(client, namespace, report())
    client.config_set("maxmemory", 1)
    drain(configure(url=url))
    client.config_set("maxmemory-policy", "volatile-lru")
    drain(configure(url=url))
    assert client.xlen(keys.results) == client.hlen(keys.states("vehicle")) == 1
    assert {client.ttl(key) for key in client.scan_iter()} == {-1}


def test_a_replica_is_refused(configure, own_server, redis_url):
    url, client = own_server
    client.replicaof("127.0.0.1", redis_url.rpartition(":")[2])
    with pytest.raises(UnavailableError, match=r"replica|loading"):
        drain(configure(url=url))


def test_a_plain_url_for_one_node_of_a_cluster_is_refused(configure, tmp_path):
    """Even when that node serves the first shard."""
    cluster = "--cluster-enabled", "yes", "--cluster-port", str(free_port())
    partial = "--cluster-require-full-coverage", "no"
    with run_server(tmp_path, *cluster, *partial, aof=False) as node, connect(node.url) as client:
        client.execute_command("CLUSTER", "ADDSLOTS", key_slot(b"0"))
        wait_for(lambda: b"cluster_state:ok" in client.execute_command("CLUSTER", "INFO"))
        with pytest.raises(UnavailableError, match="Cluster"):
            drain(configure(url=node.url, shards=2))


def test_an_outage_is_logged_turns_the_worker_unready_and_is_waited_out(
    configure, tmp_path, namespace, keys, caplog
):
    caplog.set_level(logging.INFO, "workers")
    redis_port, port = free_port(), free_port()
    with (
        run_server(tmp_path / "first", port=redis_port, aof=False) as server,
        worker_thread(configure(url=server.url)) as worker,
        monitor(worker, "127.0.0.1", port),
    ):
        wait_for(lambda: status(port, "/readyz") == 200 and worker.health().active)
        server.process.kill()
        wait_for(lambda: "cannot be reached" in fetch(port, "/readyz").text)
        scrape = Scrape(port)
        assert (status(port, "/readyz"), status(port, "/healthz")) == (503, 200)
        assert scrape("ready") == scrape("shard_active") == 0 < scrape("redis_errors_total")

        with (
            run_server(tmp_path / "next", port=redis_port, aof=False),
            connect(server.url) as redis,
        ):
            send(redis, namespace, report())
            wait_for(lambda: redis.xlen(keys.results) and status(port, "/readyz") == 200)
            wait_for(lambda: "Redis works again" in caplog.messages)
    assert "Redis failed; trying again" in caplog.messages


def test_a_loop_that_hangs_fails_the_health_check(configure, redis, namespace, monkeypatch):
    port, fixed, apply = free_port(), threading.Event(), Pipeline.apply
    with worker_thread(configure()) as worker, monitor(worker, "127.0.0.1", port):
        wait_for(lambda: worker.health().active)
        monkeypatch.setattr(runner, "STUCK_SECONDS", 0.5)
        monkeypatch.setattr(Pipeline, "apply", lambda *given: fixed.wait(90) and apply(*given))
        send(redis, namespace, report())
        wait_for(lambda: fetch(port, "/healthz").text == "shard 0 hangs\n")
        assert status(port, "/healthz") == status(port, "/readyz") == 503
        fixed.set()
        wait_for(lambda: status(port, "/healthz") == 200)


def test_a_log_line_keeps_its_fields_and_stays_one_line_of_text():
    fields = {"shard": 3, "cause": 'a\n"b"\x1b[2J'}
    record = logging.makeLogRecord({"msg": "took\nit", "levelname": "INFO"} | fields)
    assert (fields | {"level": "info"}).items() <= json.loads(
        LogFormatter("json").format(record)
    ).items()
    text = LogFormatter("text").format(record)
    assert text.isprintable() and "shard=3" in text
