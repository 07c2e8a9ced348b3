"""Folds each shard's journal offline, and compares all that was published with the result.

It reads the streams as they grow and keeps only what is still unmatched, so a run can be long.
"""

import json
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from functools import partial

import msgspec

from fusion.limits import APPLIED
from tests.chaos.fold import ShardFold
from tests.chaos.health import HealthAudit
from tests.chaos.producer import RETRY_SECONDS
from tests.chaos.traffic import is_sampled
from tests.oracle.compare import assert_same
from tests.oracle.stream import fold
from workers.keys import Keys, shard_of
from workers.pipeline.entries import mute_field
from workers.storage.connection import FAILURES
from workers.storage.link import Link
from workers.storage.replies import as_dict, id_after
from workers.storage.store import START

_OUTPUTS = "results", "changes", "rejected", "health"
_PAGE_SIZES = dict.fromkeys((*_OUTPUTS, "configs", "arrivals"), 20_000) | {"sent": 100}
_WRITE = "#!lua flags=allow-oom\nreturn redis.call('INCR', KEYS[1])"
"""Replicas confirm only writes, so each read is followed by this one."""
_COUNT_ENTRIES = """#!lua flags=no-writes
if redis.call('EXISTS', KEYS[1]) == 0 then return {0, 0} end
local flat, facts = redis.call('XINFO', 'STREAM', KEYS[1]), {}
for i = 1, #flat, 2 do facts[flat[i]] = flat[i + 1] end
return {facts['entries-added'], facts['length']}
"""
END_OF_TIME = 1 << 60
"""Every timer is due by then, whether it is taken as milliseconds or as microseconds."""


class _Sent(msgspec.Struct, gc=False):
    """The fields of a report that the audit counts by."""

    serial: int
    frame: str
    entity: str
    id: int | None = None


def _fields_of(line):
    """An evidence entry, from its line in the producer's journal."""
    return [b"mute", mute_field(line)] if line.startswith(b'{"mute"') else [b"data", line]


class Matcher:
    """Compares two sequences of results byte for byte, in each entity's order."""

    def __init__(self):
        self.matched = 0
        self.waiting = {}
        """For each entity: the side that is ahead, and its results that are not matched yet."""

    def add(self, side, results):
        waiting = self.waiting
        for result in results:
            entity = result[: result.index(b',"time"')]
            ahead, queue = waiting.get(entity) or waiting.setdefault(entity, (side, deque()))
            if ahead == side:
                queue.append(result)
                continue
            other = queue.popleft()
            assert other == result, f"results differ\n{ahead}: {other}\n{side}: {result}"
            self.matched += 1
            if not queue:
                del waiting[entity]

    def assert_complete(self):
        assert not self.waiting, f"unmatched: {next(iter(self.waiting.values()))}"


