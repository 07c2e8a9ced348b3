"""Works out an entity's explanation at a time, and its results in a stretch of time."""

import json
from functools import partial

from fusion.engine.explanation import explain
from fusion.engine.troubles import explanation_with
from fusion.errors import InputError, show
from fusion.limits import NEVER
from fusion.result import HealthEvent, Result
from workers.history.answers import PastExplanation, order_of, utc
from workers.history.past import Past
from workers.history.player import Configs
from workers.history.rerun import Rerun
from workers.history.switches import Switches
from workers.history.tables import rows_about
from workers.sql import text
from workers.wire import decode_result


def explain_at(
    past: Past, configs: Configs, frame: str, entity: str, at: int | str
) -> PastExplanation | None:
    """`at` is microseconds, or a report's entry id. None if the entity is sure to have had none."""
    of_entity = rows_about(frame, entity)
    if isinstance(at, int):
        rerun = Rerun(past, configs, frame, entity, at, at)
    else:
        found = past.newest("reports", '"row"', f"{of_entity} AND cause = '{at}'", NEVER)
        if not found:
            detail = f"at: history has no report {show(at)} of {show(entity)}; give a time instead"
            raise InputError(detail, "not_found")
        rerun = Rerun(past, configs, frame, entity, NEVER, NEVER, found[0])
    player, at_us, notes = rerun.player, rerun.until_us, rerun.notes
    if isinstance(at, int) and _is_ambiguous(past, of_entity, at):
        notes = [note for note in notes if note != rerun.mismatch]
        notes.append(
            f"{utc(at)} is ambiguous: Redis's clock was set back, so more than one moment has "
            "that time; give a result's `cause` in its place"
        )
    if at_us >= past.unread_us and isinstance(at, int):
        notes.append(f"no worker has yet read the reports from {utc(past.unread_us)} on")
    if not (player.state or player.results or rerun.published or notes):
        return None
    explanation = explain(player.engine, entity, player.state, at_us)
    then = [one for one in _results(rerun) if round(1e6 * one.time) == at_us]
    if isinstance(at, str):
        then = [one for one in then if one.cause == at]
    explanation = explanation_with(explanation, _troubles_at(past, frame, entity, at_us))
    switches = Switches(past, frame, entity, rerun.epoch, at_us)
    return PastExplanation(
        result=then[-1] if then else explanation.result,
        parts=explanation.parts,
        health=explanation.health,
        exact=not notes,
        notes=notes,
        config=json.loads(configs.text(player.config) or "{}"),
        config_digest=rerun.epoch.digest,
        config_since=switches.since(),
        earlier_models=switches.earlier_models(configs, player.engine.settings, explanation.parts),
    )


def _is_ambiguous(past: Past, of_entity: str, at_us: int) -> bool:
    """Whether the entity's shard had reached a time, and its clock then went back to it or past it.

    A report that finds its entity ahead, or gone, always has a snapshot, which has the clock.
    """
    is_before = f"epoch_us(least(time, clock)) <= {at_us}"
    if not (own := past.newest("snapshots", "shard", f"{of_entity} AND {is_before}", at_us)):
        return False
    on_shard = f"shard = {own[0][1]}"
    [(last, _)] = past.newest("snapshots", "0", f"{on_shard} AND {is_before}", at_us)
    snapshots, changes = (
        past.rows(table, at_us, NEVER, (0, last)) for table in ("snapshots", "changes")
    )
    reached = f"""
        SELECT batch, max(time) AS time FROM (
            SELECT shard, batch, time FROM {snapshots}
            UNION ALL SELECT shard, batch + 1, time FROM {changes}
        ) WHERE {on_shard} AND epoch_us(time) >= {at_us} AND batch <= {last} GROUP BY batch
        """
    [(first,)] = past.fetch(f"SELECT min(batch) FROM ({reached})")
    if first is None:
        return False
    restarts = f"""
        SELECT DISTINCT batch, clock FROM {past.rows("snapshots", batches=(first, last))}
        WHERE {on_shard} AND {is_before} AND batch >= {first}
        """
    query = f"""
        SELECT 1 FROM ({restarts}) AS later SEMI JOIN ({reached}) AS earlier
        ON earlier.batch <= later.batch AND earlier.time > later.clock LIMIT 1
        """
    return bool(past.fetch(query))


