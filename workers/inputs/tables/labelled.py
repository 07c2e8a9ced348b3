"""Files in which something says what was true, read for `fit` and `evaluate`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fusion.errors import InputError, show, suggest
from fusion.fitting.events import EventLog, Truths, to_samples
from fusion.fitting.samples import UNLABELLED, Array, Samples
from fusion.limits import MAX_NAMED_SOURCES
from fusion.memo import Memo
from fusion.report import check_name
from fusion.settings import FrameSettings
from fusion.settings.readings import MAX_TEXT
from fusion.settings.sensor_model import MAX_STATES
from workers.inputs.files import json_reports
from workers.inputs.tables.coded_rows import (
    VALUE,
    CodedRows,
    join_rows,
    report_rows,
    table_rows,
)
from workers.inputs.tables.layout import fold_name
from workers.inputs.tables.matrix import Vocabulary
from workers.inputs.tables.meanings import DecodedSource, read_source, read_truths
from workers.inputs.tables.non_sensors import TIMES, non_sensor_kind
from workers.inputs.tables.opening import open_input
from workers.inputs.tables.options import Note, TableOptions
from workers.inputs.tables.recordings import recording_numbers
from workers.inputs.tables.table import Table


def read_labelled(
    paths: str | Sequence[str],
    target: str,
    options: TableOptions,
    note: Note,
    settings: FrameSettings | None = None,
) -> tuple[str, Samples]:
    """The target's name, and the rows of all the files in order of time.

    With `settings`, the rows have its sources and hypotheses. Without, they have every source that
    can be fitted.
    """
    reader = _LabelledReader(target, options, note, settings)
    names = [paths] if isinstance(paths, str) else paths
    parts = [reader.read_file(name, is_alone=len(names) == 1) for name in names]
    return reader.samples(join_rows(parts, reader.vocabulary))


def samples_of_reports(
    lines: Iterable[tuple[int, bytes]],
    target: str,
    note: Note,
    settings: FrameSettings | None = None,
    options: TableOptions = TableOptions(),  # noqa: B008 (it is frozen)
) -> Samples:
    """The same for numbered reports in JSON, among whose sources `target` says the truth."""
    reader = _LabelledReader(target, options, note, settings)
    rows = report_rows("the history", lines, reader.vocabulary, reader.is_used)
    return reader.samples(rows, splits_recordings=False)[1]


class _LabelledReader:
    """Reads files into codes, and then all their rows together into samples."""

    def __init__(
        self, target: str, options: TableOptions, note: Note, settings: FrameSettings | None
    ) -> None:
        self.vocabulary = Vocabulary()
        self.is_used = Memo(self._is_used).__getitem__
        self._target = target
        self._options = options
        self._note = note
        self._settings = settings

    def _is_used(self, source: str) -> bool:
        if fold_name(source) == fold_name(self._target):
            return True
        has_model = not self._settings or self._settings.model_of(source) is not None
        return has_model and not self._options.ignores(source)

    def read_file(self, path: str, is_alone: bool) -> CodedRows:
        with open_input(path, self._options, self._note) as (text, is_json):
            if is_json:
                return report_rows(path, json_reports(text), self.vocabulary, self.is_used)
            table = Table(text, path, self._options, [self._target], self._note)
            return table_rows(table, self._target, self.vocabulary, self._settings, is_alone)

    def samples(self, rows: CodedRows, splits_recordings: bool = True) -> tuple[str, Samples]:
        name = rows.names[0] if len(rows.names) == 1 else f"{len(rows.names)} files"
        if rows.times is not None and (untimed := np.isnan(rows.times)).any():
            if untimed.all():
                raise InputError(f"{name}: every row lacks a time; name their column with --time")
            self._note(f"{name}: left out rows that lack a time: {np.count_nonzero(untimed):,}")
            rows = rows.take(~untimed)
        entities = _numbered(rows.entities)
        if rows.times is not None and splits_recordings:
            sources = np.zeros_like(entities) if rows.sources is None else _numbered(rows.sources)
            recordings = recording_numbers(rows.times, entities, rows.files, sources)
            if (count := np.count_nonzero(np.bincount(recordings))) > entities.max() + 1:
                self._note(
                    f"{name}: read as {count:,} separate recordings, "
                    "since their times overlap, start again or are far apart"
                )
            entities = recordings
        read = self._read_wide if rows.sources is None else self._read_log
        target, samples = read(name, replace(rows, entities=entities))
        if not entities.any():
            samples = replace(samples, entities=None)
        elif rows.entities.all():
            codes = np.full(entities.max() + 1, rows.entities[0])
            codes[entities] = rows.entities
            names = list(map(self.vocabulary.word_of, codes.tolist()))
            samples = replace(samples, entity_names=names)
        if not samples.counts().any():
            raise InputError(f"{name}: no reading is of an entity that has {show(target)}")
        return target, samples if self._settings else _for_fitting(samples, name, self._note)

    def _read_wide(self, name: str, rows: CodedRows) -> tuple[str, Samples]:
        target, *sources = rows.columns
        _check_count(name, sources)
        hypotheses, labels = read_truths(
            target, rows.columns[target], self.vocabulary, self._settings, is_log=False
        )
        readings = np.empty((len(labels), len(sources)))
        withdrawn = np.zeros(readings.shape, bool)
        states = {}
        for index, source in enumerate(sources):
            column = self._read_source(source, rows.columns[source], rows.origin)
            readings[:, index] = column.readings
            withdrawn[column.withdrawals, index] = True
            if column.states:
                states[source] = column.states
        samples = Samples(sources, hypotheses, readings, labels, states, rows.times, rows.entities)
        if count := np.count_nonzero(labels == UNLABELLED):
            self._note(f"{name}: rows that lack {show(target)} do not count: {count:,}")
        if rows.times is None:
            return target, samples.take(labels != UNLABELLED) if count else samples
        if withdrawn.any():
            samples = replace(samples, withdrawn=withdrawn)
        if (np.diff(rows.times) < 0).any():
            samples = samples.take(np.argsort(rows.times, kind="stable"))
        return target, samples

    def _read_log(self, name: str, rows: CodedRows) -> tuple[str, Samples]:
        entities, values = rows.entities, rows.columns[VALUE]
        if rows.times is None and not entities.any():
            raise InputError(f"{name} has neither times nor entities; name --time or --entity")
        times = np.zeros(len(entities)) if rows.times is None else rows.times
        rows_of = self._rows_by_source(rows)
        target = self._find_target(name, rows_of)
        truth_rows = rows_of.pop(target)
        hypotheses, labels = read_truths(
            target, values[truth_rows], self.vocabulary, self._settings, is_log=True
        )
        unused = [source for source in rows_of if not self.is_used(source)]
        if unknown := [source for source in unused if not self._options.ignores(source)]:
            self._note(f"{name}: left out {show(unknown, 200)}, for which the config has no model")
        rows_of = {source: own for source, own in rows_of.items() if self.is_used(source)}
        _check_count(name, list(rows_of))
        columns = {
            source: self._read_source(source, values[own], rows.take(own).origin)
            for source, own in rows_of.items()
        }
        used = np.concatenate(list(rows_of.values()))
        log = EventLog(
            list(columns),
            {source: column.states for source, column in columns.items() if column.states},
            times[used],
            entities[used],
            np.repeat(np.arange(len(rows_of)), list(map(len, rows_of.values()))),
            np.concatenate([column.readings for column in columns.values()]),
        )
        truths = Truths(hypotheses, times[truth_rows], entities[truth_rows], labels)
        samples = to_samples(log, truths)
        if rows.times is None:  # each entity is one row
            samples = replace(samples, times=None, weights=None, withdrawn=None)
            samples = samples.take(samples.labels != UNLABELLED)
        return target, samples

    def _rows_by_source(self, rows: CodedRows) -> dict[str, Array]:
        assert rows.sources is not None
        order = np.argsort(rows.sources, kind="stable")
        codes, starts = np.unique(rows.sources[order], return_index=True)
        names = map(self.vocabulary.word_of, codes.tolist())
        rows_of = dict(zip(names, np.split(order, starts[1:]), strict=True))
        if "" in rows_of:
            raise InputError(f"{rows.origin(rows_of[''][0])}: the source is missing; give one")
        return rows_of

    def _find_target(self, name: str, sources: Mapping[str, Array]) -> str:
        spelled = {fold_name(source): source for source in sources}
        target = self._target if self._target in sources else spelled.get(fold_name(self._target))
        if target is None:
            raise InputError(
                f"--target: {show(self._target)} is not among the sources of {name}, "
                f"{show(list(sources)[:50], 300)}; {suggest(self._target, sources)}"
            )
        return target

    def _read_source(
        self, source: str, codes: Array, origin: Callable[[int], str]
    ) -> DecodedSource:
        check_name("source", source)
        decoded = read_source(source, codes, self.vocabulary, self._settings, origin)
        if decoded.unit:
            self._note(f"{show(source)} is read as numbers in {show(decoded.unit)}")
        return decoded


def _numbered(codes: Array) -> Array:
    """Codes as whole numbers from 0."""
    return np.unique(codes, return_inverse=True)[1]


def _check_count(name: str, sources: Sequence[str]) -> None:
    if not 0 < len(sources) <= MAX_NAMED_SOURCES:
        raise InputError(f"{name} has {len(sources)} sources; give 1 to {MAX_NAMED_SOURCES}")


def _for_fitting(samples: Samples, path: str, note: Note) -> Samples:
    """Treat columns of 0 and 1 as two states, and leave out columns that are not readings."""
    states = dict(samples.states)
    kept = []
    for index, source in enumerate(samples.sources):
        column = samples.readings[:, index]
        own = states.get(source, ())
        if own and _is_free_text(own, column):
            note(f"{path}: left out {show(source)}, which holds names or free text")
            continue
        if not own and (kind := non_sensor_kind(source, column, len(samples.sources) == 1)):
            remedy = "--time" if kind == TIMES else "--entity or --ignore"
            note(f"{path}: left out {show(source)}, which looks like {kind}; name it with {remedy}")
            continue
        is_binary = not own and _is_binary(column[:1000]) and _is_binary(column)
        if is_binary and 0 in column and 1 in column:
            states[source] = ("0", "1")
        kept.append(source)
    if not kept:
        raise InputError(f"{path} has no column of numbers or states to fit")
    return replace(samples, states=states).only(kept)


def _is_free_text(states: Sequence[str], column: Array) -> bool:
    most = min(MAX_STATES, max(20, int(np.count_nonzero(~np.isnan(column))) // 2))
    return len(states) > most or any(len(state) > MAX_TEXT for state in states)


def _is_binary(readings: Array) -> bool:
    return bool(((readings == 0) | (readings == 1) | np.isnan(readings)).all())