class Audit:
    """Checks a run's streams and states.

    `frames` are those of the entities that `is_sampled`, as the oracle takes them.
    """

    def __init__(self, client, config, frames, is_sampled=is_sampled):
        self._client = client
        self._settings = config.redis
        self._frames = frames
        self._is_sampled = is_sampled
        self._shards = [Keys(config.redis.namespace, at) for at in range(config.redis.shards)]
        self.configs = {config.digest(): config}
        """By digest. Add each config before it is put in force."""
        self.folds = [
            ShardFold(self.configs, partial(self._add_batch, keys.shard)) for keys in self._shards
        ]
        self.trims_outputs = True
        """Whether outputs are removed once they are read, which keeps the servers small."""
        self._read_to = defaultdict(lambda: START)
        self._read_counts, self._added_counts = Counter(), Counter()
        """Entries, by the key of their stream."""
        self.arrival_records = 0
        self.results, self.changes = Matcher(), Matcher()
        self.health = HealthAudit(Matcher())
        self.mutes = 0
        self.rejects = Counter()
        """Those of the offline fold less those that were published, so each must end at 0."""
        self.stored = Counter()
        """How many times the journal has each report, by its serial."""
        self._applied = set()
        self.entries = self.forwarded = self.rejected = 0
        self._sampled_entries, self.sampled_results = [], []

    def catch_up(self):
        """Read all that is new, and fold what the workers have committed."""
        for keys, shard_fold in zip(self._shards, self.folds, strict=True):
            [(cursor, woken_ms)] = self._read(keys, ("HMGET", keys.meta, "cursor", "woken"))
            for stream, size in _PAGE_SIZES.items():
                while page := self._next_page(keys, stream, size):
                    self._add_page(shard_fold, stream, page)
                    if len(page) < size:
                        break
            shard_fold.advance(cursor or START, woken_ms or 0)
            self._expect(shard_fold)

    def conclude(self, sent):
        """The last checks. Call it once all input is processed and every timer has run."""
        self.catch_up()
        for shard_fold in self.folds:
            shard_fold.wake(END_OF_TIME // 1000)
            self._expect(shard_fold)
        assert self._read_counts == self._added_counts, "the audit missed entries"
        self.results.assert_complete()
        self.changes.assert_complete()
        assert not any(self.rejects.values()), "the rejects differ"
        assert len(self.stored) == sent, f"{sent - len(self.stored)} confirmed reports were lost"
        metas = [self._client.hmget(keys.meta, "consumed", "lost") for keys in self._shards]
        assert sum(int(meta[0]) for meta in metas) == self.entries + self.forwarded + self.mutes
        assert not any(int(meta[1]) for meta in metas)
        self._compare_states()
        self.health.conclude(self._client, self._settings.namespace, self.catch_up)
        home = partial(shard_of, shards=len(self._shards))
        expected = fold(self._frames, self._sampled_entries, shard_of=home)
        assert_same(list(map(json.loads, self.sampled_results)), expected.results)

    def _read(self, keys, *commands):
        """The replies to commands on a shard, once no failover can take them back."""
        deadline = time.monotonic() + RETRY_SECONDS
        while time.monotonic() < deadline:
            replicas = self._settings.wait_replicas
            with suppress(*FAILURES), Link(self._client, keys.meta, replicas) as link:
                replies = [link.ask(*command) for command in commands]
                link.replicate(link.ask("EVAL", _WRITE, 1, keys.named("audits")))()
                return [reply() for reply in replies]
            time.sleep(0.1)
        raise AssertionError(f"cannot run {commands[-1]}")

    def _next_page(self, keys, stream, size):
        key = keys.named(stream)
        start = id_after(self._read_to[key])
        commands = [("EVAL", _COUNT_ENTRIES, 1, key), ("XRANGE", key, start, "+", "COUNT", size)]
        if stream == "sent" or (stream in _OUTPUTS and self.trims_outputs):
            commands.insert(0, ("XTRIM", key, "MINID", start))
        *_, (added, length), page = self._read(keys, *commands)
        assert added - length <= self._read_counts[key], f"{key} was trimmed before it was read"
        self._added_counts[key] = added
        self._read_counts[key] += len(page)
        if page:
            self._read_to[key] = page[-1][0]
        return [fields for _, fields in page]

    def _add_page(self, shard_fold, stream, page):
        if stream == "sent":
            ids = b" ".join(fields[1] for fields in page).split()
            data = b"\n".join(fields[3] for fields in page).split(b"\n")
            shard_fold.add_entries(zip(ids, map(_fields_of, data), strict=True))
        elif stream == "configs":
            shard_fold.add_switches(map(as_dict, page))
        elif stream == "arrivals":
            shard_fold.add_arrivals(map(as_dict, page))
            self.arrival_records += len(page)
        elif stream == "health":
            self.health.add_published(fields[1] for fields in page)
        elif stream == "rejected":
            self.rejects.subtract((fields[1].decode(), fields[5], fields[7]) for fields in page)
            self.rejected += len(page)
        else:
            results = [fields[1] for fields in page]
            getattr(self, stream).add("published", results)
            if stream == "results":
                self.sampled_results += filter(self._is_sampled, results)

    def _add_batch(self, shard, output):
        entries = output.batch.entries
        if mute := output.batch.mute:
            self.mutes += 1
            order = msgspec.to_builtins(mute) | {"shard": shard}
            self._sampled_entries.append((None, int(entries.arrivals_us[0]), order))
            return
        self.rejects.update((reject.reason, reject.id, reject.data) for reject in output.rejects)
        reports = msgspec.json.Decoder(_Sent).decode_lines(b"\n".join(entries.data))
        self._count(shard, reports, output)
        self._sampled_entries += [
            (entries.ids[index].decode(), int(entries.arrivals_us[index]), own)
            for index, own in enumerate(entries.data)
            if self._is_sampled(own)
        ]

    def _count(self, shard, reports, output):
        self.entries += len(reports)
        self.stored.update(report.serial for report in reports)
        shards = len(self._shards)
        polls = (report.entity for report in reports if report.frame == "poll")
        self.forwarded += sum(shard_of(entity, shards) != shard for entity in polls)
        for name, part in output.batch.parts.items():
            step = output.steps[name]
            assert len(step.events) == len(part.indexes)
            for event in set(step.readings["event"][step.outcomes == APPLIED].tolist()):
                report_id = reports[part.indexes[event]].id
                if report_id is not None:
                    assert report_id not in self._applied, f"the resend of {report_id} was counted"
                    self._applied.add(report_id)

    def _expect(self, shard_fold):
        self.results.add("offline", shard_fold.results)
        self.changes.add("offline", shard_fold.changes)
        shard_fold.results, shard_fold.changes = [], []
        self.health.add_offline(shard_fold.take_health(), shard_fold is self.folds[0])

    def _compare_states(self):
        for frame in self.folds[0].memories:
            stored, folded = {}, {}
            for keys, shard_fold in zip(self._shards, self.folds, strict=True):
                stored |= self._client.hgetall(keys.states(frame))
                states = shard_fold.memories[frame].states
                folded |= {name.encode(): state for name, state in states.items()}
            assert stored == folded, f"the stored states of {frame} differ"
