"""What the worker's tests share."""

from contextlib import suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.oracle.compare import assert_same
from tests.support import read_stream
from workers.config import load_config
from workers.keys import Keys

VEHICLE = {"vehicle": {"hypotheses": ["car", "truck", "bus"], "ttl": "1h"}}


def report(entity="e", source="radar", **fields):
    return {"entity": entity, "source": source, "mass": {"car": 0.8}} | fields


def load(redis, keys, entries):
    """Add entries under their own ids, which fix their arrival times."""
    pipeline = redis.pipeline(transaction=False)
    for entry in entries:
        pipeline.xadd(keys.evidence, {"data": entry.data}, id=entry.id)
    pipeline.execute()


def every_shard(config):
    return [Keys(config.redis.namespace, shard) for shard in range(config.redis.shards)]


def published(redis, path, stream):
    """What one stream holds on all the shards of a config file."""
    shards = every_shard(load_config(path))
    return [entry for keys in shards for entry in read_stream(redis, keys.named(stream))]


def health_events(redis, path):
    """(entity, source, state) of each, shard by shard."""
    return [
        (one["entity"], one["source"], one["state"]) for one in published(redis, path, "health")
    ]


def rejects(redis, keys):
    return [
        {name.decode(): value if name == b"data" else value.decode() for name, value in row.items()}
        for _, row in redis.xrange(keys.rejected)
    ]


def assert_as_expected(redis, keys, expected):
    """Assert that a shard's streams and state are just what the oracle expects."""
    assert [reject["id"] for reject in rejects(redis, keys)] == expected.rejected
    assert_same(read_stream(redis, keys.results), expected.results)
    assert_same(read_stream(redis, keys.changes), expected.changes)
    frames = {frame for frame, _ in expected.results}
    assert sum(redis.hlen(keys.states(frame)) for frame in frames) == len(expected.stored)
    assert redis.xlen(keys.evidence) == 0


_HTTP = httpx.Client(
    trust_env=False, verify=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0)
)


def fetch(port, path):
    return _HTTP.get(f"http://127.0.0.1:{port}{path}")


def status(port, path):
    """None while nothing listens."""
    with suppress(httpx.TransportError):
        return fetch(port, path).status_code


class Scrape:
    """`scrape("results_total", status="ok")` sums the series that match."""

    def __init__(self, port):
        self.text = fetch(port, "/metrics").text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        values = [
            sample.value
            for sample in self.samples
            if sample.name == f"dsfusion_{name}" and labels.items() <= sample.labels.items()
        ]
        assert values, f"no series {name} {labels}"
        return sum(values)
