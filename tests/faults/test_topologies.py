"""Replicas, Sentinel, Cluster, TLS and the least rights."""

import subprocess

import pytest

from tests.docs.pages import documented_rights
from tests.faults.proxy import Proxy
from tests.faults.script import TIMELESS, Script
from tests.faults.servers import REPLICATED, Cluster, Node, Sentinel
from tests.support import drain, send, wait_for, worker_thread
from tests.worker.helpers import VEHICLE, report
from workers.admin.forget import forget_entity, forget_frame
from workers.admin.reload import reload
from workers.admin.reshard import reshard
from workers.client import Client
from workers.config import HOST
from workers.errors import UnavailableError
from workers.keys import Keys
from workers.local.packages import install
from workers.local.server import VALKEY, free_port
from workers.storage.connection import connect


def as_user(nodes, url, *roles):
    rights = documented_rights(*roles)
    for node in nodes:
        node.ask("ACL", "SETUSER", "us", "reset", "on", ">secret", "~test-*", *rights)
    return url.replace("//", "//us:secret@")


def assert_nothing_was_denied(nodes):
    """But for the checks at the start that a worker can do without."""
    denied = {entry["object"] for node in nodes for entry in node.redis.acl_log()}
    assert denied <= {"config|get"}


def confirm(*primaries):
    """Wait until the replicas have all that was written so far."""
    for primary in primaries:
        while (
            primary.redis.pipeline(transaction=False).publish("x", "").wait(1, 500).execute()[1] < 1
        ):
            pass


def test_a_failover_loses_the_unreplicated_end_and_nothing_is_half_done(
    configure, tmp_path, monkeypatch
):
    monkeypatch.setattr("workers.client.publishing.WAIT_MS", 10)
    with (
        Node(tmp_path / "a", *REPLICATED) as primary,
        Node(tmp_path / "b", "--replicaof", HOST, primary.port) as replica,
        Proxy(primary.port) as proxy,
        connect(proxy.url) as redis,
    ):
        wait_for(lambda: replica.follows(primary))
        config = configure(TIMELESS, batch_size=7, url=proxy.url)
        script = Script(redis, config)
        with worker_thread(config):
            script.send(300)
            confirm(primary)
            replica.ask("REPLICAOF", "NO", "ONE")
            script.send()
            script.check()
            careful = Client(config=config, wait_replicas=1)
            with careful, pytest.raises(UnavailableError, match="only 0 of 1 replicas"):
                careful.publish(report())

            proxy.port = replica.port
            proxy.sever()
            redis.close()
            del script.sent[300:]
            script.send()
            script.check()


def test_a_worker_that_waits_for_replicas_is_unready_without_them(configure, redis, monkeypatch):
    monkeypatch.setattr("workers.storage.link._WAIT_MS", 10)
    with worker_thread(configure(wait_replicas=1)) as worker:
        wait_for(lambda: "0 of 1 replicas" in " ".join(worker.health().problems))


@pytest.mark.parametrize(("build", "failover"), [("redis7", "crash"), ("valkey", "switch")])
def test_a_sentinel_failover_loses_nothing_that_was_confirmed(configure, tmp_path, build, failover):
    with Sentinel(tmp_path, build) as servers, connect(servers.url) as redis:
        config = configure(TIMELESS, batch_size=5, url=servers.url, shards=2)
        script = Script(redis, config)
        with worker_thread(config):
            script.send(shards=1)
            script.wait()
            script.send(400, shards=1)
            confirm(servers.pair()[0])
            getattr(servers, failover)()
            redis.connection_pool.disconnect()
            script.send(shards=1)
            script.check()


def test_a_cluster_with_the_least_rights_through_every_change(configure, tmp_path, namespace):
    with Cluster(tmp_path, "redis8", replicated=True) as servers, connect(servers.url) as redis:
        url = as_user(servers.nodes, servers.url, "worker", "any user on a Cluster")
        config = configure(TIMELESS, batch_size=5, url=url, shards=6)
        script, key = Script(redis, config), Keys(namespace, 0).meta
        with worker_thread(config) as one, worker_thread(config) as two:
            wait_for(lambda: len(one.health().active) == len(two.health().active) == 3)
            script.send(300, shards=1)
            servers.migrate(key, between_keys=lambda: script.send(10, shards=1))
            for fail_over in (servers.switch, servers.crash):
                redis.nodes_manager.initialize()
                script.send(200, shards=1)
                confirm(servers.owner(key))
                fail_over(key)
            as_user(servers.nodes, servers.url, "worker", "any user on a Cluster")
            redis.nodes_manager.initialize()
            script.check()
        script.send(shards=1)
        as_user(servers.nodes, servers.url, "worker", "`reshard`", "any user on a Cluster")
        with connect(url) as operator:
            reshard(operator, config.redis, 4)
        drain(configure(TIMELESS, url=url, shards=4))
        script.check()


def test_the_documented_rights_are_enough(configure, node, namespace):
    url = as_user([node], node.url, "worker")
    frames = {"vehicle": VEHICLE["vehicle"] | {"ttl": 0.05}, "dropped": VEHICLE["vehicle"]}
    reports = [report(name, frame=frame) for name in "abcd" for frame in frames]
    send(node.redis, namespace, *reports, b"malformed")
    with (
        worker_thread(configure(frames, url=url, shards=2)),
        Client(config=configure(frames, url=node.url)) as client,
    ):
        wait_for(lambda: sum(shard.results for shard in client.status()) == 8 + 4)
    config = configure(VEHICLE, url=url, shards=2)
    send(node.redis, namespace, *map(report, "abcd"))
    drain(config)
    with connect(url) as redis:
        fewer = {"vehicle": VEHICLE["vehicle"] | {"hypotheses": ["car", "bus"]}}
        assert reload(redis, configure(fewer, url=url, shards=2)).is_new
    send(node.redis, namespace, report("unread"), shard=1)
    assert_nothing_was_denied([node])

    as_user([node], node.url, "worker", "`reshard`")
    with connect(url) as redis:
        assert forget_entity(redis, config.redis, "vehicle", config.frames["vehicle"], "a")
        assert forget_frame(redis, config.redis, "dropped") == 4
        assert reshard(redis, config.redis, 1).unread == 1
    as_user([node], node.url, "worker")
    send(node.redis, namespace, report("late"), shard=1)
    drain(configure(VEHICLE, url=url))
    assert node.redis.hlen(Keys(namespace, 0).states("vehicle")) == 5
    assert_nothing_was_denied([node])


def test_a_worker_runs_over_tls_with_a_certificate_of_its_own(configure, tmp_path):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ["-addext", f"subjectAltName=IP:{HOST}", "-out", cert, "-keyout", key]
    openssl = install(VALKEY) / "openssl"
    subprocess.run([openssl, *request.split(), *names], check=True, capture_output=True)
    files = ("--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
    with Node(tmp_path / "server", "--tls-port", port, *files) as node:
        url = f"rediss://{HOST}:{port}?ssl_ca_certs={cert}&ssl_certfile={cert}&ssl_keyfile={key}"
        config = configure(TIMELESS, url=url, shards=2)
        script = Script(node.redis, config)
        script.send(600, shards=1)
        drain(config)
        script.check()
