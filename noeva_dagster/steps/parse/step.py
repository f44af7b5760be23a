from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.onward import RowHashes
from noeva_dagster.engine.protocols import Parser, Pure
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome, Step
from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.registry import READERS, ParseOptions
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Regex, Size, Text
from noeva_dagster.model.records import (
    ORIGIN,
    SECTIONS_STREAM,
    Kind,
    Record,
    alike,
    branch_schema,
    digest,
    extra_file_fields,
)
from noeva_dagster.model.threads import map_ahead
from noeva_dagster.state.batches import Batches
from noeva_dagster.steps.parse.batch import Batch, Corrected, TypedBatch
from noeva_dagster.steps.parse.hashes import hashes_of
from noeva_dagster.steps.parse.layouts import LAYOUT, OF_FORMAT, Layout, Layouts, LoadedLayout, load_layouts
from noeva_dagster.steps.parse.reading import FileReading, ManyFiles, OneFile, in_groups


class Parse(ParseOptions, Parser, Pure):
    """Turns files into rows of text. JSON and XML may also give lists, and bank statements give typed fields.

    gzip and `.zip` files are unpacked first. A file that cannot be read is one dead letter, and so is a row of the
    wrong width. Blank lines and rows of empty fields are not records, and a repeated header is filtered. Each row has
    `_file`, `_row` (from 1, after the header) and `_line` (the physical line on which it starts; none in JSON).
    """

    action: Literal["parse"] = "parse"
    format: Literal[*READERS] | None = None  # type: ignore[valid-type]
    """What the files are. Give this or `layouts`."""
    layouts: Text | None = None
    """A folder of [layouts](guides/reading-files.md#many-layouts-in-one-inbox) beside the definition. Each file is read
    and typed by the one that it fits, and its rows have that one's name in `_layout`. They are part of the plan."""
    members: Regex | None = None
    """In a `.zip`, only the files in whose path this is found."""
    max_unpacked: Size = "2GB"
    """A gzip or zip file that unpacks to more is refused."""

    takes, gives, refuses = Kind.FILES, Kind.ROWS, Kind.ROWS
    fixed = Step.fixed | {"layouts"}
    example = "{name: rows, action: parse, format: csv, columns: {day: Booking date, amount: 4}, encoding: cp1252}"

    @property
    def part(self) -> str:
        if self.layouts:
            return "layouts"
        if self.sheet is None and self.records is None:
            return ""
        return digest(str(self.sheet), str(self.records))

    @property
    def types_rows(self) -> bool:
        return self.layouts is not None or self._is_statement

    @property
    def _is_statement(self) -> bool:
        return self.format in READERS and self.reader.contract is not None

    @property
    def _reader_options_set(self) -> set[str]:
        return self.model_fields_set & ParseOptions.model_fields.keys()

    def file_fields(self, folder: Path) -> Collection[str]:
        if self.types_rows:
            layouts = self.all_layouts(folder).values()
            return [LAYOUT, *(name for layout in layouts for name in layout.written.file_fields)]
        return [name for fields in self.added_fields.values() for name in fields]

    def all_layouts(self, folder: Path) -> Layouts:
        """Returns the layouts in `layouts`, or the one that a bank statement's format stands for."""
        if self._is_statement:
            options = {name: getattr(self, name) for name in self._reader_options_set}
            layout = Layout.model_construct(parse=ParseOptions.model_construct(**options))
            return {OF_FORMAT: LoadedLayout(OF_FORMAT, layout)}
        return load_layouts(self.layouts, folder) if self.layouts else {}

    def check(self) -> None:
        if self.layouts:
            if misplaced := self._reader_options_set:
                raise OptionError("with `layouts`, this belongs under `parse` in each layout", min(misplaced))
        elif self.format is None:
            raise OptionError("`format` is required, or a folder of `layouts`", "format")
        else:
            super().check()

    def attachments(self) -> list[str]:
        return [self.layouts] if self.layouts else []

    def verify(self, folder: Path) -> None:
        self.all_layouts(folder)

    def plan(self, folder: Path) -> dict[str, Any]:
        plan = super().plan(folder)
        if not self.layouts:
            return plan
        written = {name: layout.written.as_written() for name, layout in self.all_layouts(folder).items()}
        return plan | {"layout": written}

    def settings(self, folder: Path) -> list[object]:
        # An option that is set to its default may still differ from one that is left out, as `encoding` does.
        options_set = [sorted(layout.parse.model_fields_set) for layout in self.all_layouts(folder).values()]
        return [*super().settings(folder), *options_set]

    def parsed(self, batches: Batches, context: StepContext, corrected: Corrected) -> Iterator[Outcome]:
        files = batches.whole()
        input_size = int(files["size"].sum())
        batch = self._new_batch(files, context.run.paths.code, corrected)
        found = 0
        filtered = 0
        sections: list[pl.DataFrame] = []

        def take_if_full() -> Iterator[Outcome]:
            if batch.size > context.run.memory.batch_size_for(input_size, batch.width):
                yield batch.take()

        def as_table(file: Record) -> Record:
            return file | {ORIGIN: file[ORIGIN] + context.position.table_mark}

        for read in self._read_each(files, context):
            yield from take_if_full()
            if isinstance(read, ManyFiles):
                batch.add_together(read.together.block, list(map(as_table, read.files)), read.fits)
                found += read.together.found
                filtered += read.together.filtered
                continue
            table = as_table(read.file)
            for block in read.rows.blocks():
                yield from take_if_full()
                batch.add(block, table, read.fit)
            if read.rows.sections:
                sections.append(batch.sections(read.rows.section_table(), table, read.fit))
            if read.rows.problem:
                batch.refuse(table, read.rows.problem)
                found += 1  # the refused file, or its rest, is one record
            found += read.rows.found
            filtered += read.rows.filtered
        if sections:
            context.run.folder.save_records(self.name + SECTIONS_STREAM, pl.concat(alike(sections), how="diagonal"))
        yield replace(batch.take(), records_in=found, filtered=filtered, figures={"files_in": files.height})

    def _new_batch(self, files: pl.DataFrame, folder: Path, corrected: Corrected) -> Batch:
        carried = {name: files.schema[name] for name in extra_file_fields(files)} | branch_schema(files)
        if self.types_rows:
            return TypedBatch(self.all_layouts(folder), carried, corrected)
        known_fields = [*self.sources, *self.file_fields(folder)] if self.columns else []
        return Batch(known_fields, carried, corrected)

    def row_hashes(self, file: Record, run: RunContext) -> RowHashes | None:
        members = self._reading(run).members(file)
        return hashes_of(members, self.file_fields(run.paths.code))

    def _reading(self, run: RunContext) -> FileReading:
        unpacking = partial(Unpacking, self.max_unpacked, self.members, run.folder.path)
        return FileReading(None if self.layouts else self, self.all_layouts(run.paths.code), unpacking, run)

    def _read_each(self, files: pl.DataFrame, context: StepContext) -> Iterator[OneFile | ManyFiles]:
        reading = self._reading(context.run)
        groups = list(in_groups(files.to_dicts()))
        done = 0
        for group, results in zip(groups, map_ahead(reading.read_group, groups), strict=True):
            for read in results:
                if isinstance(read, OneFile):
                    for warning in read.rows.warnings:
                        context.warn(f"{read.file['name']}: {warning}")
            yield from results
            done += len(group)
            context.progress(done, files.height)
