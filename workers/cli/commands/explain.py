"""`dsfusion explain`."""

import click
from rich.text import Text

from fusion.errors import show
from fusion.result import Part, Result
from fusion.settings import FrameSettings
from workers.cli import output
from workers.cli.decision_reasons import needs_reason, reason_for
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import frame_option, json_option, time_option
from workers.history.answers import EarlierModel, PastExplanation

LEFT_OUT = {
    "expired": "older than its ttl",
    "withdrawn": "withdrawn",
    "vacuous": "says nothing, or its reliability is 0",
    "muted": "muted",
    "stuck": "its reading is stuck",
    "out_of_range": "its reading is out of range",
    "outlier": "its reading does not fit the others'",
}


@click.command()
@click.argument("entity")
@frame_option
@json_option
@deployment_options
@time_option(
    "--at",
    "Explain an earlier time. Give a local date and time, RFC 3339, Unix seconds, how long ago, "
    "such as 2h, or the cause of a result.",
)
def command(
    entity: str, at: str | None, frame: str | None, as_json: bool, deployment: Deployment
) -> None:
    """Show each source's report on ENTITY, and what it does to the result.

    A source's dissent is its conflict with the fusion of the others, and the most dissenting come
    first. Its effect is how far it moves the probability of the leading hypothesis.
    """
    with output.loading():
        explanation = deployment.client.explain(entity, frame, at)
    if explanation is None and at is not None:
        output.not_found(
            f"{show(entity)} had no evidence at {show(at)}, and none had expired before"
        )
    if explanation is None:
        output.no_entity(entity)
    if isinstance(explanation, PastExplanation):
        for note in explanation.notes:
            output.warn(f"not exact: {note}")
    if as_json:
        output.print_json(explanation)
        return
    result = explanation.result
    headings = [
        "source",
        "reading",
        "report",
        ">age",
        ">dissent",
        ">reliability",
        "effect",
        "without it",
    ]
    parts = output.table(headings, (_row(part, result) for part in explanation.parts))
    headline, *measures = output.describe(result)
    past = explanation if isinstance(explanation, PastExplanation) else None
    if past:
        output.display(Text(_as_of(past), "dim"))
    output.display(headline)
    if needs_reason(result):
        frames = deployment.client.frames() or {}
        settings = FrameSettings.model_validate(past.config) if past else frames[result.frame]
        output.display(f"Why: {output.plain(reason_for(result, settings))}")
    output.display(*measures, "", parts)
    if past and past.earlier_models:
        output.display("", *map(_earlier_model, past.earlier_models))
    if explanation.health:
        output.display("", *map(output.health_line, explanation.health))


def _as_of(past: PastExplanation) -> str:
    clauses = [f"As of {output.local_time(past.result.time)}"]
    if past.config_digest:
        clauses.append(f"under config {past.config_digest}")
    if past.config_since:
        clauses.append(f"in force since {output.local_time(past.config_since)}")
    return ", ".join(clauses)


def _earlier_model(part: EarlierModel) -> str:
    return (
        f"{output.plain(part.source)}: its masses of {output.local_time(part.time)} were made by "
        f"the model that it had until {output.local_time(part.replaced)}"
    )


def _reading(value: object) -> object:
    if isinstance(value, dict):
        return f"{value['label']} {value['confidence']:g}"
    return f"{value:.10g}" if isinstance(value, float) else value


def _row(part: Part, result: Result) -> list[object]:
    source = Text(output.plain(part.source), "yellow" if part.source == result.suspect else "")
    report = [
        source,
        _reading(part.value),
        output.masses(part.mass) or None,
        output.duration(part.age_seconds),
        None if part.dissent is None else f"{part.dissent:.3f}",
    ]
    if part.left_out:
        return [*report, None, Text(f"left out: {LEFT_OUT[part.left_out]}", "dim"), None]
    leader = result.decision or max(result.probability, key=result.probability.__getitem__)
    about = "about " if part.approximate else ""
    effect = f"{about}{part.effect.get(leader, 0.0):+.3f} {leader}"
    return [*report, f"{part.reliability:.3f}", effect, part.decision_without or "no decision"]
