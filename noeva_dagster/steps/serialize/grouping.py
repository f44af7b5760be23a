"""Says which rows go into which file, and what each file is called."""

from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.formats.groups import group_starts, grouped
from noeva_dagster.formats.writer import FileGroups
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.options import NamesOrMap, as_map
from noeva_dagster.model.placeholders import escape_file_name, fill, names_in
from noeva_dagster.model.records import SUMMARIZED, SUMMARY, fields_of, pick, renamed, require_fields, unsafe_name
from noeva_dagster.steps.serialize.screen import Screen


class Grouping:
    def __init__(
        self,
        name_template: str,
        columns: NamesOrMap | None,
        group_by: Sequence[str],
        screen: Screen,
        context: StepContext,
    ) -> None:
        self._name_template = name_template
        self._columns = columns
        self._group_by = list(group_by)
        self._screen = screen
        self._context = context
        self._placeholders = names_in(name_template)
        in_name = (name for name in self._placeholders if name not in context.run.values)
        self._fields_in_name = list(dict.fromkeys(in_name))

    def of(self, records: pl.DataFrame, allows_empty_file: bool) -> tuple[FileGroups, list[pl.DataFrame]]:
        """Gives the rows of each file, and the rows that no file may hold."""
        self._context.refuse_shadowed(self._placeholders, records)
        columns = as_map(self._columns or fields_of(records))
        records = require_fields(records, columns.values(), "columns")
        records = require_fields(records, self._group_by, "group_by")
        records = require_fields(records, self._fields_in_name, "file_name")

        records, refused = self._screen.split(records, columns)
        rows, starts = grouped(records, self._group_by)
        has_fixed_name = not (self._group_by or self._fields_in_name)
        is_empty_file = allows_empty_file and has_fixed_name and bool(columns) and not refused
        if rows.is_empty() and not is_empty_file:
            starts = starts.clear()
        return self._file_groups(rows, starts, columns), refused

    def warn(self) -> None:
        self._screen.warn(self._context)

    def _file_groups(self, rows: pl.DataFrame, starts: pl.Series, columns: Mapping[str, str]) -> FileGroups:
        groups = pick(rows, self._group_by)[starts] if self._group_by else pl.DataFrame()
        counts = (starts.shift(-1, fill_value=rows.height) - starts).to_list()
        documents = [name for name, field in columns.items() if field == SUMMARY and SUMMARIZED in rows.columns]
        return FileGroups(self._names(rows, starts), counts, groups, renamed(rows, columns), starts, documents)

    def _names(self, rows: pl.DataFrame, starts: pl.Series) -> list[str]:
        for name in set(self._fields_in_name) - set(self._group_by):
            changes_at = group_starts(pick(rows, [name]))
            if not changes_at.is_in(starts.implode()).all():
                raise StepError(
                    f"`file_name` holds `{name}`, which has several values in one file; add it to `group_by`"
                )
        of_files = pick(rows, self._fields_in_name)[starts].to_dicts() if self._fields_in_name else [{}] * len(starts)
        params = self._context.run.values
        names = [fill(self._name_template, {**params, **fields}, escape_file_name) for fields in of_files]
        unsafe = next(filter(unsafe_name, names), None)
        if unsafe:
            raise StepError(f"`file_name` gives {unsafe!r}, which is not a file's name; is a field in it empty?")
        return names
