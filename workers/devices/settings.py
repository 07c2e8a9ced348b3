"""The config's [mqtt] table. Redis never holds it."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from fusion.errors import InputError, show, suggest
from fusion.limits import MAX_READINGS
from fusion.settings.strict import Strict
from workers.devices.topics import Destination, Pattern, Template, refuse_overlap
from workers.times import parse_zone

NAMES = ("frame", "entity", "source")
_OPTIONS = (*NAMES, "value", "time", "timezone", "availability")
_FILES = ("password_file", "ca_file", "cert_file", "key_file")


def _checked_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def _compile(text: str) -> None:
    from workers.devices.expressions import Expression  # few configs need the library

    Expression(text)


Topic = Annotated[str, _checked_by(Pattern)]
Topics = Annotated[list[Topic], BeforeValidator(lambda one: [one] if type(one) is str else one)]
OutputTopic = Annotated[str, _checked_by(Destination)]
Name = Annotated[str, Field(min_length=1), _checked_by(Template)]
Search = Annotated[str, _checked_by(_compile)]
Flag = Annotated[bool, Field(strict=True)]


class InputSettings(Strict):
    """How the messages of one kind of device become reports."""

    topic: Topic
    frame: Name | None = None
    entity: Name | None = None
    source: Name | None = None
    readings: dict[Name, Search] | None = Field(default=None, min_length=1, max_length=MAX_READINGS)
    where: Search | None = None
    entity_field: Search | None = None
    time_field: Search | None = None
    timezone: str | None = None
    availability: Topics = Field(default_factory=list)
    retained: Flag = False

    @model_validator(mode="after")
    def _names_can_be_made(self) -> Self:
        topic = Pattern(self.topic)
        if self.timezone is not None:
            parse_zone("timezone", self.timezone)
        if self.source and self.readings:
            raise InputError("`readings` names the sources; remove `source`")
        if self.entity_field and "entity" in topic.names:
            raise InputError("the topic names the entity; remove entity_field, or rename {entity}")
        known = [*topic.names, *["entity"] * bool(self.entity_field)]
        _check_placeholders([self.entity], known)
        known += ["entity"] * bool(self.entity)
        _check_placeholders([self.frame, self.source, *(self.readings or ())], known)
        if self.readings and "entity" not in known:
            raise InputError(
                f"nothing names the entity of {show(self.topic, 200)}; "
                "put {entity} in the topic, or give entity or entity_field"
            )
        _check_placeholders(self.availability, known)
        for availability in map(Pattern, self.availability):
            if availability.overlaps(topic) and availability.filter == topic.filter:
                raise InputError("availability is the topic itself; give its own topic")
        return self


def patterns_of(inputs: Iterable[InputSettings]) -> list[Pattern]:
    """All that some inputs subscribe to."""
    return [Pattern(text) for one in inputs for text in (one.topic, *one.availability)]


def refuse_feedback(inputs: Iterable[InputSettings], output: Pattern) -> None:
    """Raise `InputError` if an input could read what is published to `output`."""
    refuse_overlap(patterns_of(inputs), output, "come back as reports")


def _check_placeholders(templates: Sequence[str | None], known: Sequence[str]) -> None:
    for text in filter(None, templates):
        for name in Template(text).names:
            if name not in known:
                remedy = suggest(name, known, f"put {{{name}}} in the topic")
                raise InputError(f"{show(text, 200)} has a placeholder the topic lacks; {remedy}")


def parse_topic_option(text: str) -> InputSettings:
    """The input that a `--topic` stands for, with the options after its `?`."""
    topic, _, query = text.partition("?")
    pattern = Pattern(topic)
    table: dict[str, Any] = {}
    for option, value in parse_qsl(query.replace("+", "%2B"), keep_blank_values=True):
        if option not in _OPTIONS:
            remedy = suggest(option, _OPTIONS, f"use {', '.join(_OPTIONS)}")
            raise pattern.error(f"?{option} is unknown; {remedy}")
        if not value or option in table or (option in NAMES and option in pattern.names):
            raise pattern.error(f"give {option} once, in the topic or as ?{option}=NAME")
        table[option] = value
    if "time" in table:
        table["time_field"] = _quoted(table.pop("time"))
    if "value" in table:
        if "source" not in (*table, *pattern.names):
            raise pattern.error("?value= needs a source; give {source} or ?source=NAME")
        table["readings"] = {table.pop("source", "{source}"): _quoted(table.pop("value"))}
    try:
        return InputSettings(topic=topic, **table)
    except ValueError as error:
        fault = error.errors()[0]  # type: ignore[attr-defined]
        raise pattern.error(str(fault["ctx"]["error"])) from None


def _quoted(path: str) -> str:
    return ".".join(map(json.dumps, path.split(".")))


class MqttSettings(Strict):
    """The broker, what is read from it, and what is published to it."""

    broker: SecretStr = SecretStr("mqtt://127.0.0.1:1883")
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    client_id: str | None = Field(default=None, min_length=1)
    inputs: list[InputSettings] = Field(default_factory=list)
    changes: OutputTopic | None = None
    retain: Flag = False
    home_assistant: Flag = False
    home_assistant_prefix: str = Field(default="homeassistant", pattern=r"^[\w-]+(/[\w-]+)*$")
    home_assistant_entities: int = Field(default=500, ge=1, le=10_000, strict=True)

    @model_validator(mode="after")
    def _outputs_fit(self) -> Self:
        if self.retain and not self.changes:
            raise InputError("retain applies to changes; give that too")
        if self.changes:
            refuse_feedback(self.inputs, Destination(self.changes))
        return self

    @property
    def has_work(self) -> bool:
        """Whether there is anything for a bridge to do."""
        return bool(self.inputs or self.changes or self.home_assistant)

    def in_folder(self, folder: Path) -> Self:
        """With its files taken from the config's folder."""
        paths = {name: path for name in _FILES if (path := getattr(self, name))}
        return self.model_copy(update={n: folder / p.expanduser() for n, p in paths.items()})

    def check_frames(self, frames: Sequence[str]) -> None:
        """Raise `InputError` for an input whose frame is unknown, or missing."""
        for index, one in enumerate(self.inputs):
            field = f"mqtt.inputs.{index}.frame"
            if one.frame and "{" not in one.frame and one.frame not in frames:
                remedy = suggest(one.frame, frames)
                raise InputError(f"{field}: {show(one.frame)} is not a frame; {remedy}")
            if one.readings and len(frames) > 1 and not one.frame and "{frame}" not in one.topic:
                raise InputError(f"{field}: missing; give one of {show(frames, 200)}")
