"""What each destination holds. It is Parquet, as there may be very many outputs."""

from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import polars as pl

from noeva_dagster.model.records import digest
from noeva_dagster.state import checksums
from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import relations

_TABLE = "table-"  # starts the name of a table's manifest
_ADVICE = "It says what was delivered. Restore it from a backup, or delete it with its checksum and run with --force"


class Presence(StrEnum):
    INTENDED = "intended"  # noted before its delivery, so it may or may not be there
    DELIVERED = "delivered"
    COLLECTED = "collected"  # someone took it away, and another output has had its name since


class Output(NamedTuple):
    """A file, or the rows of one input in a table."""

    name: str
    sha256: str
    records: int | None
    step: str  # its key
    run_id: str  # which also says up to which correction it goes
    arrival: int
    sources: tuple[str, ...] | None = ()  # the file versions behind it, where it outlasts them; None in format 2
    slot: str | None = None  # the file id of the record that it was made as, under its stored name
    version_of: str | None = None  # the name that it was made with, if it has another
    presence: str = Presence.DELIVERED
    series: str | None = None  # the values of the placeholders that it was made with, as a digest; None in format 2

    @property
    def own_name(self) -> str:
        return self.version_of or self.name


_SCHEMA = pl.Schema(
    {
        "name": pl.String(),
        "sha256": pl.String(),
        "records": pl.Int64(),
        "step": pl.String(),
        "run_id": pl.String(),
        "arrival": pl.Int64(),
        "sources": pl.List(pl.String),
        "slot": pl.String(),
        "version_of": pl.String(),
        "presence": pl.String(),
        "series": pl.String(),
    }
)


class Manifest:
    """The outputs of one destination, named relative to the project where it can be, so that that can move."""

    def __init__(self, home: Home, pipeline: str, destination: str, is_table: bool = False) -> None:
        self._home = home
        self._pipeline = pipeline
        self._destination = destination
        self.key = digest(destination)
        self._path = _folder(home, pipeline) / f"{_TABLE if is_table else ''}{self.key}.parquet"

    def outputs(self) -> list[Output]:
        return _read(self._path) if checksums.was_stored(self._path) else _as_outputs(self._of_format_1())

    def update(self, gone: Collection[Output], added: Iterable[Output]) -> None:
        """Another step may have the same destination, so what is not named stays."""
        with self._home.lock(f".deliveries-{self.key}"), checksums.write_checked(self._path, owner=self.key) as file:
            dropped = set(gone)
            outputs = [*(output for output in self.outputs() if output not in dropped), *added]
            _as_frame(outputs).write_parquet(file, compression="lz4")

    def _of_format_1(self) -> pl.DataFrame:
        """Reads a manifest of format 1, which was named by the whole path of wherever the project then was."""
        folder = self._home.store / "deliveries" / self._pipeline
        if not folder.exists():
            return _SCHEMA.to_frame()
        operations = self._home.operations
        ending = "/" + self._destination.rpartition("../")[2]
        reached = (row["to_id"] for row in operations.find(relations, from_id=f"pipeline:{self._pipeline}"))
        addresses = [address.partition(":")[2] for address in reached if address.endswith(ending)]
        paths = (folder / f"{digest(name)}.parquet" for name in (self._destination, *sorted(addresses, key=len)))
        path = next((path for path in paths if path.exists()), None)
        if path is None:
            return _SCHEMA.to_frame()
        arrivals = {run["id"]: run["arrival"] for run in operations.runs(self._pipeline)}
        old = pl.read_parquet(path, glob=False)
        return old.with_columns(arrival=pl.col("run_id").replace_strict(arrivals, default=0, return_dtype=pl.Int64))


def all_outputs(home: Home, pipeline: str) -> Iterator[Output]:
    """Yields the outputs in every destination of the pipeline."""
    for path in checksums.stored_files(_folder(home, pipeline), "[!.]*.parquet"):
        yield from _read(path)


def outputs_in_tables(home: Home, pipeline: str) -> Iterator[Output]:
    for path in checksums.stored_files(_folder(home, pipeline), f"{_TABLE}*.parquet"):
        yield from _read(path)


def _folder(home: Home, pipeline: str) -> Path:
    return home.store / "delivered" / pipeline


def _read(path: Path) -> list[Output]:
    checksums.require_intact(path, _ADVICE)
    with checksums.damage_reported(path, _ADVICE):
        return _as_outputs(pl.read_parquet(path, glob=False))


def _as_outputs(stored: pl.DataFrame) -> list[Output]:
    """Older formats lack some of the columns."""
    table = pl.concat([_SCHEMA.to_frame(), stored], how="diagonal")
    table = table.with_columns(pl.col("presence").fill_null(Presence.DELIVERED.value))
    columns = {name: table[name].to_list() for name in Output._fields}
    columns["sources"] = list(map(_as_tuple, columns["sources"]))
    return list(map(Output._make, zip(*columns.values(), strict=True)))


def _as_tuple(sources: list[str] | None) -> tuple[str, ...] | None:
    return None if sources is None else tuple(sources)


def _as_text(sources: tuple[str, ...] | None) -> str | None:
    return None if sources is None else " ".join(sources)


def _as_frame(outputs: list[Output]) -> pl.DataFrame:
    columns = {name: list(map(attrgetter(name), outputs)) for name in Output._fields}
    # polars builds a column of lists far faster from texts.
    joined = pl.Series(list(map(_as_text, columns.pop("sources"))), dtype=pl.String)
    sources = joined.str.split(" ").list.filter(pl.element() != "")
    return pl.DataFrame(columns, {name: _SCHEMA[name] for name in columns}).with_columns(sources=sources)
