"""Finds an opening and a closing balance that have columns of their own."""

from dataclasses import dataclass
from decimal import Decimal

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.dates import main_date
from noeva_dagster.inspection.fields import Proposal, Proposals, numbers_with_role, values_of
from noeva_dagster.inspection.formulas import Calculation, Movement
from noeva_dagster.inspection.parsing import Parsing
from noeva_dagster.inspection.patterns import cells_pattern, escaped
from noeva_dagster.inspection.words import says

_MARKS = ("decimal_mark", "thousands_mark", "currency")


@dataclass(frozen=True)
class StatedBalance:
    role: str  # opening or closing
    column: str
    proposal: Proposal
    value: Decimal
    line: str | None  # the pattern of its line, unless it stands in each movement's row


def find_stated_balances(rows: pl.DataFrame, columns: Proposals, parsing: Parsing) -> list[StatedBalance]:
    """Returns both balances, or neither. The lines that hold nothing else are skipped until they are proved."""
    opening = _stated("opening", cues.OPENING, rows, columns, parsing)
    closing = _stated("closing", cues.CLOSING, rows, columns, parsing)
    if not opening or not closing or opening.column == closing.column:
        return []
    for balance in (opening, closing):
        if balance.line:
            parsing.skip({"line": balance.line}, f"the {balance.role} balance, which the movements do not prove")
    return [opening, closing]


def _stated(role: str, words: str, rows: pl.DataFrame, columns: Proposals, parsing: Parsing) -> StatedBalance | None:
    names = [name for name in numbers_with_role(columns, "balance") if says(columns[name].heading, words)]
    date = main_date(columns)
    if len(names) != 1 or date is None:
        return None
    name = names[0]
    values = values_of(rows, name, columns[name].choices[0])
    distinct = values.drop_nulls().unique()
    if len(distinct) != 1:
        return None
    if not values.has_nulls():
        return StatedBalance(role, name, columns[name], distinct[0], None)
    names_before = list(columns)[: list(columns).index(name)]
    cells_before = rows.filter(values.is_not_null()).select(names_before).row(0, named=True)
    if parsing.table is None or date not in cells_before or cells_before[date]:
        return None
    gap = escaped(parsing.table.delimiter)
    start = cells_pattern([bool(cell) for cell in cells_before.values()], parsing.table.delimiter)
    return StatedBalance(role, name, columns[name], distinct[0], f'^{start}("[^"]+"|[^{gap}"]+)')


def prove_by_stated_balances(
    balances: list[StatedBalance], records: pl.DataFrame, fields: Proposals, movement: Movement, parsing: Parsing
) -> None:
    """Keeps the calculations that lead from the one balance to the other. If any does, both become fields."""
    opening, closing = balances
    change = closing.value - opening.value
    proved = [calculation for calculation in movement.calculations if _total(calculation, records, fields) == change]
    for balance in balances:
        fields[balance.column].role = "figure"
        fields[balance.column].notes.clear()
    if not proved:
        return
    # On a card both balances may be what is owed, so they do not tell which way round the amounts are.
    if len({calculation.is_turned for calculation in movement.calculations}) == 1:
        movement.calculations = proved
    if not any(calculation.is_turned for calculation in movement.calculations):
        _make_fields(balances, fields[movement.amount], fields, parsing)


def _total(calculation: Calculation, records: pl.DataFrame, fields: Proposals) -> Decimal:
    def column_total(name: str) -> Decimal:
        return Decimal(values_of(records, name, fields[name].choices[0]).sum())

    total = column_total(calculation.column)
    if calculation.fee:
        total += calculation.fee.sign * column_total(calculation.fee.name)
    return -total if calculation.is_turned else total


def _make_fields(balances: list[StatedBalance], amount: Proposal, fields: Proposals, parsing: Parsing) -> None:
    marks = {option: amount.options[option] for option in _MARKS if option in amount.options}
    for balance in balances:
        proposal = balance.proposal
        proposal.role = balance.role
        proposal.add(marks | proposal.options, "the movements lead from the opening balance to the closing one")
        fields[balance.column] = proposal
        if balance.line:
            del parsing.options["columns"][balance.column]
            parsing.options["skip"].remove({"line": balance.line})
            parsing.options.setdefault("facts", {})[balance.column] = balance.line
    if parsing.options.get("skip") == []:
        del parsing.options["skip"]
