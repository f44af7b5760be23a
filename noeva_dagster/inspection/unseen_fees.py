"""Refuses a later row with a fee, if the sample has none to show whether the amount includes it."""

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.fields import Proposals
from noeva_dagster.inspection.formulas import Movement
from noeva_dagster.inspection.words import says

_ZERO = "[^1-9]*"
_WHY = (
    "no row shows whether the amount includes it, so a row with one is refused; "
    "to accept those, remove `pattern`, and take it off under `set` if it comes on top"
)


def refuse_unseen_fees(rows: pl.DataFrame, fields: Proposals, movement: Movement) -> None:
    if says(fields[movement.amount].heading, cues.NET):
        return
    for name, field in fields.items():
        is_fee = field.role == "price" and says(field.heading, cues.FEE)
        if not is_fee or field.options["type"] == "list":
            continue
        is_charged = rows[name].cast(pl.String).str.contains("[1-9]").any()
        if not is_charged:
            field.add({"pattern": _ZERO}, _WHY)
            movement.unseen_fees.append(name)
