"""Counts what producers say that they refused. The loop of shard 0 does it."""

from collections.abc import Collection

from workers.shard.tally import Tally
from workers.storage.refusals import MAX_WAITING, add_to, read_count, read_entries
from workers.storage.replies import as_dict, id_after
from workers.storage.store import Store
from workers.wire import REFUSAL_REASONS, encode


def collect_refusals(store: Store, frames: Collection[str], tally: Tally) -> None:
    """Move the stream `refused` into the hash `refusals`, in one commit."""
    keys = store.keys
    page = store.link.ask("XRANGE", keys.refused, "-", "+", "COUNT", 2 * MAX_WAITING)()
    if not page:
        return
    sent = list(read_entries(((entry, as_dict(flat)) for entry, flat in page), frames))
    saved = store.values(keys.refusals, list({one.field for one in sent}))() if sent else []
    totals = {total.field: total for total in map(read_count, filter(None, saved))}
    for one in sent:
        add_to(totals, one)
    writes = store.writes()
    writes.put(keys.refusals, {field: encode(total) for field, total in totals.items()})
    writes.add("XTRIM", keys.refused, ("MINID", id_after(page[-1][0])))
    store.commit(writes)()
    for one in sent:
        tally.record["refused"][REFUSAL_REASONS.index(one.reason)] += one.count
