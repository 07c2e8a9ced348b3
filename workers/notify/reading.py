"""Reads a webhook's streams, on all shards, in the order of their entry ids.

A `Subscriber` would not do: it follows one stream, an entity's events can overtake each other in a
backlog that spans a reshard, and after a failover it starts again from the oldest entry.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from workers.client.core import ClientCore
from workers.client.operations import Call, Command, Operation, Pause
from workers.client.subscribing import BATCH, IDLE_MS, ShardPosition, StreamInfo, parse_info
from workers.notify.messages import WebhookEvent, read_fields
from workers.storage.replies import id_order
from workers.storage.sharding import parse_counts

POLL_SECONDS = 0.1
"""No one command can wait on several slots of a Cluster, so there the shards are polled."""

ShardStream = tuple[str, int]
"""A stream's name, and a shard."""


class Progress(msgspec.Struct):
    """What is saved of a webhook: how far it has read, and what of that is still to be sent."""

    positions: dict[str, list[ShardPosition]] = {}
    """By stream and shard."""
    unsent: list[tuple[str, int, str]] = []
    """The stream, the shard and the entry id of each, in order."""


class WebhookReader:
    """Gives each entry once, and counts in `lost` those that were trimmed before that."""

    def __init__(self, core: ClientCore, streams: Sequence[str], saved: Progress) -> None:
        self._core = core
        self._saved = saved
        self._streams = streams
        self.positions = {name: saved.positions.get(name, []) for name in streams}
        self.lost = 0

    def start(self) -> Operation[list[WebhookEvent]]:
        """What was read earlier and not sent. A stream that is new to us starts at its end."""
        shards = yield from self._count_shards()
        new = [(name, at) for name in self._streams if not self.positions[name] for at in shards]
        infos = yield from self._ask([(one, ("XINFO", "STREAM", self._key(one))) for one in new])
        for (name, _), info in zip(new, map(parse_info, infos), strict=True):
            self.positions[name].append(ShardPosition(info.last_id, info.added))
        unsent = [((name, shard), at) for name, shard, at in self._saved.unsent]
        unsent = [(one, at) for one, at in unsent if one[0] in self._streams]
        pages = yield from self._ask(
            [(one, ("XRANGE", self._key(one), at, at)) for one, at in unsent]
        )
        self.lost += pages.count([])
        entries = zip(unsent, pages, strict=True)
        return self._events([(one, entry) for (one, _), page in entries for entry in page])

    def read(self) -> Operation[list[WebhookEvent]]:
        """The next entries, or none after about a second. Positions move only as it returns."""
        shards = yield from self._count_shards()
        for positions in self.positions.values():
            positions += [ShardPosition(seen=0)] * (len(shards) - len(positions))
        streams = [(name, shard) for name in self._streams for shard in shards]
        yield from self._wait(streams)
        count = max(BATCH // len(streams), 20)
        commands: list[tuple[ShardStream, Command]] = []
        for one in streams:  # the info is read last, so it shows any trim before the entries
            key = self._key(one)
            commands.append((one, ("XRANGE", key, f"({self._at(one).id}", "+", "COUNT", count)))
            commands.append((one, ("XINFO", "STREAM", key)))
        replies = yield from self._ask(commands)
        pages = replies[::2]
        # A full page may be followed by entries that are older than those of other pages.
        horizon = min((id_order(page[-1][0]) for page in pages if len(page) == count), default=None)
        entries = []
        for one, page, info in zip(streams, pages, replies[1::2], strict=True):
            taken = [entry for entry in page if not horizon or id_order(entry[0]) <= horizon]
            entries += [(one, entry) for entry in self._advance(one, taken, parse_info(info))]
        return self._events(sorted(entries, key=lambda pair: id_order(pair[1][0])))

    def _advance(self, stream: ShardStream, page: list[Any], info: StreamInfo) -> list[Any]:
        """Move a position past a page, and return the entries of it that count."""
        last_id = self._at(stream).id
        seen = self._at(stream).seen or 0
        if id_order(info.last_id) < id_order(last_id):  # a failover has undone entries
            last_id = info.last_id
        elif id_order(last_id) < id_order(info.first_id) or info.trimmed == info.added:
            page = [entry for entry in page if info.holds(entry[0])]
            if last_id != info.last_id:
                self.lost += max(0, info.trimmed - seen)
            seen = info.trimmed
            last_id = info.last_id if info.trimmed == info.added else last_id
        if page:
            last_id = page[-1][0].decode()
            seen += len(page)
        if last_id == info.last_id:
            seen = info.added  # exact again, whatever was undone
        self.positions[stream[0]][stream[1]] = ShardPosition(last_id, seen)
        return page

    def _events(self, entries: list[tuple[ShardStream, Any]]) -> list[WebhookEvent]:
        events = []
        for (name, shard), (entry_id, fields) in entries:
            key, data = self._key((name, shard)), fields[1]
            try:
                events.append(
                    WebhookEvent(name, shard, key, entry_id.decode(), data, read_fields(data))
                )
            except msgspec.DecodeError:  # no worker wrote it
                self.lost += 1
        return events

    def _count_shards(self) -> Operation[range]:
        """All that there have ever been: one that a reshard has retired can hold unsent events."""
        call = Call.of(self._core.route(0), ("HMGET", self._core.keys(0).meta, "shards", "widest"))
        yield from self._core.exchange([call])
        stored = [max(parse_counts(count)) for count in call.replies[0] if count]
        return range(max(*stored or [self._core.shards], *map(len, self.positions.values())))

    def _wait(self, streams: list[ShardStream]) -> Operation[None]:
        routes = {self._core.route(shard) for _, shard in streams}
        if len(routes) > 1:
            yield Pause(POLL_SECONDS)
            return
        after = [*map(self._key, streams), *(self._at(one).id for one in streams)]
        read: Command = ("XREAD", "COUNT", 1, "BLOCK", IDLE_MS, "STREAMS", *after)
        yield from self._core.exchange([Call.of(routes.pop(), read)])

    def _ask(self, commands: list[tuple[ShardStream, Command]]) -> Operation[list[Any]]:
        """Each command's reply, from its shard's server."""
        routes = [self._core.route(shard) for (_, shard), _ in commands]
        by_route = defaultdict(list)
        for route, (_, command) in zip(routes, commands, strict=True):
            by_route[route].append(command)
        calls = [Call.of(route, *own) for route, own in by_route.items()]
        yield from self._core.exchange(calls)
        replies = {call.route: iter(call.replies) for call in calls}
        return [next(replies[route]) for route in routes]

    def _key(self, stream: ShardStream) -> str:
        return self._core.keys(stream[1]).named(stream[0])

    def _at(self, stream: ShardStream) -> ShardPosition:
        return self.positions[stream[0]][stream[1]]
