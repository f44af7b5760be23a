"""What a step has loaded from each file. It is in the database, and so is committed with the rows or not at all."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, fields
from functools import cached_property

import polars as pl

from noeva_dagster.clients.tables.table import DatabaseTable
from noeva_dagster.steps.load.load_input import NTH, SOURCE

LEDGER = "noeva_loads"
_COLUMNS = """
    pipeline text not null, profile text not null, step text not null, table_name text not null,
    source text not null, reader text not null, file text not null,
    run_id text not null, arrival bigint not null, place bigint not null,
    fingerprint text not null, row_count bigint not null, refused text not null, kept text not null,
    primary key (pipeline, profile, step, table_name, source)
"""
_OWNER = ("pipeline", "profile", "step", "table_name")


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
    kept: str = ""  # the file in the store that has its rows

    @cached_property
    def refused_rows(self) -> list[int]:
        return list(json.loads(self.refused))

    @property
    def loaded(self) -> int:
        return self.row_count - len(self.refused_rows)


def refused_places(entries: Mapping[str, LoadEntry]) -> pl.DataFrame:
    """Of these entries, by source, the rows that are not in the table."""
    places = [(source, nth) for source, entry in entries.items() for nth in entry.refused_rows]
    return pl.DataFrame(places, {SOURCE: pl.Categorical, NTH: pl.UInt32}, orient="row")


class LoadLedger:
    def __init__(self, table: DatabaseTable, pipeline: str, profile: str | None, step: str) -> None:
        self._table, self._owner = table, (pipeline, profile or "", step, table.identity)
        self._sql, self._names = table.create_beside(LEDGER, _COLUMNS), [field.name for field in fields(LoadEntry)]
        rows = table.execute(f"select {', '.join(self._names)} from {self._sql} where {self._where()}", *self._owner)
        self.entries: Mapping[str, LoadEntry] = {row[0]: LoadEntry(*row) for row in rows}

    def save(self, entries: Iterable[LoadEntry]) -> None:
        """From now on these are all."""
        table, before, now = self._table, {*self.entries.values()}, {*entries}
        gone = [(*self._owner, entry.source) for entry in before - now]
        table.execute_many(f"delete from {self._sql} where {self._where('source')}", gone)
        names = [*_OWNER, *self._names]
        marks = ", ".join(f"{table.mark}{n}" for n, _ in enumerate(names, 1))
        new = [(*self._owner, *astuple(entry)) for entry in now - before]
        table.execute_many(f"insert into {self._sql} ({', '.join(names)}) values ({marks})", new)

    def _where(self, *more: str) -> str:
        return " and ".join(f"{name} = {self._table.mark}{n}" for n, name in enumerate((*_OWNER, *more), 1))
