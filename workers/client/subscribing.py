"""Follows the results, changes or health events from a position, and reports any gap."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from fusion.errors import FusionError, InputError, show
from fusion.result import HealthEvent, Result
from workers.client.core import ClientCore
from workers.client.operations import Operation
from workers.client.streams import ShardPosition, StreamPage, StreamReader
from workers.wire import decode_event, decode_result

Stream = Literal["results", "changes", "health"]

_SHARD_POSITION = r"(?:start|[0-9]{1,19}-[0-9]{1,19}\.[0-9]{1,19})"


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


class Subscriber(StreamReader[Update]):
    """Reads one stream, and gives its position as text. After a `GapError` it can go on."""

    def __init__(self, core: ClientCore, stream: Stream, after: str | None) -> None:
        if stream not in get_args(Stream):
            raise InputError(
                f'stream: {show(stream)} is not a stream; use "results", "changes" or "health"'
            )
        super().__init__(core, [stream])
        self._name = stream
        self._positions = _parse_position(stream, after) if after else []
        self._texts: list[str] = []
        """Each position as text, so that an update formats only its own."""

    @property
    def position(self) -> str:
        return f"{self._name}:{'_'.join(map(str, self._positions))}"

    def start(self) -> Operation[str]:
        """Start at the end of each stream, unless a position was given. Returns the position."""
        if not self._positions:
            yield from self._core.refresh()
            infos = yield from self._read_infos(range(self._core.widest))
            self._positions = [info.end for info in infos]
        return self.position

    def _fill(self) -> Operation[None]:
        yield from super()._fill()
        self._texts = list(map(str, self._positions))

    def _item(self, index: int, data: bytes) -> Update:
        self._texts[index] = str(self._positions[index])
        return Update(data, f"{self._name}:{'_'.join(self._texts)}")

    def _check(self, pages: list[StreamPage]) -> None:
        causes = []
        for shard, page in enumerate(pages):
            if gap := page.info.gap_after(self._positions[shard]):
                self._positions[shard] = ShardPosition()
                causes.append(f"in shard {shard}, {gap}")
        if causes:
            raise self._gap_error("; ".join(causes))

    def _gap_error(self, cause: str) -> GapError:
        return GapError(f"there is a gap in the {self._name} stream: {cause}", self.position)


def _parse_position(stream: Stream, position: str) -> list[ShardPosition]:
    if position == "start":
        return [ShardPosition()]
    if not re.fullmatch(f"{stream}:{_SHARD_POSITION}(?:_{_SHARD_POSITION}){{0,1023}}", position):
        raise InputError(
            f"after: {show(position)} is not a position in the {stream} stream; "
            'give that of an earlier update, or "start"'
        )
    parts = (text.partition(".") for text in position.partition(":")[2].split("_"))
    return [ShardPosition(last, int(seen)) if seen else ShardPosition() for last, _, seen in parts]
