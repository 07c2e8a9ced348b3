"""Puts readings into the fields of a report."""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET

from fusion.settings import FrameSettings
from fusion.settings.readings import OFFLINE, UNAVAILABLE
from workers.devices.settings import NAMES
from workers.wire import encode

Fields = dict[str, Any]
Frames = Mapping[str, FrameSettings]


def evidence_fields(sources: list[str], values: list[Any]) -> Fields:
    if not sources:
        return {"value": None}
    if len(sources) == 1:
        return {"source": sources[0], "value": values[0]}
    pairs = zip(sources, values, strict=True)
    return {"values": {source: value for source, value in pairs if value is not UNSET}}


def offline_fields(fields: Fields, sources: list[str], frames: Frames) -> Fields:
    """A source whose model would take the word as a state or a label gets null in its place."""

    def word(source: str) -> str | None:
        readings = (
            model.reader(settings.frame)(UNAVAILABLE)
            for name, settings in frames.items()
            if fields.get("frame", name) == name and (model := settings.model_of(source))
        )
        return UNAVAILABLE if all(reading is OFFLINE for reading in readings) else None

    if not sources:
        return {"value": word(str(fields.get("source")))}
    return evidence_fields(sources, list(map(word, sources)))


def own_fields(content: Any, has_source: bool) -> Fields:
    """The fields of a report that a payload gives when it is one reading, or a whole report."""
    if type(content) is not dict:
        return {"value": content}
    has_values = "values" in content and not has_source and "source" not in content
    if has_values or "mass" in content or "value" in content:
        return dict(content)
    rest = dict(content)
    fields = {name: rest.pop(name) for name in (*NAMES, "time", "id") if name in rest}
    return fields | {"value": rest}


def merge_reports(reports: list[Fields]) -> list[Fields]:
    """Join the readings that several inputs give for one entity, so that they have one result."""
    merged: dict[object, Fields] = {}
    for index, report in enumerate(reports):
        rest = {name: report[name] for name in report.keys() - {"source", "value", "values"}}
        can_join = _readings_of(report) and rest.keys() <= {"frame", "entity", "time"}
        key = encode(sorted(rest.items())) if can_join else index
        if key in merged:
            report = rest | {"values": _readings_of(merged[key]) | _readings_of(report)}
        merged[key] = report
    return list(merged.values())


def _readings_of(report: Fields) -> Fields:
    if type(report.get("source")) is str and "value" in report:
        return {report["source"]: report["value"]}
    return report["values"] if type(report.get("values")) is dict else {}