def results_before(
    past: Past,
    configs: Configs,
    frame: str,
    entity: str,
    since_us: int,
    until_us: int,
    count: int,
    has_results: bool,
) -> tuple[list[Result], int, list[str]]:
    """The newest results, the time from which none is missing, and why they may not be exact.

    They are more than `count`, if there are so many. Without `has_results`, they are only changes.
    """
    of_entity = rows_about(frame, entity)
    table, column = ("reports", "arrived") if has_results else ("changes", "time")
    where = f"{of_entity} AND epoch_us({column}) BETWEEN {since_us} AND {until_us - 1}"
    if has_results:
        where += " AND outcome = 'applied'"
    newest = past.newest(table, f"epoch_us({column})", where, until_us, count + 1, since_us)
    first_us = min(row[1] for row in newest) if len(newest) > count else since_us
    if not has_results:
        rows = past.rows("changes", first_us, until_us)
        during = f"{of_entity} AND epoch_us(time) BETWEEN {first_us} AND {until_us}"
        lines = past.fetch(f'SELECT result FROM {rows} WHERE {during} ORDER BY batch, "row"')
        return [decode_result(line) for (line,) in lines], first_us, past.notes(first_us, until_us)
    run = partial(Rerun, past, configs, frame, entity, first_us - 1)
    if newest and not first_us:  # these are all its reports, so no earlier file need be read
        batch, arrived_us = newest[-1]
        run = partial(Rerun, past, configs, frame, entity, arrived_us, start_batch=batch)
    # Nor need a later file be read, if the entity has expired by then.
    settings = configs.settings(configs.in_force[frame])
    lasts_us = 1e6 * (settings.longest_ttl + settings.max_skew)
    expired_us = int(min(until_us, lasts_us + max((row[1] for row in newest), default=until_us)))
    at_end = f"{of_entity} AND epoch_us(arrived) = {until_us}"
    if past.newest("reports", "0", at_end, until_us, since_us=until_us):
        expired_us = until_us
    rerun = run(expired_us)
    if expired_us < until_us and rerun.player.state:
        rerun = run(until_us)
    notes = list(dict.fromkeys(rerun.notes + past.notes(first_us, until_us)))
    # A timer that no worker has run yet has given no result.
    ran_us = max([past.woken_us, *(1e6 * one.time for one in _results(rerun) if one.cause)])
    results = [one for one in _results(rerun) if 1e6 * one.time <= ran_us]
    return results + rerun.published, first_us, notes


def _results(rerun: Rerun) -> list[Result]:
    """In order. A change is as it was published."""
    again, changes = rerun.player.results, {order_of(one): one for one in rerun.published}
    in_snapshot = [one for order, one in changes.items() if order not in again]
    return in_snapshot + [changes.get(order, one) for order, one in again.items()]


def _troubles_at(past: Past, frame: str, entity: str, at_us: int) -> list[HealthEvent]:
    """The troubles of the entity's sources, and those across entities, that had not ended."""
    rows = past.fetch(
        f"""
        SELECT entity, source, epoch_us(time), state, detail FROM {past.rows("health")}
        WHERE frame = {text(frame)} AND (entity IS NULL OR entity = {text(entity)})
            AND epoch_us(time) <= {at_us}
        QUALIFY row_number() OVER (PARTITION BY entity, source ORDER BY batch DESC, "row" DESC) = 1
        """
    )
    return [
        HealthEvent(frame=frame, entity=name, source=source, time=us / 1e6, state=state, detail=why)
        for name, source, us, state, why in rows
        if state != "ok"
    ]
