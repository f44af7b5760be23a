"""Finds whether a positive amount is money in, or money out as on many cards. A balance adds up either way."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.directions import signs_by_marks
from noeva_dagster.inspection.fields import Proposals
from noeva_dagster.inspection.running_balance import RunningBalance
from noeva_dagster.inspection.table_kind import TableKind
from noeva_dagster.inspection.words import says

_ROWS = 500  # whose words are read


class Orientation(NamedTuple):
    turns: list[bool]  # whether the sign is to be turned; both if that is open
    why: str = ""


_AS_WRITTEN = Orientation([False])
_OPEN = Orientation([False, True])


def orientation_of(
    amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals, kind: TableKind, balance: RunningBalance | None
) -> Orientation:
    if not kind.is_statement:
        return _AS_WRITTEN
    signs_of = _signs_by_words(amounts, rows, proposals)
    excess = int((amounts > 0).sum()) - int((amounts < 0).sum())  # of positive rows over negative ones
    by_evidence = _by_marks(amounts, rows, proposals) or _by_card_payments(signs_of(cues.CARD_PAYMENTS), excess, kind)
    if by_evidence:
        return by_evidence
    if excess < 0:  # people pay more often than they are paid
        return _AS_WRITTEN
    is_confirmed = signs_of(cues.INCOME) == {1} or signs_of(cues.SPENDING) == {-1}
    if is_confirmed and (amounts < 0).any():
        return _AS_WRITTEN
    if kind.mentions_a_card:
        return _OPEN
    is_in_doubt = balance.is_against if balance else excess > 0
    return _OPEN if is_in_doubt else _AS_WRITTEN


def _by_card_payments(signs: set[int], excess: int, kind: TableKind) -> Orientation | None:
    """`signs` are those of the rows that pay off a card, which is money in on the card and money out elsewhere."""
    if signs == {1}:
        return _AS_WRITTEN
    if signs != {-1}:
        return None
    if excess > 0:
        return Orientation([True], "payments to the card are negative, so purchases are positive")
    return _OPEN if excess == 0 or kind.mentions_a_card else None


def _by_marks(amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals) -> Orientation | None:
    """Compares the amounts' signs with a column that calls each row a debit or a credit."""
    for name, signs in signs_by_marks(rows, proposals).items():
        agreement = (amounts * signs).drop_nulls()
        agreeing = (agreement > 0).sum()
        opposed = (agreement < 0).sum()
        if agreeing > opposed:
            return _AS_WRITTEN
        if opposed > agreeing:
            return Orientation([True], f"what {name} calls money out is positive")
    return None


def _signs_by_words(amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals) -> Callable[[str], set[int]]:
    """Returns a function that gives the signs of the rows in whose texts some words stand."""
    names = [name for name, proposal in proposals.items() if proposal.options["type"] == "text"]
    texts_by_sign: dict[int, set[str]] = {1: set(), -1: set()}
    for amount, row in zip(amounts.head(_ROWS), rows.head(_ROWS).iter_rows(named=True), strict=True):
        if amount:
            texts = (str(row[name]) for name in names)
            texts_by_sign[1 if amount > 0 else -1].update(texts)

    def signs_of(words: str) -> set[int]:
        return {sign for sign, texts in texts_by_sign.items() if any(says(text, words) for text in texts)}

    return signs_of
