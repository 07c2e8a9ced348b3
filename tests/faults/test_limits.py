"""The stated limits, at them and just past them, in a worker whose memory and time are capped."""

import itertools
import json
import subprocess
import sys
from collections import Counter

import pytest

from fusion.limits import (
    MAX_KEEP,
    MAX_NAME_BYTES,
    MAX_NAMED_SOURCES,
    MAX_RECEIPTS,
    MAX_REPORT_SETS,
    MAX_SOURCES,
    MAX_STORED,
    MAX_STORED_SETS,
)
from tests.support import ROOT, drain, read_stream, wait_for, worker_thread
from tests.worker.helpers import Scrape, rejects, report
from workers.daemon.monitor import monitor
from workers.errors import ConfigError
from workers.local.server import free_port
from workers.shard.cache import StateCache
from workers.storage.store import Store
from workers.wire import MAX_DEPTH, MAX_ENTRY_BYTES

CPU_SECONDS = 60
RESIDENT_MB = 700
# The address space is mostly pages that are never touched, so its cap only stops a runaway.
CAPPED = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))
from workers.config import Config
from workers.daemon.worker import Worker
Worker(Config.model_validate_json(sys.argv[1]), drain=True).run()
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
WIDE = [f"h{number}" for number in range(64)]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def run_capped(configure, redis, keys):
    """Processes reports, and returns the count of rejects by reason."""

    def run(frame, reports, **settings):
        config = configure({"f": {"hypotheses": ["car", "bus"], "ttl": "1h"} | frame}, **settings)
        drain(config)  # any compiling is done outside the cap
        add(redis, keys, reports)
        command = [sys.executable, "-c", CAPPED, config.model_dump_json(exclude_unset=True)]
        peak_kb = int(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=ROOT).stdout)
        assert peak_kb < RESIDENT_MB << 10
        return Counter(reject["reason"] for reject in rejects(redis, keys))

    return run


def add(redis, keys, reports):
    pipeline = redis.pipeline(transaction=False)
    for one in reports:
        pipeline.xadd(keys.evidence, {"data": one if isinstance(one, bytes) else json.dumps(one)})
    pipeline.execute()


def newest(redis, keys):
    return json.loads(redis.xrevrange(keys.results, count=1)[0][1][b"data"])


def padded(size):
    return json.dumps(report()).encode().ljust(size)


def nested(depth):
    return json.dumps(report(x="?")).replace('"?"', "[" * (depth - 1) + "]" * (depth - 1)).encode()


@linux_only
def test_size_nesting_and_names(run_capped, redis, keys):
    at = [*[padded(MAX_ENTRY_BYTES)] * 250, nested(MAX_DEPTH), report("x" * MAX_NAME_BYTES)]
    large = [padded(MAX_ENTRY_BYTES + 1), padded(16 << 20)]
    deep = [nested(MAX_DEPTH + 1), nested(100_000), b"[" * MAX_ENTRY_BYTES]
    refused = run_capped({}, [*large, *deep, report("x" * (MAX_NAME_BYTES + 1)), *at])
    assert refused == {"too_large": 2, "too_deep": 3, "bad_entity": 1}
    assert redis.xlen(keys.results) == len(at)


@linux_only
def test_focal_sets_in_a_report(run_capped, redis, keys):
    """Twenty such reports have more intersections than could ever be listed."""

    def spread(source, count):
        dropped = itertools.islice(itertools.combinations(WIDE[source:], 3), count)
        sets = ("|".join(name for name in WIDE if name not in gone) for gone in dropped)
        return report(source=source, mass=dict.fromkeys(sets, 0.5 / count))

    at = [spread(source, MAX_REPORT_SETS) for source in range(20)]
    pairs = map("|".join, itertools.combinations(WIDE, 2))
    past = report(mass=dict.fromkeys(itertools.islice(pairs, MAX_REPORT_SETS + 1), 1e-4))
    assert run_capped({"hypotheses": WIDE}, [past, *at]) == {"too_large": 1}
    result = newest(redis, keys)
    assert (result["sources"], result["approximate"]) == (20, True)
    assert sum(result["probability"].values()) == pytest.approx(1, abs=1e-4)


