"""Fixes, discards, answers and reopenings: a log that only grows, and what it comes to for each record."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from noeva_dagster.model.questions import ANSWER
from noeva_dagster.model.records import file_origin
from noeva_dagster.state.operations import Operations, Rows
from noeva_dagster.state.tables import corrections

FIXED = "fixed"
DISCARDED = "discarded"
ANSWERED = "answered"
REOPENED = "reopened"
UNTYPED = "untyped"  # the part of a row as it was before its own parser typed it
# Which record an entry is about.
RECORD_COLUMNS = pl.Schema(
    {
        "step": pl.String(),
        "letter": pl.String(),
        "run_id": pl.String(),
        "origin": pl.String(),
        "row": pl.Int64(),
        "key": pl.String(),
        "arrival": pl.Int64(),
        "file": pl.String(),
        "line": pl.Int64(),
        "code": pl.String(),
        "content": pl.String(),
    }
)
_MOST_NAMED = 1_000  # dead letters in one query


class Content(NamedTuple):
    """What a row said as it arrived. A correction belongs to this, and never to a position alone."""

    part: str | None  # which sheet, or which records of a document
    values: dict[str, str]
    occurrence: int  # how many rows before it, in that part, said the same


@dataclass
class Correction:
    """All that was said of one record at one step."""

    step: str
    letter: str
    run_id: str
    origin: str
    row: int | None
    key: str | None
    arrival: int
    file: str | None
    line: int | None
    code: str | None
    content: str | None  # JSON: what it `said`, and its `branch` if it has one
    first: int  # the number of its first entry, which names it
    last: int = 0
    reopened: int = 0  # the number of the last entry that took it back
    state: str = FIXED
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)

    @cached_property
    def said(self) -> Content | None:
        """Gives what the row said. It is None for a file, a merged record, or a row that was migrated without input."""
        stored = json.loads(self.content or "null")
        if isinstance(stored, dict):
            stored = stored["said"]
        return Content(*stored) if stored else None

    @cached_property
    def branch(self) -> str | None:
        """Gives the branch on which its record was refused."""
        if self.content is None or not self.content.startswith("{"):
            return None
        return str(json.loads(self.content)["branch"])

    @property
    def choice(self) -> str:
        """Gives what was answered, where this is an answer."""
        return str(self.changes[ANSWER]["new"])

    @property
    def record(self) -> dict[str, Any]:
        """Gives the columns with which a further entry names the same record."""
        return {name: getattr(self, name) for name in RECORD_COLUMNS}

    def reaches(self, origin: str, arrival: int, since: int | None) -> bool:
        """Says whether it applies to a file with its file id: one with the same bytes, or one that stands for the
        versions `since` an arrival."""
        if _without_repeat(origin) == _without_repeat(self.origin):
            return True
        return since is not None and since <= self.arrival <= arrival


def _without_repeat(origin: str) -> str:
    return file_origin(origin).partition(".")[0]


def content_on_branch(said: str | None, branch: str) -> str:
    """Makes the `content` of a correction on a branch. `said` is its `Content` as JSON, if it has one."""
    return json.dumps({"branch": branch, "said": json.loads(said or "null")})


def corrections_of(
    operations: Operations, pipeline: str, up_to: int | None = None, letters: Collection[str] = ()
) -> list[Correction]:
    """Lists the corrections in the order of their last entries. With `letters`, it may leave out those of others."""
    query = sa.select(*corrections.c[(*RECORD_COLUMNS, "number", "state", "changes")]).filter_by(pipeline=pipeline)
    if up_to is not None:
        query = query.where(corrections.c.number <= up_to)
    if 0 < len(letters) <= _MOST_NAMED:
        query = query.where(corrections.c.letter.in_(list(letters)))
    with operations.connected() as connection:
        entries = connection.execute(query.order_by(corrections.c.number)).all()
    # After a change of `header` or `sheet`, an old id may name another record.
    found: dict[tuple[str, str | None], Correction] = {}
    for *record, number, state, changes in entries:
        new = Correction(*record, number)  # type: ignore[call-arg]
        key = (new.letter, new.content)
        correction = found.pop(key, new)
        found[key] = correction  # which moves it to the end
        correction.last = number
        correction.state = state
        if state == REOPENED:
            correction.reopened = number
            correction.changes = {}
        for name, change in changes.items():
            first_change = correction.changes.get(name, change)
            correction.changes[name] = change | {"old": first_change["old"]}
    return list(found.values())


def answers_among(every: Iterable[Correction]) -> dict[str, Correction]:
    """Gives the answers that stand, by the key of their question."""
    return {correction.key: correction for correction in every if correction.key and correction.state == ANSWERED}


def add_entries(operations: Operations, pipeline: str, who: str, entries: pl.DataFrame) -> None:
    """Adds these entries to the log. The caller holds the pipeline's lock on corrections. `changes` is JSON already."""
    numbered = entries.with_row_index("number", last_entry(operations, pipeline) + 1)
    operations.add_frame(corrections, numbered, pipeline=pipeline, who=who, at=datetime.now(UTC))


