"""Lists the columns, and the pairs of columns, that may hold a movement's amount."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.fields import Choice, Proposal, Proposals, numbers_with_role, values_of
from noeva_dagster.inspection.running_balance import MOST_UNNAMED
from noeva_dagster.inspection.words import says

_MOST_ROWS = 0.75
_SIDES = ("debit", "credit")


@dataclass(frozen=True)
class Candidate:
    columns: tuple[str, ...]  # one, or money out and money in
    choice: Choice
    values: pl.Series

    @property
    def is_pair(self) -> bool:
        return len(self.columns) == 2

    @property
    def filled(self) -> int:
        return int((self.values != 0).sum())


def fee_columns(proposals: Proposals) -> list[str]:
    prices = numbers_with_role(proposals, "price")
    return [name for name in prices if says(proposals[name].heading, cues.FEE)]


def singles(rows: pl.DataFrame, proposals: Proposals, names: list[str]) -> Iterator[Candidate]:
    for name in names:
        for choice in proposals[name].choices:
            yield Candidate((name,), choice, values_of(rows, name, choice))


def pairs(rows: pl.DataFrame, proposals: Proposals) -> list[Candidate]:
    """Lists the pairs of which each row fills one. Money out is first, as far as headings or minus signs show it."""
    columns = [name for name in proposals if _may_be_a_side(rows, name, proposals[name])]
    found = []
    for first, second in combinations(columns[: 2 * MOST_UNNAMED], 2):
        if candidate := _pair(rows, proposals, first, second):
            found.append(candidate)
    return found


def named_sides(candidate: Candidate, proposals: Proposals) -> int:
    """Counts the columns whose heading says that they are money out or money in."""
    return sum(proposals[name].role in _SIDES for name in candidate.columns)


def _may_be_a_side(rows: pl.DataFrame, name: str, proposal: Proposal) -> bool:
    if proposal.is_number:
        return proposal.role in (*_SIDES, "amount", None) and "signs" not in proposal.options
    if rows[name].dtype != pl.String:
        return False
    if proposal.role in _SIDES:  # a month may have no value for it
        return not rows[name].str.contains(r"\d").any()
    # Whole numbers under an unknown heading were left as text.
    texts = rows[name].str.strip_chars().replace("", None).drop_nulls()
    return proposal.role is None and not texts.is_empty() and texts.str.contains(r"^(?:0|[1-9]\d{0,8})$").all()


def _pair(rows: pl.DataFrame, proposals: Proposals, first: str, second: str) -> Candidate | None:
    roles = [proposals[first].role, proposals[second].role]
    numbers = [proposals[name] for name in (first, second) if proposals[name].is_number]
    if not numbers or (roles[0] == roles[1] and roles[0] in _SIDES):
        return None
    choice = as_one(numbers).choices[0]
    one = values_of(rows, first, choice).fill_null(0)
    other = values_of(rows, second, choice).fill_null(0)
    if ((one != 0) & (other != 0)).sum() > (1 - _MOST_ROWS) * rows.height:
        return None
    has_own_rows = ((one != 0) & (other == 0)).any() & ((one == 0) & (other != 0)).any()
    if set(roles) != set(_SIDES) and not has_own_rows:
        return None
    if _is_second_out(roles, other):
        return Candidate((second, first), choice, one.abs() - other.abs())
    return Candidate((first, second), choice, other.abs() - one.abs())


def _is_second_out(roles: list[str | None], second: pl.Series) -> bool:
    if set(roles).isdisjoint(_SIDES):
        return is_mostly_negative(second)
    return roles[0] == "credit" or roles[1] == "debit"


def is_mostly_negative(values: pl.Series) -> bool:
    return (values < 0).sum() > (values > 0).sum()


def as_one(proposals: list[Proposal]) -> Proposal:
    """Proposes one amount for both columns, with the options of the one that shows most of its marks."""

    def rank(proposal: Proposal) -> tuple[int, ...]:
        shows_marks = "decimal_mark" in proposal.options and not proposal.readings
        return shows_marks, bool(proposal.readings), len(proposal.options)

    fullest = max(proposals, key=rank)
    joined = Proposal(fullest.options | {"type": "decimal"}, fullest.readings, list(fullest.notes), "amount")
    joined.add({"scale": max(choice.get("scale", 2) for proposal in proposals for choice in proposal.choices)})
    return joined


def likeliest(candidates: list[Candidate], rows: pl.DataFrame, proposals: Proposals) -> list[Candidate]:
    """Rules out what the headings and the empty cells speak against. Each column or pair is given once."""

    def heading(candidate: Candidate) -> str:
        return proposals[candidate.columns[0]].heading

    def is_named(candidate: Candidate) -> bool:
        has_amount = any(proposals[name].role == "amount" for name in candidate.columns)
        return has_amount or named_sides(candidate, proposals) > 0

    most_filled = max(candidate.filled for candidate in candidates)
    tests: list[Callable[[Candidate], bool]] = [
        lambda candidate: is_named(candidate) or _is_twin(candidate, list(filter(is_named, candidates))),
        lambda candidate: candidate.filled > _MOST_ROWS * most_filled,
        lambda candidate: not _is_half_of_a_pair(candidate, candidates),
        lambda candidate: named_sides(candidate, proposals) == 2,
        lambda candidate: not says(heading(candidate), cues.FOREIGN),
        lambda candidate: says(heading(candidate), cues.NET),
        lambda candidate: says(heading(candidate), cues.BILLED),
        lambda candidate: _is_in_home_currency(heading(candidate), rows),
        lambda candidate: all(proposals[name].is_number for name in candidate.columns),
    ]
    remaining = candidates
    for test in tests:
        remaining = list(filter(test, remaining)) or remaining
    by_columns: dict[tuple[str, ...], Candidate] = {}
    for candidate in remaining:
        by_columns.setdefault(candidate.columns, candidate)
    return list(by_columns.values())


def _is_half_of_a_pair(candidate: Candidate, candidates: list[Candidate]) -> bool:
    fuller = [other for other in candidates if other.is_pair and other.filled > candidate.filled]
    return not candidate.is_pair and any(candidate.columns[0] in other.columns for other in fuller)


def _is_twin(candidate: Candidate, named: list[Candidate]) -> bool:
    """Says whether a column repeats a named amount in some rows only, as the same amount in another currency does."""
    for other in named:
        is_equal = (candidate.values == other.values).drop_nulls()
        has_same_signs = ((candidate.values < 0) == (other.values < 0)).all()
        if has_same_signs and is_equal.any() and not is_equal.all():
            return True
    return False


def _is_in_home_currency(heading: str, rows: pl.DataFrame) -> bool:
    """Says whether the heading names one currency, while a column says which each row was paid in."""
    codes = re.findall(r"\b[A-Z]{3}\b", heading)
    texts = [column for column in rows if column.dtype == pl.String]
    return any(column.is_in(codes).any() for column in texts)
