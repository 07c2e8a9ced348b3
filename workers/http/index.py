"""Lists of entities. Workers keep no index, so the server keeps one while it gets requests.

The index is a cache of stored state. A sweep reads all of that. Between sweeps, each request first
rereads the entities that the changes stream names, and then those that it is about to list.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from fusion.errors import FusionError
from workers.client import Client, GapError
from workers.errors import UnavailableError
from workers.http.entity_table import EntityTable, TablePage, natural_key, rank
from workers.http.lookups import IndexFields, Lookups, Summary
from workers.http.paging import Cursor, Filter
from workers.storage.connection import FAILURES
from workers.wire import Subject, read_subject

IDLE_SECONDS = 60.0
"""An index is dropped after this long without a request."""
FOLLOW_SECONDS = 0.1
"""What one request may spend on the changes stream. The rest is left to the next sweep."""
SWEEP_SHARE = 0.1
"""The share of the time that background sweeps may take, while requests keep coming."""
QUICK_SWEEP_SECONDS = 0.02
"""If a sweep takes less than this, each request makes its own."""


class Page(NamedTuple):
    """One page of a listing, and the counts that go with it."""

    entities: list[Summary]
    selection: TablePage
    counts: dict[str, int]
    behind_seconds: float


@dataclass
class _View:
    """A table from one sweep, and how far the changes stream has been applied to it."""

    table: EntityTable
    position: str
    sweep_seconds: float
    missed_since: float = math.inf
    """If it has skipped changes, the last time at which it had them all."""
    followed_at: float = 0.0

    @property
    def is_cheap(self) -> bool:
        return self.sweep_seconds < QUICK_SWEEP_SECONDS


class Index:
    """Lists one frame's entities. Any thread may call it, and setting `closing` ends its work."""

    def __init__(
        self, frame: str, client: Client, lookups: Callable[[], Lookups], closing: threading.Event
    ) -> None:
        self._frame = frame
        self._client = client
        self._closing = closing
        self._new_lookups = lookups
        self._lookups = lookups()
        self._lock = threading.Lock()
        self._view: _View | None = None
        self._sweeper: threading.Thread | None = None
        self._asked_at = self._swept_at = 0.0

    def page(self, wanted: Filter, by_rank: bool, after: Cursor | None, limit: int) -> Page:
        with self._lock:
            # Paging by name must miss no entity, so its first page may wait for a sweep. The live
            # page lists by rank, and would rather be a little behind than wait.
            view = self._current_view(must_be_complete=not by_rank and not after)
            chosen = view.table.select(wanted, by_rank, after, limit)
            names = (cursor.entity for cursor in chosen.cursors)
            fresh = self._lookups.summaries(self._frame, names, dated=True)
            found = [row for row in fresh.values() if row and _still_matches(row, wanted)]
            view.table.update(fresh)
            if len(found) < len(fresh):  # so that the counts agree
                again = view.table.select(wanted, by_rank, after, limit)
                chosen = chosen._replace(matches=again.matches, counts=again.counts)
            if by_rank:
                found.sort(key=lambda row: (rank(row), natural_key(row.entity.encode())))
            else:
                found.sort()
            behind_seconds = max(0.0, time.monotonic() - view.missed_since)
            return Page(found, chosen, view.table.counts(), behind_seconds)

    def conflicted(self, after: Cursor | None, limit: int) -> list[Cursor]:
        """The entities that are contested or in conflict, the most conflicted first."""
        with self._lock:
            table = self._current_view(must_be_complete=False).table
            cursors = table.select(Filter(), True, after, limit).cursors
        return [one for one in cursors if one.rank < rank(IndexFields("ok", None, 1.0))]

    def join(self) -> None:
        """Wait for the background sweep to end, once `closing` is set."""
        if sweeper := self._sweeper:
            sweeper.join()

    def _current_view(self, must_be_complete: bool) -> _View:
        view = self._view if self._view and not self._view.is_cheap else None
        if view:
            self._follow(view, self._lookups, FOLLOW_SECONDS)
        if not view or (must_be_complete and self._is_incomplete(view)):
            view = self._view = self._sweep(self._lookups)
        self._asked_at = time.monotonic()
        if self._sweeper is None:
            self._sweeper = threading.Thread(
                target=self._sweep_in_background, name="index", daemon=True
            )
            self._sweeper.start()
        return view

    def _is_incomplete(self, view: _View) -> bool:
        """Whether the view is known to lack entities.

        An entity that has only been `unknown` is in no change. Comparing counts finds that out, but
        only while no changes arrive.
        """
        if view.missed_since < math.inf:
            return True
        stored = sum(shard.entities.get(self._frame, 0) for shard in self._client.status())
        is_quiet = self._client.position("changes") == view.position
        return is_quiet and stored != sum(view.table.counts().values())

    def _sweep_in_background(self) -> None:
        """Pick up what the changes stream does not show, such as a conflict measure that moves."""
        while not self._closing.wait(min(1.0, IDLE_SECONDS)):
            with self._lock:
                now = time.monotonic()
                view = self._view
                if view is None or now > self._asked_at + IDLE_SECONDS:
                    self._view = self._sweeper = None
                    return
            is_due = now > self._swept_at + view.sweep_seconds / SWEEP_SHARE
            is_watched = self._asked_at > max(self._swept_at, now - 2)
            if is_due and is_watched and not view.is_cheap:
                with suppress(FusionError, *FAILURES):  # the next request reports the failure
                    view = self._sweep(self._new_lookups())
                    with self._lock:
                        self._view = view

    def _sweep(self, lookups: Lookups) -> _View:
        started = time.monotonic()
        position = self._client.position("changes")
        pages = lookups.scan(self._frame)
        table = EntityTable(takewhile(lambda _: not self._closing.is_set(), pages))
        if self._closing.is_set():
            raise UnavailableError("the server is stopping; ask again shortly")
        view = _View(table, position, time.monotonic() - started, followed_at=started)
        self._follow(view, lookups, view.sweep_seconds + FOLLOW_SECONDS)
        self._swept_at = time.monotonic()
        return view

    def _follow(self, view: _View, lookups: Lookups, seconds: float) -> None:
        """Bring a view to the end of the changes stream, skipping what there is no time for."""
        started = time.monotonic()
        end = self._client.position("changes")
        changed: set[str] = set()
        try:
            for changes in self._changes(view.position, end):
                if time.monotonic() > started + seconds:
                    raise TimeoutError
                changed.update(
                    str(change.entity) for change in changes if change.frame == self._frame
                )
        except (GapError, TimeoutError):
            view.missed_since = min(view.missed_since, view.followed_at)
        if changed:
            view.table.update(lookups.summaries(self._frame, changed))
        view.position = end
        view.followed_at = started

    def _changes(self, after: str, end: str) -> Iterator[list[Subject]]:
        """The changes up to `end` and perhaps a few more, without waiting for new ones."""
        if after == end:
            return
        for updates in self._client.batches("changes", after):
            yield [read_subject(update.data) for update in updates]
            if not updates or _reaches(updates[-1].position, end):
                return


def _reaches(position: str, end: str) -> bool:
    """Whether each shard's count of entries is at least the end's."""
    counts, ends = ([mark.rpartition(".")[2] for mark in at.split("_")] for at in (position, end))
    return len(counts) == len(ends) and all(
        int(count) >= int(last) for count, last in zip(counts, ends, strict=True)
    )


def _still_matches(row: Summary, wanted: Filter) -> bool:
    decided = all(row.decision == decision for decision in wanted.decisions)
    return decided and wanted.status in (None, row.status)
