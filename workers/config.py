"""The service's config file."""

import hashlib
import json
import math
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from fusion.errors import InputError, printable, show
from fusion.settings import FrameSettings
from fusion.settings.duration import parse_duration
from fusion.settings.models import KINDS, UNION_TAGS
from fusion.settings.strict import Strict
from workers.devices.settings import MqttSettings
from workers.errors import ConfigError
from workers.token_settings import HttpSettings
from workers.webhook_settings import SECRET_FIELDS, WebhookSettings, check_names, check_webhooks

HOST = "127.0.0.1"
"""Where every listener binds by default."""
DEFAULT_URL = "redis://127.0.0.1:6379"
FIXED = ("url", "namespace", "shards")
"""The settings under [redis] that say where a deployment is. No reload can change them."""
Count = Annotated[int, Field(ge=1, strict=True)]
WaitReplicas = int | Literal["auto"]


def check_wait_replicas(value: Any) -> Any:
    if value != "auto" and not (type(value) is int and value >= 0):
        raise InputError(f'{show(value)} is not a count of replicas; give "auto", 0 or more')
    return value


class RedisSettings(Strict):
    """Where the streams are, and how much they hold."""

    url: str = Field(default=DEFAULT_URL, repr=False)
    namespace: str = Field(default="fusion", pattern=r"^[\w.:-]{1,64}$")
    shards: Count = Field(default=1, le=1024)
    retention: Count = 1_000_000
    rejected_retention: Count = 100_000
    retention_mb: Count = 256
    wait_replicas: Annotated[WaitReplicas, BeforeValidator(check_wait_replicas)] = "auto"


class WorkerSettings(Strict):
    """Tuning that changes no entity's results."""

    batch_size: Count = Field(default=1000, le=100_000)
    cache_mb: int = Field(default=64, ge=0, strict=True)


def _check_keep(value: Any) -> Any:
    if value == "off":
        return value
    with suppress(InputError):
        if (seconds := parse_duration(value)) < math.inf:
            return seconds
    raise InputError(
        f'{show(value)} is not a time to keep history; give one such as "30d", or "off"'
    )


class HistorySettings(Strict):
    """How much of the past is kept, and where."""

    keep: Annotated[float | Literal["off"], BeforeValidator(_check_keep)] = 30 * 86400.0
    max_gb: float = Field(default=5, gt=0, strict=True)
    path: str = Field(default=".dsfusion/history", pattern=r"^[^\x00]+$")
    """`load_config` takes it from the config file's folder, or from DSFUSION_HISTORY_PATH."""

    @property
    def span_seconds(self) -> float:
        """The longest time that one file or one epoch covers. History expires in such steps."""
        return 86400.0 if self.keep == "off" else min(self.keep / 30, 86400.0)


class Config(Strict):
    """A whole config file."""

    redis: RedisSettings = RedisSettings()
    worker: WorkerSettings = WorkerSettings()
    history: HistorySettings = HistorySettings()
    frames: dict[str, FrameSettings] = Field(min_length=1, max_length=256)
    webhooks: list[WebhookSettings] = Field(default=[], max_length=100)
    http: HttpSettings = HttpSettings()
    mqtt: MqttSettings = MqttSettings()

    @field_validator("frames")
    @classmethod
    def _names_fit_in_keys(cls, frames: dict[str, FrameSettings]) -> dict[str, FrameSettings]:
        for name in frames:
            if not re.fullmatch(r"[\w .:/-]{1,64}", name):
                raise InputError(
                    f"{show(name)} cannot name a frame; "
                    "use up to 64 letters, digits, spaces and _ . : / -"
                )
        return frames

    @model_validator(mode="after")
    def _filters_fit_the_frames(self) -> Self:
        check_webhooks(self.webhooks, self.frames)
        self.mqtt.check_frames(list(self.frames))
        for index, token in enumerate(self.http.tokens):
            check_names(f"http.tokens.{index}.frames", token.frames, list(self.frames))
        return self

    def frames_json(self) -> str:
        """The frames as workers store them in Redis, for clients that have no config file."""
        return self.model_dump_json(include={"frames"}, exclude_unset=True)

    def stored_json(self) -> bytes:
        """All that a reload can change, as it is stored in Redis. It must never hold a secret."""
        tables = {
            "redis": self.redis.model_dump(mode="json", exclude_unset=True, exclude=set(FIXED)),
            "worker": self.worker.model_dump(mode="json", exclude_unset=True),
        }
        if history := self.history.model_dump(mode="json", exclude_unset=True, exclude={"path"}):
            tables["history"] = history
        return json.dumps(tables | json.loads(self.frames_json())).encode()

    def with_stored(self, stored: bytes) -> "Config":
        """What `stored_json` wrote, with this config's fixed settings."""
        table = json.loads(stored)
        table["redis"] |= {name: getattr(self.redis, name) for name in FIXED}
        table.setdefault("history", {})["path"] = self.history.path
        return parse_config(table, "the config in force")

    def digest(self) -> str:
        """A short hash of everything that decides results."""
        return hashlib.sha256(self.model_dump_json(include={"frames"}).encode()).hexdigest()[:12]


def stored_id(stored: bytes) -> bytes:
    """A short hash of `Config.stored_json`. Unlike a digest, no release's defaults are in it."""
    return hashlib.sha256(stored).hexdigest()[:16].encode()


