"""Asks about a statement in an unknown language, in which no word shows a balance, a total or a hold."""

import re

import polars as pl

from noeva_dagster.inspection.fields import Alternative, Proposals, first_number, values_of
from noeva_dagster.inspection.formulas import Movement
from noeva_dagster.inspection.parsing import Parsing
from noeva_dagster.inspection.running_balance import Balances
from noeva_dagster.inspection.words import has_a_known_word, has_a_word, has_foreign_letters, is_in_a_known_language

_MOST_STATES = 3
_ROWS = 500  # whose words are read
_QUESTION = (
    "every row is a booked movement. The file's language is not known, so first add any balances, totals and holds "
    "to `skip`"
)


def ask_if_language_is_unknown(rows: pl.DataFrame, fields: Proposals, movement: Movement, parsing: Parsing) -> None:
    texts = _text_columns(rows, fields)
    cells = [cell for name in texts for cell in rows[name].head(_ROWS).drop_nulls().unique() if has_a_word(cell)]
    if not cells:
        return
    headings = parsing.headings.values()
    has_header = parsing.options.get("header") is not False
    amounts = values_of(rows, movement.amount, fields[movement.amount].choices[0])
    is_in_doubt = not is_in_a_known_language(headings) if has_header else _is_in_doubt_by_rows(cells, amounts)
    if not is_in_doubt or _moves_balance_in_each_row(rows, fields, amounts):
        return
    fields[movement.amount].leave_open([Alternative({}, _QUESTION)])
    for name in texts:
        _refuse_other_states(rows[name], fields)


def _text_columns(rows: pl.DataFrame, fields: Proposals) -> list[str]:
    names = [name for name, field in fields.items() if field.options["type"] == "text"]
    return [name for name in names if rows[name].dtype == pl.String]


def _is_in_doubt_by_rows(cells: list[str], amounts: pl.Series) -> bool:
    """Without a header, names of shops may be all the text there is. They are in no language, and prove nothing."""
    if any(map(has_a_known_word, cells)):
        return False
    return any(map(has_foreign_letters, cells)) or _may_have_a_balance_at_an_end(amounts.drop_nulls())


def _may_have_a_balance_at_an_end(amounts: pl.Series) -> bool:
    if len(amounts) < 3:
        return False
    largest = amounts.abs().max()
    return any(amount > 0 or abs(amount) == largest for amount in (amounts[0], amounts[-1]))


def _moves_balance_in_each_row(rows: pl.DataFrame, fields: Proposals, amounts: pl.Series) -> bool:
    """Says whether a running balance shows each row to be a movement.

    It cannot test the oldest, which may be the opening balance if it has that as its amount.
    """
    name = first_number(fields, "balance")
    if name is None:
        return False
    balance = Balances(rows, fields).following(amounts, [amounts.name])
    if balance is None:
        return False
    table = pl.DataFrame({"amount": amounts, "balance": values_of(rows, name, balance.choices[0])})
    untested = table.filter(balance.signs.is_null(), pl.col("amount") != 0)
    is_no_balance = untested["amount"].abs() != untested["balance"].abs()
    return untested.height <= 1 and is_no_balance.fill_null(False).all()


def _refuse_other_states(column: pl.Series, fields: Proposals) -> None:
    """A column with few different words may say whether a row is booked."""
    field = fields[column.name]
    values = column.str.strip_chars().replace("", None).drop_nulls().unique(maintain_order=True).to_list()
    are_words = all(has_a_word(value) and not re.search(r"\d", value) for value in values)
    are_few = 0 < len(values) <= min(_MOST_STATES, len(column) / 2)
    if are_words and are_few and field.role is None and "pattern" not in field.options:
        field.add({"one_of": values}, "another value is refused, as it may mark a hold")
