from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Literal

import polars as pl

from noeva_dagster.engine.context import RunContext, StepContext, StepPosition
from noeva_dagster.engine.protocols import FileSource, Parser, Preflight
from noeva_dagster.engine.step import Outcome, Step
from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.formats.rows import Block, Rows
from noeva_dagster.model.errors import StepError, UnreadableFile
from noeva_dagster.model.options import Regex, Size
from noeva_dagster.model.records import FILE, IDENTITY, ORIGIN, Kind, Record, alike, digest, own_fields
from noeva_dagster.model.refusals import refuse_file
from noeva_dagster.model.threads import CORES, map_ahead
from noeva_dagster.state.batches import Batches


class Parse(ParseOptions, Parser, Preflight):
    """Turns files into rows of text. JSON and XML may also give lists.

    gzip and `.zip` files are unpacked first. A file that cannot be read is one dead letter, and so is a row of the
    wrong width. Blank lines and rows of empty fields are not records, and a repeated header is filtered. Each row has
    `_file`, `_row` (from 1, after the header) and `_line` (the physical line on which it starts; none in JSON).
    """

    action: Literal["parse"] = "parse"
    members: Regex | None = None
    """In a `.zip`, only the files in whose path this is found."""
    max_unpacked: Size = "2GB"
    """A gzip or zip file that unpacks to more is refused."""

    takes, gives, refuses = Kind.FILES, Kind.ROWS, Kind.ROWS
    example = "{name: rows, action: parse, format: csv, columns: {day: Booking date, amount: 4}, encoding: cp1252}"

    @property
    def part(self) -> str:
        return "" if self.sheet is self.records is None else digest(str(self.sheet), str(self.records))

    @property
    def file_fields(self) -> Collection[str]:
        return [name for fields in self.added_fields.values() for name in fields]

    def preflight(self, givers: Sequence[Step], position: StepPosition, run: RunContext) -> None:
        run.memory.require_room_to_parse(
            sum(each.expected_size(run) for each in givers if isinstance(each, FileSource))
        )

    def outcomes(self, batches: Batches, context: StepContext) -> Iterator[Outcome]:
        files, memory = batches.whole(), context.run.memory
        memory.require_room_to_parse(int(files["size"].sum()))
        carried = {name: files.schema[name] for name in own_fields(files)}
        fields = [*self.sources, *self.file_fields] if self.columns else []
        empty = pl.DataFrame(schema={**dict.fromkeys(fields, pl.String), **(carried if fields else {}), **IDENTITY})
        waiting: list[Block] = []
        found = filtered = 0
        size = 0.0
        for file, rows in self._read_each(files, context):
            table = file | {ORIGIN: file[ORIGIN] + context.position.table_mark}
            for block in rows.blocks():
                if size > memory.batch_size:
                    yield _outcome(empty, waiting)
                    waiting, size = [], 0
                waiting.append(Block(*([_from_file(part, table, carried) for part in parts] for parts in block)))
                size += block.size
            if rows.problem:
                waiting.append(Block(refused=[refuse_file(table, rows.problem)]))
            found, filtered = found + rows.found + bool(rows.problem), filtered + rows.filtered
        yield replace(_outcome(empty, waiting), records_in=found, filtered=filtered, figures={"files_in": files.height})

    def _read_each(self, files: pl.DataFrame, context: StepContext) -> Iterator[tuple[Record, Rows]]:
        """Each file, or each member of an archive."""
        run, seen = context.run, dict[str, str]()

        def parse(file: Record) -> list[tuple[Record, Rows]]:
            unpacking, room = Unpacking(self.max_unpacked, self.members, run.folder.path), run.memory.batch_size
            read = []
            with run.home.blobs.open(file) as stream:
                try:
                    for path, inner in unpacking.members(stream, file["name"]):
                        read.append((_member(file, path), rows := self.read_rows(inner, Rows(room, run.folder.path))))
                        room = min(room, rows.room)
                except UnreadableFile as problem:
                    return [(file, Rows(problem=problem))]
            return read

        threads = min(CORES, 4) if run.memory.limit else CORES  # each holds up to two batches
        for done, members in enumerate(map_ahead(parse, files.iter_rows(named=True), threads), 1):
            for file, rows in members:
                for warning in rows.warnings:
                    context.warn(f"{file['name']}: {warning}")
                if rows.found and (twin := seen.setdefault(file["sha256"], file["name"])) != file["name"]:
                    context.warn(f"{twin} and {file['name']} hold the same bytes, so their rows come twice")
                yield file, rows
            context.progress(done, files.height)


def _outcome(empty: pl.DataFrame, blocks: Sequence[Block]) -> Outcome:
    """Its counts come with the last."""
    passed, refused, skipped = ([part for block in blocks for part in block[kind]] for kind in range(3))
    runs_of_one_schema = (run for _, run in groupby(refused, key=lambda part: part.schema))
    rows = pl.concat(alike([empty, *passed]), how="diagonal")
    return Outcome(rows, list(map(pl.concat, runs_of_one_schema)), records_in=0, dropped=skipped)


def _member(file: Record, path: str) -> Record:
    """Its origin starts with the archive's, so its dead letters are closed when that is taken again."""
    if not path:
        return file
    name = file["name"] + path
    return file | {"name": name, FILE: name, ORIGIN: f"{file[ORIGIN]}-{digest(path)}", "sha256": file["sha256"] + path}


def _from_file(rows: pl.DataFrame, file: Record, carried: dict[str, pl.DataType]) -> pl.DataFrame:
    if both := carried.keys() & rows.columns:
        raise StepError(f"`{both.pop()}` is a field both of {file['name']} and of its rows; rename one of them")
    types = {**carried, FILE: IDENTITY[FILE], ORIGIN: IDENTITY[ORIGIN]}
    return rows.with_columns(pl.lit(file[name], dtype).alias(name) for name, dtype in types.items())
