"""Turns a message into reports. A bad one is passed on, for a worker to reject with a reason."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import UNSET

from fusion.errors import InputError
from fusion.memo import Memo
from workers.devices.expressions import Expression
from workers.devices.settings import NAMES, InputSettings
from workers.devices.topics import Pattern, Template
from workers.mqtt.payloads import in_broker_order, parse_payload, read_time, says_offline
from workers.times import parse_zone
from workers.wire import MAX_ENTRY_BYTES, encode

MAX_DEVICES = 10_000
"""How many devices an input remembers, for its availability topic."""
MAX_KEY_LENGTH = 4096

Fields = dict[str, Any]
Names = dict[str, str]
Read = Callable[[Any, float, bool], list[Fields]]
"""Makes reports of a parsed payload, its time of arrival, and whether it was retained."""
Note = Callable[[str, str, bool], None]
"""Is told an input's topic, why it gave less than it might, and whether that needs fixing."""


class _Device(NamedTuple):
    """What one topic stands for, as far as the topic tells."""

    names: Names
    """The placeholders."""
    fields: Fields
    """The report's frame, entity and source."""
    sources: list[str]
    """One for each of the input's readings."""


class Input:
    """One table of `mqtt.inputs`, or one `--topic`."""

    def __init__(self, settings: InputSettings, note: Note, is_option: bool) -> None:
        self.topic = Pattern(settings.topic)
        self.availability = Pattern(settings.availability) if settings.availability else None
        self._settings = settings
        self._note = note
        self._takes_bare_values = is_option
        self._sources = [Template(source) for source in settings.readings or ()]
        self._readings = [Expression(text) for text in (settings.readings or {}).values()]
        self._where = Expression(settings.where) if settings.where else None
        self._entity = Expression(settings.entity_field) if settings.entity_field else None
        self._time = Expression(settings.time_field) if settings.time_field else None
        self._zone = parse_zone("timezone", settings.timezone) if settings.timezone else None
        self._templates = {
            name: Template(text) for name in NAMES if (text := getattr(settings, name))
        }
        self._devices: dict[tuple[Any, ...], _Device] = {}
        self._offline: dict[tuple[str, ...], None] = {}
        self._withdrawn_at: dict[tuple[str, ...], float] = {}

    def device(self, names: Names) -> _Device:
        """Raises `KeyError` if a name needs a placeholder that is not among these."""
        fields = {name: names[name] for name in NAMES if name in names}
        if entity := self._templates.get("entity"):
            fields["entity"] = entity.fill(names)
        known = fields | names
        fields |= {name: template.fill(known) for name, template in self._templates.items()}
        if self._sources:
            fields.pop("source", None)
        return _Device(names, fields, [source.fill(known) for source in self._sources])

    def reader(self, names: Names) -> Read:
        """For the one topic that has these placeholders."""
        fixed = None if self._entity else [self.device(names)]

        def read(content: Any, now: float, is_retained: bool) -> list[Fields]:
            try:
                if self._where and not self._where.holds(content):
                    return self._skip("`where` does not hold")
                devices = fixed or self._devices_in(content, names)
                return self._reports(devices, content, now, is_retained)
            except InputError as error:
                self._note(self.topic.text, str(error), True)
                return [{"error": str(error), "payload": content}]  # a worker rejects this

        return read

    def _devices_in(self, content: Any, names: Names) -> list[_Device]:
        found = self._entity and self._entity.search(content)
        entities = found if isinstance(found, list) else [found]
        if found in (UNSET, None, []):
            return self._skip("the payload lacks entity_field")
        if len(entities) > 100 or not all(type(one) in (str, int) for one in entities):
            raise InputError("entity_field gave no name; select text, or up to 100 in a list")
        return [self.device(names | {"entity": one}) for one in dict.fromkeys(map(str, entities))]

    def _reports(
        self, devices: list[_Device], content: Any, now: float, is_retained: bool
    ) -> list[Fields]:
        if not devices:
            return []
        own = {} if self._readings else _own_fields(content, "source" in devices[0].fields)
        values = self._values(content) if self._readings else []
        if not own and all(value is UNSET for value in values):
            return self._skip("the payload has none of the readings")
        time = self._time.search(content) if self._time else None
        if time is UNSET or time is None:
            time = own.get("time")
        if time is None and is_retained and not self._settings.retained:
            return self._skip("a retained message has no time; to use it, set retained = true")
        own["time"] = now if time is None else self._read_time(time, now)
        reports = []
        for device in devices:
            # The topic wins over the payload: a broker's access rules guard only topics.
            report = own | device.fields
            if values:
                report |= _evidence(device.sources, values)
            if self.availability:
                key = self._remember_device(device, report)
                if is_retained and key in self._offline:  # its state is from before
                    continue
                if time is not None and not is_retained:
                    withdrawn_at = self._withdrawn_at.get(key, 0)
                    report["time"] = in_broker_order(own["time"], withdrawn_at, now)
            reports.append(report)
        return reports

    def _values(self, content: Any) -> list[Any]:
        if content is None or (self._takes_bare_values and type(content) is not dict):
            return [content] * len(self._readings)
        values = []
        for reading in self._readings:
            try:
                values.append(reading.search(content))
            except InputError as error:  # no model takes this, so it is rejected alone
                self._note(self.topic.text, str(error), True)
                values.append({"error": str(error)})
        return values

    def _read_time(self, time: Any, now: float) -> Any:
        try:
            return read_time(time, self._zone, now)
        except InputError as error:
            self._note(self.topic.text, str(error), True)
            return time

    def _skip(self, why: str) -> list[Any]:
        self._note(self.topic.text, why, False)
        return []

    def _key(self, names: Names) -> tuple[str, ...]:
        """What a device shares with its availability topic."""
        assert self.availability
        return tuple(names.get(name, "") for name in self.availability.names)

    def _remember_device(self, device: _Device, report: Fields) -> tuple[str, ...]:
        """Returns its key."""
        fields = {name: report[name] for name in NAMES if name in report}
        key = self._key(device.fields | device.names)
        identity = key, encode([fields, device.sources])
        _remember(self._devices, identity, _Device({}, fields, device.sources))
        return key

    def record_availability(self, names: Names, content: Any) -> bool:
        """Remember whether a device is offline, and return that."""
        if says_offline(content):
            _remember(self._offline, self._key(names), None)
            return True
        self._offline.pop(self._key(names), None)
        return False

    def availability_reader(self, names: Names) -> Read:
        """As `reader`. A device that goes offline has its readings withdrawn."""
        key = self._key(names)

        def withdraw(content: Any, now: float, _is_retained: bool) -> list[Fields]:
            if not self.record_availability(names, content):
                return self._skip("the device is not offline, so nothing is withdrawn")
            _remember(self._withdrawn_at, key, now)
            devices = self._named_by(names) or [
                device for (its_key, _), device in self._devices.items() if its_key == key
            ]
            return [
                one.fields | {"time": now} | _evidence(one.sources, [None] * len(one.sources))
                for one in devices
            ] or self._skip("it withdraws the devices that were heard, and there are none")

        return withdraw

    def _named_by(self, names: Names) -> list[_Device]:
        """The device of an availability topic, if that alone tells all its names."""
        try:
            device = self.device(names)
        except KeyError:
            return []
        needed = {"entity"} | (set() if self._sources else {"source"})
        needed |= {"frame"} & set(self.topic.names)
        return [device] if needed <= device.fields.keys() else []