@linux_only
def test_sources_of_an_entity(run_capped, redis, keys):
    """The two halves cancel exactly, and withdrawals take up the slots that are left."""
    votes = [report(source=at, mass={("car", "bus")[at % 2]: 0.9}) for at in range(4096)]
    filling = [report(source=at, mass={}) for at in range(4096, MAX_STORED + 1)]
    assert run_capped({}, [*votes, *filling, votes[0]]) == {"entity_full": 1}
    result = newest(redis, keys)
    assert (result["sources"], result["probability"]) == (4096, {"car": 0.5, "bus": 0.5})
    assert redis.xlen(keys.results) == MAX_STORED + 1


@linux_only
def test_keep_and_the_results_held(run_capped, redis, keys):
    reports = [report(mass={"car": 0.001})] * (MAX_KEEP + 200)
    frame = {"sources": {"radar": {"keep": MAX_KEEP}}}
    refused = run_capped(frame, [*reports, *[b"?"] * 30], retention=100, rejected_retention=10)
    assert refused == {"bad_json": 10}
    beliefs = [result["belief"]["car"] for result in read_stream(redis, keys.results)]
    assert beliefs == pytest.approx([1 - 0.999**MAX_KEEP] * 100, abs=1e-6)


def test_a_config_past_a_limit_is_refused(configure):
    frame = {"hypotheses": ["car", "bus"], "ttl": 1}
    for excess, field in [
        ({"hypotheses": [*WIDE, "more"]}, "hypotheses"),
        ({"sources": {"radar": {"keep": MAX_KEEP + 1}}}, "keep"),
        ({"sources": {str(at): {} for at in range(MAX_NAMED_SOURCES + 1)}}, "sources"),
    ]:
        with pytest.raises(ConfigError, match=field):
            configure({"f": frame | excess})


def test_endless_names_fill_neither_the_metrics_nor_the_source_statistics(configure, redis, keys):
    with worker_thread(configure()) as worker, monitor(worker, "127.0.0.1", port := free_port()):
        series = len(Scrape(port).samples)
        add(redis, keys, (report(number, number) for number in range(MAX_SOURCES + 4000)))
        add(redis, keys, (report(frame=f"f{number}") for number in range(100)))
        wait_for(lambda: not redis.xlen(keys.evidence))
        assert len(Scrape(port).samples) == series
    assert 0.9 * MAX_SOURCES < redis.hlen(keys.sources("vehicle")) <= MAX_SOURCES


def test_the_docs_state_each_limit():
    page = (ROOT / "docs/reference/limits.md").read_text()
    for what, limit in {
        "Size of `data`": MAX_ENTRY_BYTES,
        "Nesting": MAX_DEPTH,
        "`entity`, `source`, `id`": MAX_NAME_BYTES,
        "Focal sets in a report": MAX_REPORT_SETS,
        "Reports stored": MAX_STORED,
        "Focal sets stored": MAX_STORED_SETS,
        "Receipts": MAX_RECEIPTS,
        "`keep`": MAX_KEEP,
        "Entries of `sources`": MAX_NAMED_SOURCES,
        "Sources with statistics": MAX_SOURCES,
    }.items():
        assert f"| {what} | {limit:,}" in page


def test_the_cache_drops_entities_that_are_gone(configure, redis):
    with Store(redis, configure().redis, 0) as store:
        cache = StateCache(store, {"f": store.keys.states("f")}, limit_bytes=1 << 20)
        cache.update({"f": {"gone": b"", "back": b"", "kept": b"1"}})
        assert "gone" in cache.receive([])["f"]  # Redis may still have it
        cache.update({"f": {"back": b"2"}})
        cache.update({})
        assert cache.receive([]) == {"f": {"kept": b"1", "back": b"2"}}
