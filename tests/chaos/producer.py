"""A producer that keeps a journal of what Redis really stored, and under which ids."""

import time
from collections import defaultdict

import msgspec

from tests.chaos.traffic import Traffic, to_tuned
from workers.keys import Keys
from workers.storage.connection import FAILURES
from workers.storage.link import Link

CHUNK = 500
RETRY_SECONDS = 120

# One script writes the evidence and the journal, so after a failover Redis has both or neither.
# The first entry gets the id in ARGV[1], unless the stream is past it.
_APPEND = """#!lua
local ids, chosen = {}, table.remove(ARGV, 1)
for i, data in ipairs(ARGV) do
  local mute = data:match('^{"mute":(.*)}$')
  local field, value = mute and 'mute' or 'data', mute or data
  local id = i == 1 and redis.pcall('XADD', KEYS[1], chosen, field, value)
  ids[i] = type(id) == 'string' and id or redis.call('XADD', KEYS[1], '*', field, value)
end
redis.call('XADD', KEYS[2], '*', 'ids', table.concat(ids, ' '), 'data', table.concat(ARGV, '\\n'))
"""


class Producer:
    """Sends a chunk again until it is confirmed, so that faults also cause real resends.

    `clock` gives the server's time. If it is given, it may be stepped.
    """

    def __init__(self, client, settings, seed, clock=None):
        self._clock = clock
        self.chosen_ids = {}
        """By shard: the id to give its next entry."""
        self._client = client
        self._settings = settings
        self._traffic = Traffic(seed, settings.shards)
        self._links = {}
        self.sent = 0
        """Reports that Redis has confirmed. Each has its number in the field `serial`."""

    def send(self, count, pause_seconds):
        for start in range(0, count, CHUNK):
            size = min(CHUNK, count - start)
            by_shard = defaultdict(list)
            for serial in range(self.sent, self.sent + size):
                shard, report = self._traffic.report(serial, (self._clock or time.time)())
                to_tuned(report)
                if self._clock and report["frame"] == "poll":
                    # Its result would depend on its id in the other shard, which no journal has.
                    report["mass"] = {"maybe": 1}
                by_shard[shard].append(msgspec.json.encode(report))
            shards, mute = self._traffic.mute(self.sent)
            for shard in shards:
                entries = by_shard[shard]
                entries.insert(len(entries) // 2, msgspec.json.encode({"mute": mute}))
            for shard, entries in by_shard.items():
                self._append(shard, entries)
            self.sent += size
            time.sleep(pause_seconds)

    def close(self):
        while self._links:
            self._links.popitem()[1].close()

    def _append(self, shard, entries):
        keys = Keys(self._settings.namespace, shard)
        arguments = keys.evidence, keys.named("sent"), self.chosen_ids.pop(shard, "*"), *entries
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                if shard not in self._links:
                    self._links[shard] = Link(self._client, keys.meta, self._settings.wait_replicas)
                link = self._links[shard]
                write = link.ask("EVAL", _APPEND, 2, *arguments)
                return link.replicate(write)()
            except FAILURES:
                self.close()
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
