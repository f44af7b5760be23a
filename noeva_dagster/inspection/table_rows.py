"""A table's rows one by one, for telling its records from its other lines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import polars as pl

from noeva_dagster.inspection.dates import main_date
from noeva_dagster.inspection.fields import Proposal, first_number, values_of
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

    @property
    def first_column(self) -> str:
        """Names the first column that holds something."""
        return next(iter(self.cells))

    @property
    def first_text(self) -> str:
        return self.cells[self.first_column]


def table_rows(
    rows: pl.DataFrame, columns: Mapping[str, Proposal], fields: Mapping[str, Proposal]
) -> Iterator[TableRow]:
    """`columns` are proposed each by itself, and `fields` by all the evidence. `rows` has the ragged ones too."""
    rows = rows.head(_ENDS).vstack(rows.slice(_ENDS).tail(_ENDS))
    date = main_date(columns)
    balance = first_number(fields, "balance")
    number_columns = [name for name, column in columns.items() if column.is_number and name != balance]
    numbers = {name: _values(rows, columns, name) for name in number_columns}
    dates = _values(rows, columns, date)
    amounts = _amounts(rows, fields, list(numbers.values()))
    balances = _values(rows, fields, balance)
    records = rows.to_dicts()
    cells = [_filled_cells(record, columns) for record in records]
    usual = _usual_columns(cells, columns)

    last_line = 0
    for at, record in enumerate(records):
        is_ragged = record.get(TEXT) is not None
        has_date = dates[at] is not None
        has_what_records_have = has_date if date in usual else usual <= cells[at].keys()
        yield TableRow(
            record[ROW],
            cells[at],
            is_ragged=is_ragged,
            is_apart=record[LINE] > last_line + 1,
            has_date=has_date,
            is_incomplete=is_ragged or not has_what_records_have,
            numbers={name: values[at] for name, values in numbers.items() if values[at] is not None},
            amount=amounts[at],
            balance=balances[at],
        )
        last_line = record[LINE] + sum(cell.count("\n") for cell in cells[at].values())


def _values(rows: pl.DataFrame, proposals: Mapping[str, Proposal], name: str | None) -> list[Any]:
    if name is None:
        return [None] * rows.height
    return values_of(rows, name, proposals[name].choices[0]).to_list()


def _amounts(
    rows: pl.DataFrame, fields: Mapping[str, Proposal], numbers: Sequence[list[Decimal | None]]
) -> list[Decimal | None]:
    amount = first_number(fields, "amount")
    if amount is None and len(numbers) == 2:  # perhaps money out and money in, either way round
        return list(map(_net, *numbers))
    return _values(rows, fields, amount)


def _net(one: Decimal | None, other: Decimal | None) -> Decimal | None:
    """Gives None unless exactly one of the two is filled."""
    if other is None:
        return one
    return -other if one is None else None


def _filled_cells(record: Mapping[str, Any], columns: Mapping[str, Proposal]) -> dict[str, str]:
    texts = {name: (record[name] or "").strip() for name in columns}
    return {name: text for name, text in texts.items() if text}


def _usual_columns(cells: Sequence[dict[str, str]], columns: Mapping[str, Proposal]) -> set[str]:
    """Returns the columns that a record is expected to fill. A row with one cell is no guide."""
    full_rows = [row for row in cells if len(row) > 1]
    least = min(_USUAL * len(full_rows), len(full_rows) - 1)
    return {name for name in columns if sum(name in row for row in full_rows) >= least}