def latest_entries(operations: Operations, pipeline: str, after: int) -> pl.DataFrame:
    """Gives for each dead letter with an entry after that one the `number` of its last, and what that `said`."""
    query = sa.select(*corrections.c["letter", "state", "number"]).filter_by(pipeline=pipeline)
    with operations.connected() as connection:
        rows = connection.execute(query.where(corrections.c.number > after)).cursor.fetchall()
    entries = pl.DataFrame(rows, {"id": pl.String, "said": pl.String, "number": pl.Int64}, orient="row")
    return entries.sort("number").unique("id", keep="last")


def last_entries(operations: Operations, pipeline: str, **equal: str) -> dict[str, int]:
    """Gives by origin the number of the last entry."""
    query = sa.select(corrections.c.origin, sa.func.max(corrections.c.number)).filter_by(pipeline=pipeline, **equal)
    with operations.connected() as connection:
        return dict(connection.execute(query.group_by(corrections.c.origin)).all())


def history(operations: Operations, pipeline: str, letters: Collection[str] = ()) -> list[dict[str, Any]]:
    """Lists every entry, or those of these dead letters, oldest first."""
    shown = corrections.c["at", "who", "state", "step", "file", "row", "line", "changes"]
    query = sa.select(corrections.c.letter.label("id"), *shown).filter_by(pipeline=pipeline)
    if letters:
        query = query.where(corrections.c.letter.in_(letters))
    with operations.connected() as connection:
        entries = connection.execute(query.order_by(corrections.c.number)).mappings()
        return [{**entry, "at": entry["at"].replace(tzinfo=UTC, microsecond=0)} for entry in entries]


def entries_between(operations: Operations, pipeline: str, first: int, last: int, *columns: str) -> Rows:
    shown = corrections.c[columns or ("number", "letter", "at", "who", "state", "file", "row", "line", "changes")]
    query = sa.select(*shown).filter_by(pipeline=pipeline).where(corrections.c.number.between(first, last))
    with operations.connected() as connection:
        return connection.execute(query.order_by(corrections.c.number)).mappings().all()


def made_together(operations: Operations, pipeline: str, times: Collection[datetime]) -> dict[datetime, range]:
    """Gives the numbers of the entries that were added at each of these times."""
    at, number = corrections.c["at", "number"]
    query = sa.select(at, sa.func.min(number), sa.func.max(number)).filter_by(pipeline=pipeline).where(at.in_(times))
    with operations.connected() as connection:
        return {time: range(first, last + 1) for time, first, last in connection.execute(query.group_by(at))}


def last_entry(operations: Operations, pipeline: str) -> int:
    return operations.last_number(corrections, pipeline=pipeline)


def letters_as_corrected(operations: Operations, pipeline: str) -> dict[int, str]:
    """Gives as JSON the dead letter of each correction that was ever reopened, by the number of its first entry."""
    reopened = sa.select(corrections.c.letter).filter_by(pipeline=pipeline, state=REOPENED)
    query = sa.select(*corrections.c["number", "dead_letter"]).filter_by(pipeline=pipeline)
    with operations.connected() as connection:
        return {
            row.number: row.dead_letter for row in connection.execute(query.where(corrections.c.letter.in_(reopened)))
        }
