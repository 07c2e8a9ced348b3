"""With many readings a report, the next batch is decoded in another thread."""

import json
import random
import threading
import time

import pytest

from tests.oracle.stream import fold
from tests.oracle.traffic import Entry
from tests.support import drain, read_stream
from tests.worker.helpers import assert_as_expected, load, rejects
from workers.pipeline.core import Pipeline

NAMES = ["car", "truck", "bus"]
LASTING = {"hypotheses": NAMES, "ttl": 86400, "sources": {"*": {"model": "label"}}}


def backlog(count):
    rng = random.Random(0)
    start_ms = int(time.time() * 1000) - count
    for number in range(count):
        values = {f"cam{index}": rng.choice(NAMES) for index in range(8)}
        data = json.dumps({"entity": f"e{number % 5}", "id": f"r{number}", "values": values})
        yield Entry(f"{start_ms + number}-0", 1000 * (start_ms + number), data.encode())


@pytest.fixture
def threads(monkeypatch):
    """The names of the threads that decode. The report with the id r20 crashes it, if `armed`."""
    names, read = set(), Pipeline.read

    def watched(self, entries):
        names.add(threading.current_thread().name.partition("_")[0])
        if "armed" in names and any(b'"r20"' in data for data in entries.data):
            raise ZeroDivisionError
        return read(self, entries)

    monkeypatch.setattr(Pipeline, "read", watched)
    return names


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_the_results_are_the_oracles(configure, redis, keys, threads, monkeypatch, is_cut_short):
    if is_cut_short:  # a batch then ends at its first rejected reading, and the next is read again
        monkeypatch.setattr("workers.pipeline.core._MAX_READING_REJECTS", 0)
    entries = list(backlog(60))
    entries[17] = entries[17]._replace(data=b"{")
    entries[30] = entries[30]._replace(data=entries[30].data.replace(b'"cam3": "', b'"cam3": "x'))
    load(redis, keys, entries)
    drain(configure({"vehicle": LASTING}, batch_size=7))
    assert "decode" in threads
    expected = fold({"vehicle": LASTING}, entries, until_us=time.time() * 1e6)
    assert_as_expected(redis, keys, expected)


def test_an_entry_that_crashes_there_is_rejected_alone(configure, redis, keys, threads):
    threads.add("armed")
    entries = list(backlog(40))
    load(redis, keys, entries)
    drain(configure({"vehicle": LASTING}, batch_size=7))
    assert [(one["reason"], one["id"]) for one in rejects(redis, keys)] == [
        ("poison", entries.pop(20).id)
    ]
    assert [one["cause"] for one in read_stream(redis, keys.results)] == [one.id for one in entries]
