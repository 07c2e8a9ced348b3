"""What a frame has seen and learned of its sources, and how that is saved."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fusion.kernels.runtime.record import pages
from fusion.kernels.step.health.watch import SharedWatch
from fusion.kernels.step.learning.confusion import PRIOR_ACCURACY, TRUST_COUNTS
from fusion.kernels.step.sources import FIRST_SKILL, SourceRow, SourceTable
from fusion.limits import FAULT_STATES, MANY_ENTITIES, MAX_SOURCES, NONE, HealthState
from fusion.result import SourceHealth
from fusion.settings import FrameSettings


class Account(msgspec.Struct, array_like=True, gc=False):
    """One source as it is saved, as a MessagePack array: format 1.

    It grows by fields with defaults, at the end. Every release ignores those that it does not know.
    """

    source: str
    digest: int
    reports: int
    last_us: int
    judged: int
    dissent: float
    strength: float
    hypotheses: tuple[str, ...]
    confusion: bytes
    """Under `learn`: a row of f64 counts for each of `hypotheses`, ending with their sum.

    The sums are the class prior, as this source has seen it.
    """
    silences: int = 0
    peer_skill: float = FIRST_SKILL
    lessons: int = 30
    """Few, so that counts which were made with no class prior soon give way to better ones."""
    watch: bytes = b""
    """Its health across entities: a `SharedWatch`, which grows by fields at its end."""
    judged_ms: int = 0

    def shared(self) -> NDArray[Any]:
        size = SharedWatch.dtype.itemsize
        return np.frombuffer(self.watch[:size].ljust(size, b"\0"), SharedWatch.dtype)

    def counts(self) -> NDArray[np.float64]:
        return np.frombuffer(self.confusion).reshape(len(self.hypotheses), len(self.hypotheses) + 1)


_encode = msgspec.msgpack.Encoder().encode
read_account = msgspec.msgpack.Decoder(Account).decode


def dissent_memory_ms(settings: FrameSettings) -> int:
    """The time in which a sample of dissent fades to 1 / e: ten times the ttl, or half a day."""
    return math.ceil(1000 * min(10 * settings.ttl, 12 * 3600))


def state_of(account: Account) -> HealthState:
    """The verdict on a source across the entities of one shard."""
    return FAULT_STATES[int(account.shared()["signs"]["fault"][0])]


class SourceStats:
    """Python's side of the kernels' table of sources: their names, and saving and restoring it."""

    def __init__(self, frame: str, settings: FrameSettings, table: SourceTable) -> None:
        self._frame = frame
        self._settings = settings
        self._rows = table.rows[:]
        self._shared, self._roaming = table.shared[:], table.roaming[:]
        # Views that are faster to index than the records are. Each commit does that.
        self._entity_counts = self._shared["entities"]
        self._watch_bytes = self._shared.view(np.uint8).reshape(-1).data
        self._changed = table.changed[:].view(bool)
        self._names: dict[int, Any] = {}
        """By slot. The kernels keep only a digest."""
        self._has_new = False
        self._hypotheses = settings.frame.hypotheses if settings.learn else ()
        size = len(self._hypotheses)
        cells = MAX_SOURCES * size * (size + 1)
        confusions = np.frombuffer(pages(8 * cells)) if cells else np.empty(0)
        self._confusions = confusions.reshape(MAX_SOURCES, size, size + 1)
        table.assign("confusions", confusions)

    def record_names(self, slots: NDArray[np.int64], names: Sequence[object]) -> None:
        """Record the name of each source that a step gave a slot. Both go reading by reading."""
        self._has_new = True
        self._names.update(zip(slots.tolist(), names, strict=False))

    def name_of(self, slot: int) -> str:
        return str(self._names[slot])

    def changes(self, only_shared: bool = False) -> dict[int, bytes]:
        """The accounts that have changed since they were last given, by slot.

        `only_shared` leaves out the known devices of a single entity, which no result depends on.
        """
        slots = self._changed.nonzero()[0]
        if only_shared and not self._has_new:
            slots = slots[self._entity_counts[slots] > 1]
        self._has_new = False
        self._changed[slots] = False
        return dict(zip(slots.tolist(), map(_encode, self._accounts(slots)), strict=True))

    def saved(self) -> dict[int, bytes]:
        """Every account, as `restore` takes them."""
        slots = np.flatnonzero(self._rows["digest"])
        return dict(zip(slots.tolist(), map(_encode, self._accounts(slots)), strict=True))

    def restore(self, saved: Mapping[int, bytes]) -> None:
        """Hold exactly these accounts. What was learned follows its hypotheses by name."""
        self._shared[self._rows["digest"] != 0] = 0
        self._rows[self._rows["digest"] != 0] = 0
        self._changed[:] = False
        for slot, data in saved.items():
            account = read_account(data)
            self._names[slot] = account.source
            self._rows[slot] = tuple(getattr(account, name) for name in SourceRow.field_names())
            self._shared[slot] = account.shared()[0]
            if self._settings.learn:
                self._confusions[slot] = self._realign(account)
        has_many = self._shared["entities"] >= MANY_ENTITIES
        self._roaming[:] = np.packbits(has_many, bitorder="little").view(np.uint64)

    def save(self) -> Callable[[], None]:
        """Returns a function that undoes what steps have counted and learned since this call."""
        slots = np.fromiter(self._names.keys() - {NONE}, np.int64)
        names, rows = self._names.copy(), self._rows.take(slots)
        confusions, changed = self._confusions[slots], self._changed[slots]
        shared, roaming = self._shared.take(slots), self._roaming.copy()

        def undo() -> None:
            self._rows[self._changed] = 0
            self._changed[:] = False
            self._rows[slots], self._changed[slots] = rows, changed
            self._confusions[slots] = confusions
            self._shared[slots], self._roaming[:] = shared, roaming
            self._names = names

        return undo

    def verdicts(self) -> dict[str, HealthState]:
        """By source: each verdict across entities that is not `ok`."""
        slots = np.flatnonzero(self._shared["signs"]["fault"])
        return {account.source: state_of(account) for account in self._accounts(slots)}

    def health(self) -> list[SourceHealth]:
        accounts = self._accounts(np.flatnonzero(self._rows["digest"]))
        return health(self._frame, self._settings, accounts)

    def _accounts(self, slots: NDArray[np.int64]) -> list[Account]:
        fields = SourceRow.field_names()
        size = SharedWatch.dtype.itemsize
        return [
            Account(
                source=self._names[slot],
                **dict(zip(fields, row, strict=True)),
                hypotheses=self._hypotheses,
                confusion=self._confusions[slot].tobytes() if self._hypotheses else b"",
                watch=self._watch_bytes[slot * size : (slot + 1) * size].tobytes(),
            )
            for slot, row in zip(slots.tolist(), self._rows.take(slots).tolist(), strict=True)
        ]

    def _realign(self, account: Account) -> NDArray[np.float64]:
        """An account's confusion matrix, in the order of the present hypotheses."""
        if account.hypotheses == self._hypotheses:
            return account.counts()
        moves = self._settings.frame.indexes_of(account.hypotheses)
        old, new = list(moves), list(moves.values())
        counts = np.zeros(self._confusions.shape[1:])
        counts[np.ix_(new, new)] = account.counts()[np.ix_(old, old)]
        counts[:, -1] = counts.sum(axis=1)
        return counts


