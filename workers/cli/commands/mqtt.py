"""`dsfusion mqtt`."""

import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from pydantic import SecretStr

from fusion.errors import InputError, show
from workers import logs, wire
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import Exit, read_secret
from workers.config import Config
from workers.devices.settings import MqttSettings, parse_topic_option, patterns_of, refuse_feedback
from workers.devices.topics import Destination, Pattern, refuse_overlap
from workers.errors import ConfigError
from workers.signals import ignore_hangup

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--broker",
    metavar="URL",
    envvar="DSFUSION_MQTT_URL",
    show_envvar=True,
    help="mqtt://[user@]host[:port], or mqtts:// for TLS.  [default: mqtt://127.0.0.1:1883]",
)
@click.option(
    "--topic",
    "topics",
    multiple=True,
    metavar="PATTERN",
    help="Read reports from these topics, such as 'home/{entity}/{source}', and ignore the "
    "config's inputs and outputs. Repeatable.",
)
@click.option(
    "--try",
    "message",
    nargs=2,
    metavar="TOPIC PAYLOAD",
    help="Only print the reports that this message would become. Give - as the PAYLOAD to read "
    "it from standard input.",
)
@click.option("--frame", metavar="NAME", help="The frame of messages that name none.")
@click.option(
    "--changes",
    metavar="PATTERN",
    help="Publish changes to this topic, such as 'fused/{frame}/{entity}'.",
)
@click.option("--retain", is_flag=True, help="Have the broker keep each topic's last change.")
@click.option(
    "--client-id",
    metavar="ID",
    help="Names the session that holds messages while the bridge is away.",
)
@click.option(
    "--password-file",
    type=_FILE,
    help="A file with the broker's password. Or set DSFUSION_MQTT_PASSWORD to the password.",
)
@click.option(
    "--ca-file", type=_FILE, help="The certificate of the authority that signed the broker's."
)
@click.option(
    "--cert-file", type=_FILE, help="The bridge's certificate, if the broker asks for one."
)
@click.option("--key-file", type=_FILE, help="That certificate's key, if it is in another file.")
# `up` makes this file, and waits until it is gone.
@click.option("--starting-file", type=click.Path(path_type=Path), hidden=True)
@deployment_options
def command(
    topics: tuple[str, ...],
    message: tuple[str, str] | None,
    frame: str | None,
    starting_file: Path | None,
    deployment: Deployment,
    **flags: Any,
) -> None:
    """Turn MQTT messages into reports, and publish results back.

    It uses the config's [mqtt] table, and the options override that. Each message is
    acknowledged only once Redis has it, and one that cannot be used goes to the rejected stream.
    """
    ignore_hangup()  # it follows the file by itself
    config = deployment.optional_config
    settings = _settings(config, topics, flags)
    if not settings.has_work:
        raise click.UsageError(
            "give --topic, such as 'home/{entity}/{source}', or --changes, "
            "or add [[mqtt.inputs]] to the config"
        )
    if message:
        sys.exit(_try(config, settings, frame, bool(topics), *message))
    if not find_spec("paho"):
        raise ConfigError("the bridge needs paho-mqtt; run: pip install 'dsfusion[mqtt]'")
    from workers.mqtt.bridge import Bridge
    from workers.mqtt.broker import Broker
    from workers.mqtt.service import BridgeService

    def on_ready() -> None:
        if starting_file:
            starting_file.unlink(missing_ok=True)

    def load() -> Bridge:
        """A copy of `deployment` reads the file again."""
        new = _settings(replace(deployment).optional_config, topics, flags)
        password = read_secret(new.password_file, "DSFUSION_MQTT_PASSWORD")
        files = new.ca_file, new.cert_file, new.key_file
        broker = Broker.at(new.broker.get_secret_value(), password, *files)
        return Bridge(broker, new, frame, bool(topics), on_ready)

    service = BridgeService(load, deployment.file.path)
    if (frames := deployment.client.frames()) and frame:
        wire.frame_of(frame, frames)
    logs.configure(logs.default_format())
    service.run(deployment.redis_url, config)


def _settings(
    config: Config | None, topics: tuple[str, ...], flags: dict[str, Any]
) -> MqttSettings:
    """The config's table under the options. With --topic, only its way to the broker is kept."""
    settings = config.mqtt if config else MqttSettings()
    given = {name: value for name, value in flags.items() if value}
    if "broker" in given:
        given["broker"] = SecretStr(given["broker"])
    if topics:
        inputs = list(map(parse_topic_option, topics))
        patterns = [Pattern(one.topic) for one in inputs]
        for index, pattern in enumerate(patterns):
            refuse_overlap(patterns[:index], pattern, "count twice")
        unused = {"client_id": None, "changes": None, "retain": False, "home_assistant": False}
        given = unused | given | {"inputs": inputs}
    settings = settings.model_copy(update=given)
    if settings.retain and not settings.changes:
        raise ConfigError("--retain applies to --changes; give that too")
    if settings.changes:
        refuse_feedback(settings.inputs, Destination(settings.changes))
    return settings


def _try(
    config: Config | None,
    settings: MqttSettings,
    frame: str | None,
    are_options: bool,
    topic: str,
    payload: str,
) -> Exit:
    """Print a message's reports, and on standard error why any is missing or would be rejected."""
    from workers.mqtt.inputs import Inputs

    def note(pattern: str, text: str, _is_fault: bool) -> None:
        output.warn(f"{pattern}: {text}")

    inputs = Inputs(settings.inputs, note, frame, are_options, config.frames if config else None)
    if not inputs.readers[topic]:
        known = show([pattern.text for pattern in patterns_of(settings.inputs)], 400)
        output.warn(f"no input matches {show(topic, 200)}; the topics are {known}")
    data = sys.stdin.buffer.read() if payload == "-" else payload.encode(errors="surrogateescape")
    now_us = time.time_ns() // 1000
    entries = inputs.entries(topic, data, now_us, is_retained=False)
    checker = wire.Checker(config.frames if config else None)
    errors: list[InputError] = []
    for entry in entries:
        try:
            report = wire.decode(entry)
            output.print_json(report)
            errors += checker.check(report, now_us)
        except InputError as error:
            errors.append(error)
    for fault in errors:
        output.warn(f"would be rejected ({fault.reason}): {fault}")
    return Exit.REJECTED if errors or not entries else Exit.OK
