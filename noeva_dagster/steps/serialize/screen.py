"""Keeps out of a file the rows that its reader would refuse. It lasts for all the batches of one step."""

from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.contracts.contract import ValidationResult
from noeva_dagster.engine.context import StepContext
from noeva_dagster.formats.writer import Finding, FormatWriter
from noeva_dagster.model.errors import counted
from noeva_dagster.model.options import Options
from noeva_dagster.model.records import FILE, ROW, pick, renamed, take


class Screen:
    def __init__(self, writer: FormatWriter, options: Options, group_by: Sequence[str]) -> None:
        self._writer = writer
        self._options = options
        self._group_by = group_by
        self._seen: list[pl.Series] = []
        self._warned: dict[str, tuple[int, str]] = {}  # by cause: how many rows, and the first

    def split(self, records: pl.DataFrame, columns: Mapping[str, str]) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """Gives the rows to write, and those refused. `columns` has the field behind each name in the file."""
        if self._writer.check is None or records.is_empty():
            return records, []
        table = renamed(records, columns)
        faults = []
        warnings = []
        for finding in self._writer.check(self._options, table):
            field = columns.get(finding.field, finding.field)
            if finding.is_warning:
                warnings.append(finding._replace(field=field))
            elif len(finding.rows):
                faults.append((field, finding.rows, finding.cause, finding.found))
        result = ValidationResult.of_checks(records.height, faults)

        unique = self._writer.unique
        if unique and unique in columns:
            again = self._again(records, table[unique], result.passed)
            if len(again):
                cause = "an earlier product in the file has the same one"
                faults.append((columns[unique], again, cause, _first(table[unique])[again]))
                result = ValidationResult.of_checks(records.height, faults)
        for warning in warnings:
            self._count(warning, records, result.passed)
        if not faults:
            return records, []
        return take(records, result.passed), [result.refused(records)]

    def _again(self, records: pl.DataFrame, values: pl.Series, passed: pl.Series) -> pl.Series:
        """Finds the passed rows whose value their file has already."""
        files = pick(records, self._group_by).select(pl.all().cast(pl.String).fill_null("\1"))
        keys = pl.select(pl.concat_str(*files, _first(values).str.strip_chars(), separator="\0")).to_series()[passed]
        is_again = ~keys.is_first_distinct()
        if self._seen:
            is_again |= keys.is_in(pl.concat(self._seen).implode())
        self._seen.append(keys)
        return passed.filter(is_again)

    def _count(self, warning: Finding, records: pl.DataFrame, passed: pl.Series) -> None:
        rows = warning.rows.filter(warning.rows.is_in(passed.implode())).unique(maintain_order=True)
        if rows.is_empty():
            return
        about = f"{warning.field}: {warning.cause}"
        place = f"{records[FILE][rows[0]]}, row {records[ROW][rows[0]]}"
        count, first_place = self._warned.get(about, (0, place))
        self._warned[about] = count + len(rows), first_place

    def warn(self, context: StepContext) -> None:
        for about, (count, first) in self._warned.items():
            context.warn(f"{about} ({counted(count, 'row')}, such as {first})")


def _first(values: pl.Series) -> pl.Series:
    return (values.list.first() if values.dtype == pl.List else values).cast(pl.String)
