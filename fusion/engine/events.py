"""A batch's events, in the columns that the compiled step reads. Nothing here loads numpy."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Raw

from fusion.errors import InputError, ReadingError
from fusion.report import Report

EVENT = struct.Struct("<hhiiid")
"""The fields of `fusion.kernels.step.readings.Event`, which would load numpy."""


@dataclass(slots=True)
class Events:
    """One frame's share of a batch, in order."""

    slots: dict[str, int] = field(default_factory=dict)
    """The entities touched, numbered in order."""
    packed: list[bytes] = field(default_factory=list)
    """An `EVENT` each."""
    names: list[str | Raw | None] = field(default_factory=list)
    """Each event's id, then its source; for `values`, their sources as lines of JSON."""
    keys: list[int] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    """In parallel with `keys`, event after event: sets and their masses, or readings."""
    evidence: tuple[bytes, bytes] = b"", b""
    """Those two as arrays, once they are complete."""
    source_lists: list[bytes] = field(default_factory=list)
    """For each report with `values`, in 32-bit integers: how many it has, each one's policy, and
    then each one's count of keys, which is NONE for a reading that is rejected."""
    reports: Sequence[Report] = ()
    errors: dict[int, InputError] = field(default_factory=dict)
    """Why a report is rejected, by its index."""
    reading_errors: dict[int, list[ReadingError]] = field(default_factory=dict)
    """Why some of a report's `values` are, by its index."""

    @classmethod
    def about(cls, kind: int, entities: Iterable[str], source: str | None = None) -> "Events":
        """An event that is no report, for each entity. A query leaves `source` out."""
        slots = {entity: slot for slot, entity in enumerate(dict.fromkeys(entities))}
        packed = [EVENT.pack(kind, False, slot, 0, 0, math.nan) for slot in range(len(slots))]
        return cls(slots, packed, [None, source] * len(slots))

    def pack_evidence(self) -> None:
        """Move `keys` and `numbers` to `evidence`. struct is several times as fast as numpy."""
        count = len(self.keys)
        self.evidence = (
            struct.pack(f"{count}Q", *self.keys),
            struct.pack(f"{count}d", *self.numbers),
        )
        self.keys.clear()
        self.numbers.clear()

    def sources(self) -> Sequence[object]:
        """The source of each reading. An event without `values` is one reading."""
        names = self.names[1::2]
        if not self.source_lists:
            return names
        sources: list[object] = []
        for name, report in zip(names, self.reports, strict=True):
            sources += map(str, report.values) if isinstance(name, Raw) else [name]
        return sources
