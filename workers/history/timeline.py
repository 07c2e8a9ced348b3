"""An entity's changes and truths over any stretch of time, in a bounded answer."""

from fusion.limits import STATUSES
from fusion.result import Result
from workers.history.answers import Truth
from workers.history.past import Past
from workers.history.tables import rows_about
from workers.history.truths import OPEN_END_US, resolve
from workers.wire import decode_result

NEWEST_CHANGES = 200
SLICES = 400
"""Of the earlier changes, each slice of the time keeps its last and its most conflicted."""


def changes_in(
    past: Past, frame: str, entity: str, since_us: int, until_us: int
) -> tuple[list[Result], int]:
    """Changes from the one that was in force at `since_us` on, and how many the time really has."""
    of_entity = rows_about(frame, entity)
    earlier = f"{of_entity} AND epoch_us(time) < {since_us}"
    in_force = past.newest("changes", "result", earlier, since_us) if since_us else []
    rows = past.fetch(
        f"""
        WITH own AS (
            SELECT batch, "row", result, epoch_us(time) AS us,
                list_position({list(STATUSES)}, status) AS severity
            FROM {past.rows("changes", since_us, until_us)}
            WHERE {of_entity} AND epoch_us(time) BETWEEN {since_us} AND {until_us}
        ), sliced AS (
            SELECT *, count(*) OVER () AS total,
                row_number() OVER (ORDER BY batch, "row") AS number,
                us // ((max(us) OVER () - min(us) OVER ()) // {SLICES} + 1) AS slice
            FROM own
        )
        SELECT total, result FROM sliced
        QUALIFY number = 1 OR number > total - {NEWEST_CHANGES}
            OR number = max(number) OVER (PARTITION BY slice)
            OR row_number() OVER (PARTITION BY slice ORDER BY severity DESC, number) = 1
        ORDER BY number
        """
    )
    return [decode_result(line) for _, line in in_force + rows], rows[0][0] if rows else 0


def truths_in(past: Past, frame: str, entity: str, since_us: int, until_us: int) -> list[Truth]:
    """As spans that do not overlap, in order."""
    rows = past.fetch(
        f"""
        SELECT epoch_us(since), epoch_us(until), hypothesis FROM {past.rows("truths")}
        WHERE {rows_about(frame, entity)} ORDER BY batch
        """
    )
    return [
        Truth(
            frame=frame,
            entity=entity,
            hypothesis=hypothesis,
            since=start / 1e6,
            until=None if end == OPEN_END_US else end / 1e6,
        )
        for start, end, hypothesis in resolve(rows)
        if start <= until_us and since_us < end
    ]
