"""What another config would have decided, beside what was published."""

from collections.abc import Mapping

import msgspec

from fusion.errors import InputError, show
from fusion.settings import FrameSettings
from workers.history.counterfactual import Counterfactual
from workers.history.past import Past
from workers.history.player import Configs
from workers.history.truths import load_spans

_EXAMPLES = 10
_FIELDS = "decision", "status"
_NO_EVIDENCE = "{'decision': '', 'status': 'unknown'}"


class Move(msgspec.Struct, frozen=True):
    """One way in which the decisions, or the statuses, differ. None is no decision."""

    frame: str
    published: str | None = msgspec.field(name="from")
    other: str | None = msgspec.field(name="to")
    entities: int = 0
    seconds: float = 0.0


class Difference(msgspec.Struct, frozen=True):
    """A stretch of time in which an entity's decisions, or its statuses, differ."""

    frame: str
    entity: str
    since: float
    until: float
    published: str | None = msgspec.field(name="from")
    other: str | None = msgspec.field(name="to")


class Differences(msgspec.Struct, frozen=True, kw_only=True):
    """How the decisions, or the statuses, differ."""

    entities_changed: int
    seconds_changed: float
    moves: list[Move]
    examples: list[Difference]
    """The longest differences."""


class Side(msgspec.Struct, frozen=True):
    """How one config did. The shares are of the time that has a truth; None if there is none."""

    changes: int
    accuracy: float | None
    balanced_accuracy: float | None
    undecided: float | None
    status_changes: int


class Comparison(Differences, frozen=True, kw_only=True):
    """How the decisions differ, and more.

    Seconds are summed over entities, while either config has evidence for them.
    """

    since: float
    until: float
    reports: int
    rejected: int
    """Of the reports: those that the other config refuses."""
    entities: int
    seconds: float
    seconds_with_truth: float
    statuses: Differences
    published: Side
    other: Side
    exact: bool
    notes: list[str]


def compare(
    past: Past,
    configs: Configs,
    frames: Mapping[str, FrameSettings],
    others: Mapping[str, FrameSettings],
    since_us: int,
    until_us: int,
) -> Comparison:
    """Compare the frames that both configs have. All timers must have run up to `until_us`."""
    if not (shared := [frame for frame in frames if frame in others]):
        raise InputError(
            f"frames: {show(list(others), 200)} has none of those in force, "
            f"{show(list(frames), 200)}; give the frame the same name"
        )
    past.database.execute(
        """
        CREATE TABLE run_starts (frame TEXT, entity TEXT, batch BIGINT, since BIGINT);
        CREATE TABLE other_decisions (
            frame TEXT, entity TEXT, time BIGINT, number BIGINT, decision TEXT, status TEXT,
            is_seed BOOL)
        """
    )
    reports = rejected = 0
    for frame in shared:
        run = Counterfactual(past, configs, frame, others[frame])
        run.run(since_us, until_us, max(frames[frame].longest_ttl, others[frame].longest_ttl))
        reports += run.reports
        rejected += run.rejected
    # An entity has no snapshot if all its reports were rejected, which the other config may accept.
    past.database.execute(
        "INSERT INTO run_starts SELECT frame, entity, 0, min(time) FROM other_decisions "
        "ANTI JOIN run_starts USING (frame, entity) GROUP BY ALL"
    )
    load_spans(past)
    _make_stretches(past, since_us, until_us)
    [(entities, total_us, labelled_us)] = past.fetch(
        "SELECT count(DISTINCT (frame, entity)), sum(length), sum(length) FILTER (truth != '') "
        "FROM stretches WHERE length > 0"
    )
    decisions, statuses = _differences(past, "decision"), _differences(past, "status")
    sides = _side(past, "ours"), _side(past, "theirs")
    notes = past.notes(since_us, until_us)
    return Comparison(
        **msgspec.structs.asdict(decisions),
        since=since_us / 1e6,
        until=until_us / 1e6,
        reports=reports,
        rejected=rejected,
        entities=entities,
        seconds=(total_us or 0) / 1e6,
        seconds_with_truth=(labelled_us or 0) / 1e6,
        statuses=statuses,
        published=sides[0],
        other=sides[1],
        exact=not notes,
        notes=notes,
    )


