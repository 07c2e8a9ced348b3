"""Matches a table's columns and cells to the sources of a config, and their models."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from fusion.errors import InputError, show
from fusion.memo import Memo
from fusion.settings import FrameSettings
from fusion.settings.readings import withdraws
from workers.inputs.tables.cells import is_missing, plain_number, split_unit, unit_problem
from workers.inputs.tables.layout import fold_name
from workers.inputs.tables.table import Table


def source_speller(settings: FrameSettings) -> Callable[[str], str]:
    """Spells a name so that it matches the config's name or glob, whatever its case or spacing."""
    by_fold = {fold_name(name): name for name in settings.sources}
    globs = [name for name in settings.sources if set(name) & set("*?[")]

    def spell(name: str) -> str:
        if name in settings.sources:
            return name
        spellings = (_as_in_glob(name, glob) for glob in globs)
        return by_fold.get(fold_name(name)) or next(filter(None, spellings), name)

    return spell


def _as_in_glob(name: str, glob: str) -> str | None:
    for spelling in (name, name.lower(), name.upper()):
        if fnmatchcase(spelling, glob):
            return spelling
    start, _, end = glob.partition("*")
    before, after = (r"[\s_-]+".join(map(re.escape, re.split("[ _-]", p))) for p in (start, end))
    found = re.fullmatch(f"{before}(.*){after}", name, re.IGNORECASE) if "*" in glob else None
    return start + found[1] + end if found else None


def log_speller(settings: FrameSettings) -> Callable[[str], str]:
    """For a long table, whose sources keep their spelling if a name or glob matches it."""
    spell = source_speller(settings)
    return lambda name: name if is_declared(settings, name) else spell(name)


def is_declared(settings: FrameSettings, source: str) -> bool:
    return settings.policy_of(source) < len(settings.sources)


def source_columns(
    table: Table, settings: FrameSettings | None, taken: set[int | None]
) -> dict[int, str]:
    """The sources of a wide table, by index. With settings, only those that have a model."""
    skipped = taken | table.skipped()
    sources = {index: name for index, name in enumerate(table.names) if index not in skipped}
    for name in sources.values():
        table.find(name)  # refuses a name that is there twice
    if not settings:
        return sources
    named = dict(zip(sources, map(source_speller(settings), sources.values()), strict=True))
    sources = {index: name for index, name in named.items() if settings.model_of(name)}
    others = [name for index, name in named.items() if index not in sources]
    if not sources:
        raise InputError(
            f"{table.name}: no column of {show(others, 200)} is a source with a `model`; give "
            "them models, or if each row is one report, give --source and --value"
        )
    columns: dict[str, int] = {}
    for index, name in sources.items():
        if (first := columns.setdefault(name, index)) != index:
            both = show([table.names[first], table.names[index]], 200)
            raise InputError(f"{table.name}: {both} are both the source {show(name)}; --ignore one")
    if others:
        table.note(f"left out {show(others, 200)}, for which the config has no model")
    return sources


def is_model_state(settings: FrameSettings, source: str, cell: str) -> bool:
    """Whether a cell that looks missing, such as "NA", is a state of its source's model."""
    model = settings.model_of(source)
    try:
        return bool(cell and model and not withdraws(model.reader(settings.frame)(cell)))
    except InputError:
        return False


class CellValues:
    """A cell as a report's `value`. It stays text, as only the model knows if "01" is a number."""

    def __init__(self, table: Table, settings_of: Callable[[str], FrameSettings | None]) -> None:
        self._table = table
        self._settings_of = settings_of
        self._numbers = Memo[str, str | None](lambda cell: plain_number(cell, table.decimal))
        self._words = Memo(self._read_word)
        self._units: dict[str, str] = {}

    def read(self, frame: str, source: str, cell: str) -> str | None:
        """None if the cell is missing."""
        return self._numbers[cell] or self._words[frame, source, cell]

    def _read_word(self, key: tuple[str, str, str]) -> str | None:
        frame, source, cell = key
        settings = self._settings_of(frame)
        if is_missing(cell):
            return cell if settings and is_model_state(settings, source, cell) else None
        parts = split_unit(cell, self._table.decimal)
        if not parts or not settings or not settings.reads_numbers(source):
            return cell
        number, unit = parts
        if problem := unit_problem(unit, self._units.get(source, unit)):
            self._table.note(f"{show(source)} has a cell that is ambiguous: {problem}")
            return cell  # which its model rejects
        self._units[source] = unit
        self._table.note(f"{show(source)} is read as numbers in {show(unit)}")
        return number
