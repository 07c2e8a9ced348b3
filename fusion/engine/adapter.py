"""Moving a stored state to the layout of another config."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.engine.inspection import StateEditor
from fusion.engine.state import layout_tag
from fusion.errors import InputError, show
from fusion.frame import Frame, indexes
from fusion.kernels.step.entity import LEARNED, StoredReport
from fusion.limits import MAX_STORED_SETS, NONE, UNKNOWN
from fusion.memo import Memo
from fusion.settings import FrameSettings


class Adapter:
    """Rewrites states that were stored under other hypotheses, sources, `keep` or `learn`."""

    def __init__(self, settings: FrameSettings, old_hypotheses: Sequence[str]) -> None:
        self._settings = settings
        self._layout = layout_tag(settings)
        self._old, self._new = Frame(old_hypotheses), settings.frame
        self._moves = self._new.indexes_of(old_hypotheses)
        """The new index of each old hypothesis that is still there."""
        self._move_set = Memo(self._move).__getitem__
        self._policy_of = Memo(settings.policy_of).__getitem__

    @cached_property
    def _editor(self) -> StateEditor:
        return StateEditor()

    @property
    def can_refuse(self) -> bool:
        """Whether a hypothesis is gone, which stored evidence may name."""
        return len(self._moves) < len(self._old)

    def adapt(self, state: bytes) -> bytes:
        """The same evidence in the new layout. A damaged state is left as it is."""
        table = self._editor.open(state, self._old)
        if table is None:
            return state
        table["policy"] = list(map(self._policy_of, self._editor.sources(table)))
        watches = self._editor.entity.watches[: self._editor.entity.watch_count]
        watches["policy"] = list(map(self._policy_of, self._editor.sources(watches)))
        free_rows = MAX_STORED_SETS - table["count"].sum()
        if not self._settings.learn or len(table) * len(self._new) > free_rows:
            table["flags"] &= ~LEARNED
        if self._old != self._new:
            self._move_hypotheses(table)
        kept = table[self._within_keep(table)]
        table[: len(kept)] = kept
        self._editor.entity.count = len(kept)
        return self._editor.close(self._layout, self._new)

    def _move_hypotheses(self, table: NDArray[Any]) -> None:
        entity = self._editor.entity
        sets = entity.sets[: entity.sets_used]
        sets[:] = list(map(self._move_set, sets.tolist()))
        if entity.decision != NONE and entity.decision not in self._moves:
            # No evaluation is both unknown and decided, so the next is published as a change.
            entity.status = UNKNOWN
            entity.decision = 0
        else:
            entity.decision = self._moves.get(entity.decision, NONE)
        for index in np.flatnonzero(table["flags"] & LEARNED).tolist():
            self._move_likelihoods(StoredReport(table[index : index + 1]))
        has_only_lost_some = len(self._moves) == len(self._new) < len(self._old)
        if has_only_lost_some:
            for index in range(len(table)):
                self._merge_wholes(StoredReport(table[index : index + 1]))

    def _move(self, bits: int) -> int:
        """The whole frame means "I do not know", so it stays the whole frame."""
        if bits == self._old.whole:
            return self._new.whole
        for index in indexes(bits):
            if index not in self._moves:
                raise InputError(f"stored evidence names {show(self._old.hypotheses[index])}")
        return sum(1 << self._moves[index] for index in indexes(bits))

    def _move_likelihoods(self, stored: StoredReport) -> None:
        """Copy a report to the end of the pool, where its likelihoods have room to grow."""
        entity = self._editor.entity
        first, count = stored.first, stored.count
        old = entity.masses[first + count :][: len(self._old)]
        new = np.full(len(self._new), old.min())
        new[list(self._moves.values())] = old[list(self._moves)]
        stored.first = at = entity.sets_used
        for column in self._columns(0):
            column[at : at + count] = column[first : first + count]
        entity.masses[at + count :][: len(new)] = new
        entity.sets_used += count + len(new)

    def _merge_wholes(self, stored: StoredReport) -> None:
        """A set of all the hypotheses that are left is now a second whole frame: add the two."""
        columns = sets, masses, exponents = self._columns(stored.first)
        wholes = np.flatnonzero(sets[: stored.count] == self._new.whole)
        if len(wholes) == 2:
            top = exponents[wholes].max()
            mass = np.ldexp(masses[wholes], exponents[wholes] - top).sum()
            masses[wholes], exponents[wholes] = mass, top
            for column in columns:  # the first row overwrites one of the two, and is then dropped
                column[wholes[0]] = column[0]
            stored.first += 1
            stored.count -= 1

    def _columns(self, first: int) -> list[NDArray[Any]]:
        entity = self._editor.entity
        return [entity.sets[first:], entity.masses[first:], entity.exponents[first:]]

    def _within_keep(self, table: NDArray[Any]) -> list[bool]:
        """For each report, whether it is a withdrawal or among its source's newest `keep`."""
        within = []
        newer = 0
        last_source = NONE
        for source, policy, count in reversed(table[["name_at", "policy", "count"]].tolist()):
            newer = newer + 1 if source == last_source else 0
            last_source = source
            keep = self._settings.policies[policy].keep
            within.append(keep == "all" or newer < keep or not count)
        return within[::-1]
