"""What an asset's page shows. Record text goes only into tables, which the UI never reads as markup."""

from collections.abc import Sequence
from typing import Any

import dagster as dg
import polars as pl

from noeva_dagster.engine.wrapper import Result
from noeva_dagster.model.errors import cut
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.state.summary import COUNTS, StepReport

_PREVIEW_COLUMNS = 30


def step_metadata(result: Result, sealed: bool) -> dict[str, Any]:
    report = result.report
    preview = result.first_records
    if sealed:
        return report.model_dump(include=set(COUNTS)) if preview is not None else {}
    if preview is None:
        return report.figures | report.model_dump(include={"exit_code", "function_id", "output"}, exclude_none=True)
    columns = [dg.TableColumn(name, _type_name(dtype)) for name, dtype in preview.schema.items()]
    metadata = {
        **refusal_metadata([report]),
        "dagster/row_count": result.count,
        "dagster/column_schema": dg.TableSchema(columns),
        **report.model_dump(include={*COUNTS, "reused"}, exclude_none=True),
        **report.figures,
    }
    if report.warnings:
        metadata["warnings"] = _table([{"warning": text} for text in report.warnings])
    if not preview.is_empty():
        metadata["preview"] = table(preview)
    return metadata


def refusal_metadata(reports: Sequence[StepReport]) -> dict[str, Any]:
    files = [{"step": report.name, "file": file} for report in reports for file in report.files_refused or ()]
    reasons = [
        {"step": report.name, "count": reason.count, "cause": reason.cause, "examples": "; ".join(reason.examples)}
        for report in reports
        for reason in report.reasons or ()
    ]
    tables: dict[str, Sequence[dict[str, Any]]] = {"every row refused": files, "reasons": reasons}
    return {title: _table(rows) for title, rows in tables.items() if rows}


def table(records: pl.DataFrame) -> dg.TableMetadataValue:
    names = records.columns[:_PREVIEW_COLUMNS]
    return _table([{name: cut(as_text(row[name]), 300) for name in names} for row in records.iter_rows(named=True)])


def _table(rows: Sequence[dict[str, Any]]) -> dg.TableMetadataValue:
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], schema)


def _type_name(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"decimal({dtype.scale})"
    if dtype.is_integer():
        return "integer"
    return "text" if dtype == pl.String else dtype.base_type().__name__.lower()
