"""Records each batch whose results cannot be worked out from its entries alone.

An arrival is the time in the entry's id, but never later than Redis's time after the read. Ids get
ahead of that time if a producer chooses one, or if the clock is set back. The batch then gets an
entry in the `arrivals` stream, in the same commit:

first, last    the ids of its first and last evidence entries
clock          Redis's time after the read, in milliseconds
woken          if not 0: every timer up to this millisecond had run before the batch, although the
               batch has an earlier arrival
"""

import logging

from workers.keys import Keys
from workers.pipeline.core import Output
from workers.shard.reading import EvidencePage
from workers.storage.writes import Writes

MAX_RECORDS = 10_000
_MAX_SILENT_LEAD_MS = 1000

log = logging.getLogger(__name__)


class ArrivalLog:
    """Writes one shard's `arrivals` stream, and logs once for each time that ids get ahead."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._is_ahead = False

    def record(self, writes: Writes, page: EvidencePage, output: Output, woken_ms: int) -> None:
        """Add a batch's record to its commit, if it needs one."""
        lead_ms = page.id_ms(-1) - page.after_ms
        has_rewound = any(step.has_rewound for step in output.steps.values())
        if lead_ms > 0 or woken_ms or has_rewound:
            ids = "first", page.ids[0], "last", page.ids[-1]
            fields = *ids, "clock", page.after_ms, "woken", woken_ms
            writes.add("XADD", self._keys.arrivals, ("MAXLEN", MAX_RECORDS, "*", *fields))
            writes.meta["clock"] = page.after_ms
        lead_ms = max(lead_ms, woken_ms - page.after_ms)
        if lead_ms > _MAX_SILENT_LEAD_MS and not self._is_ahead:
            self._is_ahead = True
            log.warning(
                "Redis's clock was set back, or a producer chose an id that is ahead of it; "
                "reports arrive by that clock, so check it, and add entries with the id *",
                extra={"shard": self._keys.shard, "ahead_seconds": lead_ms / 1000},
            )
        elif lead_ms <= 0 and self._is_ahead:
            self._is_ahead = False
            log.info("ids agree with Redis's clock again", extra={"shard": self._keys.shard})
