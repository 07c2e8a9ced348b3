"""Takes forwarded reports from a shard's outbox to their own shards, exactly once.

Two shards cannot be written in one script. So the commit puts a report in the outbox, and the
receiving shard remembers how far that outbox has been delivered.
"""

import logging
from collections import defaultdict

from workers.config import RedisSettings
from workers.connection import FAILURES, AnyRedis
from workers.keys import Keys
from workers.link import Link, Script
from workers.store import Store, as_dict, id_after

_DELIVER = Script("deliver")
_PAGE = 1000

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, client: AnyRedis, settings: RedisSettings, store: Store) -> None:
        self._client, self._settings, self._store = client, settings, store
        self._links: dict[int, Link] = {}
        self.blocked = False
        """Whether the last try failed. The outbox keeps its reports, and this shard goes on."""

    def deliver(self) -> None:
        """Empty the outbox, if the other shards can be reached."""
        link, outbox = self._store.link, self._store.keys.outbox
        while page := link.ask("XRANGE", outbox, "-", "+", "COUNT", _PAGE)():
            parcels = defaultdict[int, list[bytes]](list)
            for entry, flat in page:
                fields, place = as_dict(flat), b"%020d-%020d" % tuple(map(int, entry.split(b"-")))
                parcels[int(fields[b"shard"])] += place, fields[b"arrived"], fields[b"data"]
            try:
                for shard, reports in parcels.items():
                    self._hand_over(shard, reports)
            except FAILURES as error:
                if not self.blocked:
                    about = {"shard": self._store.keys.shard, "error": type(error).__name__}
                    log.warning("cannot forward reports for now; they are kept", extra=about)
                self.close()
                self.blocked = True
                return
            link.ask("XTRIM", outbox, "MINID", id_after(page[-1][0]))
        self.blocked = False

    def close(self) -> None:
        while self._links:
            self._links.popitem()[1].close()

    def _hand_over(self, shard: int, reports: list[bytes]) -> None:
        keys = Keys(self._settings.namespace, shard)
        if shard not in self._links:
            self._links[shard] = Link(self._client, keys.meta, self._settings.wait_replicas)
        link, mark = self._links[shard], f"delivered:{self._store.keys.shard}"
        link.replicate(link.run(_DELIVER, [keys.meta, keys.evidence], [mark, *reports]))()