def health(frame: str, settings: FrameSettings, accounts: Iterable[Account]) -> list[SourceHealth]:
    """Each source's figures, from its accounts on any number of shards."""
    by_name = groupby(sorted(accounts, key=_source), _source)
    return [_health(frame, settings, source, list(own)) for source, own in by_name]


def _source(account: Account) -> str:
    return account.source


def _health(frame: str, settings: FrameSettings, source: str, own: list[Account]) -> SourceHealth:
    trust = settings.policies[settings.policy_of(source)].reliability
    if settings.learn:
        prior = TRUST_COUNTS * len(settings.frame)
        right = sum(account.counts().trace() for account in own)
        seen = sum(account.counts()[:, -1].sum() for account in own)
        trust = float((right + PRIOR_ACCURACY * prior) / (seen + prior))
    newest_ms, memory_ms = max(account.judged_ms for account in own), dissent_memory_ms(settings)
    weights = [one.judged * math.exp((one.judged_ms - newest_ms) / memory_ms) for one in own]
    dissent = sum(weight * account.dissent for weight, account in zip(weights, own, strict=True))
    return SourceHealth(
        frame=frame,
        source=source,
        reports=sum(account.reports for account in own),
        last_report=max(account.last_us for account in own) / 1e6,
        dissent=round(dissent / max(sum(weights), 1), 6),
        trust=trust,
    )
