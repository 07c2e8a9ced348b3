"""Follows the results, changes or health events of all shards from a position, and reports any gap.

A position holds, for each shard, the last id that was read and the count of entries added up to
it. Ids cannot show that entries were trimmed unread, but that count does.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from fusion.errors import FusionError, InputError, show
from fusion.result import HealthEvent, Result
from workers.client.core import ClientCore
from workers.client.operations import Call, Command, Operation, Pause
from workers.storage.replies import as_dict, id_order
from workers.wire import decode_event, decode_result

Stream = Literal["results", "changes", "health"]

BATCH = 1000
IDLE_MS = 900
POLL_SECONDS = 0.03
"""No one command can wait on several slots of a Cluster, so there the shards are polled."""

_SHARD_POSITION = r"(?:start|\d{1,19}-\d{1,19}\.\d{1,19})"


@dataclass(slots=True)
class Update:
    """One published result, or one health event."""

    data: bytes
    """Its JSON."""
    position: str
    """Give this as `after` to go on with the next one."""

    @property
    def result(self) -> Result:
        """The result, decoded from `data`."""
        return decode_result(self.data)

    @property
    def event(self) -> HealthEvent:
        """In the health stream: the event, decoded from `data`."""
        return decode_event(self.data)


class GapError(FusionError):
    """Results were trimmed or lost before they were read. `position` goes on after the gap."""

    def __init__(self, message: str, position: str) -> None:
        super().__init__(message)
        self.position = position


class ShardPosition(NamedTuple):
    """How far one shard's stream has been read. If `seen` is None, its oldest entry is next."""

    id: str = "0-0"
    seen: int | None = None

    def __str__(self) -> str:
        return "start" if self.seen is None else f"{self.id}.{self.seen}"


class StreamInfo(NamedTuple):
    """How many entries a stream was given and has lost to trimming, and its range of ids."""

    added: int = 0
    trimmed: int = 0
    first_id: str = "0-0"
    last_id: str = "0-0"

    def holds(self, entry_id: bytes | str) -> bool:
        """Whether an entry that was added has not been trimmed."""
        is_in_range = id_order(self.first_id) <= id_order(entry_id) <= id_order(self.last_id)
        return is_in_range and self.trimmed < self.added


