from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Linked, MakesFiles, Pure, StartsRecords
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import BatchWork, Outcome
from noeva_dagster.formats.groups import group_starts, grouped
from noeva_dagster.formats.registry import WRITERS, SerializeOptions
from noeva_dagster.formats.writer import FileGroups, Files, Writing
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.field_references import DELIVERED_BY_NAME, Reference
from noeva_dagster.model.options import Names, NamesOrMap, Text, as_map, check_names_only
from noeva_dagster.model.placeholders import escape_file_name, fill, names_in
from noeva_dagster.model.records import (
    BLOB,
    FILE,
    OFFSET,
    ORIGIN,
    RECORDS,
    SUMMARIZED,
    SUMMARY,
    Kind,
    Record,
    fields_of,
    file_frame,
    file_record,
    origin_of,
    pick,
    renamed,
    require_fields,
    unsafe_name,
)
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.serialize.screen import Screen
from noeva_dagster.steps.serialize.spool import BatchText, Spool

GROUPS = ".groups"  # the `group_by` values of each file


class Serialize(SerializeOptions, MakesFiles, StartsRecords, Linked, Pure):
    """Turns rows into files, each of which also has `records`, its number of rows.

    If no file was read, or refusals left no row, no file is made. Otherwise no rows give one file with no rows, or
    with `group_by` none. In xlsx, dates and numbers are real cells, and a number that Excel would alter (over 15
    digits) is text. In JSON, decimals are numbers with all their digits. A row with a character that XML forbids, and a
    product that [Google or Meta](guides/feeds.md#google-and-meta) would reject, are refused.
    """

    action: Literal["serialize"] = "serialize"
    file_name: Text | None = None
    """May hold params, and fields that have one value in the file. In those, `/` and other characters that are unsafe
    in a name are percent-encoded. By default the step's name, then the `group_by` fields."""
    columns: NamesOrMap | None = None
    """The fields to write, in this order, or a map from each name in the file to its field. By default all;
    `_file`, `_row` and `_line` only when named."""
    group_by: Names = Field(default_factory=list)
    """One file for each value of these fields, in order of first appearance."""

    takes, gives = Kind.ROWS, Kind.FILES
    templates = frozenset({"file_name"})
    example = "{name: files, action: serialize, format: csv, group_by: account, file_name: '{{account}}.csv'}"
    field_references: ClassVar = {
        "columns": Reference.TITLES,
        "group_by": Reference.NAMES,
        "file_name": Reference.PLACEHOLDERS,
    }
    fields_passed_on = "group_by"

    def why_name_is_fixed(self, field_name: str) -> str | None:
        is_product_feed = self.format in WRITERS and self.writer.unique is not None
        return DELIVERED_BY_NAME if is_product_feed and self.columns is None else None

    @property
    def _name_template(self) -> str:
        keys = "".join(f"-{{{{{key}}}}}" for key in self.group_by)
        return self.file_name or f"{self.name}{keys}.{self.writer.suffix if self.format in WRITERS else self.format}"

    @property
    def refuses(self) -> Kind:  # type: ignore[override]
        return Kind.NOTHING if self.format in WRITERS and not self.writer.check else Kind.ROWS

    @property
    def pools_files(self) -> bool:
        return not {FILE, "run_id"} & {*names_in(self._name_template)}

    def check(self) -> None:
        super().check()
        for option in ("columns", "group_by"):
            if (names := getattr(self, option)) and len(set(names)) < len(names):
                raise OptionError("names a field twice", option)
        check_names_only(self._name_template, "file_name")
        if unsafe_name(self._name_template):
            raise OptionError("must be a relative path, with no `..`", "file_name")

    def batch_work(self, empty: pl.DataFrame, context: StepContext) -> "_BatchSerializing | None":
        if self.writer.in_batches(self.columns or empty.columns):
            return _BatchSerializing(self, empty, context)
        return None

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        cut, refused = self._cut(records, screen := self._screen(), context, context.input_is_whole)
        screen.warn(context)
        return replace(self._made_of(cut, context), refused=refused)

    def _screen(self) -> Screen:
        return Screen(self.writer, self, self.group_by)

    def _cut(
        self, records: pl.DataFrame, screen: Screen, context: StepContext, is_whole: bool
    ) -> tuple[FileGroups, list[pl.DataFrame]]:
        placeholders = names_in(self._name_template)
        context.refuse_shadowed(placeholders, records)
        naming = list(dict.fromkeys(name for name in placeholders if name not in context.run.values))
        columns = as_map(self.columns or fields_of(records))
        for option, names in (("columns", [*columns.values()]), ("group_by", self.group_by), ("file_name", naming)):
            records = require_fields(records, names, option)

        records, refused = screen.split(records, columns)
        rows, starts = grouped(records, self.group_by)
        if rows.is_empty() and (self.group_by or naming or not columns or refused or not is_whole):
            starts = starts.clear()
        groups = pick(rows, self.group_by)[starts] if self.group_by else pl.DataFrame()
        counts = (starts.shift(-1, fill_value=rows.height) - starts).to_list()
        documents = [name for name, field in columns.items() if field == SUMMARY and SUMMARIZED in rows.columns]
        names = self._names(rows, starts, naming, context)
        return FileGroups(names, counts, groups, renamed(rows, columns), starts, documents), refused

    def _made_of(self, cut: FileGroups, context: StepContext) -> Outcome:
        if not cut.names:
            return self._kept(cut, (), context)
        writer = self._writer(cut, context)
        outcome = self._kept(cut, writer.files(cut.table, cut.starts), context)
        return replace(outcome, figures=outcome.figures | self._escaped(getattr(writer, "escaped", 0)))

    def _kept(
        self, files: Files, contents: Iterable[Iterable[bytes]], context: StepContext, escaped: int = 0
    ) -> Outcome:
        with context.run.home.blobs.pack(is_compressed=len(files.names) > 1) as pack:
            kept = pack.add_each(_with_progress(contents, len(files.names), context))
        context.run.folder.save_records(self.name + GROUPS, files.groups)
        blob = pack.name
        records = [
            file_record(name, size, sha256, origin_of(context.key, name, sha256))
            | {BLOB: blob, OFFSET: at, RECORDS: count}
            for name, (_, at, size, sha256), count in zip(files.names, kept, files.counts, strict=True)
        ]
        figures = {"files_out": len(records)} | self._escaped(escaped)
        return Outcome(file_frame(records, {RECORDS: pl.Int64()}), records_out=sum(files.counts), figures=figures)

    def _escaped(self, cells: int) -> dict[str, int]:
        return {"formulas_escaped": cells} if "escape_formulas" in self.writer.options.model_fields else {}

    def _writer(self, cut: FileGroups, context: StepContext) -> Any:
        return self.writer.make(self, cut, Writing(context.run.pipeline))

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        if folder.has_records(self.name):
            groups, files = folder.records(self.name + GROUPS), folder.records(self.name)
            same = [keys.eq_missing(pl.Series([record.get(keys.name)], dtype=keys.dtype)) for keys in groups]
            yield self.name, files.filter(*same) if same else files

    def input_names(self, folder: RunFolder) -> Mapping[str, str]:
        if FILE not in self.group_by:
            return {}
        groups = folder.records(self.name + GROUPS)
        return dict(zip(folder.records(self.name)[ORIGIN], groups[FILE], strict=True)) if groups.height else {}

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        key, files = run.key_of(self.name), run.folder.records(self.name).select(ORIGIN, "name")
        return {origin: SourceFile(key, name, replaces=True) for origin, name in files.iter_rows()}

    def _names(self, rows: pl.DataFrame, starts: pl.Series, naming: list[str], context: StepContext) -> list[str]:
        for name in set(naming) - set(self.group_by):
            if not group_starts(pick(rows, [name])).is_in(starts.implode()).all():
                raise StepError(
                    f"`file_name` holds `{name}`, which has several values in one file; add it to `group_by`"
                )
        keys = pick(rows, naming)[starts].iter_rows(named=True) if naming else ({} for _ in starts)
        names = [fill(self._name_template, {**context.run.values, **key}, escape_file_name) for key in keys]
        if unsafe := next(filter(unsafe_name, names), None):
            raise StepError(f"`file_name` gives {unsafe!r}, which is not a file's name; is a field in it empty?")
        return names


