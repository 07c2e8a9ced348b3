"""`dsfusion check`."""

import click
from rich.console import RenderableType
from rich.text import Text

from fusion.settings import FrameSettings
from workers.cli import output
from workers.cli.config_warnings import config_warnings
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import json_option
from workers.storage.address import parse_url, redact


@click.command()
@json_option
@deployment_options
def command(as_json: bool, deployment: Deployment) -> None:
    """Check the config as a worker would, and show what it means. Redis is not contacted."""
    config = deployment.config
    parse_url(config.redis.url)  # raises if the URL is malformed
    url = redact(config.redis.url)
    warnings = list(config_warnings(config))
    if as_json:
        settings = config.model_dump(mode="json")
        settings["redis"]["url"] = url
        output.print_json({"config": settings, "digest": config.digest(), "warnings": warnings})
        return
    output.display(
        Text(output.plain(f"{deployment.file.path} is valid"), "green"),
        output.plain(
            f"Redis at {url}, namespace {config.redis.namespace}, "
            f"{output.counted(config.redis.shards, 'shard')}; config digest {config.digest()}"
        ),
        *(part for name, frame in config.frames.items() for part in _describe(name, frame)),
        *(
            f"webhooks.{index} is named {table.label}, and gets {' and '.join(table.events)}"
            for index, table in enumerate(config.webhooks)
        ),
    )
    for warning in warnings:
        output.warn(f"warning: {warning}")


def _describe(name: str, frame: FrameSettings) -> list[RenderableType]:
    conflict = frame.conflict
    contested = (
        f"contested past {conflict.warn:g}" if conflict.warn < conflict.limit else "never contested"
    )
    rows = (
        [
            source_name,
            f"{source.reliability:g}",
            output.duration(source.half_life),
            output.duration(frame.ttl_of(source)),
            source.keep,
            source.model and source.model.kind,
            source.group,
        ]
        for source_name, source in zip([*frame.sources, "(any other)"], frame.policies, strict=True)
    )
    headings = ["source", ">reliability", ">half-life", ">ttl", ">keep", "model", "group"]
    return [
        Text.assemble("\n", (name, "bold"), ": ", output.plain(", ".join(frame.hypotheses))),
        f"rule {frame.rule}{', learning whom to trust' if frame.learn else ''}; "
        f"decision by {frame.decision.criterion}, margin {frame.decision.margin:g}",
        f"by {conflict.measure}: {contested}; "
        f"in conflict past {conflict.limit:g}, with fallback {frame.fallback}",
        output.table(headings, rows),
    ]