class Subscriber:
    """Reads one stream of every shard as a single sequence, and keeps its position in it."""

    def __init__(self, core: ClientCore, stream: Stream, after: str | None) -> None:
        if stream not in get_args(Stream):
            raise InputError(
                f'stream: {show(stream)} is not a stream; use "results", "changes" or "health"'
            )
        self._core = core
        self._stream = stream
        self._positions = self._parse(after) if after else []

    @property
    def position(self) -> str:
        return f"{self._stream}:{'_'.join(map(str, self._positions))}"

    def _parse(self, position: str) -> list[ShardPosition]:
        if position == "start":
            return [ShardPosition()]
        if not re.fullmatch(
            f"{self._stream}:{_SHARD_POSITION}(?:_{_SHARD_POSITION}){{0,1023}}", position
        ):
            raise InputError(
                f"after: {show(position)} is not a position in the {self._stream} stream; "
                'give that of an earlier update, or "start"'
            )
        parts = (text.partition(".") for text in position.partition(":")[2].split("_"))
        return [
            ShardPosition(last, int(seen)) if seen else ShardPosition() for last, _, seen in parts
        ]

    def start(self) -> Operation[str]:
        """Start at the end of each stream, unless a position was given. Returns the position."""
        if not self._positions:
            yield from self._core.refresh()
            found = yield from self._fetch(
                [ShardPosition()] * self._core.shards, count=1, wait=False
            )
            self._positions = [ShardPosition(info.last_id, info.added) for info, _ in found]
        return self.position

    def read(self) -> Operation[list[Update]]:
        """The next updates in order of publication, or none after about a second of silence."""
        for _ in range(int(IDLE_MS / 1000 / POLL_SECONDS)):
            yield from self._core.refresh()
            self._positions += [ShardPosition()] * (self._core.shards - len(self._positions))
            can_wait = len(self._core.shards_by_route(len(self._positions))) == 1
            count = max(BATCH // len(self._positions), 20)
            updates = self._merge((yield from self._fetch(self._positions, count, can_wait)))
            if updates or can_wait:
                return updates
            yield Pause(POLL_SECONDS)
        return []

    def _fetch(
        self, positions: list[ShardPosition], count: int, wait: bool
    ) -> Operation[list[tuple[StreamInfo, Any]]]:
        """Each shard's stream info and its entries after the position.

        The info is read last, so it shows any trim that came before the entries were read. This is
        no transaction, because Redis 7.0 and 7.2 refuse even reads in one when they are full.
        """
        calls: dict[Call, int] = {}
        for route, shards in self._core.shards_by_route(len(positions)).items():
            keys = [self._core.keys(shard).named(self._stream) for shard in shards]
            ids = [positions[shard].id for shard in shards]
            commands: list[Command] = []
            if wait:
                commands.append(("XREAD", "COUNT", 1, "BLOCK", IDLE_MS, "STREAMS", *keys, *ids))
            for key, last_id in zip(keys, ids, strict=True):
                commands.append(("XRANGE", key, f"({last_id}", "+", "COUNT", count))
                commands.append(("XINFO", "STREAM", key))
            calls[Call.of(route, *commands)] = 2 * len(keys)
        yield from self._core.exchange(list(calls))
        replies = [reply for call, last in calls.items() for reply in call.replies[-last:]]
        return list(zip(map(parse_info, replies[1::2]), replies[::2], strict=True))

    def _merge(self, found: list[tuple[StreamInfo, Any]]) -> list[Update]:
        self._raise_on_gaps([info for info, _ in found])
        entries: list[Any] = []
        for shard, (info, fresh) in enumerate(found):
            seen = self._positions[shard].seen
            if seen is None:
                seen = info.trimmed
                fresh = [entry for entry in fresh if info.holds(entry[0])]
            self._positions[shard] = self._positions[shard]._replace(seen=seen)
            entries += [(shard, seen + index, *entry) for index, entry in enumerate(fresh, 1)]
        if len(found) > 1:
            entries.sort(key=lambda entry: id_order(entry[2]))

        updates = []
        for shard, seen, entry_id, fields in entries:
            self._positions[shard] = ShardPosition(entry_id.decode(), seen)
            updates.append(Update(fields[1], self.position))
        return updates

    def _raise_on_gaps(self, infos: list[StreamInfo]) -> None:
        gaps = {
            shard: gap
            for shard, (position, info) in enumerate(zip(self._positions, infos, strict=True))
            if (gap := find_gap(position, info))
        }
        for shard in gaps:
            self._positions[shard] = ShardPosition()
        if gaps:
            causes = "; ".join(f"in shard {shard}, {gap}" for shard, gap in gaps.items())
            raise GapError(f"there is a gap in the {self._stream} stream: {causes}", self.position)


def parse_info(reply: Any) -> StreamInfo:
    if isinstance(reply, Exception):  # there is no such stream yet
        return StreamInfo()
    fields = as_dict(reply)
    return StreamInfo(
        added=fields[b"entries-added"],
        trimmed=fields[b"entries-added"] - fields[b"length"],
        first_id=fields[b"recorded-first-entry-id"].decode(),
        last_id=fields[b"last-generated-id"].decode(),
    )


def find_gap(position: ShardPosition, info: StreamInfo) -> str | None:
    if position.seen is None:
        return None
    if info.trimmed > position.seen:
        missed = info.trimmed - position.seen
        remedy = "read faster, or raise `retention` and `retention_mb`"
        return f"{missed:,} entries were trimmed unread ({remedy})"
    if info.added < position.seen or (info.trimmed < position.seen and not info.holds(position.id)):
        return "Redis has lost entries (it was emptied or failed over)"
    return None
