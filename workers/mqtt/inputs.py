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
from workers.mqtt.availability import Availability, HeardDevice, Key, remember
from workers.mqtt.counted import CountedStates
from workers.mqtt.payloads import in_broker_order, parse_payload, read_time, says_offline
from workers.mqtt.reports import (
    Fields,
    Frames,
    evidence_fields,
    merge_reports,
    offline_fields,
    own_fields,
)
from workers.times import parse_zone
from workers.wire import MAX_ENTRY_BYTES, encode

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

    def __init__(
        self,
        settings: InputSettings,
        note: Note,
        is_option: bool,
        counted: CountedStates,
        frames: Frames,
    ) -> None:
        self.topic = Pattern(settings.topic)
        self.availability = Availability(settings.availability)
        self._counted = counted
        self._frames = frames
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

    def reader(self, topic: str, names: Names) -> Read:
        """For the one topic that has these placeholders."""
        fixed = None if self._entity else [self.device(names)]

        def read(content: Any, now: float, is_retained: bool) -> list[Fields]:
            try:
                if self._where and not self._where.holds(content):
                    return self._skip("`where` does not hold")
                devices = fixed or self._devices_in(content, names)
                return self._reports(topic, devices, content, now, is_retained)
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
        self, topic: str, devices: list[_Device], content: Any, now: float, is_retained: bool
    ) -> list[Fields]:
        if not devices:
            return []
        own = {} if self._readings else own_fields(content, "source" in devices[0].fields)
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
                report |= evidence_fields(device.sources, values)
            if not (self.availability.patterns or self._settings.retained):
                reports.append(report)
                continue
            keys = self.availability.keys_of(device.fields | device.names)
            fields = {name: report[name] for name in NAMES if name in report}
            state = report | {"time": time} if self._settings.retained else None
            heard = HeardDevice(keys, fields, device.sources, topic, state)
            reports += self._admit(heard, report, time is not None, now, is_retained)
        return reports

    def _admit(
        self, device: HeardDevice, report: Fields, has_time: bool, now: float, is_retained: bool
    ) -> list[Fields]:
        """The report, unless it is retained and its device is offline or it was counted."""
        identity, offline = _identity(device.fields, device.sources), self.availability.offline
        if device.keys:
            self.availability.hear(identity, device)
        if is_retained and (are_named := [offline[key] for key in device.keys if key in offline]):
            # A hub cannot have withdrawn a device that was not yet heard.
            return [] if any(are_named) else [self._withdraw(device.fields, device.sources, now)]
        if device.state:
            if not self._counted.add(identity, device.topic, device.state) and is_retained:
                return []
            withdrawn_at = self._counted.withdrawn_at(identity)
        elif is_retained:
            return [report]
        else:
            withdrawn_at = self.availability.withdrawn_at.get(identity, 0)
        if has_time and device.keys:
            report["time"] = in_broker_order(report["time"], withdrawn_at, now)
        return [self._end_offline(identity, device, report)]

    def _end_offline(self, identity: bytes, device: HeardDevice, report: Fields) -> Fields:
        """A device's first report after being offline speaks for all its sources."""
        if self.availability.away.pop(identity, False) and len(device.sources) > 1:
            return report | {"values": dict.fromkeys(device.sources) | report["values"]}
        return report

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

    def record_availability(self, key: Key, names: Names, content: Any) -> bool:
        """Remember whether a device is offline, and return that."""
        if says_offline(content):
            remember(self.availability.offline, key, bool(self._named_by(names)))
            return True
        self.availability.offline.pop(key, None)
        return False

    def availability_reader(self, key: Key, names: Names) -> Read:
        """As `reader`. A device's readings are withdrawn while it is offline."""

        def read(content: Any, now: float, is_retained: bool) -> list[Fields]:
            if not self.record_availability(key, names, content):
                # If this message is retained, the broker sends the retained states with it.
                restored = [] if is_retained else self._restore(key, now)
                restored += self._say_online(key, names, now)
                return restored or self._skip("the device is not offline, so nothing is withdrawn")
            devices = self._named_by(names) or self.availability.behind(key).values()
            return [self._withdraw(one.fields, one.sources, now) for one in devices] or self._skip(
                "it withdraws the devices that were heard, and there are none"
            )

        return read

    def _withdraw(self, fields: Fields, sources: list[str], now: float) -> Fields:
        identity = _identity(fields, sources)
        remember(self.availability.away, identity, True)
        self._note_withdrawal(identity, now)
        return fields | {"time": now} | offline_fields(fields, sources, self._frames)

    def _say_online(self, key: Key, names: Names, now: float) -> list[Fields]:
        """A plain withdrawal for each device that is back, whose next reading may be hours away."""
        heard, reports = self.availability.behind(key), []
        devices: list[_Device | HeardDevice] = [*self._named_by(names), *heard.values()]
        for one in devices:
            identity = _identity(one.fields, one.sources)
            keys = heard[identity].keys if identity in heard else []
            is_online = self.availability.offline.keys().isdisjoint(keys)
            if is_online and self.availability.away.pop(identity, False):
                self._note_withdrawal(identity, now)
                nothing = evidence_fields(one.sources, [None] * len(one.sources))
                reports.append(one.fields | {"time": now} | nothing)
        return reports

    def _note_withdrawal(self, identity: bytes, now: float) -> None:
        if self._settings.retained:
            self._counted.withdraw(identity, now)
        else:
            remember(self.availability.withdrawn_at, identity, now)

    def _restore(self, key: Key, now: float) -> list[Fields]:
        """The last state of each device that is online, and was withdrawn since that counted."""
        return [
            self._end_offline(
                identity, one, {name: value for name, value in one.state.items() if name != "id"}
            )
            | {"time": now}
            for identity, one in self.availability.behind(key).items()
            if one.state
            and self.availability.offline.keys().isdisjoint(one.keys)
            and self._counted.add(identity, one.topic, one.state)
        ]

    def _named_by(self, names: Names) -> list[_Device]:
        """The device of an availability topic, if that alone tells all its names."""
        try:
            device = self.device(names)
        except KeyError:
            return []
        needed = {"entity"} | (set() if self._sources else {"source"})
        needed |= {"frame"} & set(self.topic.names)
        return [device] if needed <= device.fields.keys() else []


