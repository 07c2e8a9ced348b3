"""What /metrics says is true, bounded and well formed."""

import json
import re
import socket
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.deploy.tools import tool
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, Entry, traffic
from tests.support import ROOT, send, wait_for, worker_thread
from tests.worker.helpers import VEHICLE, Scrape, fetch, load, report, status
from workers import Client
from workers.daemon.monitor import monitor
from workers.daemon.worker import Worker
from workers.errors import ConfigError
from workers.local.server import free_port
from workers.shard import tally


@contextmanager
def watched(worker):
    port = free_port()
    with monitor(worker, "127.0.0.1", port):
        yield port


def series(scrape):
    return [(sample.name, *sorted(sample.labels.items())) for sample in scrape.samples]


def with_sources(**sources):
    return {"vehicle": VEHICLE["vehicle"] | {"sources": sources}}


def outvoted(last, *sources):
    """Entries that make each source a suspect, which random traffic does only by luck."""
    reports = [
        report(f"against-{source}", name, frame="vehicle", mass={hypothesis: 0.99})
        for source in sources
        for name, hypothesis in [("one", "car"), ("two", "car"), (source, "bus")]
    ]
    arrival_ms = last.arrival_us // 1000 + 1
    return [
        Entry(f"{arrival_ms}-{number}", 1000 * arrival_ms, json.dumps(one).encode())
        for number, one in enumerate(reports)
    ]


def test_counts_equal_the_oracles_and_traffic_adds_no_series(configure, redis, keys):
    entries = traffic(seed=4, count=1200)
    entries += outvoted(entries[-1], "cam-1", "walk-in")
    frames = FRAMES | {"vehicle": FRAMES["vehicle"] | {"conflict": {"warn": 0.2}}}
    expected = fold(frames, entries)
    results = [result for results in expected.results.values() for result in results]
    load(redis, keys, entries)
    worker = Worker(configure(frames), drain=True)
    with watched(worker) as port:
        before = Scrape(port)
        worker.run()
        after = Scrape(port)

    assert series(after) == series(before)
    assert not any(sample.value for sample in before.samples if sample.name.endswith("_total"))
    for outcome, count in expected.outcomes.items():
        assert after("reports_total", outcome=outcome) == count
    assert after("rejected_total") == len(expected.rejected)
    for field, metric in [("status", "results_total"), ("decision", "decisions_total")]:
        counts = Counter((result["frame"], result[field] or "") for result in results)
        for (frame, value), count in counts.items():
            assert after(metric, frame=frame, **{field: value}) == count
    for measure in ("conflict", "disagreement"):
        values = [result[measure] for result in results]
        assert after(f"{measure}_count") == len(values)
        assert after(f"{measure}_sum") == pytest.approx(sum(values))
        assert after(f"{measure}_bucket", le="0.5") == sum(each <= 0.5 for each in values)
    suspects = Counter(result["suspect"] for result in results if result["frame"] == "vehicle")
    assert after("suspect_total", frame="vehicle", source="cam-*") == suspects["cam-1"] > 0
    others = suspects["walk-in"] + suspects["17"]
    assert after("suspect_total", frame="vehicle", source="other") == others > 0


def test_gauges_follow_the_shard_and_its_sources(configure, redis, namespace):
    config = configure(with_sources(**{"cam-*": {"reliability": 0.5, "ttl": 30}, "radar": {}}))
    agreeing = [report("e", source) for source in ("radar", "lidar")]
    *_, last = send(redis, namespace, *agreeing, report("e", "cam-1", mass={"bus": 0.9}))
    with worker_thread(config) as worker, watched(worker) as port:
        wait_for(lambda: Scrape(port)("source_dissent", source="cam-*"))
        scrape = wait_for(lambda: (now := Scrape(port))("ready") and now)
    assert scrape("ready") == scrape("shard_active", shard="0") == scrape("entities") == 1
    assert scrape("config_info", digest=config.digest()) == 1
    assert scrape("lag_seconds", shard="0") == scrape("source_dissent", source="radar") == 0
    assert scrape("latency_seconds_count") == 3
    assert scrape("source_trust", source="cam-*") == 0.5
    assert scrape("source_ttl_seconds", source="cam-*") == 30
    last_report = scrape("source_last_report_timestamp_seconds", source="cam-*")
    assert last_report == int(last.partition("-")[0]) / 1000


def test_unhealthy_names_the_device_behind_a_glob_within_a_bound(configure, monkeypatch):
    monkeypatch.setattr(tally, "MAX_NAMED_UNHEALTHY", 3)
    config = configure(with_sources(**{"cam-*": {}}), shards=2)
    with Client(config=config) as client:
        for number in range(6):
            client.mute(f"cam-{number}")
        for entity in "abcd":
            client.mute('a"\n', entity)
    with worker_thread(config) as worker, watched(worker) as port:
        wait_for(lambda: Scrape(port)("unhealthy") == 10)
        samples = [one for one in Scrape(port).samples if one.name == "dsfusion_unhealthy"]
    named = {one.labels["source"]: one.value for one in samples if one.value}
    assert named == {'a"\n': 4, "cam-0": 1, "cam-1": 1, "other": 4}


def test_input_that_something_else_trimmed_is_counted_as_lost(configure, redis, namespace, keys):
    send(redis, namespace, *map(report, range(5)))
    redis.xtrim(keys.evidence, maxlen=2, approximate=False)
    worker = Worker(configure(), drain=True)
    worker.run()
    with watched(worker) as port:
        scrape = Scrape(port)
    assert (scrape("lost_total", shard="0"), scrape("reports_total")) == (3, 2)


@pytest.fixture
def awkward_scrape(configure):
    names = ["other", 'a"b\\c\nd', "é*"]
    with watched(Worker(configure(with_sources(**{name: {} for name in names}), shards=2))) as port:
        return names, Scrape(port)


def test_awkward_names_stay_text_and_no_series_is_there_twice(awkward_scrape):
    names, scrape = awkward_scrape
    assert {sample.labels.get("source") for sample in scrape.samples} == {None, *names}
    assert len(set(series(scrape))) == len(scrape.samples)


def test_promtool_finds_no_fault(awkward_scrape):
    command, text = [tool("promtool"), "check", "metrics"], awkward_scrape[1].text
    checked = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_the_docs_list_each_metric_with_its_type(awkward_scrape):
    page = (ROOT / "docs/reference/metrics.md").read_text().partition("## The notifier")[0]
    documented = re.findall(r"^\| `(dsfusion_\w+)\S*` \| (\w+)", page, re.M)
    assert set(documented) == set(re.findall(r"^# TYPE (\w+) (\w+)", awkward_scrape[1].text, re.M))


def test_a_worker_that_is_loading_is_alive_but_not_ready(configure):
    with watched(Worker(configure())) as port:
        assert [status(port, path) for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]
        assert "kernels" in fetch(port, "/readyz").text


def test_a_port_in_use_is_an_error_unless_it_is_the_default(configure, monkeypatch):
    worker = Worker(configure())
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with pytest.raises(ConfigError, match="--metrics-port"), monitor(worker, "127.0.0.1", port):
            pass
        monkeypatch.setattr("workers.daemon.monitor.METRICS_PORT", port)
        with monitor(worker, "127.0.0.1", None):
            holder.close()
            wait_for(lambda: status(port, "/metrics") == 200)
