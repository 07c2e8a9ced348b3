"""What an earlier release left in Redis must still open.

`formats/N.json` holds a shard as a worker of format N wrote it, and the reports that made it. A new
format gets a new sample, from `python -m tests.faults.test_stored_formats`; old ones never change.
"""

import json
import tempfile
import time
from pathlib import Path

import pytest

from fusion.engine.inspection import StateEditor
from fusion.kernels.step.entity import ACCUMULATED, APPROXIMATE, HAS_ID, HAS_READING, LEARNED
from fusion.limits import STATE_FORMAT
from tests.oracle.compare import assert_same
from tests.oracle.stream import fold
from tests.support import drain, read_stream, send
from workers.client import Client
from workers.config import parse_config
from workers.keys import Keys
from workers.local.server import run_server
from workers.storage.connection import connect

SAMPLES = Path(__file__).parent / "formats"
CENTURY = 99 * 365 * 86400


@pytest.fixture(params=range(1, STATE_FORMAT + 1))
def sample(request, redis, keys):
    """A sample, put into this test's namespace."""
    sample = json.loads((SAMPLES / f"{request.param}.json").read_text())
    redis.hset(keys.meta, mapping=sample["meta"])
    for name, fields in sample["hashes"].items():
        redis.hset(keys.named(name), mapping={at: bytes.fromhex(one) for at, one in fields.items()})
    for name, members in sample["timers"].items():
        redis.zadd(keys.named(name), members)
    return sample


def test_a_worker_goes_on_from_it(sample, configure, redis, namespace, keys):
    earlier = [tuple(entry) for entry in sample["entries"]]
    resend = next(data for _, _, data in earlier if '"votes"' in data)
    fresh = [
        json.dumps({"frame": "plain", "entity": name, "source": "new", "mass": {"bus": 0.5}})
        for name in ("a", "é")
    ]
    ids = send(redis, namespace, *(data.encode() for data in (resend, *fresh)))
    later = [
        (one, int(one.split("-")[0]) * 1000, data)
        for one, data in zip(ids, (resend, *fresh), strict=True)
    ]
    drain(configure(sample["frames"]))

    entries = [(one, at_us, data.encode()) for one, at_us, data in earlier + later]
    plain = [entry for entry in entries if b'"plain"' in entry[2]]
    expected = fold(sample["frames"], plain, until_us=time.time() * 1e6).results
    new = {
        key: [one for one in results if one["time"] > earlier[-1][1] / 1e6]
        for key, results in expected.items()
    }
    assert new["plain", "expiring"][0]["status"] == "unknown"
    assert_same(read_stream(redis, keys.results), new)
    assert not redis.xlen(keys.rejected)


def test_a_client_reads_what_it_read_then(sample, redis_url, namespace):
    with Client(redis_url, namespace=namespace) as client:
        assert _answers(client) == sample["answers"]


def test_it_has_every_flag(sample, configure):
    editor = StateEditor()
    flags = 0
    for name, settings in configure(sample["frames"]).frames.items():
        for state in sample["hashes"][f"states:{name}"].values():
            for own in editor.open(bytes.fromhex(state), settings.frame)["flags"]:
                flags |= own
    assert flags == ACCUMULATED | APPROXIMATE | HAS_ID | HAS_READING | LEARNED


def _answers(client):
    results = [client.get("a", frame) for frame in ("learning", "wide")]
    sources = sorted(
        client.sources(), key=lambda one: (list(client.frames()).index(one.frame), one.source)
    )
    return {
        "results": [[one.sources, one.approximate, one.belief] for one in results],
        "sources": [[one.source, one.reports, round(one.trust, 9)] for one in sources],
    }


def _inputs():
    names = [f"h{number}" for number in range(16)]
    sources = {
        "votes": {"keep": "all", "reliability": 0.9},
        "radar": {"keep": 2},
        "door": {"stuck_after": CENTURY},
        "brief": {"ttl": 5},
    }
    base = {"hypotheses": ["car", "truck", "bus"], "ttl": "never"}
    frames = {
        "plain": base | {"ttl": CENTURY, "dedupe_window": "never", "sources": sources},
        "learning": base | {"learn": True},
        "wide": base | {"hypotheses": names, "sources": {"all": {"keep": "all"}}},
    }
    reports = [
        ("plain", "a", "votes", {"car": 0.6}, {"id": "v1"}),
        ("plain", "a", "votes", {"car|truck": 0.7}, {"time": time.time()}),
        # So many that the first one's receipt is in a page.
        *(("plain", "a", "votes", {"bus": 0.001}, {"id": number}) for number in range(130)),
        ("plain", "a", "radar", {"truck": 0.5}, {"id": "r1"}),
        ("plain", "a", "radar", {"truck|bus": 0.25}, {}),
        ("plain", "é", "door", {"bus": 0.3}, {}),
        ("plain", "é", "gone", {}, {}),
        ("plain", "expiring", "brief", {"car": 0.8}, {}),
        *(("learning", "a", at, {"bus" if at == "z" else "car": 0.7}, {}) for at in "xyz"),
    ]
    for gone in names[:11]:  # 2,048 intersections, of which some must be merged
        mass = {"|".join(name for name in names if name != gone): 0.5}
        reports.append(("wide", "a", "all", mass, {}))
    fields = ("frame", "entity", "source", "mass")
    return frames, [json.dumps(dict(zip(fields, one, strict=False)) | one[4]) for one in reports]


def _record(url):
    frames, reports = _inputs()
    keys = Keys("fusion", 0)
    with connect(url) as redis, Client(url) as client:
        drain(config := parse_config({"redis": {"url": url}, "frames": frames}))
        ids = send(redis, "fusion", *map(str.encode, reports))
        drain(config)
        hashes = [f"{kind}:{frame}" for kind in ("states", "sources") for frame in frames]
        hashes.append("receipts:plain")
        timers = redis.zrange(keys.timers("plain"), 0, -1, withscores=True)
        return {
            "frames": frames,
            "entries": [
                (one, int(one.split("-")[0]) * 1000, data)
                for one, data in zip(ids, reports, strict=True)
            ],
            "meta": {at.decode(): one.decode() for at, one in redis.hgetall(keys.meta).items()},
            "hashes": {
                name: {
                    at.decode(): one.hex() for at, one in redis.hgetall(keys.named(name)).items()
                }
                for name in hashes
            },
            "timers": {"timers:plain": {member.decode(): due for member, due in timers}},
            "answers": _answers(client),
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, run_server(Path(folder)) as server:
        text = json.dumps(_record(server.url), indent=1)
    with (SAMPLES / f"{STATE_FORMAT}.json").open("x") as file:
        print(text, file=file)
