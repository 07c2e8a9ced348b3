"""The documented rights of all but the workers: enough for the job, and no way to forge."""

import re
from itertools import product

import pytest
import redis

from fusion.errors import InputError
from tests.docs.pages import documented_rights
from tests.faults.servers import BUILDS, Node
from tests.support import drain, write_config
from tests.worker.helpers import report
from workers.keys import Keys

KEYS = Keys("fusion", 0)


@pytest.fixture(scope="module", params=["redis-server 7.2.*", *BUILDS])
def node(request, tmp_path_factory):
    with Node(tmp_path_factory.mktemp("rights"), build=request.param) as server:
        for user in ("publish", "subscribe", "serve", "mqtt"):
            server.ask("ACL", "SETUSER", user, "reset", "on", ">x", *documented_rights(user))
        yield server


def url_of(node, user):
    return node.url.replace("//", f"//{user}:x@")


def test_the_rights_are_enough(node, open_client, tmp_path):
    node.redis.flushall()
    node.redis.acl_log_reset()
    path = write_config(tmp_path / "c.toml", url=node.url, shards=2)
    drain(path)
    reports = [*map(report, "abcd"), b"{"]
    assert open_client(url_of(node, "publish")).publish_many(reports).accepted == 4
    assert node.redis.xlen(KEYS.refused) == 1
    drain(path)
    for stream in ("results", "changes"):
        updates = open_client(url_of(node, "subscribe")).subscribe(stream, "start")
        assert {next(updates).result.entity for _ in "abcd"} == set("abcd")
    assert open_client(url_of(node, "serve")).get("a").entity == "a"
    assert node.redis.acl_log() == []


@pytest.mark.parametrize(
    ("keys", "counted"), [("~fusion:*", 2), ("~fusion:*:meta ~fusion:*:evidence", 0)]
)
def test_refusals_are_counted_with_the_rights_of_0_1_0_and_need_none(
    node, open_client, keys, counted
):
    node.redis.flushall()
    node.ask("ACL", "SETUSER", "old", "reset", "on", ">x", "+hmget", "+xadd", *keys.split())
    client = open_client(url_of(node, "old"))
    with pytest.raises(InputError):
        client.publish(b"{")
    assert client.publish_many([b"{", *map(report, range(600))]).accepted == 600
    assert node.redis.xlen(KEYS.refused) == counted


@pytest.mark.parametrize("user", ["publish", "subscribe", "serve", "mqtt"])
def test_nothing_but_new_evidence_can_be_written(node, user):
    keys = [KEYS.evidence, KEYS.results, KEYS.changes, KEYS.rejected, KEYS.outbox, KEYS.meta]
    keys += [KEYS.lease, KEYS.states("vehicle"), KEYS.timers("vehicle"), KEYS.sources("vehicle")]
    writes = ["XADD * data x", "XTRIM MAXLEN 0", "XDEL 1-1", "DEL", "UNLINK", "SET x", "EXPIRE 0"]
    writes += ["HSET a b", "HDEL a", "ZADD 1 a", "RPUSH x", "LTRIM 1 0", "RENAME x", "XSETID 9-9"]
    script = node.redis.script_load("return redis.call(unpack(ARGV))")
    allowed = set()
    with redis.Redis.from_url(url_of(node, user), protocol=2) as client:
        for key, (name, *rest) in product(keys, map(str.split, writes)):
            for prefix in ((), ("EVALSHA", script, 1, key)):
                try:
                    client.execute_command(*prefix, name, key, *rest)
                except redis.ResponseError as error:
                    assert re.search("(?i)permission|ACL|can't (run|access)", str(error))
                else:
                    allowed.add((name, key))
    assert allowed == (set() if user == "subscribe" else {("XADD", KEYS.evidence)})
