"""The recorded readings beside the truths: for `export labelled`, `fit` and `evaluate`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from fusion.engine.intake import Intake, check_clock, check_form
from fusion.errors import InputError, show
from fusion.limits import LAST_TIME_US
from fusion.report import Report
from fusion.settings import FrameSettings
from workers.history.exporting import Export, Selection, stream_rows, with_fields
from workers.history.past import Past
from workers.history.tables import REPORT_TIME_US, WITHOUT_DUPLICATES
from workers.history.truths import load_spans
from workers.sql import text
from workers.wire import decode, encode

_HAS_READING = "(json_exists(report, 'value') OR json_exists(report, 'values'))"


def labelled(past: Past, wanted: Selection, frames: Mapping[str, FrameSettings]) -> Export:
    """A row for each reading while a truth holds. One from before is dated at the truth's start."""
    cases = " ".join(
        f"WHEN {text(name)} THEN {_ttl_us(settings)}" for name, settings in frames.items()
    )
    reports = _reports_with_truth(past, wanted, frames)
    # A reading meets only the spans from its own to that of its source's next reading. A join by
    # entity would try every pair.
    query = f"""
        WITH numbered AS (
            SELECT *, row_number() OVER (PARTITION BY frame, entity ORDER BY since) AS span,
                count(*) OVER (PARTITION BY frame, entity) AS spans
            FROM wanted_spans
        ), own AS (
            SELECT sent.*, span, spans FROM ({reports}) AS sent ASOF JOIN numbered
            ON numbered.frame = sent.frame AND numbered.entity = sent.entity AND time < until
        ), readings AS (
            SELECT * EXCLUDE (report), report -> 'value' AS value, report -> 'mass' AS mass
            FROM own WHERE source IS NOT NULL
            UNION ALL
            SELECT * EXCLUDE (report, one) REPLACE (one.key AS source), one.value, NULL FROM (
                SELECT *, unnest(map_entries(try((report -> 'values')::MAP(TEXT, JSON)))) AS one
                FROM own)
        ), held AS (
            SELECT *, least(time + CASE frame {cases} ELSE 0 END, lead(time) OVER series) AS ends,
                coalesce(lead(span) OVER series, spans) AS last_span
            FROM readings
            WINDOW series AS (PARTITION BY frame, entity, source ORDER BY time, batch, "row")
            -- One that was rejected and then redriven is there twice.
            QUALIFY (lead(time) OVER series = time AND lead(value) OVER series = value) IS NOT TRUE
        ), paired AS (
            SELECT * REPLACE (unnest(generate_series(span, last_span)) AS span) FROM held
        )
        SELECT make_timestamptz(greatest(time, since)) AS time, frame, entity, source,
            value ->> '$' AS value, hypothesis AS truth, mass::TEXT AS mass, value AS _value
        FROM paired JOIN numbered USING (frame, entity, span)
        WHERE paired.time >= since OR ends > since
        ORDER BY 1, frame, entity, source, batch, "row"
        """
    about = "frame, entity, source, time := epoch_us(time) / 1e6, truth"
    line = (
        f"CASE WHEN mass IS NULL THEN to_json(struct_pack({about}, value := _value)) "
        f"ELSE to_json(struct_pack({about}, mass := mass::JSON)) END"
    )
    return Export(query, line)


def labelled_reports(
    past: Past, wanted: Selection, settings: FrameSettings, target: str, note: Callable[[str], None]
) -> Iterator[tuple[int, bytes]]:
    """The reports that have readings, among the truths as reports of the source `target`."""
    own = _reports_with_truth(past, wanted, {str(wanted.frame): settings})
    past.database.execute(f"CREATE TABLE readings AS FROM ({own}) WHERE {_HAS_READING}")
    if not past.fetch("FROM wanted_spans LIMIT 1"):
        raise InputError(
            f"since: no truth of {show(wanted.frame)} is recorded for that time; "
            "give an earlier time, or record some with `dsfusion truth`"
        )
    _drop_spans_without_readings(past, note)
    if not past.fetch("FROM readings LIMIT 1"):
        raise InputError(
            "since: no report with a raw `value` was recorded while a truth held; record truths "
            "for times that have some, or score reports of masses with `dsfusion compare`"
        )
    truth = f"'entity', entity, 'source', {text(target)}, 'time'"
    timed = with_fields("report", "json_object('time', time / 1e6)")
    query = f"""
        SELECT line FROM (
            SELECT time, 2 AS phase, batch, "row", {timed} AS line FROM readings
            UNION ALL SELECT until, 0, 0, 0, json_object({truth}, until / 1e6, 'value', NULL)
            FROM wanted_spans
            UNION ALL SELECT since, 1, 0, 0,
                json_object({truth}, since / 1e6, 'value', hypothesis)
            FROM wanted_spans
        ) ORDER BY time, phase, batch, "row"
        """
    patterns = _shared_patterns(past, settings)
    lines = (line for (line,) in stream_rows(past, query))
    return enumerate(map(partial(_renamed, patterns) if patterns else str.encode, lines), 1)