_Written = tuple[BatchText | None, list[pl.DataFrame]]  # and the refused rows


class _BatchSerializing(BatchWork[_Written]):
    def __init__(self, step: Serialize, empty: pl.DataFrame, context: StepContext) -> None:
        self._step = step
        self._empty = empty
        self._context = context
        self._screen = step._screen()
        self._spool = Spool(context.run.folder.path)
        self._has_refused = False
        self.is_parallel = step.writer.check is None  # a check remembers the rows before

    def prepare(self, records: pl.DataFrame) -> _Written:
        groups, refused = self._step._cut(records, self._screen, self._context, is_whole=False)
        if not groups.names:
            return None, refused
        return BatchText.of(groups, self._step._writer(groups, self._context)), refused

    def add(self, prepared: _Written) -> Iterator[Outcome]:
        text, refused = prepared
        if text:
            self._spool.add(text)
        if refused:
            self._has_refused = True
            yield Outcome(file_frame([], {RECORDS: pl.Int64()}), refused)

    def finish(self) -> Iterator[Outcome]:
        step, context, spool = self._step, self._context, self._spool
        self._screen.warn(context)
        if spool.is_empty:
            is_whole = context.input_is_whole and not self._has_refused
            groups, _ = step._cut(self._empty, self._screen, context, is_whole)
            yield step._made_of(groups, context)
        else:
            yield step._kept(spool.files(), spool.contents(), context, spool.escaped)

    def close(self) -> None:
        self._spool.close()


def _with_progress(files: Iterable[Iterable[bytes]], total: int, context: StepContext) -> Iterator[Iterable[bytes]]:
    for done, file in enumerate(files):
        context.progress(done, total)
        yield file
