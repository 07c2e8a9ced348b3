"""Reads a webhook's streams. A gap is counted, and does not stop it."""

from collections.abc import Sequence

import msgspec

from workers.client.core import ClientCore
from workers.client.operations import Operation
from workers.client.streams import ShardPosition, StreamPage, StreamReader
from workers.notify.messages import WebhookEvent, read_fields
from workers.storage.replies import id_order


class Progress(msgspec.Struct):
    """What is saved of a webhook: how far it has read, and what of that is still to be sent."""

    positions: dict[str, list[ShardPosition]] = {}
    """By stream and shard."""
    unsent: list[tuple[str, int, str]] = []
    """The stream, the shard and the entry id of each, in order."""


class WebhookReader(StreamReader[WebhookEvent | None]):
    """Gives each entry once. `lost` counts those that were trimmed unsent, or are no event."""

    poll_seconds = 0.1

    def __init__(self, core: ClientCore, streams: Sequence[str]) -> None:
        super().__init__(core, streams)
        self.lost = 0

    @property
    def positions(self) -> dict[str, list[ShardPosition]]:
        step = len(self._streams)
        return {name: self._positions[first::step] for first, name in enumerate(self._streams)}

    def start(self, saved: Progress) -> Operation[list[WebhookEvent | None]]:
        """What was read earlier and not sent. A stream that is new to us starts at its end."""
        yield from self._core.refresh()
        shards = max([self._core.widest, *map(len, saved.positions.values())])
        infos = yield from self._read_infos(range(shards * len(self._streams)))
        by_stream = {name: dict(enumerate(own)) for name, own in saved.positions.items()}
        for index, info in enumerate(infos):
            own = by_stream.get(self._stream(index), {})
            default = ShardPosition(seen=0) if own else info.end
            self._positions.append(own.get(self._shard(index), default))
        unsent = [
            (shard * len(self._streams) + self._streams.index(name), entry_id)
            for name, shard, entry_id in saved.unsent
            if name in self._streams
        ]
        pages = yield from self._core.ask_each(
            [(self._shard(index), ("XRANGE", self._key(index), at, at)) for index, at in unsent]
        )
        self.lost += pages.count([])
        return [
            self._event(index, entry_id, fields[1])
            for (index, entry_id), page in zip(unsent, pages, strict=True)
            for _, fields in page
        ]

    def _check(self, pages: list[StreamPage]) -> None:
        """After a failover it goes on by id: to start at the oldest entry would repeat them all."""
        for index, (entries, _, info) in enumerate(pages):
            at = self._positions[index]
            if id_order(info.last_id) <= id_order(at.id):
                at = info.end
            elif not info.holds(at.id):
                self.lost += max(0, info.trimmed - (at.seen or 0))
                at = ShardPosition()
            elif entries and entries[-1][0].decode() == info.last_id:
                at = at._replace(seen=info.added - len(entries))  # exact, whatever was undone
            self._positions[index] = at

    def _item(self, index: int, data: bytes) -> WebhookEvent | None:
        return self._event(index, self._positions[index].id, data)

    def _event(self, index: int, entry_id: str, data: bytes) -> WebhookEvent | None:
        try:
            fields = read_fields(data)
        except msgspec.DecodeError:  # no worker wrote it
            self.lost += 1
            return None
        origin = self._stream(index), self._shard(index), self._key(index)
        return WebhookEvent(*origin, entry_id, data, fields)
