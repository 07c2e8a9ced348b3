"""Following the results or changes of all shards, from a position, with no silent gap.

A position holds, for each shard, the last id that was read and how many entries the stream had
been given up to it. Trimming leaves no mark on ids, but it does show in that count.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fusion.errors import FusionError, InputError, show
from fusion.result import Result
from workers.client.plans import Call, Command, Pause, Plan
from workers.client.session import Session
from workers.storage.connection import explain_failure
from workers.storage.replies import as_dict, id_order
from workers.wire import decode_result

Stream = Literal["results", "changes"]

BATCH = 1000
IDLE_MS = 900
POLL_SECONDS = 0.03
"""No one command can wait on several slots of a Cluster, so there the shards are polled."""

_MARK = r"(?:start|\d{1,19}-\d{1,19}\.\d{1,19})"


@dataclass(slots=True)
class Update:
    """One published result."""

    data: bytes
    """Its JSON."""
    position: str
    """Give this as `after` to go on with the next one."""

    @property
    def result(self) -> Result:
        return decode_result(self.data)


class GapError(FusionError):
    """Results were trimmed or lost before they were read. `position` goes on after the gap."""

    def __init__(self, message: str, position: str) -> None:
        super().__init__(message)
        self.position = position


class Mark(NamedTuple):
    """How far one stream has been read. With no `seen`, its oldest entry is next."""

    id: str = "0-0"
    seen: int | None = None

    def __str__(self) -> str:
        return "start" if self.seen is None else f"{self.id}.{self.seen}"


class Extent(NamedTuple):
    """What a stream holds."""

    added: int = 0
    trimmed: int = 0
    first_id: str = "0-0"
    last_id: str = "0-0"


class Feed:
    def __init__(self, session: Session, stream: Stream, after: str | None) -> None:
        if stream not in ("results", "changes"):
            raise InputError(f'stream: {show(stream)} is not a stream; use "results" or "changes"')
        self._session = session
        self._stream = stream
        self._marks = self._parse(after) if after else []

    @property
    def position(self) -> str:
        return f"{self._stream}:{'_'.join(map(str, self._marks))}"

    def _parse(self, position: str) -> list[Mark]:
        if position == "start":
            return [Mark()]
        if not re.fullmatch(f"{self._stream}:{_MARK}(?:_{_MARK}){{0,1023}}", position):
            raise InputError(
                f"after: {show(position)} is not a position in the {self._stream} stream; "
                'give that of an earlier update, or "start"'
            )
        marks = (text.partition(".") for text in position.partition(":")[2].split("_"))
        return [Mark(entry_id, int(seen)) if seen else Mark() for entry_id, _, seen in marks]

    def start(self) -> Plan[str]:
        """Unless a position was given, take the streams' present ends. Returns the position."""
        if not self._marks:
            yield from self._session.read_layout()
            found = yield from self._fetch([Mark()] * self._session.shards, count=1, wait=False)
            self._marks = [Mark(extent.last_id, extent.added) for extent, _ in found]
        return self.position

    def read(self) -> Plan[list[Update]]:
        """The next updates in order of publication, or none after about a second of silence."""
        for _ in range(int(IDLE_MS / 1000 / POLL_SECONDS)):
            yield from self._session.read_layout()
            self._marks += [Mark()] * (self._session.shards - len(self._marks))
            can_wait = len(self._session.lanes(len(self._marks))) == 1
            count = max(BATCH // len(self._marks), 20)
            updates = self._merge((yield from self._fetch(self._marks, count, can_wait)))
            if updates or can_wait:
                return updates
            yield Pause(POLL_SECONDS)
        return []

    def _fetch(self, marks: list[Mark], count: int, wait: bool) -> Plan[list[tuple[Extent, Any]]]:
        """Each shard's extent and its entries after the mark, both as of one instant."""
        calls = []
        for lane, shards in self._session.lanes(len(marks)).items():
            keys = [self._session.keys(shard).named(self._stream) for shard in shards]
            ids = [marks[shard].id for shard in shards]
            waiting: Command = ("XREAD", "COUNT", 1, "BLOCK", IDLE_MS, "STREAMS", *keys, *ids)
            commands: list[Command] = [waiting, ("MULTI",)] if wait else [("MULTI",)]
            for key, last_id in zip(keys, ids, strict=True):
                commands.append(("XINFO", "STREAM", key))
                commands.append(("XRANGE", key, f"({last_id}", "+", "COUNT", count))
            calls.append(Call.of(lane, *commands, ("EXEC",)))
        yield from self._session.exchange(calls)
        replies = [reply for call in calls for reply in call.replies[-1]]
        return list(zip(map(self._extent, replies[::2]), replies[1::2], strict=True))

    def _extent(self, reply: Any) -> Extent:
        if isinstance(reply, Exception):
            if "no such key" in str(reply):
                return Extent()
            raise explain_failure(reply, self._session.url)
        info = as_dict(reply)
        return Extent(
            added=info[b"entries-added"],
            trimmed=info[b"entries-added"] - info[b"length"],
            first_id=info[b"recorded-first-entry-id"].decode(),
            last_id=info[b"last-generated-id"].decode(),
        )

    def _merge(self, found: list[tuple[Extent, Any]]) -> list[Update]:
        self._refuse_gaps([extent for extent, _ in found])
        entries: list[Any] = []
        for shard, (extent, fresh) in enumerate(found):
            seen = self._marks[shard].seen
            seen = extent.trimmed if seen is None else seen
            self._marks[shard] = self._marks[shard]._replace(seen=seen)
            entries += [(shard, seen + place, *entry) for place, entry in enumerate(fresh, 1)]
        if len(found) > 1:
            entries.sort(key=lambda entry: id_order(entry[2]))

        updates = []
        for shard, seen, entry_id, fields in entries:
            self._marks[shard] = Mark(entry_id.decode(), seen)
            updates.append(Update(fields[1], self.position))
        return updates

    def _refuse_gaps(self, extents: list[Extent]) -> None:
        gaps = {
            shard: gap
            for shard, (mark, extent) in enumerate(zip(self._marks, extents, strict=True))
            if (gap := _gap(mark, extent))
        }
        for shard in gaps:
            self._marks[shard] = Mark()
        if gaps:
            causes = "; ".join(f"in shard {shard}, {gap}" for shard, gap in gaps.items())
            raise GapError(f"there is a gap in the {self._stream} stream: {causes}", self.position)


def _gap(mark: Mark, extent: Extent) -> str | None:
    if mark.seen is None:
        return None
    if extent.trimmed > mark.seen:
        missed = extent.trimmed - mark.seen
        return f"{missed:,} entries were trimmed unread (read faster, or raise `retention`)"
    is_held = id_order(extent.first_id) <= id_order(mark.id) <= id_order(extent.last_id)
    if extent.added < mark.seen or (extent.trimmed < mark.seen and not is_held):
        return "Redis has lost entries (it was emptied or failed over)"
    return None