class ConfigFile(NamedTuple):
    """Where a config is read from, and the URL that overrides its own."""

    path: Path
    url: str | None = None

    def load(self) -> Config:
        config = load_config(self.path)
        if not self.url:
            return config
        redis = config.redis.model_copy(update={"url": self.url})
        return config.model_copy(update={"redis": redis})

    def load_again(self, running: Config) -> Config:
        """Like `load`, but it refuses a change that a running worker cannot make."""
        config = self.load()
        for name in FIXED:
            if (value := getattr(config.redis, name)) != getattr(running.redis, name):
                change = "it has changed" if name == "url" else f"it has changed to {show(value)}"
                remedy = "run `dsfusion reshard`" if name == "shards" else "restart the workers"
                raise ConfigError(
                    f"redis.{name}: {change}, which a reload cannot do; put it back, or {remedy}"
                )
        return config


def load_config(path: Path) -> Config:
    """Read and check a TOML file. Raises `ConfigError` with each fault on a line."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}; `dsfusion init` writes a config") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}") from None
    config = parse_config(table, str(path))
    folder = path.absolute().parent / os.path.expanduser(config.history.path)  # noqa: PTH111
    folder = Path(os.environ.get("DSFUSION_HISTORY_PATH") or folder).absolute()
    history = config.history.model_copy(update={"path": str(folder)})
    mqtt = config.mqtt.in_folder(path.absolute().parent)
    return config.model_copy(update={"history": history, "mqtt": mqtt})


def parse_config(table: dict[str, Any], origin: str = "config") -> Config:
    """Check a config that is already a table."""
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        faults = "\n".join(printable(f"{origin}: {_describe(one)}") for one in error.errors()[:20])
        raise ConfigError(faults) from None


def parse_stored_frames(stored: bytes) -> dict[str, FrameSettings]:
    """The frames in `frames_json` or `stored_json`. Raises `ConfigError` for an unknown setting."""
    return parse_config({"frames": json.loads(stored)["frames"]}, "the stored config").frames


def stored_frame_names(stored: bytes) -> list[str]:
    """Only the frames' names, which can be read whatever version of the workers stored them."""
    return list(json.loads(stored)["frames"])


_EXAMPLES = {
    "topic": 'give one such as topic = "home/{entity}/{source}"',
    "scopes": 'list what the token may do, such as scopes = ["publish"]',
    "ttl": 'say how long a report counts, such as ttl = "5m" or ttl = "never"',
    "hypotheses": 'list them, such as hypotheses = ["car", "truck"]',
    "frames": "add a table such as [frames.vehicle] with hypotheses and ttl",
}
_MODEL_TABLES = {
    "states": "states = { on = { car = 0.9 }, off = { truck = 0.3 } }",
    "masses": "masses = [{ car = 0.9 }, { truck = 0.6 }]",
    "matrix": "matrix = { car = { small = 9, big = 1 }, truck = { small = 2, big = 8 } }",
    "mean": "mean = { car = 4.4, truck = 10 }",
    "labels": 'labels = { sedan = "car" }',
}
_DECISION_TABLES = {
    "miss_cost": "miss_cost = { truck = 5 }",
    "prior": "prior = { car = 0.7 }",
    "costs": "costs = { car = { truck = 5 } }",
}


def _describe(fault: Any) -> str:
    """One of pydantic's errors as a line that has the field, the value and the remedy."""
    path = _path_in_file(fault["loc"])
    field = ".".join(path)
    if fault["type"] == "missing":
        return f"{field}: missing; {_EXAMPLES.get(fault['loc'][-1], 'add it')}"
    if fault["type"] == "value_error":
        return f"{field}: {fault['ctx']['error']}".removeprefix(": ")
    value = "the value" if _may_be_secret(path) else show(fault["input"])
    if fault["type"] == "list_type" and field in ("webhooks", "http.tokens", "mqtt.inputs"):
        return f"{field}: write each one's settings below a heading [[{field}]], with two brackets"
    if fault["type"] in ("dict_type", "model_type", "model_attributes_type"):
        return f"{field}: {value} is not a table; write {_table_example(path)}"
    return f"{field}: {value} is not allowed; {fault['msg'].replace('Input should', 'it must')}"


def _may_be_secret(path: list[str]) -> bool:
    if path[:1] == ["webhooks"]:
        return len(path) < 3 or path[2] in SECRET_FIELDS
    if path[:1] == ["http"]:
        return len(path) < 4 or path[3] == "sha256"
    return path in (["redis"], ["redis", "url"], ["mqtt"], ["mqtt", "broker"])


def _path_in_file(location: tuple[str | int, ...]) -> list[str]:
    """An error's path as the file spells it, without the union tags that pydantic adds."""
    path = [str(step) for step in location if step not in UNION_TAGS]
    if path[4:5] == ["model"] and path[5:6] and path[5] in KINDS:  # frames.F.sources.S.model
        del path[5]
    return path


def _table_example(path: list[str]) -> str:
    """What to write at `path`, where the file has a plain value and needs a table."""
    shape = ".".join("*" if index in (1, 3) else step for index, step in enumerate(path))
    if shape.startswith("frames.*.sources.*.model.") and path[5] in _MODEL_TABLES:
        return f"one such as {_MODEL_TABLES[path[5]]}"
    if path[2:4] in (["decision", "prior"], ["decision", "costs"], ["decision", "miss_cost"]):
        return f"one such as {_DECISION_TABLES[path[3]]}"
    if path[:2] == ["mqtt", "inputs"]:
        return 'readings = { pir = "occupancy" }' if path[3:] else "it below [[mqtt.inputs]]"
    if shape == "frames.*":  # often a frame's own setting, written below [frames]
        return "each frame's settings below a heading [frames.NAME]"
    if path[:-1] in (["webhooks"], ["http", "tokens"]):
        return f"its settings below a heading [[{'.'.join(path[:-1])}]]"
    heading = ".".join([*path, "NAME"] if shape in ("frames", "frames.*.sources") else path)
    return f"its settings below a heading [{heading}]"
