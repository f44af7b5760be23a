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

FIXED, DISCARDED, ANSWERED, REOPENED = "fixed", "discarded", "answered", "reopened"
UNTYPED = "untyped"  # the part of a row as it was before its own parser typed it
# Which record an entry is about.
RECORD_COLUMNS = pl.Schema(
    {
        name: pl.Int64() if name in ("row", "arrival", "line") else pl.String()
        for name in ("step", "letter", "run_id", "origin", "row", "key", "arrival", "file", "line", "code", "content")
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
        """None for a file, a merged record, or a row whose input was gone when it was migrated."""
        stored = json.loads(self.content or "null")
        if isinstance(stored, dict):
            stored = stored["said"]
        return Content(*stored) if stored else None

    @cached_property
    def branch(self) -> str | None:
        """The branch on which its record was refused."""
        if self.content is None or not self.content.startswith("{"):
            return None
        return str(json.loads(self.content)["branch"])

    @property
    def choice(self) -> str:
        """What was answered, where this is an answer."""
        return str(self.changes[ANSWER]["new"])

    @property
    def record(self) -> dict[str, Any]:
        """For a further entry about the same record."""
        return {name: getattr(self, name) for name in RECORD_COLUMNS}

    def reaches(self, origin: str, arrival: int, since: int | None) -> bool:
        """Of a file in its own slot: whether that has its bytes, or stands for the versions `since` an arrival."""
        if _without_repeat(origin) == _without_repeat(self.origin):
            return True
        return since is not None and since <= self.arrival <= arrival


def _without_repeat(origin: str) -> str:
    return file_origin(origin).partition(".")[0]


def content_on_branch(said: str | None, branch: str) -> str:
    """The `content` of a correction whose record is on a branch. `said` is its `Content` as JSON, if it has one."""
    return json.dumps({"branch": branch, "said": json.loads(said or "null")})


def corrections_of(
    operations: Operations, pipeline: str, up_to: int | None = None, letters: Collection[str] = ()
) -> list[Correction]:
    """In the order of their last entries. With `letters`, at least theirs."""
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
        correction = found[new.letter, new.content] = found.pop((new.letter, new.content), new)
        correction.last, correction.state = number, state
        if state == REOPENED:
            correction.reopened, correction.changes = number, {}
        for name, change in changes.items():
            correction.changes[name] = change | {"old": correction.changes.get(name, change)["old"]}
    return list(found.values())


def answers_among(every: Iterable[Correction]) -> dict[str, Correction]:
    """The answers that stand, by the key of their question."""
    return {each.key: each for each in every if each.key and each.state == ANSWERED}


def add_entries(operations: Operations, pipeline: str, who: str, entries: pl.DataFrame) -> None:
    """The caller holds the pipeline's lock on corrections. `changes` is JSON already."""
    numbered = entries.with_row_index("number", last_entry(operations, pipeline) + 1)
    operations.add_frame(corrections, numbered, pipeline=pipeline, who=who, at=datetime.now(UTC))


def latest_entries(operations: Operations, pipeline: str, after: int) -> pl.DataFrame:
    """For each dead letter with an entry after that one, the `number` of its last and what that `said`."""
    query = sa.select(*corrections.c["letter", "state", "number"]).filter_by(pipeline=pipeline)
    with operations.connected() as connection:
        rows = connection.execute(query.where(corrections.c.number > after)).cursor.fetchall()
    entries = pl.DataFrame(rows, {"id": pl.String, "said": pl.String, "number": pl.Int64}, orient="row")
    return entries.sort("number").unique("id", keep="last")


def last_entries(operations: Operations, pipeline: str, **equal: str) -> dict[str, int]:
    """By origin."""
    query = sa.select(corrections.c.origin, sa.func.max(corrections.c.number)).filter_by(pipeline=pipeline, **equal)
    with operations.connected() as connection:
        return dict(connection.execute(query.group_by(corrections.c.origin)).all())


def history(operations: Operations, pipeline: str, letters: Collection[str] = ()) -> list[dict[str, Any]]:
    """Every entry, or those of these dead letters, oldest first."""
    shown = corrections.c["at", "who", "state", "step", "file", "row", "line", "changes"]
    query = sa.select(corrections.c.letter.label("id"), *shown).filter_by(pipeline=pipeline)
    query = query.where(corrections.c.letter.in_(letters)) if letters else query
    with operations.connected() as connection:
        entries = connection.execute(query.order_by(corrections.c.number)).mappings()
        return [{**entry, "at": entry["at"].replace(tzinfo=UTC, microsecond=0)} for entry in entries]


def entries_between(operations: Operations, pipeline: str, first: int, last: int, *columns: str) -> Rows:
    shown = corrections.c[columns or ("number", "letter", "at", "who", "state", "file", "row", "line", "changes")]
    query = sa.select(*shown).filter_by(pipeline=pipeline).where(corrections.c.number.between(first, last))
    with operations.connected() as connection:
        return connection.execute(query.order_by(corrections.c.number)).mappings().all()


def made_together(operations: Operations, pipeline: str, times: Collection[datetime]) -> dict[datetime, range]:
    """The numbers of the entries that were added at each of these times."""
    at, number = corrections.c["at", "number"]
    query = sa.select(at, sa.func.min(number), sa.func.max(number)).filter_by(pipeline=pipeline).where(at.in_(times))
    with operations.connected() as connection:
        return {time: range(first, last + 1) for time, first, last in connection.execute(query.group_by(at))}


def last_entry(operations: Operations, pipeline: str) -> int:
    return operations.last_number(corrections, pipeline=pipeline)


def letters_as_corrected(operations: Operations, pipeline: str) -> dict[int, str]:
    """By the number of its first entry, the dead letter of each correction that was ever reopened, as JSON."""
    reopened = sa.select(corrections.c.letter).filter_by(pipeline=pipeline, state=REOPENED)
    query = sa.select(*corrections.c["number", "dead_letter"]).filter_by(pipeline=pipeline)
    with operations.connected() as connection:
        return {row[0]: row[1] for row in connection.execute(query.where(corrections.c.letter.in_(reopened)))}