def _make_stretches(past: Past, since_us: int, until_us: int) -> None:
    """A row for each stretch of an entity's time in which no decision, status or truth changes.

    `ours` is what was published, and `theirs` what the other config gives: a decision and a status.
    """
    past.database.execute(
        f"""
        CREATE TABLE stretches AS
        WITH events AS (
            SELECT frame, entity, time, 1 - is_seed::INT AS phase, number, 0 AS "row",
                CASE WHEN is_seed THEN struct_pack(decision, status) END AS ours,
                struct_pack(decision, status) AS theirs, NULL AS truth
            FROM other_decisions
            UNION ALL
            SELECT frame, entity, epoch_us(time), 1, changes.batch, "row",
                struct_pack(decision := coalesce(decision, ''), status), NULL, NULL
            FROM {past.rows("changes", 0, until_us)} AS changes
            JOIN run_starts USING (frame, entity)
            WHERE changes.batch >= run_starts.batch
            UNION ALL SELECT frame, entity, until, 1, 0, 0, NULL, NULL, '' FROM spans
            UNION ALL SELECT frame, entity, since, 1, 0, 1, NULL, NULL, hypothesis FROM spans
        ), filled AS (
            SELECT frame, entity, time, run_starts.since AS first,
                phase = 1 AND time >= {since_us} AS is_new,
                coalesce(lead(time) OVER own, {until_us}) AS next,
                coalesce(last_value(ours IGNORE NULLS) OVER own, {_NO_EVIDENCE}) AS our_last,
                coalesce(last_value(theirs IGNORE NULLS) OVER own, {_NO_EVIDENCE}) AS their_last,
                coalesce(lag(ours IGNORE NULLS) OVER own, {_NO_EVIDENCE}) AS our_before,
                coalesce(lag(theirs IGNORE NULLS) OVER own, {_NO_EVIDENCE}) AS their_before,
                coalesce(last_value(truth IGNORE NULLS) OVER own, '') AS truth
            FROM events JOIN run_starts USING (frame, entity) WHERE time <= {until_us}
            WINDOW own AS (PARTITION BY frame, entity ORDER BY time, phase, number, "row"
                ROWS UNBOUNDED PRECEDING)
        )
        SELECT frame, entity, greatest(time, first, {since_us}) AS since, truth,
            CASE WHEN our_last.status = 'unknown' AND their_last.status = 'unknown' THEN 0
                ELSE greatest(0, next - since) END AS length,
            our_last AS ours, their_last AS theirs,
            {_changed("our_last", "our_before")} AS ours_changed,
            {_changed("their_last", "their_before")} AS theirs_changed
        FROM filled WHERE next >= {since_us}
        """
    )


def _changed(last: str, before: str) -> str:
    tests = (f"{name} := is_new AND {last}.{name} != {before}.{name}" for name in _FIELDS)
    return f"struct_pack({', '.join(tests)})"


def _side(past: Past, column: str) -> Side:
    counts = ", ".join(f"count(*) FILTER ({column}_changed.{name})" for name in _FIELDS)
    [(changes, status_changes)] = past.fetch(f"SELECT {counts} FROM stretches")
    [(accuracy, balanced_accuracy, undecided)] = past.fetch(
        f"""
        SELECT sum(correct) / sum(total), avg(correct / total), sum(undecided) / sum(total) FROM (
            SELECT sum(length) AS total, sum(length * ({column}.decision = truth)::INT) AS correct,
                sum(length * ({column}.decision = '')::INT) AS undecided
            FROM stretches WHERE truth != '' AND length > 0 GROUP BY frame, truth)
        """
    )
    return Side(changes, accuracy, balanced_accuracy, undecided, status_changes)


def _differences(past: Past, field: str) -> Differences:
    differing = f"""(
        SELECT frame, entity, since, length,
            nullif(ours.{field}, '') AS published, nullif(theirs.{field}, '') AS other
        FROM stretches WHERE ours.{field} != theirs.{field} AND length > 0)"""
    [(entities, seconds)] = past.fetch(
        f"SELECT count(DISTINCT (frame, entity)), coalesce(sum(length), 0) / 1e6 FROM {differing}"
    )
    moves = past.fetch(
        f"""
        SELECT frame, published, other, count(DISTINCT entity), sum(length) / 1e6
        FROM {differing} GROUP BY ALL ORDER BY 5 DESC, 1, 2, 3
        """
    )
    examples = past.fetch(
        f"""
        SELECT frame, entity, longest.since / 1e6, (longest.since + longest.length) / 1e6,
            longest.published, longest.other
        FROM (
            SELECT frame, entity, max(struct_pack(length, since, published, other)) AS longest
            FROM {differing} GROUP BY ALL)
        ORDER BY longest.length DESC, entity LIMIT {_EXAMPLES}
        """
    )
    return Differences(
        entities_changed=entities,
        seconds_changed=seconds,
        moves=[Move(*row) for row in moves],
        examples=[Difference(*row) for row in examples],
    )
