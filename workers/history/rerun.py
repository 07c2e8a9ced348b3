"""Gives an entity's past results again, by running the engine from a snapshot.

The entity's own reports are usually enough. Under `learn`, and where the health of a source that it
shares with others may have had a part, all the reports of the epoch are run instead.
"""

import zlib
from bisect import bisect_right
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from fusion.engine.state import read_head
from fusion.limits import NEVER
from fusion.result import Result
from workers.history.answers import order_of, utc
from workers.history.past import Past
from workers.history.player import Configs, MuteRow, ReportRow, RowPlayer, SnapshotRow
from workers.history.tables import ALL_BATCHES, WITHOUT_DUPLICATES, Batches, rows_about
from workers.storage.journal import Shared
from workers.wire import decode_result

JournalRow = SnapshotRow | ReportRow | MuteRow
RowPosition = tuple[int, int]
"""A `batch` and a `row`."""
_END: RowPosition = ALL_BATCHES[1], 0
_EPOCH = "shard, config, epoch_us(switched), epoch_us(woken), follows_verdict, digest"
_TIMERS_SLACK_US = 2_000_000
_MAX_EPOCH_REPORTS = 300_000


class EpochRow(NamedTuple):
    """The start of an epoch on the entity's shard."""

    batch: int
    shard: int | None
    """None if the real start is no longer kept."""
    config: int | None
    switched_us: int | None = 0
    """None if that is after the time in question."""
    woken_us: int = 0
    follows_verdict: int = 0
    digest: str | None = None


