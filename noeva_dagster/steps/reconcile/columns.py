"""A pipeline's fields, under the names and in the types that the proof uses."""

from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.formats.banks.statements import is_pending
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import IDENTITY
from noeva_dagster.steps.parse.layouts import LAYOUT
from noeva_dagster.steps.reconcile.proof import ACCOUNT, DATE, MONEY


def is_exact(values: pl.Series) -> bool:
    return values.dtype.is_decimal() or values.dtype.is_integer()


def _type_for(amounts: Sequence[pl.Series]) -> pl.Decimal:
    """Returns a type that holds all these amounts exactly."""
    for values in amounts:
        if not is_exact(values):
            advice = "give it `type: decimal` in a `validate` step before this"
            raise StepError(f"`{values.name}` is no exact number; {advice}")
    scales = [getattr(values.dtype, "scale", 0) for values in amounts]
    return pl.Decimal(38, max(scales, default=2))


def for_proof(records: pl.DataFrame, fields: Mapping[str, str]) -> pl.DataFrame:
    """Returns the records with the proof's columns.

    `fields` has the field for each of the proof's columns. One that the records lack is missing in each row.
    """
    named = {name: records[field] for name, field in fields.items() if field in records.columns}
    money = _type_for([named[name] for name in MONEY if name in named and named[name].count()])
    if DATE in named and named[DATE].dtype not in (pl.Date, pl.Datetime):
        del named[DATE]  # statements then follow each other by their balances alone
    types = dict.fromkeys(fields, pl.String) | dict.fromkeys(MONEY, money) | {DATE: pl.Date}
    columns = {name: pl.lit(named.get(name)).cast(dtype) for name, dtype in types.items()}
    if LAYOUT in records.columns:
        columns[ACCOUNT] = columns[ACCOUNT].fill_null(records[LAYOUT])
    return records.select(*IDENTITY).with_columns(**columns, is_booked=~is_pending(records))
