"""Finds the column that changes by each row's amount."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection.fields import Choice, Proposal, numbers_with_role, values_of

MOST_UNNAMED = 6  # columns of numbers that are tried against each other
_AGREEING = 0.6  # of the steps from one balance to the next. Another account's rows, or a bad one, break some


class RunningBalance(NamedTuple):
    name: str
    choices: list[Choice]  # those of the balance's readings that agree
    signs: pl.Series  # for each row: 1 if the amount raised it, -1 if it lowered it, else null

    @property
    def explained(self) -> int:
        """Counts the rows whose amount explains the change of the balance."""
        return self.signs.count()


def running_balance(
    rows: pl.DataFrame, amounts: pl.Series, proposals: Mapping[str, Proposal], *amount_columns: str
) -> RunningBalance | None:
    """Finds the balance, whether the oldest row is first or last. Gives None if two fit as well and disagree."""
    candidates = list(_candidates(rows, amounts, proposals, amount_columns))
    if not candidates:
        return None
    best = max(candidates, key=lambda candidate: candidate.explained)
    as_good = [candidate for candidate in candidates if candidate.explained == best.explained]
    for candidate in as_good:
        if (candidate.signs != best.signs).any() or candidate.signs.sum() != best.signs.sum():
            return None
    return best._replace(choices=[candidate.choices[0] for candidate in as_good])


def _candidates(
    rows: pl.DataFrame, amounts: pl.Series, proposals: Mapping[str, Proposal], amount_columns: Sequence[str]
) -> Iterator[RunningBalance]:
    """Yields each reading of each column that changes by the amounts often enough."""
    named = numbers_with_role(proposals, "balance")
    unnamed = [name for name in numbers_with_role(proposals, None) if name not in amount_columns]
    least = 1 if named else 3
    has_no_amount = (amounts == 0).fill_null(True)
    for name in named or unnamed[:MOST_UNNAMED]:
        for choice in proposals[name].choices:
            balances = values_of(rows, name, choice)
            for earlier_balances in (balances.shift(1), balances.shift(-1)):
                change = (balances - earlier_balances).set(has_no_amount, None)
                signs = pl.select(pl.when(change == amounts).then(1).when(change == -amounts).then(-1)).to_series()
                if signs.count() >= max(least, _AGREEING * change.count()):
                    yield RunningBalance(name, [choice], signs)
