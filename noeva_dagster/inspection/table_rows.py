"""A table's rows one by one, for telling its records from its other lines."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

import polars as pl

from noeva_dagster.inspection.dates import main_date
from noeva_dagster.inspection.fields import Proposal, values_of
from noeva_dagster.model.records import LINE, ROW, TEXT

_ENDS = 5_000  # rows at each end of a long file
_USUAL = 0.7  # of the rows fill a column that a record is expected to have


@dataclass
class TableRow:
    number: int
    cells: dict[str, str]  # those that hold something
    is_ragged: bool
    is_apart: bool  # from the row above, by a blank line
    has_date: bool
    is_incomplete: bool  # it lacks what records have
    numbers: dict[str, Decimal]  # each column's, but for the balance
    amount: Decimal | None  # with its direction
    balance: Decimal | None


def table_rows(
    rows: pl.DataFrame, columns: Mapping[str, Proposal], fields: Mapping[str, Proposal]
) -> Iterator[TableRow]:
    """`columns` are proposed each by itself, and `fields` by all the evidence. `rows` has the ragged ones too."""
    rows, date = rows.head(_ENDS).vstack(rows.slice(_ENDS).tail(_ENDS)), main_date(columns)

    def values(proposals: Mapping[str, Proposal], name: str | None) -> list[Decimal | None]:
        return values_of(rows, name, proposals[name].choices[0]).to_list() if name else [None] * rows.height

    def first(role: str) -> str | None:
        return next((name for name, each in fields.items() if each.role == role and each.is_number), None)

    numbers = {
        name: values(columns, name) for name, each in columns.items() if each.is_number and name != first("balance")
    }
    dates, amounts, balances = values(columns, date), values(fields, first("amount")), values(fields, first("balance"))
    if first("amount") is None and len(numbers) == 2:  # perhaps money out and money in, either way round
        amounts = [
            None if (one is None) == (other is None) else one or -Decimal(other or 0)
            for one, other in zip(*numbers.values(), strict=True)
        ]
    cells = [
        {name: text for name in columns if (text := (row[name] or "").strip())} for row in rows.iter_rows(named=True)
    ]
    full = [each for each in cells if len(each) > 1]
    usual = {name for name in columns if sum(name in each for each in full) >= min(_USUAL * len(full), len(full) - 1)}
    texts, last_line = rows.get_column(TEXT, default=rows[ROW].clear(rows.height)), 0
    for at, (number, line, text) in enumerate(zip(rows[ROW], rows[LINE], texts, strict=True)):
        yield TableRow(
            number,
            cells[at],
            is_ragged=text is not None,
            is_apart=line > last_line + 1,
            has_date=dates[at] is not None,
            is_incomplete=text is not None or (dates[at] is None if date in usual else not usual <= cells[at].keys()),
            numbers={name: value for name, each in numbers.items() if (value := each[at]) is not None},
            amount=amounts[at],
            balance=balances[at],
        )
        last_line = line + sum(cell.count("\n") for cell in cells[at].values())
