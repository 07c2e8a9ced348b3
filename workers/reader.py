"""Answers about stored entities, from Redis and the engine. It writes nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from fusion.report import check_name
from fusion.result import Explanation, Result, SourceHealth
from fusion.settings import STATUSES, FrameSettings
from fusion.state import MEASURE_STEPS, layout_tag, read_head
from workers.config import Config, parse_config
from workers.connection import AnyRedis
from workers.keys import Keys, shard_of
from workers.layouts import stored_layouts
from workers.link import Script
from workers.sharding import settled_count
from workers.wire import frame_of

if TYPE_CHECKING:
    from fusion.engine import Engine

_LOOK_UP = Script("look_up")


class Summary(NamedTuple):
    """An entity as of its last evaluation."""

    entity: str
    time: float
    status: str
    decision: str | None
    measure: float
    """The frame's conflict measure, to within 0.002."""


class Reader:
    """With no config, it follows the one that the workers have stored. One thread at a time."""

    def __init__(self, redis: AnyRedis, namespace: str, config: Config | None = None) -> None:
        self._redis: Any = redis
        self._namespace, self._given = namespace, config
        self._stored_json = b""
        self._frames = config.frames if config else {}
        self._stored_shards: bytes | None = None
        self._engines: dict[str, Engine] = {}
        self._look_up = self._redis.register_script(_LOOK_UP.source)

    def frames(self) -> dict[str, FrameSettings]:
        """The frames now in force: none until a worker has run, if there is no config."""
        meta = Keys(self._namespace, 0).meta
        self._stored_shards, stored = self._redis.hmget(meta, "shards", "frames")
        if stored and stored != self._stored_json and not self._given:
            self._frames = parse_config(msgspec.json.decode(stored), "the stored config").frames
            self._stored_json, self._engines = stored, {}
        return self._frames

    def get(self, entity: str, frame: str | None = None) -> Result | None:
        """An entity's result as of now; None if nothing is stored for it."""
        found = self._find(entity, frame)
        return found[0].result(entity, *found[1:]) if found else None

    def explain(self, entity: str, frame: str | None = None) -> Explanation | None:
        from fusion.explanation import explain

        found = self._find(entity, frame)
        return explain(found[0], entity, *found[1:]) if found else None

    def sources(self, frame: str | None = None) -> list[SourceHealth]:
        """The sources of one frame, or of all."""
        from fusion.ledger import health, read_account

        frames, found = self.frames(), []
        for name in [frame_of(frame, frames)] if frame and frames else frames:
            saved = (
                data for keys in self._all_keys() for data in self._redis.hvals(keys.sources(name))
            )
            found += health(name, frames[name], map(read_account, saved))
        return found

    def scan(self, frame: str) -> Iterator[list[Summary]]:
        """Each of a frame's entities at least once, a page at a time. It needs no compiler."""
        self.frames()
        for keys in self._all_keys():
            layouts, cursor = stored_layouts(self._meta(keys), frame), None
            while cursor != 0:
                cursor, page = self._redis.hscan(keys.states(frame), cursor or 0, count=2000)
                yield [_summarise(entity, state, layouts) for entity, state in page.items()]

    def _find(self, entity: str, frame: str | None) -> "tuple[Engine, bytes, int] | None":
        """An entity's engine, its state in that engine's layout, and Redis's time."""
        if not (frames := self.frames()):
            return None
        frame = frame_of(frame, frames)
        keys = Keys(self._namespace, shard_of(check_name("entity", entity), self._shards))
        seconds, microseconds, state = self._look_up([keys.states(frame)], [entity])
        if not state:
            return None
        from fusion.engine import Engine
        from workers.migration import Adapters

        if frame not in self._engines:
            self._engines[frame] = Engine(frame, frames[frame])
        if read_head(state).layout != layout_tag(frames[frame]):
            state = Adapters(frame, frames[frame], self._meta(keys)).adapt(entity, state)
        return self._engines[frame], state, int(seconds) * 1_000_000 + int(microseconds)

    @property
    def _shards(self) -> int:
        return settled_count(self._stored_shards, 1)

    def _all_keys(self) -> list[Keys]:
        return [Keys(self._namespace, shard) for shard in range(self._shards)]

    def _meta(self, keys: Keys) -> dict[str, bytes]:
        return {name.decode(): value for name, value in self._redis.hgetall(keys.meta).items()}


def _summarise(entity: bytes, state: bytes, layouts: dict[int, list[str]]) -> Summary:
    head = read_head(state)
    hypotheses = layouts.get(head.layout, [])
    decision = hypotheses[head.decision] if 0 <= head.decision < len(hypotheses) else None
    status, measure = STATUSES[head.status % len(STATUSES)], head.measure / MEASURE_STEPS
    return Summary(entity.decode(errors="replace"), head.time_us / 1e6, status, decision, measure)
