"""Tells a statement from other tables, such as a list of orders, in which no money need leave anyone."""

from collections.abc import Sequence
from typing import NamedTuple

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.dates import main_date
from noeva_dagster.inspection.fields import Proposals
from noeva_dagster.inspection.words import says


class TableKind(NamedTuple):
    has_date: bool
    is_statement: bool
    mentions_a_card: bool
    is_of_a_bank_account: bool  # it has a heading that the export of a card would lack


def kind_of(columns: Proposals, titles: Sequence[str]) -> TableKind:
    """`titles` are the lines above the header."""
    headings = [column.heading for column in columns.values()]
    has_date = main_date(columns) is not None
    has_numbers = any(column.is_number for column in columns.values())
    is_statement = has_date and has_numbers and _is_of_an_account(columns)
    mentions_a_card = any(says(text, cues.CARD) for text in (*headings, *titles))
    has_transfers = any(says(text, cues.TRANSFERS) for text in (*headings, *titles))
    return TableKind(has_date, is_statement, mentions_a_card, has_transfers and not mentions_a_card)


def _is_of_an_account(columns: Proposals) -> bool:
    def has_heading(words: str) -> bool:
        return any(says(column.heading, words) for column in columns.values())

    roles = {column.role for column in columns.values()}
    if has_heading(cues.BANK) or not roles.isdisjoint({"balance", "debit", "credit"}):
        return True
    if has_heading(cues.FEE) and "amount" in roles:
        return True
    is_of_goods = "quantity" in roles or has_heading(cues.GOODS)
    return not is_of_goods and any(column.options["type"] == "text" for column in columns.values())