def _identity(fields: Fields, sources: list[str]) -> bytes:
    """What a device reports as. An edit of the config keeps it, unless it changes those names."""
    return encode([fields.get("frame"), fields.get("entity"), sources or fields.get("source")])


class Inputs:
    """All the inputs. Each that matches a topic reads its messages."""

    def __init__(
        self,
        settings: Sequence[InputSettings],
        note: Note,
        frame: str | None = None,
        are_options: bool = False,
        frames: Frames | None = None,
    ) -> None:
        self.counted = CountedStates()
        self._inputs = [
            Input(one, note, are_options, self.counted, frames or {}) for one in settings
        ]
        self._defaults = {"frame": frame} if frame else {}
        self.readers = Memo(self._readers_of)

    def _readers_of(self, topic: str) -> list[Read]:
        readers = []
        for one in self._inputs:
            # Availability comes first, since a topic such as `zigbee2mqtt/#` matches it too.
            if found := one.availability.match(topic):
                readers.append(one.availability_reader(*found))
            elif (names := one.topic.match(topic)) is not None:
                readers.append(one.reader(topic, names))
        return readers

    def look_ahead(self, topic: str, payload: bytes) -> None:
        """Learn from a retained message, before its turn, whether a device is offline."""
        for one in self._inputs:
            if found := one.availability.match(topic):
                with suppress(ValueError, RecursionError):
                    one.record_availability(*found, parse_payload(payload))

    def entries(self, topic: str, payload: bytes, time_us: int, is_retained: bool) -> list[bytes]:
        """The JSON of a message's reports, dated `time_us` unless they have their own time."""
        if not (readers := self.readers[topic]):
            return []
        try:
            content = parse_payload(payload)
            reports = [one for read in readers for one in read(content, time_us / 1e6, is_retained)]
            if len(reports) > 1:
                reports = merge_reports(reports)
            return [encode(self._defaults | report | {"topic": topic}) for report in reports]
        except (ValueError, RecursionError):
            # This is not valid JSON, so a worker rejects it, and the user sees topic and payload.
            return [(encode(topic) + b" " + payload)[: MAX_ENTRY_BYTES + 1]]
