"""The evidence in a long table, each of whose rows names its source."""

from collections.abc import Mapping
from typing import Any

import msgspec

from fusion.errors import InputError, show
from fusion.memo import Memo
from fusion.settings import FrameSettings
from workers.inputs.tables.cells import is_missing, plain_number
from workers.inputs.tables.sources import CellValues, is_declared, log_speller
from workers.inputs.tables.table import Table

_MAX_NAMED = 50


class LongRows:
    """Reads a row's source and evidence."""

    def __init__(
        self,
        table: Table,
        frames: Mapping[str, FrameSettings],
        usual: FrameSettings | None,
        source: int,
        taken: set[int | None],
    ) -> None:
        """`usual` is the frame of a row that names none. `taken` columns hold no evidence."""
        self._table = table
        self._source = source
        self._frames = frames
        self._usual = usual
        self._value = table.value_column()
        named = map(table.find, ("mass", "values", "confidence", "frame"))
        self._mass, self._readings, self._confidence, self._frame = named
        self._sets: dict[int, str] = {}
        if self._value is None and self._mass is None and self._readings is None:
            free = {index: name for index, name in enumerate(table.names) if index not in taken}
            self._sets = {index: name for index, name in free.items() if _is_set(usual, name)}
            if not self._sets:
                raise InputError(
                    f'{table.name} has a source column but no "value" or "mass"; '
                    "name it with --value"
                )
        self.columns = {self._value, self._mass, self._readings, self._confidence, *self._sets}
        self._values = CellValues(table, self._settings_of)
        self._spellers = {id(one): log_speller(one) for one in frames.values()}
        self._sources = Memo(self._look_up)
        self._is_ignored = Memo(table.options.ignores)
        self._left_out: dict[str, None] = {}

    def evidence(self, cells: list[str]) -> dict[str, Any]:
        """The fields of the row's report. Empty if its source is left out."""
        source = cells[self._source]
        if self._is_ignored[source]:
            return {}
        if self._readings is not None and cells[self._readings] and not source:
            return {"values": _json(cells[self._readings])}
        if self._mass is not None and (cells[self._mass] or self._value is None):
            return {"source": source, "mass": _json(cells[self._mass] or "{}")}
        if self._value is None:
            sets = ((key, cells[index]) for index, key in self._sets.items())
            masses = {key: self._number(cell) for key, cell in sets if not is_missing(cell)}
            return {"source": source, "mass": masses}
        frame = "" if self._frame is None else cells[self._frame]
        name, is_unknown = self._sources[frame, source]
        cell = cells[self._value]
        if is_unknown and not is_missing(cell):
            if len(self._left_out) < _MAX_NAMED:
                self._left_out[name] = None
            return {}
        reading = _json(cell) if cell[:1] in ("[", "{") else self._values.read(frame, name, cell)
        if self._confidence is not None and not is_missing(cells[self._confidence]):
            reading = [reading, self._number(cells[self._confidence])]
        return {"source": name, "value": reading}

    def finish(self, has_reports: bool) -> None:
        """Say which sources were left out."""
        names = show(list(self._left_out), 200)
        if self._left_out and not has_reports:
            raise InputError(
                f"{self._table.name}: the config has a `model` for none of the sources {names}; "
                "give them models, or name another column with --source"
            )
        if self._left_out:
            self._table.note(f"left out {names}, for which the config has no model")

    def _settings_of(self, frame: str) -> FrameSettings | None:
        return self._frames.get(frame, self._usual)

    def _look_up(self, key: tuple[str, str]) -> tuple[str, bool]:
        """The source as the config spells it, and whether it has models for other sources only."""
        settings, source = self._settings_of(key[0]), key[1]
        if not settings or not source:
            return source, False
        source = self._spellers[id(settings)](source)
        has_models = any(policy.model for policy in settings.policies)
        return source, has_models and not is_declared(settings, source)

    def _number(self, cell: str) -> float | str:
        number = plain_number(cell, self._table.decimal)
        return cell if number is None else float(number)


def _is_set(settings: FrameSettings | None, name: str) -> bool:
    try:
        return bool(settings and settings.frame.bits(name))
    except InputError:
        return False


def _json(cell: str) -> object:
    try:
        return msgspec.json.decode(cell, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return cell
