"""Lists of entities. Workers keep no index, so the server keeps one while somebody looks.

Stored state is the only truth. A sweep reads all of it. Between sweeps, each request first reads
again the entities that the changes stream names, and then those that it is about to list.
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
from workers.http.lookups import About, Lookups, Summary, read_about
from workers.http.table import Filter, Place, Table, rank
from workers.storage.connection import FAILURES

IDLE_SECONDS = 60.0
"""An index that nobody has asked for this long is dropped."""
FOLLOW_SECONDS = 0.1
"""What one request may spend on the changes stream. The rest is left to the next sweep."""
SWEEP_SHARE = 0.1
"""Of the time, while somebody looks."""
QUICK_SWEEP_SECONDS = 0.02
"""A sweep as short as this is made afresh for each request."""


class Page(NamedTuple):
    entities: list[Summary]
    next: Place | None
    matches: int
    counts: dict[str, int]
    behind_seconds: float


@dataclass
class _View:
    table: Table
    position: str
    sweep_seconds: float
    missed_since: float = math.inf
    """When it last held every change, if it has skipped some."""
    followed_at: float = 0.0

    @property
    def is_cheap(self) -> bool:
        return self.sweep_seconds < QUICK_SWEEP_SECONDS


class Index:
    """One frame's entities. Any thread may ask; `closing` ends its work."""

    def __init__(
        self, frame: str, client: Client, lookups: Callable[[], Lookups], closing: threading.Event
    ) -> None:
        self._frame, self._client, self._closing = frame, client, closing
        self._new_lookups, self._lookups = lookups, lookups()
        self._lock = threading.Lock()
        self._view: _View | None = None
        self._sweeper: threading.Thread | None = None
        self._asked_at = self._swept_at = 0.0

    def page(self, wanted: Filter, by_rank: bool, after: Place | None, limit: int) -> Page:
        with self._lock:
            # A walk by name must miss nothing, where a live view must not wait.
            view = self._current_view(must_be_whole=not by_rank and not after)
            places, matches = view.table.select(wanted, by_rank, after, limit + 1)
            fresh = self._lookups.summaries(self._frame, (at.entity for at in places[:limit]))
            view.table.update(fresh)
            found = [row for row in fresh.values() if row and _still_matches(row, wanted)]
            return Page(
                entities=sorted(found, key=lambda row: (rank(row) if by_rank else 0, row.entity)),
                next=places[limit - 1] if len(places) > limit else None,
                matches=matches - len(fresh) + len(found),
                counts=view.table.counts(),
                behind_seconds=max(0.0, time.monotonic() - view.missed_since),
            )

    def _current_view(self, must_be_whole: bool) -> _View:
        view = self._view if self._view and not self._view.is_cheap else None
        if view:
            self._follow(view, self._lookups, FOLLOW_SECONDS)
        if not view or (must_be_whole and self._lacks_some(view)):
            view = self._view = self._sweep(self._lookups)
        self._asked_at = time.monotonic()
        if self._sweeper is None:
            self._sweeper = threading.Thread(target=self._tend, name="index", daemon=True)
            self._sweeper.start()
        return view

    def _lacks_some(self, view: _View) -> bool:
        """While nothing changes, a count also shows the entities that came with no change."""
        if view.missed_since < math.inf:
            return True
        stored = sum(shard.entities.get(self._frame, 0) for shard in self._client.status())
        is_still = self._client.position("changes") == view.position
        return is_still and stored != sum(view.table.counts().values())

    def _tend(self) -> None:
        """Sweep again for what no change tells of: a measure that moves, an entity forgotten."""
        while not self._closing.wait(min(1.0, IDLE_SECONDS)):
            with self._lock:
                now, view = time.monotonic(), self._view
                if view is None or now > self._asked_at + IDLE_SECONDS:
                    self._view = self._sweeper = None
                    return
            is_due = now > self._swept_at + view.sweep_seconds / SWEEP_SHARE
            is_watched = self._asked_at > max(self._swept_at, now - 2)
            if is_due and is_watched and not view.is_cheap:
                with suppress(FusionError, *FAILURES):  # each request reports it
                    view = self._sweep(self._new_lookups())
                    with self._lock:
                        self._view = view

    def _sweep(self, lookups: Lookups) -> _View:
        started, position = time.monotonic(), self._client.position("changes")
        pages = lookups.standings(self._frame)
        table = Table(takewhile(lambda _: not self._closing.is_set(), pages))
        if self._closing.is_set():
            raise UnavailableError("the server is stopping; ask again shortly")
        view = _View(table, position, time.monotonic() - started, followed_at=started)
        self._follow(view, lookups, view.sweep_seconds + FOLLOW_SECONDS)
        self._swept_at = time.monotonic()
        return view

    def _follow(self, view: _View, lookups: Lookups, seconds: float) -> None:
        """Bring a view to the end of the changes stream, skipping what there is no time for."""
        started, end = time.monotonic(), self._client.position("changes")
        changed: set[str] = set()
        try:
            for changes in self._changes(view.position, end):
                if time.monotonic() > started + seconds:
                    raise TimeoutError
                changed.update(change.entity for change in changes if change.frame == self._frame)
        except (GapError, TimeoutError):
            view.missed_since = min(view.missed_since, view.followed_at)
        if changed:
            view.table.update(lookups.summaries(self._frame, changed))
        view.position, view.followed_at = end, started

    def _changes(self, after: str, end: str) -> Iterator[list[About]]:
        """At least all up to `end`, without waiting for more."""
        for updates in self._client.batches("changes", after) if after != end else ():
            yield [read_about(update.data) for update in updates]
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
