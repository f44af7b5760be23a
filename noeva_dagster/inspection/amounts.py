"""Settles an amount's marks and its direction: by the other amounts, a running balance, and the header's words."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection.directions import settle_direction
from noeva_dagster.inspection.fields import Choice, Proposal, numbers_with_role, values_of
from noeva_dagster.inspection.running_balance import MOST_UNNAMED, RunningBalance, running_balance
from noeva_dagster.inspection.words import MONEY, NUMBERS

Proposals = dict[str, Proposal]


def follow_settled_marks(proposals: Proposals) -> None:
    """Reads the numbers that are still open like those that are settled, since a file writes them in one way."""
    settled = {
        name: proposal.options
        for name, proposal in proposals.items()
        if "decimal_mark" in proposal.options and not proposal.readings
    }
    if len({options["decimal_mark"] for options in settled.values()}) != 1:
        return
    example = max(settled, key=lambda name: "thousands_mark" in settled[name])
    marks = {option: mark for option, mark in settled[example].items() if option in ("decimal_mark", "thousands_mark")}
    for proposal in proposals.values():
        if proposal.options["type"] == "decimal":
            _follow_marks(proposal, marks, f"as in {example}")


def _follow_marks(proposal: Proposal, marks: Choice, why: str) -> None:
    alike = [choice for choice in proposal.choices if choice.get("decimal_mark") == marks["decimal_mark"]]
    # Under an unknown heading it may be an identifier, which must not lose a point to the thousands.
    if proposal.role in NUMBERS or not any("thousands_mark" in choice for choice in alike):
        proposal.narrow(alike, why)
    if proposal.role in MONEY and not proposal.readings:
        for option, mark in marks.items():
            proposal.options.setdefault(option, mark)


def settle_amounts(rows: pl.DataFrame, proposals: Proposals, has_date: bool) -> None:
    follow_settled_marks(proposals)
    named = numbers_with_role(proposals, "amount")
    if not named and _join_debit_and_credit(rows, proposals):
        return
    # Only in a table with dates may a number under an unknown heading be the amount.
    unnamed = numbers_with_role(proposals, None) if has_date else []
    for name in named or unnamed[:MOST_UNNAMED]:
        if balance := _settle_by_balance(rows, name, proposals):
            proposals[name].role = "amount"
            proposals[balance.name].role = "balance"
            settle_direction(rows, name, proposals, balance)
            return
    if not named and len(unnamed) == 1:
        proposals[unnamed[0]].role = "amount"
    for name in named or unnamed[:1]:
        settle_direction(rows, name, proposals, None)


class _Agreement(NamedTuple):
    amount_choice: Choice
    balance: RunningBalance


def _settle_by_balance(rows: pl.DataFrame, name: str, proposals: Proposals) -> RunningBalance | None:
    """Keeps the readings of an amount and of a balance under which most rows add up."""
    agreements = []
    for choice in proposals[name].choices:
        if balance := running_balance(rows, values_of(rows, name, choice), proposals, name):
            agreements.append(_Agreement(choice, balance))
    if not agreements:
        return None
    most = max(agreement.balance.explained for agreement in agreements)
    best = [agreement for agreement in agreements if agreement.balance.explained == most]
    balance = best[0].balance
    amount_choices = [agreement.amount_choice for agreement in best]
    balance_choices = [choice for agreement in best for choice in agreement.balance.choices]
    proposals[name].narrow(amount_choices, f"only so does it add up to {balance.name}")
    proposals[balance.name].narrow(balance_choices, f"only so does it follow {name}")
    follow_settled_marks(proposals)
    return balance


def _pairs(rows: pl.DataFrame, proposals: Proposals) -> Iterator[tuple[str, str]]:
    """Yields the columns that may be money out and money in. A month may have no value for one that is named so."""
    numbers = [name for name, proposal in proposals.items() if proposal.is_number and "signs" not in proposal.options]

    def named(role: str) -> list[str]:
        names = [name for name, proposal in proposals.items() if proposal.role == role]
        return [name for name in names if name in numbers or _has_no_digit(rows[name])]

    for debit, credit in product(named("debit"), named("credit")):
        if debit in numbers or credit in numbers:
            yield debit, credit
    unnamed = [name for name in numbers_with_role(proposals, None) if name in numbers]
    yield from combinations(unnamed[:MOST_UNNAMED], 2)


def _has_no_digit(values: pl.Series) -> bool:
    return values.dtype == pl.String and not values.str.contains(r"\d").any()


def _as_one(proposals: list[Proposal]) -> Proposal:
    """Proposes one amount for both columns, with the options of the one that shows most of its marks."""
    fullest = min(proposals, key=lambda proposal: (bool(proposal.readings), -len(proposal.options)))
    joined = Proposal(fullest.options | {"type": "decimal"}, fullest.readings, list(fullest.notes), "amount")
    joined.add({"scale": max(choice.get("scale", 2) for proposal in proposals for choice in proposal.choices)})
    return joined


class _Sides(NamedTuple):
    debit: pl.Series
    credit: pl.Series
    why: str


def _join_debit_and_credit(rows: pl.DataFrame, proposals: Proposals) -> bool:
    """Puts one signed `amount` in the place of two columns of which each row fills one. Says whether it did."""
    for pair in _pairs(rows, proposals):
        joined = _as_one([proposals[name] for name in pair if proposals[name].is_number])
        first, second = (values_of(rows, name, joined.choices[0]).fill_null(0) for name in pair)
        filling_both = ((first != 0) & (second != 0)).sum()
        if filling_both > rows.height / 4:
            continue
        if sides := _tell_sides(rows, proposals, first, second):
            options: Choice = {"debit": sides.debit.name, "credit": sides.credit.name}
            if (sides.debit < 0).sum() > (sides.debit > 0).sum():
                options["debit_signed"] = True
            joined.add(options, sides.why)
            _replace(proposals, pair, joined)
            return True
    return False


def _tell_sides(rows: pl.DataFrame, proposals: Proposals, first: pl.Series, second: pl.Series) -> _Sides | None:
    """Says which column is money out: by a balance, else by the headings, else by its minus signs."""
    for debit, credit in ((first, second), (second, first)):
        if balance := running_balance(rows, credit.abs() - debit.abs(), proposals, debit.name, credit.name):
            if balance.signs.sum() < 0:
                continue
            proposals[balance.name].role = "balance"
            return _Sides(debit, credit, f"so it adds up to {balance.name}")
        if proposals[debit.name].role:
            return _Sides(debit, credit, "their headings name money out and money in")
        if (debit <= 0).all():
            return _Sides(debit, credit, f"{debit.name} is negative")
        if not (credit <= 0).all():
            note = f"no row fills {credit.name} too; for one amount, see `debit` and `credit`"
            proposals[debit.name].notes.append(note)
            return None
    return None


def _replace(proposals: Proposals, pair: tuple[str, str], joined: Proposal) -> None:
    """Puts the joined amount where the first of the pair was."""
    joined_name = "signed_amount" if "amount" in proposals else "amount"
    before = dict(proposals)
    proposals.clear()
    for name, proposal in before.items():
        if name in pair:
            proposals[joined_name] = joined
        else:
            proposals[name] = proposal
