"""A refused record is the record as it arrived, plus a fault that says why."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import BRANCH, FAULT, FILE, IDENTITY, LINE, ORIGIN, ROW, Record

ERRORS = pl.List(pl.Struct({"field": pl.String, "message": pl.String}))
FAULT_TYPE = pl.Struct(
    {
        "code": pl.String,
        "cause": pl.String,  # holds no data, so that refusals can be grouped by it
        "found": pl.String,  # the data that shows the cause, cut for display
        "message": pl.String,
        "errors": ERRORS,
        "details": pl.String,  # JSON
    }
)
_SHOWN = 80  # characters of a value in a message; the record keeps all of it


def quoted(text: pl.Expr) -> pl.Expr:
    shown = pl.when(text.str.len_chars() > _SHOWN).then(text.str.head(_SHOWN - 1) + "…").otherwise(text)
    return pl.format("'{}'", shown)


def with_found(cause: pl.Expr, found: pl.Expr) -> pl.Expr:
    return pl.coalesce(pl.format("{} (found {})", cause, found), cause)


def fault(
    code: str,
    cause: pl.Expr,
    found: pl.Expr,
    *,
    message: pl.Expr | None = None,
    errors: pl.Expr | None = None,
    details: pl.Expr | None = None,
) -> pl.Expr:
    return pl.struct(
        code=pl.lit(code),
        cause=cause,
        found=found.cast(pl.String),
        message=with_found(cause, found) if message is None else message,
        errors=pl.lit([], ERRORS) if errors is None else errors,
        details=pl.lit("{}") if details is None else details.struct.json_encode(),
    ).alias(FAULT)


def one_fault(
    code: str,
    cause: str,
    found: str | None = None,
    *,
    errors: Mapping[str, str] | None = None,
    details: Mapping[str, Any] | None = None,
) -> Record:
    """Makes what `fault` does, for actions that go record by record."""
    return {
        "code": code,
        "cause": cause,
        "found": found,
        "message": cause if found is None else f"{cause} (found {found})",
        "errors": [{"field": field, "message": message} for field, message in (errors or {}).items()],
        "details": json.dumps(details or {}, ensure_ascii=False),
    }


def refuse_each(records: pl.DataFrame, faults: Mapping[int, Record]) -> pl.DataFrame:
    """Returns the records at these positions, with their faults."""
    return records[pl.Series(list(faults), dtype=pl.UInt32)].with_columns(
        pl.Series(FAULT, list(faults.values()), FAULT_TYPE)
    )


def refuse_file(file: Record, problem: UnreadableFile) -> pl.DataFrame:
    place = {FILE: file[FILE], ROW: problem.row, LINE: problem.line, ORIGIN: file[ORIGIN]}
    details = {"size": file["size"], "sha256": file["sha256"]}
    reason = one_fault("unreadable_file", problem.cause, problem.found, details=details)
    record = pl.DataFrame([place], schema=IDENTITY)
    if BRANCH in file:
        record = record.with_columns(pl.lit(file[BRANCH], pl.Categorical).alias(BRANCH))
    return refuse_each(record, {0: reason})
