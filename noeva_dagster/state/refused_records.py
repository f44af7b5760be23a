"""What each corrected record said at the step that refused it, as the log of corrections has it."""

import json
from collections import Counter, defaultdict
from datetime import datetime

import sqlalchemy as sa

from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import corrections


def refused_records(operations: Operations, pipeline: str, up_to: int) -> dict[int, list[str]]:
    """Gives the `record` of each correction's dead letters, by the number of its first entry.

    A record that was corrected again and again is listed once. In format 2 the branches of a row shared an id, so one
    action could correct several records that said the same. Each of those is listed.
    """
    columns = corrections.c["number", "letter", "content", "at", "dead_letter"]
    query = sa.select(*columns).filter_by(pipeline=pipeline).where(corrections.c.number <= up_to)
    with operations.connected() as connection:
        entries = connection.execute(query.order_by(corrections.c.number)).all()

    firsts: dict[tuple[str, str | None], int] = {}
    by_action: dict[tuple[int, datetime], Counter[str]] = defaultdict(Counter)
    for entry in entries:
        first = firsts.setdefault((entry.letter, entry.content), entry.number)
        if entry.dead_letter:
            record = json.loads(entry.dead_letter)["record"]
            by_action[first, entry.at][record] += 1

    by_correction: dict[int, Counter[str]] = defaultdict(Counter)
    for (first, _), records in by_action.items():
        by_correction[first] |= records
    return {first: list(records.elements()) for first, records in by_correction.items()}
