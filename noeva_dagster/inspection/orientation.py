"""Finds whether a positive amount is money in, or money out as on many cards. A balance adds up either way."""

from collections import Counter
from decimal import Decimal
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.directions import signs_by_marks
from noeva_dagster.inspection.fields import Proposals
from noeva_dagster.inspection.running_balance import RunningBalance
from noeva_dagster.inspection.table_kind import TableKind
from noeva_dagster.inspection.words import says

_ROWS = 500  # whose words are read
_LEAD = 3  # negative rows more than positive ones. A card's sample may have a refund or two more than purchases
_MARKS_PER_EXCEPTION = 4  # a few reversals may have the other sign


class Orientation(NamedTuple):
    turns: list[bool]  # whether the sign is to be turned; both if that is open
    why: str = ""


class _Signs(NamedTuple):
    """Counts the rows of each kind by their sign, which is 1 or -1."""

    every: Counter[int]
    income: Counter[int]
    spending: Counter[int]
    card_payments: Counter[int]
    maybe_to_a_card: Counter[int]  # payments and refunds, which are negative where purchases are positive

    @property
    def excess(self) -> int:
        """Gives how many more rows are positive than negative."""
        return self.every[1] - self.every[-1]

    @property
    def is_contradicted(self) -> bool:
        """Says whether some row's words call a positive amount money out, or a negative one money in."""
        return bool(self.income[-1] or self.spending[1] or self.card_payments[-1])

    @property
    def is_confirmed(self) -> bool:
        """One telling word among other positive rows is not enough: a shop's name may have it."""
        if self.is_contradicted or not self.every[-1]:
            return False
        is_mostly_income = 2 * self.income[1] > self.every[1]
        return is_mostly_income or bool(self.income[1] and self.spending[-1])

    @property
    def spent(self) -> int:
        """Counts the negative rows that nothing suggests to be payments or refunds to a card."""
        return self.every[-1] - self.maybe_to_a_card[-1]

    @property
    def is_mostly_spent(self) -> bool:
        """People pay more often than they are paid. Against a row's words, that takes twice as many rows."""
        if self.is_contradicted and self.spent < 2 * self.every[1]:
            return False
        return self.spent > self.every[1]


_AS_WRITTEN = Orientation([False])
_OPEN = Orientation([False, True])


def orientation_of(
    amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals, kind: TableKind, balance: RunningBalance | None
) -> Orientation:
    if not kind.is_statement:
        return _AS_WRITTEN
    signs = _count_signs(amounts, rows, proposals)
    if by_evidence := _by_marks(amounts, rows, proposals, balance) or _by_card_payments(signs, kind):
        return by_evidence
    if signs.is_confirmed or not signs.every:
        return _AS_WRITTEN
    if balance is None:
        return _by_counts(amounts, rows, proposals, signs, kind)
    if signs.is_mostly_spent:
        return _AS_WRITTEN
    is_in_doubt = signs.excess >= 0 and (kind.mentions_a_card or balance.is_against)
    return _OPEN if is_in_doubt else _AS_WRITTEN


def _by_counts(
    amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals, signs: _Signs, kind: TableKind
) -> Orientation:
    if signs.is_mostly_spent and not _may_be_refunds(amounts, rows, proposals, signs, kind):
        return _AS_WRITTEN
    return _AS_WRITTEN if _is_tie_settled(amounts, rows, proposals, signs, kind) else _OPEN


def _may_be_refunds(
    amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals, signs: _Signs, kind: TableKind
) -> bool:
    """Says whether the negative rows, though they are more, may be a card's refunds beside its purchases."""
    if not signs.every[1] or kind.is_of_a_bank_account or _has_written_plus(amounts, rows, proposals):
        return False
    if signs.spending[-1] or signs.income[1] or signs.maybe_to_a_card[1]:
        return False
    return signs.spent - _rows_like_refunds(amounts, rows, proposals) < signs.every[1] + _LEAD


