from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import polars as pl
from pydantic import PlainValidator

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.onward import RowHashes
from noeva_dagster.engine.protocols import Asking, Parser, Pure
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome, Step
from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.banks.statements import OF_STATEMENT, OF_WORDING
from noeva_dagster.formats.registry import READERS, ParseOptions
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Regex, Size, as_list
from noeva_dagster.model.questions import Question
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
from noeva_dagster.state.dead_letters import DATE_ORDER
from noeva_dagster.state.kept_layouts import KeptLayouts, LayoutText
from noeva_dagster.steps.parse import library
from noeva_dagster.steps.parse.batch import Batch, Corrected, TypedBatch
from noeva_dagster.steps.parse.choosing import LayoutChoice, content_name
from noeva_dagster.steps.parse.date_orders import ORDERS, date_question
from noeva_dagster.steps.parse.fitting import Fit
from noeva_dagster.steps.parse.hashes import hashes_of
from noeva_dagster.steps.parse.layouts import (
    BUILTIN,
    LAYOUT,
    OF_FORMAT,
    Layout,
    Layouts,
    LoadedLayout,
    load_layouts,
    schema_of,
)
from noeva_dagster.steps.parse.reading import FileReading, ManyFiles, OneFile, in_groups


def _layouts(written: Any) -> str | list[str]:
    """One folder stays a text, as plan locks have it."""
    names = as_list(written)
    if not names or not all(type(name) in (str, int) and name != "" for name in names):
        raise OptionError(f"expected a folder, or a list such as [{BUILTIN}, layouts]")
    return list(map(str, names)) if isinstance(written, list | tuple) else str(written)


