"""History equals what was published, on traffic with every setting that keeps state."""

import json
import os
import random
from collections import Counter, defaultdict

import pytest

from tests.faults.script import drain_without_timers, load_routed
from tests.history.helpers import all_pages, assert_explained
from tests.oracle.mutes import random_mute
from tests.oracle.traffic import FRAMES, traffic
from tests.support import drain
from workers.admin.reshard import reshard
from workers.keys import Keys, shard_of
from workers.shard import journal
from workers.wire import decode, decode_result

SEEDS = range(int(os.environ.get("HISTORY_SEEDS", 1)))
SAMPLE = 6 if len(SEEDS) == 1 else None
"""With more seeds than one, every entity and every change is checked."""
VEHICLE = FRAMES["vehicle"] | {"hypotheses": ["bus", "van", "car", "truck"], "ttl": 7}
RELOADED = FRAMES | {"vehicle": VEHICLE | {"decision": {"margin": 0.3}}}


def load_with_mute(site, entries, shards, rng):
    middle = len(entries) // 2
    load_routed(site.redis, site.namespace, entries[:middle], shards)
    mute = random_mute(rng, ["cam-1", "radar"], ["e0", "e1"], 9) | {"frame": "vehicle"}
    for shard in [shard_of(mute["entity"], shards)] if mute.get("entity") else range(shards):
        key = Keys(site.namespace, shard).evidence
        site.redis.xadd(key, {"mute": json.dumps(mute)}, id=entries[middle].id)
    load_routed(site.redis, site.namespace, entries[middle + 1 :], shards)
    return entries[:middle] + entries[middle + 1 :]


def by_entity(results):
    found = defaultdict(list)
    for result in results:
        found[result.frame, result.entity].append(result)
    return found


def sample(rng, items):
    return rng.sample(items, min(SAMPLE or len(items), len(items)))


def is_report(entry):
    try:
        return decode(entry.data).frame in FRAMES
    except ValueError:
        return False


def without_causes(results):
    return {
        key: [(one.time, one.decision, one.status, one.belief) for one in own]
        for key, own in by_entity(results).items()
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_through_a_reload_and_a_reshard(site, monkeypatch, seed):
    monkeypatch.setattr(journal, "LEARNING_EPOCH_REPORTS", 20)
    rng = random.Random(seed)
    entries = traffic(seed, 1500)
    site.configure(FRAMES, batch_size=rng.choice([7, 60]), shards=2)
    sent = load_with_mute(site, entries[:500], 2, rng)
    drain_without_timers(site.redis, site.config, monkeypatch)
    site.record()
    site.configure(RELOADED, shards=2)
    sent += load_with_mute(site, entries[500:1000], 2, rng)
    drain_without_timers(site.redis, site.config, monkeypatch)
    load_routed(site.redis, site.namespace, entries[1000:], 1)
    sent += entries[1000:]
    reshard(site.redis, site.config.redis, 3)
    site.record()
    site.configure(RELOADED, batch_size=40, shards=3)
    drain(site.config)  # this part is only in the journal
    changes = site.published("changes", 3)
    results = by_entity(site.published("results", 3))

    exported = site.lines("export", "reports")
    arrivals = Counter(one["arrived_us"] for one in exported if "entity" in one)
    assert arrivals == Counter(entry.arrival_us for entry in sent if is_report(entry))
    exported_changes = site.run("export", "changes").stdout.splitlines()
    assert by_entity(map(decode_result, exported_changes)) == by_entity(changes)

    # One `replay` has one config and one shard, on which `learn` depends.
    path = site.folder / f"reports{rng.choice(['.jsonl', '.csv', '.parquet'])}"
    site.run("export", "reports", "--output", path)
    replayed = site.run("replay", path, "--changes", "--until", 2e9).stdout.splitlines()
    again, expected = without_causes(map(decode_result, replayed)), without_causes(changes)
    for key in again.keys() | expected.keys():
        assert key[0] in ("vehicle", "photo") or again[key] == expected[key]

    with site.client() as client:
        for frame, entity in [
            ("vehicle", "e1"),
            ("photo", "e0"),
            *sample(rng, list(results))[: None if SAMPLE is None else 2],
        ]:
            found = all_pages(client, entity, frame, limit=60)
            assert sorted(found, key=repr) == sorted(results[frame, entity], key=repr)
        for change in sample(rng, changes):
            then = [one for one in results[change.frame, change.entity] if one.time == change.time]
            assert_explained(client, change, then[-1] == change)

    unchanged = site.other({name: FRAMES[name] for name in FRAMES if name != "vehicle"})
    [comparison] = site.lines(
        "compare", unchanged, "--since", entries[700].arrival_us / 1e6, "--json"
    )
    assert comparison["entities"] > 20
    assert (comparison["entities_changed"], comparison["exact"]) == (0, True)
    assert comparison["statuses"]["entities_changed"] == 0
    assert comparison["published"] == comparison["other"]
