"""What a step has loaded from each file. It is in the database, and so is committed with the rows or not at all."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property

import polars as pl
import sqlalchemy as sa

from noeva_dagster.clients.tables.table import DatabaseTable
from noeva_dagster.steps.load.load_input import NTH, SOURCE

LEDGER = "noeva_loads"
_MODEL = sa.Table(
    LEDGER,
    sa.MetaData(),
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("profile", sa.Text, primary_key=True),
    sa.Column("step", sa.Text, primary_key=True),
    sa.Column("table_name", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("reader", sa.Text, nullable=False),
    sa.Column("file", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("arrival", sa.BigInteger, nullable=False),
    sa.Column("place", sa.BigInteger, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("row_count", sa.BigInteger, nullable=False),
    sa.Column("refused", sa.Text, nullable=False),
    sa.Column("kept", sa.Text, nullable=False),
)


@dataclass(frozen=True)
class LoadEntry:
    source: str  # one version of one file
    reader: str  # the key of the step where its records began
    file: str  # empty for rows that a step made, such as totals
    run_id: str
    arrival: int
    place: int  # among the files of its arrival
    fingerprint: str = ""
    row_count: int = 0
    refused: str = "[]"  # JSON: which of its rows are not in the table
    kept: str = ""  # the name of the copy in the store that has its rows

    @cached_property
    def refused_rows(self) -> list[int]:
        return list(json.loads(self.refused))

    @property
    def loaded(self) -> int:
        return self.row_count - len(self.refused_rows)


def refused_places(entries: Mapping[str, LoadEntry]) -> pl.DataFrame:
    """Returns the source and position of each row that is not in the table. `entries` are by source."""
    places = [(source, nth) for source, entry in entries.items() for nth in entry.refused_rows]
    return pl.DataFrame(places, {SOURCE: pl.Categorical, NTH: pl.UInt32}, orient="row")


class LoadLedger:
    def __init__(self, table: DatabaseTable, pipeline: str, profile: str | None, step: str) -> None:
        self._connection = table.connection
        self._owner = {"pipeline": pipeline, "profile": profile or "", "step": step, "table_name": table.identity}
        self._table = table.create_beside(_MODEL)
        columns = [self._table.c[field.name] for field in fields(LoadEntry)]
        rows = self._connection.execute(sa.select(*columns).filter_by(**self._owner))
        self.entries: Mapping[str, LoadEntry] = {row.source: LoadEntry(*row) for row in rows}

    def save(self, entries: Iterable[LoadEntry]) -> None:
        """Replaces all the step's entries with these."""
        before = set(self.entries.values())
        now = set(entries)
        gone = [{"gone": entry.source} for entry in before - now]
        if gone:
            self._connection.execute(self._table.delete().filter_by(**self._owner, source=sa.bindparam("gone")), gone)
        new = [self._owner | asdict(entry) for entry in now - before]
        if new:
            self._connection.execute(self._table.insert(), new)
