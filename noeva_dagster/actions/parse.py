from itertools import groupby
from typing import BinaryIO, Literal

import polars as pl

from noeva_dagster.actions.context import StepContext
from noeva_dagster.actions.step import Outcome, Step
from noeva_dagster.errors import StepError, Unreadable
from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.rows import Rows
from noeva_dagster.formats.table import read_table
from noeva_dagster.formats.table_options import TableOptions
from noeva_dagster.options import Regex, Size
from noeva_dagster.records import FILE, IDENTITY, ORIGIN, Kind, Record, alike, digest, own_fields
from noeva_dagster.refusals import refuse_file
from noeva_dagster.threads import map_ahead


class Parse(TableOptions, Step):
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

    def read_rows(self, stream: BinaryIO) -> Rows:
        if self.format == "xml":
            from noeva_dagster.formats.xml_reader import read_xml_rows

            return read_xml_rows(stream, self)
        if self.format in ("json", "jsonl"):
            from noeva_dagster.formats.json_reader import read_json_rows

            return read_json_rows(stream, self)
        return read_table(stream, self)

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        carried = {name: records.schema[name] for name in own_fields(records)}

        def parse(file: Record) -> list[tuple[Record, Rows]]:
            unpacking = Unpacking(self.max_unpacked, self.members, context.run.folder.path)
            with context.run.home.blobs.open(file) as stream:
                try:
                    members = unpacking.members(stream, file["name"])
                    return [(_member(file, path), self.read_rows(inner)) for path, inner in members]
                except Unreadable as problem:
                    return [(file, Rows(problem=problem))]

        fields = [*self.sources, *self.preamble, *self.constants] if self.columns else []
        passed = [pl.DataFrame(schema={**dict.fromkeys(fields, pl.String), **(carried if fields else {}), **IDENTITY})]
        refused: list[pl.DataFrame] = []
        dropped: list[pl.DataFrame] = []
        found = filtered = 0
        seen: dict[str, str] = {}
        parsed = enumerate(map_ahead(parse, records.iter_rows(named=True)), 1)
        for done, file, rows in ((done, *member) for done, members in parsed for member in members):
            passed += [_from_file(part, file, carried) for part in rows.passed]
            refused += [_from_file(part, file, carried) for part in rows.refused]
            dropped += [_from_file(part, file, carried) for part in rows.skipped]
            if rows.problem:
                refused.append(refuse_file(file, rows.problem))
            found += rows.found + bool(rows.problem)
            filtered += rows.filtered
            for warning in rows.warnings:
                context.warn(f"{file['name']}: {warning}")
            if rows.found and (twin := seen.setdefault(file["sha256"], file["name"])) != file["name"]:
                context.warn(f"{twin} and {file['name']} hold the same bytes, so their rows come twice")
            context.progress(done, records.height)
        return Outcome(
            pl.concat(alike(passed), how="diagonal"),
            [pl.concat(run, how="vertical") for run in _runs_of_one_schema(refused)],
            filtered,
            records_in=found,
            dropped=dropped,
            figures={"files_in": records.height},
        )


def _member(file: Record, path: str) -> Record:
    """Its origin starts with the archive's, so its dead letters are settled when that is taken again."""
    if not path:
        return file
    name = file["name"] + path
    return file | {"name": name, FILE: name, ORIGIN: f"{file[ORIGIN]}-{digest(path)}", "sha256": file["sha256"] + path}


def _from_file(rows: pl.DataFrame, file: Record, carried: dict[str, pl.DataType]) -> pl.DataFrame:
    if both := carried.keys() & rows.columns:
        raise StepError(f"`{both.pop()}` is a field both of {file['name']} and of its rows; rename one of them")
    types = {**carried, FILE: IDENTITY[FILE], ORIGIN: IDENTITY[ORIGIN]}
    return rows.with_columns(pl.lit(file[name], dtype).alias(name) for name, dtype in types.items())


def _runs_of_one_schema(parts: list[pl.DataFrame]) -> list[list[pl.DataFrame]]:
    return [list(run) for _, run in groupby(parts, key=lambda part: part.schema)]