def _remember(table: dict[Any, Any], key: Any, value: Any) -> None:
    if key not in table and len(str(key)) > MAX_KEY_LENGTH:
        return
    table[key] = value
    if len(table) > MAX_DEVICES:
        del table[next(iter(table))]


def _evidence(sources: list[str], values: list[Any]) -> Fields:
    if not sources:
        return {"value": None}
    if len(sources) == 1:
        return {"source": sources[0], "value": values[0]}
    pairs = zip(sources, values, strict=True)
    return {"values": {source: value for source, value in pairs if value is not UNSET}}


def _own_fields(content: Any, has_source: bool) -> Fields:
    """The fields of a report that a payload gives when it is one reading, or a whole report."""
    if type(content) is not dict:
        return {"value": content}
    has_values = "values" in content and not has_source and "source" not in content
    if has_values or "mass" in content or "value" in content:
        return dict(content)
    rest = dict(content)
    fields = {name: rest.pop(name) for name in (*NAMES, "time", "id") if name in rest}
    return fields | {"value": rest}


class Inputs:
    """All the inputs. Each that matches a topic reads its messages."""

    def __init__(
        self,
        settings: Sequence[InputSettings],
        note: Note,
        frame: str | None = None,
        are_options: bool = False,
    ) -> None:
        self._inputs = [Input(one, note, are_options) for one in settings]
        self._defaults = {"frame": frame} if frame else {}
        self.readers = Memo(self._readers_of)

    def _readers_of(self, topic: str) -> list[Read]:
        readers = []
        for one in self._inputs:
            # Availability comes first, since a topic such as `zigbee2mqtt/#` matches it too.
            if one.availability and (names := one.availability.match(topic)) is not None:
                readers.append(one.availability_reader(names))
            elif (names := one.topic.match(topic)) is not None:
                readers.append(one.reader(names))
        return readers

    def look_ahead(self, topic: str, payload: bytes) -> None:
        """Learn from a retained message, before its turn, whether a device is offline."""
        for one in self._inputs:
            if one.availability and (names := one.availability.match(topic)) is not None:
                with suppress(ValueError, RecursionError):
                    one.record_availability(names, parse_payload(payload))

    def entries(self, topic: str, payload: bytes, time_us: int, is_retained: bool) -> list[bytes]:
        """The JSON of a message's reports, dated `time_us` unless they have their own time."""
        if not (readers := self.readers[topic]):
            return []
        try:
            content = parse_payload(payload)
            reports = [one for read in readers for one in read(content, time_us / 1e6, is_retained)]
            if len(reports) > 1:
                reports = _merged(reports)
            return [encode(self._defaults | report | {"topic": topic}) for report in reports]
        except (ValueError, RecursionError):
            # This is not valid JSON, so a worker rejects it, and the user sees topic and payload.
            return [(encode(topic) + b" " + payload)[: MAX_ENTRY_BYTES + 1]]


def _merged(reports: list[Fields]) -> list[Fields]:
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
