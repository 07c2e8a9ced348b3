"""The lookups: reads stored state, and runs the engine on it. Never writes."""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any

from fusion.engine.state import layout_tag, read_head
from fusion.engine.troubles import ACROSS, explanation_with, in_order, shown_in, sources_with
from fusion.report import check_name
from fusion.result import Explanation, HealthEvent, Result, SourceHealth
from fusion.settings import FrameSettings
from workers.config import Config, parse_stored_frames
from workers.history.answers import HistoryPage, PastExplanation
from workers.history.archive import Archive
from workers.history.moments import Moment
from workers.keys import Keys, shard_of
from workers.storage.connection import AnyRedis
from workers.storage.in_force import FRAME_FIELDS
from workers.storage.link import Script
from workers.storage.replies import time_us
from workers.storage.sharding import settled_count
from workers.wire import frame_of

if TYPE_CHECKING:
    from fusion.engine.core import Engine

_LOOK_UP = Script("look_up")


class Reader:
    """Looks up entities and sources, for one thread at a time.

    It follows the config in force, and its own `config` only until a worker has run.
    """

    def __init__(self, redis: AnyRedis, namespace: str, config: Config | None = None) -> None:
        self._redis: Any = redis
        self._namespace = namespace
        self._config_id: bytes | None = None
        self._stored_json = b""
        self._frames = config.frames if config else {}
        self._stored_shards: bytes | None = None
        self._engines: dict[str, Engine] = {}
        self._archive = Archive(redis, namespace, config.history.path if config else None)
        self._look_up = self._redis.register_script(_LOOK_UP.source)

    def frames(self) -> dict[str, FrameSettings]:
        """Refresh the frames and the shard count. With no config, empty until a worker has run."""
        meta = Keys(self._namespace, 0).meta
        self._stored_shards, config_id = self._redis.hmget(meta, "shards", "config_id")
        if not config_id or config_id != self._config_id:
            config_id, in_force, followed = self._redis.hmget(meta, "config_id", *FRAME_FIELDS)
            stored = in_force or followed
            if stored and stored != self._stored_json:
                self._frames = parse_stored_frames(stored)
                self._stored_json = stored
                self._engines = {}
            self._config_id = config_id
        return self._frames

    def get(self, entity: str, frame: str | None = None) -> Result | None:
        """An entity's result as of now; None if nothing is stored for it."""
        found = self._find(entity, frame)
        return found[0].result(entity, *found[1:]) if found else None

    def explain(self, entity: str, frame: str | None = None) -> Explanation | None:
        from fusion.engine.explanation import explain

        found = self._find(entity, frame)
        if not found:
            return None
        name = found[0].name
        rows = [
            self._redis.hget(Keys(self._namespace, shard).troubles(name), row)
            for shard, row in ((0, ACROSS), (shard_of(entity, self._shards), entity))
        ]
        return explanation_with(explain(found[0], entity, *found[1:]), shown_in(rows))

    def explain_at(self, entity: str, frame: str | None, at: Moment) -> PastExplanation | None:
        if not (frames := self.frames()):
            return None
        return self._archive.explain(
            frames, frame_of(frame, frames), check_name("entity", entity), at
        )

    def history(
        self,
        entity: str,
        frame: str | None,
        period: tuple[Moment | None, Moment | None],
        limit: int,
        after: str | None,
    ) -> HistoryPage:
        if not (frames := self.frames()):
            return HistoryPage(results=[], next=None, exact=True, notes=[])
        about = frame_of(frame, frames), check_name("entity", entity)
        return self._archive.history(frames, *about, period, limit, after)

    def entities(self) -> Iterator[tuple[str, str]]:
        """Each stored entity after its frame, in no order, and possibly twice."""
        for frame, keys in product(self.frames(), self.all_keys()):
            for entity, _ in self._redis.hscan_iter(keys.states(frame), count=200):
                yield frame, entity.decode()

    def health(self, frame: str | None = None) -> list[HealthEvent]:
        """What is wrong now, in one frame or in all."""
        return in_order(event for name in self._chosen(frame) for event in self._wrong(name))

    def _chosen(self, frame: str | None) -> list[str]:
        frames = self.frames()
        return [frame_of(frame, frames)] if frame and frames else list(frames)

    def _wrong(self, frame: str) -> Iterator[HealthEvent]:
        for keys in self.all_keys():
            rows = dict(self._redis.hscan_iter(keys.troubles(frame), count=1000))
            if keys.shard:  # shard 0 speaks for all
                rows.pop(ACROSS.encode(), None)
            yield from shown_in(rows.values())

    def sources(self, frame: str | None = None) -> list[SourceHealth]:
        """The sources of one frame, or of all."""
        from fusion.engine.source_stats import health, read_account

        found = []
        for name in self._chosen(frame):
            saved = (
                data for keys in self.all_keys() for data in self._redis.hvals(keys.sources(name))
            )
            sources = health(name, self._frames[name], map(read_account, saved))
            found += sources_with(sources, self._wrong(name))
        return found

    def _find(self, entity: str, frame: str | None) -> "tuple[Engine, bytes, int] | None":
        """An entity's engine, its state in that engine's layout, and Redis's time."""
        if not (frames := self.frames()):
            return None
        frame = frame_of(frame, frames)
        keys = Keys(self._namespace, shard_of(check_name("entity", entity), self._shards))
        *now, state = self._look_up([keys.states(frame)], [entity])
        if not state:
            return None
        from fusion.engine.core import Engine
        from workers.shard.migration import Adapters

        if frame not in self._engines:
            self._engines[frame] = Engine(frame, frames[frame])
        if read_head(state).layout != layout_tag(frames[frame]):
            if self.frames() is not frames:  # a reload came between the two reads
                return self._find(entity, frame)
            state = Adapters(frame, frames[frame], self._meta(keys)).adapt(entity, state)
        return self._engines[frame], state, time_us(now)

    @property
    def _shards(self) -> int:
        return settled_count(self._stored_shards, 1)

    def all_keys(self) -> list[Keys]:
        return [Keys(self._namespace, shard) for shard in range(self._shards)]

    def _meta(self, keys: Keys) -> dict[str, bytes]:
        return {name.decode(): value for name, value in self._redis.hgetall(keys.meta).items()}
