"""Reports and results in their JSON form. Nothing here loads the compiler."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, repeat
from typing import Any, Literal, NamedTuple

import msgspec

from fusion.engine.intake import Intake, check_form
from fusion.errors import InputError, ReadingError, show, suggest
from fusion.mute import Mute
from fusion.report import Report
from fusion.result import HealthEvent, Result
from fusion.settings import FrameSettings

MAX_ENTRY_BYTES = 256 * 1024
MAX_DEPTH = 128
"""How deep objects and arrays may nest, in ignored fields too."""

REASONS = (
    *("no_data", "bad_json", "too_large", "too_deep", "unknown_frame", "bad_frame"),
    *("bad_entity", "bad_source", "bad_id", "bad_time", "future", "expired", "bad_evidence"),
    *("bad_mass", "bad_sum", "empty_set", "unknown_hypothesis"),
    *("no_model", "bad_value", "unmapped_value"),
    *("entity_full", "damaged_state", "poison", "invalid"),
)
"""Every `reason` of the rejected stream."""
REFUSAL_REASONS = (*REASONS, "bad_row", "bad_encoding", "too_slow", "forbidden")
"""Those under which a report is counted if it is refused before it reaches Redis."""

encode = msgspec.json.Encoder().encode
decode_result = msgspec.json.Decoder(Result).decode
decode_event = msgspec.json.Decoder(HealthEvent).decode
_decode = msgspec.json.Decoder(Report).decode

_MQTT_MESSAGE = re.compile(rb'"((?:[^"\\]|\\.)*+)" (.+)', re.S)
"""How the bridge passes on a message that it cannot read: the quoted topic, then the payload."""
_A_NAME = "text, or a whole number"
_EXPECTED = {
    "frame": "the name of a frame",
    "entity": _A_NAME,
    "source": _A_NAME,
    "id": _A_NAME,
    "time": "Unix seconds, or RFC 3339 text",
    "mass": 'an object of numbers from 0 to 1, such as {"car": 0.6}',
}
_EXAMPLE = '{"entity": "track-7", "source": "radar", "mass": {"car": 0.6}}'
_ALL_BUT_OPENINGS = bytes(set(range(256)) - set(b"[{"))
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([][{}])', re.DOTALL)


class Reject(NamedTuple):
    """A refused entry, field for field as the rejected stream holds it."""

    reason: str
    detail: str
    id: bytes
    data: bytes


class _Verbatim(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The fields of a report with `values`, each as it was sent."""

    frame: msgspec.Raw = msgspec.Raw()
    entity: msgspec.Raw
    time: msgspec.Raw = msgspec.Raw()
    id: msgspec.Raw = msgspec.Raw()
    stamped: msgspec.Raw = msgspec.Raw()
    values: dict[str, msgspec.Raw]


_decode_verbatim = msgspec.json.Decoder(_Verbatim).decode


class Subject(msgspec.Struct, gc=False):
    """The frame and entity of a result or a health event: quicker to decode than all of it."""

    frame: str
    entity: str | None

    def matches(self, frame: str | None, entity: str | None) -> bool:
        """Whether it passes two optional filters. An event across entities concerns each."""
        return frame in (None, self.frame) and (entity is None or self.entity in (None, entity))


read_subject = msgspec.json.Decoder(Subject).decode


class _BadReport(msgspec.Struct, gc=False):
    """Who sent a report that may be wrong in any other way."""

    frame: str | None = None
    source: Any = ""


_decode_sender = msgspec.json.Decoder(_BadReport).decode


def read_sender(data: bytes, frames: Collection[str]) -> tuple[str, str]:
    """A bad report's frame, if it is one of these, and its source. Each is "" if not known."""
    try:
        sender = _decode_sender(data)
    except (ValueError, RecursionError):
        return "", ""
    frame = next(iter(frames)) if sender.frame is None and len(frames) == 1 else sender.frame
    source = str(sender.source) if isinstance(sender.source, str | int) else ""
    return frame if frame and frame in frames else "", source


class MuteLine(msgspec.Struct, forbid_unknown_fields=True):
    """A mute in the place of a report: in a batch's data, or in a file for `replay`."""

    mute: Mute
    time: float | str | None = None
    frame: str | None = None
    """For a mute that names none."""
    arrived_us: int | None = None


def decode_mute(data: bytes) -> Mute:
    """The mute of a `MuteLine`, or `InputError`."""
    try:
        line = msgspec.json.decode(data, type=MuteLine)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"mute: {show(data[:200].decode(errors='replace'))} is not a mute ({error}); "
            'send one such as {"source": "radar", "entity": "hall", "seconds": 3600}'
        ) from None
    checked = Mute.ending(line.mute.source, line.mute.entity, line.mute.frame or line.frame)
    return msgspec.structs.replace(checked, seconds=line.mute.seconds)


def decode(data: bytes) -> Report:
    """An entry's `data` as a report whose fields have the right types, or `InputError`."""
    # Most entries are too short to break either limit, and pay for one comparison only.
    if len(data) > 2 * MAX_DEPTH and (
        len(data) > MAX_ENTRY_BYTES or data.count(b"{") + data.count(b"[") > MAX_DEPTH
    ):
        _check_size_and_depth(data)
    try:
        return _decode(data)
    except ValueError as error:
        if _field_at_fault(str(error))[0] != "values":
            raise _diagnose(data, error) from None
    try:  # a reading such as 1e999 must not take the others with it
        return msgspec.json.Decoder(Report, float_hook=_float_or_text).decode(data)
    except ValueError as error:
        raise _diagnose(data, error) from None