class Parse(ParseOptions, Parser, Pure, Asking):
    """Turns files into rows of text. JSON and XML may also give lists, and bank statements give typed fields.

    gzip and `.zip` files are unpacked first. A file that cannot be read is one dead letter, and so is a row of the
    wrong width. Blank lines and rows of empty fields are not records, and a repeated header is filtered. Each row has
    `_file`, `_row` (from 1, after the header) and `_line` (the physical line on which it starts; none in JSON).
    """

    action: Literal["parse"] = "parse"
    format: Literal[*READERS] | None = None  # type: ignore[valid-type]
    """What the files are. Give this or `layouts`."""
    layouts: Annotated[str | list[str], PlainValidator(_layouts, json_schema_input_type=str | list[str])] | None = None
    """A folder of [layouts](guides/reading-files.md#many-layouts-in-one-inbox) beside the definition, or a list of
    folders, in which `builtin` stands for [the library](guides/layouts.md#the-library). Each file is read and typed by
    the layout that it fits, and its rows have that one's name in `_layout`. Your own come first, and are part of the
    plan."""
    members: Regex | None = None
    """In a `.zip`, only the files in whose path this is found."""
    max_unpacked: Size = "2GB"
    """A gzip or zip file that unpacks to more is refused."""

    wording_fields = OF_WORDING
    takes, gives, refuses = Kind.FILES, Kind.ROWS, Kind.ROWS
    fixed = Step.fixed | {"layouts"}
    example = "{name: rows, action: parse, format: csv, columns: {day: Booking date, amount: 4}, encoding: cp1252}"
    questions: ClassVar = {DATE_ORDER: tuple(ORDERS)}

    @property
    def uses_library(self) -> bool:
        return isinstance(self.layouts, list) and BUILTIN in self.layouts

    @property
    def layout_folders(self) -> list[str]:
        if isinstance(self.layouts, list):
            return [folder for folder in self.layouts if folder != BUILTIN]
        return [self.layouts] if self.layouts else []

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
            of_library = OF_STATEMENT if self.uses_library else ()
            return [LAYOUT, *of_library, *(name for layout in layouts for name in layout.written.file_fields)]
        return [name for fields in self.added_fields.values() for name in fields]

    def all_layouts(self, folder: Path) -> Layouts:
        """Returns the user's own layouts, or the one that a bank statement's format stands for."""
        if self._is_statement:
            options = {name: getattr(self, name) for name in self._reader_options_set}
            layout = Layout.model_construct(parse=ParseOptions.model_construct(**options))
            return {OF_FORMAT: LoadedLayout(OF_FORMAT, layout)}
        return load_layouts(self.layout_folders, folder)

    def formula_fields(self, layout: str | None, folder: Path) -> set[str]:
        """Lists the fields under `set` in the layout of this name, or with no name, in any."""
        of_library = library.builtin_texts() if self.uses_library else []
        formulas = {text.name: library.written(text).get("set", {}) for text in of_library}
        formulas |= {name: own.written.set_ for name, own in self.all_layouts(folder).items()}
        return {field for name, fields in formulas.items() if layout in (name, None) for field in fields}

    def layout_choice(self, folder: Path, kept: KeptLayouts) -> LayoutChoice:
        own = self.all_layouts(folder)
        return LayoutChoice(own, library.Library(kept, own) if self.uses_library else None)

    def typed_fields(self, folder: Path) -> dict[str, pl.DataType]:
        """Returns the fields that its layouts give every row."""
        of_library = library.FIELDS if self.uses_library else {}
        return {**of_library, **schema_of(self.all_layouts(folder))}

    def check(self) -> None:
        if self.layouts:
            if misplaced := self._reader_options_set:
                raise OptionError("with `layouts`, this belongs under `parse` in each layout", min(misplaced))
        elif self.format is None:
            raise OptionError("`format` is required, or a folder of `layouts`", "format")
        else:
            super().check()

    def attachments(self) -> list[str]:
        return self.layout_folders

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
        of_library = [layout.text for layout in library.builtin_texts()] if self.uses_library else []
        return [*super().settings(folder), *options_set, *of_library]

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
            fit = _answered(read.fit, table, context)
            if isinstance(fit, Question):
                batch.ask(table, fit)
                found += 1
                continue
            for block in read.rows.blocks():
                yield from take_if_full()
                batch.add(block, table, fit)
            if read.rows.sections:
                sections.append(batch.sections(read.rows.section_table(), table, fit))
            if read.rows.problem:
                batch.refuse(table, read.rows.problem)
                found += 1  # the refused file, or its rest, is one record
            found += read.rows.found
            filtered += read.rows.filtered
        self._save_sections(sections, context)
        yield replace(batch.take(), records_in=found, filtered=filtered, figures={"files_in": files.height})

    def _save_sections(self, sections: list[pl.DataFrame], context: StepContext) -> None:
        if sections:
            context.run.folder.save_records(self.name + SECTIONS_STREAM, pl.concat(alike(sections), how="diagonal"))

    def _new_batch(self, files: pl.DataFrame, folder: Path, corrected: Corrected) -> Batch:
        carried = {name: files.schema[name] for name in extra_file_fields(files)} | branch_schema(files)
        if self.types_rows:
            return TypedBatch(self.typed_fields(folder), carried, corrected, names_layouts=not self._is_statement)
        known_fields = [*self.sources, *self.file_fields(folder)] if self.columns else []
        return Batch(known_fields, carried, corrected)

    def row_hashes(self, file: Record, run: RunContext) -> RowHashes | None:
        members = self._reading(run).members(file)
        return hashes_of(members, self.file_fields(run.paths.code))

    def _reading(self, run: RunContext) -> FileReading:
        unpacking = partial(Unpacking, self.max_unpacked, self.members, run.folder.path)
        kept = KeptLayouts(run.home, run.pipeline, run.key_of(self.name))
        return FileReading(None if self.layouts else self, self.layout_choice(run.paths.code, kept), unpacking, run)

    def _read_each(self, files: pl.DataFrame, context: StepContext) -> Iterator[OneFile | ManyFiles]:
        reading = self._reading(context.run)
        groups = list(in_groups(files.to_dicts()))
        builtin_by_file: dict[str, LayoutText] = {}
        done = 0
        for group, results in zip(groups, map_ahead(reading.read_group, groups), strict=True):
            for read in results:
                builtin_by_file |= _builtin_layouts(read)
                if isinstance(read, OneFile):
                    for warning in read.rows.warnings:
                        context.warn(f"{read.file['name']}: {warning}")
            yield from results
            done += len(group)
            context.progress(done, files.height)
        if reading.layouts.library:
            reading.layouts.library.kept.add(builtin_by_file)


def _builtin_layouts(read: OneFile | ManyFiles) -> dict[str, LayoutText]:
    """Returns the layout of each file that the library has read."""
    if isinstance(read, ManyFiles):
        fitted = list(zip(read.files, read.fits, strict=False))
    else:
        fitted = [(read.file, read.fit)] if read.fit and not read.rows.problem else []
    return {content_name(file): fit.layout.builtin for file, fit in fitted if fit.layout.builtin}


def _answered(fit: Fit | None, file: Record, context: StepContext) -> Fit | Question | None:
    """Returns the fit with the order of dates that someone has chosen, or the question while nobody has."""
    if not (fit and fit.date_orders):
        return fit
    question = date_question(file, fit.layout, fit.date_orders)
    choice = context.answers.to(question, file)
    if choice is None or choice not in fit.date_orders:
        return question
    return Fit(fit.date_orders[choice], fit.fields, fit.rows)
