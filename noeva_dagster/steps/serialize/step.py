from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Linked, MakesFiles, Pure, StartsRecords
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome
from noeva_dagster.formats.registry import WRITERS, SerializeOptions
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.field_references import DELIVERED_BY_NAME, Reference
from noeva_dagster.model.options import Names, NamesOrMap, Text, check_names_only
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.model.records import (
    FILE,
    ORIGIN,
    Kind,
    Record,
    unsafe_name,
)
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.serialize.file_making import GROUPS, BatchFileMaking, FileMaker
from noeva_dagster.steps.serialize.grouping import Grouping
from noeva_dagster.steps.serialize.screen import Screen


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
        suffix = self.writer.suffix if self.format in WRITERS else self.format
        return self.file_name or f"{self.name}{keys}.{suffix}"

    @property
    def refuses(self) -> Kind:  # type: ignore[override]
        return Kind.NOTHING if self.format in WRITERS and not self.writer.check else Kind.ROWS

    @property
    def pools_files(self) -> bool:
        return not {FILE, "run_id"} & {*names_in(self._name_template)}

    def check(self) -> None:
        super().check()
        for option in ("columns", "group_by"):
            names = getattr(self, option) or ()
            if len(set(names)) < len(names):
                raise OptionError("names a field twice", option)
        check_names_only(self._name_template, "file_name")
        if unsafe_name(self._name_template):
            raise OptionError("must be a relative path, with no `..`", "file_name")

    def batch_work(self, empty: pl.DataFrame, context: StepContext) -> BatchFileMaking | None:
        if self.writer.in_batches(self.columns or empty.columns):
            return BatchFileMaking(self._file_maker(context), empty)
        return None

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        return self._file_maker(context).from_all(records, allows_empty_file=context.input_is_whole)

    def _file_maker(self, context: StepContext) -> FileMaker:
        screen = Screen(self.writer, self, self.group_by)
        grouping = Grouping(self._name_template, self.columns, self.group_by, screen, context)
        return FileMaker(self, grouping, context)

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