def _float_or_text(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


class UsualReports(Sequence[Report]):
    """A batch whose reports all seem to be well formed, and of one frame. If not: `ValueError`.

    It does what `decode` does, with no Python call for each report. A report is decoded each time
    that it is asked for: one that is freed at once costs far less than one of a thousand in a list.
    """

    def __init__(self, entries: list[bytes], frame: str) -> None:
        longest = max(map(len, entries))
        brackets = map(bytes.translate, entries, repeat(None), repeat(_ALL_BUT_OPENINGS))
        if longest > 2 * MAX_DEPTH and (
            longest > MAX_ENTRY_BYTES or max(map(len, brackets)) > MAX_DEPTH
        ):
            raise ValueError("an entry may be too large or too deep")
        self._entries = entries
        self._decode = _decoder_for(frame)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Report]:
        return map(self._decode, self._entries)

    def __getitem__(self, index: Any) -> Any:
        return self._decode(self._entries[index])


@lru_cache
def _decoder_for(frame: str) -> Callable[[bytes], Report]:
    """Decodes a report that names this frame, or none."""
    field: Any = "frame", Literal[frame] | None, None
    kind: Any = msgspec.defstruct("FrameReport", [field], bases=(Report,), kw_only=True)
    return msgspec.json.Decoder(kind).decode


def only_readings(data: bytes, groups: Sequence[Sequence[str]]) -> Iterator[bytes]:
    """For each group of sources, a report's JSON with their `values` alone.

    Sending that again cannot count the report's other readings twice.
    """
    report = _decode_verbatim(data)
    values = report.values
    for sources in groups:
        report.values = {source: values[source] for source in sources}
        yield data if len(sources) == len(values) else encode(report)


def _check_size_and_depth(data: bytes) -> None:
    if len(data) > MAX_ENTRY_BYTES:
        raise InputError(
            f"data: it has {len(data):,} bytes; send at most {MAX_ENTRY_BYTES:,}", "too_large"
        )
    steps = (1 if mark in b"[{" else -1 for mark in _STRING_OR_BRACKET.findall(data) if mark)
    if (depth := max(accumulate(steps), default=0)) > MAX_DEPTH:
        raise InputError(f"data: it nests {depth:,} deep; nest at most {MAX_DEPTH}", "too_deep")


def _diagnose(data: bytes, error: ValueError) -> InputError:
    """msgspec names the field at fault. Add its value, and the remedy."""
    field, is_missing = _field_at_fault(str(error))
    if not field and (message := _MQTT_MESSAGE.match(data)):
        topic, payload = (part[:200].decode(errors="replace") for part in message.groups())
        return InputError(
            f"payload: {show(payload, 200)} on the topic {show(topic, 200)} is cut off, or is not "
            "valid JSON or UTF-8; have the device send whole JSON, or plain text",
            "bad_json",
        )
    if not field:
        text = data[:200].decode(errors="replace")
        return InputError(
            f"data: {show(text)} is not a JSON object in UTF-8 ({error}); "
            f"send one such as {_EXAMPLE}",
            "bad_json",
        )
    reason = "bad_value" if field == "values" else f"bad_{field}"
    remedy = f"give {_EXPECTED.get(field, 'a finite number')}"
    if is_missing:
        return InputError(f"{field}: missing; {remedy}", reason)
    return InputError(f"{field}: {_show_value(data, field)} is not allowed; {remedy}", reason)


@lru_cache(maxsize=256)
def _field_at_fault(message: str) -> tuple[str, bool]:
    """The field that msgspec's message names ("" if none), and whether it is missing."""
    found = re.search(r"field `(\w+)`|at `\$\.(\w+)", message)
    return (found[1] or found[2], bool(found[1])) if found else ("", False)


def _show_value(data: bytes, field: str) -> str:
    """A field's value, or the whole entry where that cannot be picked out."""
    value: Any
    try:
        value = msgspec.json.decode(data)[field]
    except ValueError:
        return "the value in " + show(data[:200].decode(errors="replace"), 120)
    return show(value, 120)


def frame_of(name: str | None, frames: Mapping[str, object]) -> str:
    """The frame that a report or a command means, or `InputError`."""
    if name is None and len(frames) == 1:
        return next(iter(frames))
    if name is None:
        raise InputError(f"frame: missing; give one of {show(list(frames), 200)}", "unknown_frame")
    if name not in frames:
        raise InputError(
            f"frame: {show(name)} is not one of {show(list(frames), 200)}; {suggest(name, frames)}",
            "unknown_frame",
        )
    return name


class Checker:
    """Checks reports before they are sent, by the worker's own rules."""

    def __init__(self, frames: Mapping[str, FrameSettings] | None) -> None:
        self._intakes = {name: Intake(settings) for name, settings in (frames or {}).items()}

    def check(self, report: Report, now_us: int | None = None) -> Sequence[ReadingError]:
        """As `Intake.check`. With no frames, only the checks that need no frame are made."""
        if self._intakes:
            return self._intakes[frame_of(report.frame, self._intakes)].check(report, now_us)
        check_form(report)
        return ()
