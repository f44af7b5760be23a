"""Settles an amount's marks and its direction: by the other amounts, a running balance, and the header's words."""

from collections.abc import Iterator
from itertools import combinations, permutations, product

import polars as pl

from noeva_dagster.inspection.directions import settle_direction
from noeva_dagster.inspection.fields import Proposal, values_of
from noeva_dagster.inspection.running_balance import MOST_UNNAMED, RunningBalance, running_balance
from noeva_dagster.inspection.words import MONEY, NUMBERS

Proposals = dict[str, Proposal]


def follow_settled_marks(proposals: Proposals) -> None:
    """A file writes its numbers in one way."""
    settled = {
        name: each.options for name, each in proposals.items() if "decimal_mark" in each.options and not each.readings
    }
    if len({options["decimal_mark"] for options in settled.values()}) != 1:
        return
    name, options = max(settled.items(), key=lambda each: "thousands_mark" in each[1])
    marks = {key: options[key] for key in ("decimal_mark", "thousands_mark") if key in options}
    for proposal in (each for each in proposals.values() if each.options["type"] == "decimal"):
        same = [choice for choice in proposal.choices if choice.get("decimal_mark") == marks["decimal_mark"]]
        # Under an unknown heading it may be an identifier, which must not lose a point to the thousands.
        if proposal.role in NUMBERS or not any("thousands_mark" in choice for choice in same):
            proposal.narrow(same, f"as in {name}")
        if proposal.role in MONEY and not proposal.readings:
            proposal.options |= {key: mark for key, mark in marks.items() if key not in proposal.options}


def settle_amounts(rows: pl.DataFrame, proposals: Proposals, has_date: bool) -> None:
    follow_settled_marks(proposals)
    named = [name for name, each in proposals.items() if each.role == "amount" and each.is_number]
    if not named and _join_debit_and_credit(rows, proposals):
        return
    unnamed = [name for name, each in proposals.items() if each.role is None and each.is_number and has_date]
    for name in named or unnamed[:MOST_UNNAMED]:
        if balance := _settle_by_balance(rows, name, proposals):
            proposals[name].role, proposals[balance.name].role = "amount", "balance"
            settle_direction(rows, name, proposals, balance)
            return
    for name in named or unnamed[:1]:
        proposals[name].role = "amount" if len(unnamed) == 1 else proposals[name].role
        settle_direction(rows, name, proposals, None)


def _settle_by_balance(rows: pl.DataFrame, name: str, proposals: Proposals) -> RunningBalance | None:
    tried = (
        (choice, running_balance(rows, values_of(rows, name, choice), proposals, name))
        for choice in proposals[name].choices
    )
    if not (agreeing := [(choice, balance) for choice, balance in tried if balance]):
        return None
    most = max(balance.signs.count() for _, balance in agreeing)
    agreeing = [(choice, balance) for choice, balance in agreeing if balance.signs.count() == most]
    balance = agreeing[0][1]
    proposals[name].narrow([choice for choice, _ in agreeing], f"only so does it add up to {balance.name}")
    proposals[balance.name].narrow([c for _, each in agreeing for c in each.choices], f"only so does it follow {name}")
    follow_settled_marks(proposals)
    return balance


def _pairs(rows: pl.DataFrame, proposals: Proposals) -> Iterator[tuple[str, str]]:
    """Columns that may be money out and money in. A month may have no value for one that is named so."""
    numbers = [name for name, each in proposals.items() if each.is_number and "signs" not in each.options]
    usable = [
        name
        for name in proposals
        if name in numbers or (rows[name].dtype == pl.String and not rows[name].str.contains(r"\d").any())
    ]
    named = ([name for name in usable if proposals[name].role == role] for role in ("debit", "credit"))
    yield from ((debit, credit) for debit, credit in product(*named) if debit in numbers or credit in numbers)
    yield from combinations([name for name in numbers if proposals[name].role is None][:MOST_UNNAMED], 2)


def _as_one(proposals: list[Proposal]) -> Proposal:
    """Written as the one that shows most of its marks."""
    fullest = min(proposals, key=lambda each: (bool(each.readings), -len(each.options)))
    joined = Proposal(fullest.options | {"type": "decimal"}, fullest.readings, list(fullest.notes), "amount")
    joined.add({"scale": max(choice.get("scale", 2) for each in proposals for choice in each.choices)})
    return joined


def _join_debit_and_credit(rows: pl.DataFrame, proposals: Proposals) -> bool:
    """Puts one signed `amount` in the place of two columns of which each row fills one."""
    for pair in _pairs(rows, proposals):
        joined = _as_one([proposals[name] for name in pair if proposals[name].is_number])
        first, second = (values_of(rows, name, joined.choices[0]).fill_null(0) for name in pair)
        if 4 * ((first != 0) & (second != 0)).sum() > rows.height:
            continue
        for (debit, out), (credit, into) in permutations(zip(pair, (first, second), strict=True)):
            if balance := running_balance(rows, into.abs() - out.abs(), proposals, *pair):
                if balance.signs.sum() < 0:
                    continue
                proposals[balance.name].role = "balance"
            elif proposals[debit].role is None and not (out <= 0).all():
                if (into <= 0).all():
                    continue
                proposals[debit].notes.append(f"no row fills {credit} too; for one amount, see `debit` and `credit`")
                break
            why = "their headings name money out and money in" if proposals[debit].role else f"{debit} is negative"
            why = f"so it adds up to {balance.name}" if balance else why
            signed = {"debit_signed": True} if (out < 0).sum() > (out > 0).sum() else {}
            joined.add({"debit": debit, "credit": credit} | signed, why)
            _replace(proposals, pair, joined)
            return True
    return False


def _replace(proposals: Proposals, pair: tuple[str, ...], joined: Proposal) -> None:
    name, old = "signed_amount" if "amount" in proposals else "amount", dict(proposals)
    proposals.clear()
    proposals |= {(name if each in pair else each): joined if each in pair else old[each] for each in old}