def _rows_like_refunds(amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals) -> int:
    """Counts the negative rows that a positive one with the same description has room for, as their purchase."""
    names = [name for name, proposal in proposals.items() if proposal.role == "description"]
    if not names:
        return 0
    table = rows.select(pl.struct(names).alias("texts"), amount=amounts)
    amount = pl.col("amount")
    is_covered = amount.sum().over("texts") >= 0
    return table.filter(amount < 0, is_covered).height


def _is_tie_settled(
    amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals, signs: _Signs, kind: TableKind
) -> bool:
    """A written plus marks money in. On a bank account, so do far larger positive amounts."""
    if signs.excess > 0 or signs.is_contradicted or kind.mentions_a_card:
        return False
    may_have_refunds = signs.maybe_to_a_card[-1] > 0
    money_in = amounts.filter(amounts > 0).sum()
    money_out = -amounts.filter(amounts < 0).sum()
    is_far_larger = money_in > 2 * money_out and not may_have_refunds
    return _has_written_plus(amounts, rows, proposals) or (is_far_larger and kind.is_of_a_bank_account)


def _has_written_plus(amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals) -> bool:
    column: str = proposals[amounts.name].options.get("credit", amounts.name)
    return rows[column].cast(pl.String).str.contains("+", literal=True).any()


def _by_card_payments(signs: _Signs, kind: TableKind) -> Orientation | None:
    """Looks at the rows that pay off a card, which is money in on the card and money out elsewhere."""
    found = set(signs.card_payments)
    if found == {1}:
        return None if signs.is_contradicted else _AS_WRITTEN
    if found != {-1}:
        return None
    if signs.excess < 0:
        return _OPEN if kind.mentions_a_card else None
    if signs.excess == 0 or signs.income[1] or signs.spending[-1]:
        return _OPEN
    return Orientation([True], "payments to the card are negative, so purchases are positive")


def _by_marks(
    amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals, balance: RunningBalance | None
) -> Orientation | None:
    """Compares the amounts' signs with a column that calls each row a debit or a credit."""
    for name, signs in signs_by_marks(rows, proposals).items():
        agreement = (amounts * signs).drop_nulls()
        agreeing = int((agreement > 0).sum())
        opposed = int((agreement < 0).sum())
        if agreeing > _MARKS_PER_EXCEPTION * opposed:
            return _AS_WRITTEN
        if opposed > _MARKS_PER_EXCEPTION * agreeing:
            return Orientation([True], f"what {name} calls money out is positive")
        if agreeing and balance is None:
            return _OPEN
    return None


def _count_signs(amounts: pl.Series, rows: pl.DataFrame, proposals: Proposals) -> _Signs:
    names = [name for name, proposal in proposals.items() if proposal.options["type"] == "text"]
    every = Counter(_sign(amount) for amount in amounts if amount)
    signs = _Signs(every, Counter(), Counter(), Counter(), Counter())
    for amount, row in zip(amounts.head(_ROWS), rows.head(_ROWS).iter_rows(named=True), strict=True):
        if amount:
            texts = [str(row[name]) for name in names]
            _count_row(signs, _sign(amount), texts)
    return signs


def _sign(amount: Decimal) -> int:
    return 1 if amount > 0 else -1


def _count_row(signs: _Signs, sign: int, texts: list[str]) -> None:
    def has(words: str) -> bool:
        return any(says(text, words) for text in texts)

    if has(cues.CARD_PAYMENTS):
        signs.card_payments[sign] += 1
    if has(cues.PAYMENTS) or has(cues.REFUNDS):
        signs.maybe_to_a_card[sign] += 1
    if has(cues.FEE) or has(cues.REFUNDS):  # a fee for a payroll is no income, and a returned purchase no spending
        return
    if has(cues.INCOME):
        signs.income[sign] += 1
    if has(cues.SPENDING):
        signs.spending[sign] += 1