class Rerun:
    """One entity's results, from some time before `since_us` to `until_us`.

    With `last`, it ends with the report at that position instead. It starts no later than
    `start_batch`.
    """

    def __init__(
        self,
        past: Past,
        configs: Configs,
        frame: str,
        entity: str,
        since_us: int,
        until_us: int,
        last: RowPosition = _END,
        start_batch: int = _END[0],
    ) -> None:
        self._past = past
        self.until_us = until_us
        self._of_frame = rows_about(frame)
        self._of_entity = rows_about(frame, entity)
        self._on_shard = epochs_of(frame, entity)
        self._last = last
        self.player = RowPlayer(configs, frame, entity)
        self.notes: list[str] = []
        """Why the results may not be those that were published."""
        self.mismatch: str | None = None
        """The one of those notes that says how they differ from the published changes."""
        self.published: list[Result] = []
        """The entity's changes in that time."""
        self.epoch: EpochRow
        """The one that it ends in."""

        latest = min(last[0], start_batch)
        before = f"{self._of_entity} AND epoch_us(time) <= {since_us} AND batch <= {latest}"
        found = past.newest("snapshots", "epoch_us(time), config", before, since_us)
        first_batch, first_us, config = found[0] if found else (0, 0, None)
        where = f"{self._of_entity} AND epoch_us(time) <= {until_us}"
        self._changes = sorted(self._fetch("changes", "result", where, (first_batch, last[0])))
        self._whole_epochs: set[int] = set()
        """The positions of the epochs in which the other entities' reports must be run too."""
        self._play(first_batch, config)
        if self._whole_epochs:
            self.player = RowPlayer(configs, frame, entity)
            self._play(first_batch, config)
        if last != _END:
            self.until_us = read_head(self.player.state).time_us
        self.player.wake(self.until_us)
        self.mismatch = self._verify(first_us)
        self.notes += [self.mismatch] if self.mismatch else []
        self.notes += self.player.notes + past.notes(first_us, self.until_us, first_batch)
        self.notes = list(dict.fromkeys(self.notes))

    def _play(self, first_batch: int, config: int | None) -> None:
        past = self._past
        found = past.newest("epochs", _EPOCH, f"{self._on_shard} AND batch < {first_batch}", NEVER)
        epochs = [EpochRow(*found[0]) if found else EpochRow(first_batch - 1, None, config)]
        own = self._own_rows(first_batch)
        batches = epochs[0].batch + 1, self._last[0]
        later = self._epochs(batches, self.until_us)
        if any(one.config != epochs[0].config for one in later):
            later = self._epochs(batches, NEVER)  # only the first of a config says when it came
        epochs += later
        mutes = self._mutes(batches)
        silences = self._silences(first_batch)
        own_batches = [one.batch for one in own]
        for epoch, following in pairwise([*epochs, EpochRow(self._last[0], None, None)]):
            start, end = (bisect_right(own_batches, one.batch) for one in (epoch, following))
            inside = own[start:end]
            if epoch is not epochs[0] and (epoch.switched_us or 0) > self.until_us and not inside:
                # Timers that were overdue at a reload ran under the new config, at their own times.
                if not any(change[0] > epoch.batch for change in self._changes):
                    return
                self.epoch, epoch = epoch, epoch._replace(switched_us=None)
            else:
                self.epoch = epoch
            muting = [one for one in mutes if epoch.batch < one.batch <= following.batch]
            self._play_epoch(epoch, inside, [one for one in muting if one.shard == epoch.shard])
            published = {one[2:] for one in silences if epoch.batch < one[0] <= following.batch}
            if inside and self._needs_others(inside[-1], following, published):
                self._whole_epochs.add(epoch.batch)

    def _epochs(self, batches: Batches, until_us: int) -> list[EpochRow]:
        rows = self._past.rows_between("epochs", batches, until_us)
        query = f"SELECT batch, {_EPOCH} FROM {rows} WHERE {self._on_shard} ORDER BY batch"
        return list(map(EpochRow._make, self._past.fetch(query)))

    def _needs_others(self, last: JournalRow, following: EpochRow, silences: set[Any]) -> bool:
        """Whether the epoch that was just run for the entity alone may have gone another way."""
        events = self.player.health
        found = {(one.source, round(1e6 * one.time)) for one in events if one.state == "silent"}
        return not self.player.engine.settings.learn and (
            found != silences
            or any(one.entity is None for one in events)
            or bool(following.follows_verdict and last.batch == following.batch)
        )

    def _silences(self, first_batch: int) -> list[Any]:
        """A source is not called silent on an entity if it has moved on to others."""
        where = f"{self._of_entity} AND state = 'silent' AND epoch_us(time) <= {self.until_us}"
        return self._fetch("health", "source, epoch_us(time)", where, (first_batch, self._last[0]))

    def _play_epoch(self, epoch: EpochRow, own: list[JournalRow], mutes: list[MuteRow]) -> None:
        player = self.player
        config = epoch.config
        if config is None:
            config = next((one.config for one in own if isinstance(one, SnapshotRow)), None)
        is_known = player.state or config is not None
        if not (own or mutes or (is_known and config != player.config)):
            return
        player.enter(config, self._shared(epoch), epoch.woken_us, epoch.switched_us)
        reports = [one for one in own if isinstance(one, ReportRow)]
        is_wanted = player.engine.settings.learn or epoch.batch in self._whole_epochs
        if reports and is_wanted and (whole := self._whole_epoch(epoch, reports[-1])):
            own = whole + [one for one in own if one.batch > reports[-1].batch]
        player.play(sorted([*own, *mutes], key=_position))

    def _own_rows(self, first_batch: int) -> list[JournalRow]:
        """Its snapshots and reports. They end before the first that is too late."""
        rows: list[JournalRow] = [*self._snapshots(self._of_entity, (first_batch, self._last[0]))]
        too_late = (one.batch for one in rows if one.time_us > self.until_us)
        last_batch = min(too_late, default=self._last[0])
        rows += self._reports(self._of_entity, (first_batch, last_batch))
        rows.sort(key=_position)
        for index, one in enumerate(rows):
            if one.time_us > self.until_us or _position(one) > self._last:
                return rows[:index]
        return rows

    def _whole_epoch(self, epoch: EpochRow, last: ReportRow) -> list[JournalRow]:
        """The rows of all the shard's entities up to a report, or none if they are too many."""
        batches = epoch.batch + 1, last.batch
        self._past.load_batches(last.shard, batches)
        where = f"{self._of_frame} AND shard = {last.shard}"
        rows = self._past.rows_between("reports", batches)
        [(count,)] = self._past.fetch(f"SELECT count(*) FROM {rows} WHERE {where}")
        if count > _MAX_EPOCH_REPORTS:
            self.notes.append(
                f"near {utc(last.time_us)} it may depend on the health of a source across other "
                f"entities, whose {count:,} reports are too many to run again"
            )
            return []
        reports = [
            one for one in self._reports(where, batches) if _position(one) <= _position(last)
        ]
        lacks_some = self.player.engine.settings.learn and len(reports) != last.row + 1
        if lacks_some or epoch.shard is None:
            self.notes.append(
                "it depends on other entities, some of whose reports are forgotten "
                f"or no longer kept, before {utc(last.time_us)}"
            )
        return [*self._snapshots(where, batches), *reports]

    def _snapshots(self, where: str, batches: Batches) -> list[SnapshotRow]:
        state = f"CASE WHEN epoch_us(time) <= {self.until_us} OR {where != self._of_entity}"
        columns = f"epoch_us(time), entity, config, epoch_us(clock), {state} THEN state END"
        return list(map(SnapshotRow._make, self._fetch("snapshots", columns, where, batches)))

    def _reports(self, where: str, batches: Batches) -> list[ReportRow]:
        columns = (
            f"epoch_us(arrived), entity, shard, cause, coalesce({WITHOUT_DUPLICATES}, ''), outcome"
        )
        return list(map(ReportRow._make, self._fetch("reports", columns, where, batches)))

    def _mutes(self, batches: Batches) -> list[MuteRow]:
        where = f"{self._of_frame} AND epoch_us(arrived) <= {self.until_us}"
        rows = self._fetch("mutes", "epoch_us(arrived), shard, mute", where, batches)
        return list(map(MuteRow._make, rows))

    def _fetch(self, table: str, columns: str, where: str, batches: Batches) -> list[Any]:
        rows = self._past.rows_between(table, batches, self.until_us)
        return self._past.fetch(f'SELECT batch, "row", {columns} FROM {rows} WHERE {where}')

    def _shared(self, epoch: EpochRow) -> Shared:
        rows = self._past.rows_between("epochs", (epoch.batch, epoch.batch))
        found = self._past.fetch(f"SELECT shared FROM {rows} WHERE {self._on_shard}")
        return msgspec.msgpack.decode(found[0][0], type=Shared) if found else Shared()

    def _verify(self, first_us: int) -> str | None:
        """Say how the results differ from the published changes, if they do."""
        published = {order_of(one): one for one in (decode_result(row[2]) for row in self._changes)}
        self.published = [one for order, one in published.items() if order[0] <= self.until_us]
        ran_us = self._past.woken_us - _TIMERS_SLACK_US
        for order in self.player.changes - published.keys():
            if first_us < order[0] < ran_us:
                return f"it gives a change at {utc(order[0])} that was not published"
        again = self.player.results
        for change in self.published:
            time_us = round(1e6 * change.time)
            is_in_snapshot = change.cause is None and time_us <= first_us
            is_later = self._last != _END and time_us == self.until_us
            if not (is_in_snapshot or is_later or again.get(order_of(change)) == change):
                return (
                    f"running the engine again does not give the change that was published at "
                    f"{utc(time_us)}"
                )
        return None


def epochs_of(frame: str, entity: str) -> str:
    """SQL for whether an epoch is of the shard that the entity was on then."""
    return f"{rows_about(frame)} AND {zlib.crc32(entity.encode())} % shards = shard"


def _position(row: JournalRow) -> RowPosition:
    return row.batch, row.row
