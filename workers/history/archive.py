"""Answers questions about one entity's past. The database and the engine are loaded when needed."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from fusion.errors import InputError, show
from fusion.limits import NEVER
from fusion.result import Result
from fusion.settings import FrameSettings
from workers.config import HistorySettings
from workers.errors import ConfigError
from workers.history import published
from workers.history.answers import HistoryPage, Order, PastExplanation, Timeline, order_of
from workers.history.moments import Moment, parse_moment, parse_period
from workers.keys import Keys, shard_of
from workers.storage.connection import AnyRedis
from workers.storage.in_force import read_stored
from workers.storage.replies import id_order, time_us
from workers.storage.sharding import read_count

if TYPE_CHECKING:
    from workers.history.past import Past
    from workers.history.player import Configs

MAX_LIMIT = 1000
_MAX_LEAD_US = 5_000_000
_OFF = 'history.keep: it is "off", so the past is not kept; reload with one such as keep = "30d"'
Frames = Mapping[str, FrameSettings]


class Archive:
    """One namespace's history, for one thread at a time. `path` is the config's `history.path`."""

    def __init__(self, redis: AnyRedis, namespace: str, path: str | None) -> None:
        self._redis: Any = redis
        self._namespace = namespace
        self._path = path
        self._configs: Configs | None = None

    def open(self, entity: str | None = None) -> AbstractContextManager["Past"]:
        from workers.history.past import open_past

        return open_past(self._redis, self._namespace, self._path, entity)

    def configs(self, past: "Past", frames: Frames) -> "Configs":
        from workers.history.player import Configs

        self._configs = self._configs or Configs()
        self._configs.use(past, frames)
        return self._configs

    def now_us(self) -> int:
        return time_us(self._redis.time())

    def keep(self) -> float | str:
        """The `history.keep` of the config in force."""
        return HistorySettings.model_validate(self.tables_in_force({}).get("history", {})).keep

    def tables_in_force(self, file: dict[str, Any]) -> dict[str, Any]:
        """A config file's tables, with the settings that are in force in place of its own."""
        stored = json.loads(read_stored(self._redis, self._namespace).config or b"{}")
        tables = dict(file)
        for name, table in stored.items():
            own = {} if name == "frames" else file.get(name, {})
            tables[name] = own | table if isinstance(table, dict) else table
        return {name: _without_nulls(table) for name, table in tables.items() if table}

    def explain(
        self, frames: Frames, frame: str, entity: str, at: Moment
    ) -> PastExplanation | None:
        """`at` is a time, or the `cause` of a result."""
        from workers.history.past_results import explain_at

        now_us = self.now_us()
        is_cause = isinstance(at, str) and re.fullmatch(r"\d{10,20}-\d{1,20}", at)
        when = str(at) if is_cause else parse_moment("at", at, now_us)
        if isinstance(when, int) and when > now_us + _MAX_LEAD_US:
            raise InputError(f"at: {show(at)} is in the future; give an earlier time", "bad_time")
        if self.keep() == "off":
            raise ConfigError(_OFF)
        with self.open(entity) as past:
            return explain_at(past, self.configs(past, frames), frame, entity, when)

    def history(
        self,
        frames: Frames,
        frame: str,
        entity: str,
        period: tuple[Moment | None, Moment | None],
        limit: int,
        after: str | None,
    ) -> HistoryPage:
        """The output streams answer for the newest results. Earlier ones are worked out again."""
        if not (isinstance(limit, int) and 1 <= limit <= MAX_LIMIT):
            raise InputError(f"limit: {show(limit)} is not allowed; give 1 to {MAX_LIMIT:,}")
        now_us = self.now_us()
        since_us, until_us = parse_period(*period, now_us)
        before = min(_read_cursor(after), (NEVER if until_us is None else until_us + 1,))
        keep = self.keep()
        is_newest = before[0] > now_us
        keys = self._keys_of(entity)
        was_resharded = self._redis.hget(Keys(self._namespace, 0).meta, "widest")
        has_results = frames[frame].results != "off"
        trusted_us = self._trusted_us(keep, now_us)

        def search(key: str, count: int) -> published.Found:
            start_us = max(since_us, trusted_us)
            return published.search(self._redis, key, frame, entity, start_us, count)

        wanted = limit + 1 if is_newest else published.SEARCHED_ENTRIES
        if is_newest and not was_resharded:
            recent, is_all = search(keys.results if has_results else keys.changes, wanted)
            if is_all and (len(recent) == wanted or trusted_us <= since_us):
                return _page(recent, since_us, before, limit, None, [])
        results: list[Result] = []
        first_us, notes = since_us, [_OFF]
        if keep != "off":
            from workers.history.past_results import results_before

            with self.open(entity) as past:
                question = frame, entity, since_us, min(before[0], now_us), limit, has_results
                results, first_us, notes = results_before(
                    past, self.configs(past, frames), *question
                )
        if notes:
            results += search(keys.results, wanted).results + search(keys.changes, wanted).results
        rest = (first_us,) if first_us > since_us else None
        return _page(results, first_us, before, limit, rest, notes)

    def timeline(
        self, frame: str, entity: str, period: tuple[Moment | None, Moment | None]
    ) -> Timeline:
        """Where history lacks something, the changes stream adds what it still holds."""
        from workers.history.timeline import NEWEST_CHANGES, changes_in, truths_in

        now_us = self.now_us()
        since_us, until_us = parse_period(*period, now_us)
        until_us = now_us if until_us is None else until_us
        timeline = Timeline(changes=[], count=0, truths=[], notes=[_OFF])
        if (keep := self.keep()) != "off":
            with self.open(entity) as past:
                question = past, frame, entity, since_us, until_us
                changes, count = changes_in(*question)
                truths, notes = truths_in(*question), past.notes(since_us, until_us)
            timeline = Timeline(changes=changes, count=count, truths=truths, notes=notes)
        if not timeline.notes:
            return timeline
        key, trusted_us = self._keys_of(entity).changes, self._trusted_us(keep, now_us)
        held = published.search(self._redis, key, frame, entity, trusted_us, NEWEST_CHANGES).results
        by_order = {order_of(one): one for one in timeline.changes + held}
        orders = sorted(one for one in by_order if one[0] <= until_us)
        first = bisect_left(orders, (since_us,))
        changes = [by_order[one] for one in orders[max(0, first - 1) :]]
        return replace(timeline, changes=changes, count=max(timeline.count, len(orders) - first))

    def _keys_of(self, entity: str) -> Keys:
        return Keys(self._namespace, shard_of(entity, read_count(self._redis, self._namespace, 1)))

    def _trusted_us(self, keep: float | str, now_us: int) -> int:
        """From when on the output streams may be used. Before a `forget`, they hold its entity."""
        if keep == "off":
            return 0
        newest = self._redis.xrevrange(Keys(self._namespace, 0).forgotten, count=1)
        forgot_us = 1000 * (id_order(newest[0][0])[0] + 1) if newest else 0
        return max(forgot_us, now_us - int(1e6 * float(keep)))


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}


def _page(
    results: Iterable[Result],
    since_us: int,
    before: Order,
    limit: int,
    rest: Order | None,
    notes: list[str],
) -> HistoryPage:
    """`rest` is the cursor for what is earlier than all these results, if there may be any."""
    by_order = {order_of(result): result for result in results}
    orders = sorted((one for one in by_order if (since_us,) <= one < before), reverse=True)
    cursor = orders[limit - 1] if len(orders) > limit else rest
    return HistoryPage(
        results=[by_order[one] for one in orders[:limit]],
        next="-".join(map(str, cursor)) if cursor else None,
        exact=not notes,
        notes=notes,
    )


def _read_cursor(after: str | None) -> Order:
    if not after:
        return (NEVER,)
    if not re.fullmatch(r"\d{1,18}(-\d{1,20}-\d{1,20})?", after):
        detail = f"after: {show(after)} is not a cursor; give the `next` of a page"
        raise InputError(detail, "bad_query")
    return tuple(map(int, after.split("-")))