def _drop_spans_without_readings(past: Past, note: Callable[[str], None]) -> None:
    """Leave out each truth whose entity has no reading in or before it, as a mistyped one has."""
    past.database.execute(
        "CREATE TABLE unmatched AS FROM wanted_spans AS span ANTI JOIN "
        "(SELECT entity, min(time) AS first FROM readings GROUP BY ALL) AS seen "
        "ON seen.entity = span.entity AND first < until"
    )
    [(until_us,)] = past.fetch("SELECT max(until) FROM unmatched")
    if until_us is None:
        return
    # Only these need the whole of history to be searched.
    past.database.execute(
        f"""
        DELETE FROM unmatched USING (
            SELECT entity, epoch_us(min(arrived)) AS first
            FROM {past.rows("reports", 0, until_us)} SEMI JOIN unmatched USING (frame, entity)
            WHERE try({_HAS_READING}) GROUP BY ALL
        ) AS seen WHERE seen.entity = unmatched.entity AND first < until;
        DELETE FROM wanted_spans USING unmatched
        WHERE wanted_spans.entity = unmatched.entity AND wanted_spans.since = unmatched.since
        """
    )
    if names := [
        name for (name,) in past.fetch("SELECT DISTINCT entity FROM unmatched ORDER BY 1")
    ]:
        note(
            f"left out truths of {show(names, 200)}, with no reading in or before their time; "
            "if a name is mistyped, record the truth again under the right one"
        )


def _shared_patterns(past: Past, settings: FrameSettings) -> dict[str, str]:
    """The pattern of each source that is one entity's own device of a kind, as "hall-pir" is.

    Those are fitted as one, under their pattern in the config, such as "*pir". A pattern is left
    out if it has only one source, or if any entity has two under it.
    """
    pairs = past.fetch(
        "SELECT DISTINCT entity, "
        "unnest(coalesce(try(json_keys(report, 'values')), []) || [source]) FROM readings"
    )
    entities = defaultdict[str, list[str]](list)
    for entity, source in pairs:
        entities[source].append(entity)
    patterns: dict[str, str] = {}
    for policy, own in groupby(
        sorted(filter(None, entities), key=settings.policy_of), settings.policy_of
    ):
        sources = list(own)
        served = [entity for source in sources for entity in entities[source]]
        if policy < len(settings.sources) and len(sources) > 1 and len(set(served)) == len(served):
            patterns |= dict.fromkeys(sources, list(settings.sources)[policy])
    return patterns


def _renamed(patterns: dict[str, str], line: str) -> bytes:
    report = json.loads(line)
    if isinstance(values := report.get("values"), dict):
        report["values"] = {patterns.get(name, name): value for name, value in values.items()}
    elif "source" in report:
        report["source"] = patterns.get(str(report["source"]), report["source"])
    return json.dumps(report).encode()


def _reports_with_truth(past: Past, wanted: Selection, frames: Mapping[str, FrameSettings]) -> str:
    """A query for the reports around their entity's truths, with their times in microseconds.

    It makes the table `wanted_spans`.
    """
    load_spans(past)
    past.database.execute(
        f"""
        CREATE TABLE wanted_spans AS FROM (
            SELECT frame, entity, hypothesis, greatest(since, {wanted.since_us}) AS since,
                least(until, {min(wanted.until_us, past.now_us)}) AS until
            FROM spans WHERE {wanted.where()}
        ) WHERE since < until
        """
    )
    ttl_us = max(map(_ttl_us, frames.values()))
    past.database.create_function("usable", _UsableReadings(frames).of)
    return f"""
        WITH kept AS (
            SELECT frame, entity, source, arrived, first, last, batch, "row",
                CASE WHEN outcome = 'rejected' OR contains(outcomes, ':"rejected"')
                    THEN usable(frame, {WITHOUT_DUPLICATES}, coalesce(outcomes, '{{}}'),
                        epoch_us(arrived))
                    ELSE {WITHOUT_DUPLICATES} END AS report
            FROM {past.rows("reports", wanted.since_us - ttl_us)}
            JOIN (SELECT frame, entity, min(since) AS first, max(until) AS last
                FROM wanted_spans GROUP BY ALL) USING (frame, entity)
        )
        SELECT frame, entity, source, report, time, batch, "row" FROM (
            SELECT *, {REPORT_TIME_US} AS time FROM kept WHERE json_valid(report)
        ) WHERE time >= first - {ttl_us} AND time < last
        """


class _UsableReadings:
    """Tells which rejected readings count: those that lacked only a model, which a fit can give."""

    def __init__(self, frames: Mapping[str, FrameSettings]) -> None:
        self._frames = frames
        self._intakes = {name: Intake(settings) for name, settings in frames.items()}

    def of(self, frame: str, line: str, outcomes: str, arrival_us: int) -> str:
        """A report with rejected readings, without those that do not count. Empty if none does."""
        if frame not in self._frames:
            return ""
        report = decode(line.encode())
        if report.source is not None or not isinstance(report.values, dict):
            return line if self._counts(frame, report, arrival_us) else ""
        try:
            check_form(report)
        except InputError:
            return ""
        by_source = json.loads(outcomes)
        values = {
            source: value
            for source, value in report.values.items()
            if by_source.get(source, "rejected") != "rejected"
            or self._counts(
                frame, replace(report, source=source, value=value, values=None), arrival_us
            )
        }
        return encode(replace(report, values=values)).decode() if values else ""

    def _counts(self, frame: str, report: Report, arrival_us: int) -> bool:
        try:
            if report.time is not None:
                check_clock(self._frames[frame], report, report.source, arrival_us)
            self._intakes[frame].check(report)
        except InputError as error:
            return error.reason == "no_model"
        return True


def _ttl_us(settings: FrameSettings) -> int:
    return int(min(1e6 * settings.longest_ttl, LAST_TIME_US))
