"""Finds the column that changes by each row's amount."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection.fields import Choice, Proposal, values_of

MOST_UNNAMED = 6  # columns of numbers that are tried against each other
_AGREEING = 0.6  # of the steps from one balance to the next. Another account's rows, or a bad one, break some


class RunningBalance(NamedTuple):
    name: str
    choices: list[Choice]  # those of the balance's readings that agree
    signs: pl.Series  # for each row: 1 if the amount raised it, -1 if it lowered it, else null


def running_balance(
    rows: pl.DataFrame, amounts: pl.Series, proposals: Mapping[str, Proposal], *parts: str
) -> RunningBalance | None:
    """Whether the oldest row is first or last. `parts` are the columns of the amount itself."""
    named = [name for name, each in proposals.items() if each.is_number and each.role == "balance"]
    others = [name for name, each in proposals.items() if each.is_number and each.role is None and name not in parts]
    found = []
    for name in named or others[:MOST_UNNAMED]:
        for choice, step in product(proposals[name].choices, (1, -1)):
            balances = values_of(rows, name, choice)
            change = (balances - balances.shift(step)).set((amounts == 0).fill_null(True), None)
            signs = pl.select(pl.when(change == amounts).then(1).when(change == -amounts).then(-1)).to_series()
            if signs.count() >= max(1 if named else 3, _AGREEING * change.count()):
                found.append(RunningBalance(name, [choice], signs))
    if not found:
        return None
    best = max(found, key=lambda each: each.signs.count())
    equals = [each for each in found if each.signs.count() == best.signs.count()]
    if any((each.signs != best.signs).any() or each.signs.sum() != best.signs.sum() for each in equals):
        return None
    return best._replace(choices=[each.choices[0] for each in equals])
