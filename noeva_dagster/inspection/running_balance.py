"""Finds the column that changes by each row's amount."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.dates import is_newest_first
from noeva_dagster.inspection.fields import Choice, Proposal, numbers_with_role, values_of
from noeva_dagster.inspection.words import directions, says

MOST_UNNAMED = 6  # columns of numbers that are tried against each other
_AGREEING = 0.6  # of the steps from one balance to the next. Another account's rows, or a bad one, break some
_MOST_ACCOUNTS = 12
_ABOVE = 1
_BELOW = -1


class _Column(NamedTuple):
    """Holds one reading of a column that may be the balance."""

    name: str
    choice: Choice
    marks: Choice  # the options that take its sign from another column, if it has any
    values: pl.Series


class RunningBalance(NamedTuple):
    name: str
    choices: list[Choice]  # those of the balance's readings that agree
    marks: Choice
    signs: pl.Series  # for each row: 1 if the amount raised it, -1 if it lowered it, else null
    steps: int  # from one balance to the next
    is_before: bool  # it is the balance before each row
    kept_by: str | None  # the column of accounts or currencies, if each has its own balance

    @property
    def explained(self) -> int:
        """Counts the rows whose amount explains the change of the balance."""
        return self.signs.count()

    @property
    def is_against(self) -> bool:
        """Says whether it mostly moves against the amounts, as what is owed on a card does."""
        return self.signs.sum() < 0

    @property
    def agreeing(self) -> int:
        """Counts the rows that add up, all in the same direction."""
        return int((self.signs == (-1 if self.is_against else 1)).sum())


class Balances:
    """Holds the columns of a table that may be its running balance, to try amounts against."""

    def __init__(self, rows: pl.DataFrame, proposals: Mapping[str, Proposal]) -> None:
        self._rows = rows
        self._proposals = proposals
        named = numbers_with_role(proposals, "balance")
        self._is_named = bool(named)
        names = named or numbers_with_role(proposals, None)[:MOST_UNNAMED]
        self._columns = [column for name in names for column in self._readings(name)]
        self._is_newest_first = is_newest_first(rows, proposals)
        self._account_columns = _account_columns(rows, proposals)

    def following(self, amounts: pl.Series, amount_columns: Collection[str]) -> RunningBalance | None:
        """Finds the balance that these amounts move. Gives None if two fit as well and disagree."""
        found: list[RunningBalance] = []
        for column in self._columns:
            if column.name in self._proposals and column.name not in amount_columns:  # a joined pair is gone
                found += self._fits(column, amounts)
        if not found:
            return None
        best = max(found, key=self._rank)
        as_good = [other for other in found if other.name == best.name and self._rank(other) == self._rank(best)]
        for other in as_good:
            if (other.signs != best.signs).any() or other.signs.sum() != best.signs.sum():
                return None
        return best._replace(choices=[other.choices[0] for other in as_good])

    def _rank(self, balance: RunningBalance) -> tuple[int, ...]:
        is_only_available = says(self._proposals[balance.name].heading, cues.AVAILABLE)
        is_plain = balance.kept_by is None
        return balance.explained, not balance.is_before, is_plain, bool(balance.marks), not is_only_available

    def _readings(self, name: str) -> Iterator[_Column]:
        marks = _marks_after(self._rows, self._proposals, name)
        for choice in self._proposals[name].choices:
            values = values_of(self._rows, name, choice)
            yield _Column(name, choice, {}, values)
            if marks and "signs" not in choice and not (values < 0).any():
                yield _Column(name, choice, marks, values_of(self._rows, name, choice | marks))

    def _fits(self, column: _Column, amounts: pl.Series) -> Iterator[RunningBalance]:
        for kept_by in (None, *self._account_columns):
            for neighbour in (_ABOVE, _BELOW):
                balance = self._compared(column, amounts, neighbour, kept_by)
                if self._is_convincing(balance):
                    yield balance

    def _compared(self, column: _Column, amounts: pl.Series, neighbour: int, kept_by: str | None) -> RunningBalance:
        """Compares each row's amount with the difference between its balance and its neighbour's."""
        is_before = self._is_before(column, neighbour)
        neighbours = pl.col("balance").shift(neighbour)
        table = pl.DataFrame({"balance": column.values, "amount": amounts})
        if kept_by:
            table = table.with_columns(account=self._rows[kept_by])
            neighbours = neighbours.over("account")
        change = neighbours - pl.col("balance") if is_before else pl.col("balance") - neighbours
        amount = pl.col("amount")
        steps = table.select(
            sign=pl.when(amount == 0).then(None).when(change == amount).then(1).when(change == -amount).then(-1),
            is_step=(change + amount).is_not_null() & ((amount != 0) | (change != 0)),
        )
        step_count = int(steps["is_step"].sum())
        return RunningBalance(column.name, [column.choice], column.marks, steps["sign"], step_count, is_before, kept_by)

    def _is_before(self, column: _Column, neighbour: int) -> bool:
        """A balance is the one before its row if the row leads from it to a later one."""
        if self._is_newest_first is None:
            return says(self._proposals[column.name].heading, f"{cues.BEFORE} {cues.OPENING}")
        later = _ABOVE if self._is_newest_first else _BELOW
        return neighbour == later

    def _is_convincing(self, balance: RunningBalance) -> bool:
        is_complete = balance.explained == balance.steps
        if balance.is_before and not is_complete:  # more likely, each day's rows are in the other order
            return False
        least = 1
        if not self._is_named:
            least = 2 if is_complete else 3
        return balance.explained >= max(least, _AGREEING * balance.steps)


def _marks_after(rows: pl.DataFrame, proposals: Mapping[str, Proposal], name: str) -> Choice:
    """Returns the options for a sign in the next column, if that holds marks such as Cr and Dr."""
    following = dict(pairwise(proposals)).get(name)
    if following is None or rows[following].dtype != pl.String:
        return {}
    marks = set(rows[following].str.strip_chars().fill_null(""))
    signs = directions(marks - {""}) if len(marks) <= 3 else {}
    if not signs or marks - signs.keys() - {""}:
        return {}
    if "" in marks and len(signs) == 1:
        signs[""] = -sum(signs.values())
    return {"sign": following, "signs": dict(sorted(signs.items()))}


def _account_columns(rows: pl.DataFrame, proposals: Mapping[str, Proposal]) -> list[str]:
    """Lists the columns that may say which of several accounts or currencies a row is in."""
    names = []
    for name, proposal in proposals.items():
        is_account = proposal.role in ("thing", "id") and rows[name].dtype == pl.String
        if is_account and 1 < rows[name].n_unique() <= min(_MOST_ACCOUNTS, rows.height / 2):
            names.append(name)
    return names
