"""Moves reports from one shard to another, exactly once.

One script cannot write to two shards. So a report waits in a stream on the sending shard, and the
receiving shard records the last id that it has taken from that stream.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from workers.config import RedisSettings
from workers.keys import Keys
from workers.pipeline.entries import Entries
from workers.shard.health import verdicts_field
from workers.storage.connection import FAILURES, AnyRedis, explain_failure
from workers.storage.link import WHEN_FULL, Link, Script
from workers.storage.paging import MAX_ARGUMENTS, split_entries
from workers.storage.replies import as_dict, id_after, id_order
from workers.storage.store import START, Store
from workers.storage.writes import Writes

PAGE_SIZE = MAX_ARGUMENTS // 3
_SNAPSHOT_SECONDS = 0.005
_DELIVER = Script("deliver")

log = logging.getLogger(__name__)


class Forwarder:
    """Delivers one shard's outbox to other shards, and collects input from retired shards.

    A shard is retired when a reshard has lowered the count below its number. A failure of another
    shard does not stop this one: the reports stay where they are until the next try.
    """

    def __init__(self, client: AnyRedis, settings: RedisSettings, store: Store) -> None:
        self._client = client
        self._settings = settings
        self._store = store
        self._links: dict[int, Link] = {}
        self._cursors = dict(store.meta)
        """By meta field: the last id taken from each stream of a retired shard."""
        self._failures: dict[str, Exception] = {}
        """By the key of the stream that could not be emptied."""
        self._told: bytes | None = None

    @property
    def delivery_failure(self) -> Exception | None:
        """Why the last delivery failed, if it did."""
        return self._failures.get(self._store.keys.outbox)

    def deliver(self) -> None:
        """Empty the outbox, if the other shards can be reached."""
        link = self._store.link
        outbox = self._store.keys.outbox
        while page := link.ask("XRANGE", outbox, "-", "+", "COUNT", PAGE_SIZE)():
            with self._catch_remote_failure(outbox):
                for part in split_entries(page):
                    self._deliver_page(part)
            if self.delivery_failure:
                return
            writes = self._store.writes()  # a commit, so that a running backup keeps the entries
            writes.add("XTRIM", outbox, ("MINID", id_after(page[-1][0])))
            self._store.commit(writes)
        self._failures.pop(outbox, None)

    def tell_verdicts(self, verdicts: bytes) -> None:
        """Give shard 0 this shard's verdicts across entities, unless it has them already."""
        if self._store.keys.shard == 0 or verdicts == self._told:
            return
        meta = Keys(self._settings.namespace, 0).meta
        with self._catch_remote_failure(meta):
            link = self._link(0)
            field = verdicts_field(self._store.keys.shard)
            link.replicate(link.run(WHEN_FULL, [meta], ["HSET", field, verdicts]))()
            self._told = verdicts

    def collect_retired_evidence(self) -> Exception | None:
        """Take in the reports that producers still send to retired shards."""
        max_shards = int(self._store.meta.get("widest", 0))
        return self.collect_retired("evidence", max_shards, self._add_evidence)

    def collect_retired(
        self, stream: str, max_shards: int, add: Callable[[Writes, list[Any]], None]
    ) -> Exception | None:
        """Empty one stream of each retired shard whose number, modulo the shard count, is ours.

        `max_shards` is the highest count that there has been. `add` puts a page of entries into
        a commit. Returns the first failure, if some entries had to be left for later.
        """
        shards = self._settings.shards
        failure = None
        for shard in range(self._store.keys.shard + shards, max_shards, shards):
            key = Keys(self._settings.namespace, shard).named(stream)
            field = f"inherited:{shard}:{stream}"
            while page := self._next_page(shard, key, self._cursors.get(field, START)):
                for part in split_entries(page):
                    writes = self._store.writes()
                    add(writes, part)
                    writes.meta[field] = self._cursors[field] = part[-1][0]
                    self._store.commit(writes)()
            failure = failure or self._failures.get(key)
        return failure

    def close(self) -> None:
        while self._links:
            self._links.popitem()[1].close()

    def _next_page(self, shard: int, key: str, last_taken: bytes) -> list[Any]:
        """Remove what was taken from another shard's stream, and read on. Empty on a failure."""
        with self._catch_remote_failure(key):
            link = self._link(shard)
            link.ask("XTRIM", key, "MINID", id_after(last_taken))
            return list(link.ask("XRANGE", key, "-", "+", "COUNT", PAGE_SIZE)())
        return []

    def _add_evidence(self, writes: Writes, page: list[Any]) -> None:
        entries = Entries.from_stream(page)
        for arrived, data in zip(entries.ids, entries.data, strict=True):
            writes.add("XADD", self._store.keys.evidence, ("*", "data", data, "arrived", arrived))

    def _deliver_page(self, page: list[Any]) -> None:
        by_shard = defaultdict[int, list[bytes]](list)
        for entry_id, flat in page:
            fields = as_dict(flat)
            padded_id = b"%020d-%020d" % id_order(entry_id)
            by_shard[int(fields[b"shard"])] += padded_id, fields[b"arrived"], fields[b"data"]
        field = f"delivered:{self._store.keys.shard}"
        for shard, reports in by_shard.items():
            keys = Keys(self._settings.namespace, shard)
            link = self._link(shard)
            written = [keys.meta, keys.evidence, keys.undo]
            while link.replicate(link.run(_DELIVER, written, [field, *reports]))() is None:
                time.sleep(_SNAPSHOT_SECONDS)

    def _link(self, shard: int) -> Link:
        if shard not in self._links:
            meta = Keys(self._settings.namespace, shard).meta
            self._links[shard] = Link(self._client, meta, self._settings.wait_replicas)
        return self._links[shard]

    @contextmanager
    def _catch_remote_failure(self, key: str) -> Iterator[None]:
        """Record a failure of another shard while emptying `key`. Log only the first in a row."""
        try:
            yield
        except FAILURES as error:
            if key not in self._failures:
                cause = str(explain_failure(error, self._settings.url))
                fields = {"shard": self._store.keys.shard, "cause": cause}
                log.warning("cannot forward reports for now; they are kept", extra=fields)
            self._failures[key] = error
            self.close()
        else:
            self._failures.pop(key, None)
