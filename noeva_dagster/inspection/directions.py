"""Finds the column that says whether an amount with no sign is money out or money in."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from noeva_dagster.inspection.fields import Alternative, Proposal, values_of
from noeva_dagster.inspection.running_balance import RunningBalance
from noeva_dagster.inspection.words import directions, is_lone_mark, is_reversal

Signs = dict[str, int]  # for each mark, -1 for money out or 1 for money in
_MOST_MARKS = 12


@dataclass
class _MarkColumn:
    """Holds a column of text with so few different values that they may be marks of direction."""

    name: str
    marks: pl.Series
    role: str | None

    @cached_property
    def distinct_marks(self) -> list[str]:
        return self.marks.unique(maintain_order=True).to_list()

    @cached_property
    def signs_by_words(self) -> Signs:
        """Gives the usual meaning of the marks, or nothing if too few of them have one."""
        counts = Counter(self.marks)
        signs = directions([mark for mark in counts if mark])
        if len(signs) == 1 and counts.keys() - signs.keys() == {""}:
            ((mark, sign),) = signs.items()
            if is_lone_mark(mark):
                signs[""] = -sign
        has_both_directions = len(set(signs.values())) == 2
        is_plain = counts.keys() == signs.keys() and (self.role == "sign" or all(map(is_lone_mark, signs)))
        covers_half = 2 * sum(counts[mark] for mark in signs) >= len(self.marks)
        return signs if (has_both_directions or is_plain) and covers_half else {}

    def signs_by_balance(self, balance: RunningBalance) -> Signs:
        """Gives each mark's direction if it always has the same, and there are too few marks for that to be chance."""
        seen: dict[str, set[int]] = defaultdict(set)
        for mark, sign in zip(self.marks, balance.signs, strict=True):
            seen[mark] |= {sign} - {None}
        is_consistent = all(len(signs) <= 1 for signs in seen.values())
        has_few_marks = 1 < len(seen) <= max(2, len(self.marks) / 2)
        if not (is_consistent and has_few_marks):
            return {}
        shown = {mark: signs.pop() for mark, signs in seen.items() if signs}
        has_both_directions = len(set(shown.values())) == 2
        return shown if has_both_directions or self.signs_by_words else {}

    def holds_for_most(self, direction: int, condition: pl.Series) -> bool:
        """Says whether the condition holds in most of the rows to which the words give this direction."""
        marks = [mark for mark, sign in self.signs_by_words.items() if sign == direction]
        in_those_rows = condition.filter(self.marks.is_in(marks)).drop_nulls()
        return 2 * in_those_rows.sum() > len(in_those_rows)

    @property
    def may_give_direction(self) -> bool:
        marks = self.distinct_marks
        is_letters = self.role is None and all(len(mark) <= 2 and mark.isalpha() for mark in marks)
        if len(marks) == 2 and is_letters:
            return True
        has_telling_word = any(len(mark) > 1 for mark in directions(marks)) or any(map(is_reversal, marks))
        return len(marks) <= 4 and (self.role == "sign" or has_telling_word)


def settle_direction(
    rows: pl.DataFrame, name: str, proposals: Mapping[str, Proposal], balance: RunningBalance | None
) -> None:
    proposal = proposals[name]
    columns = _mark_columns(rows, proposals)
    worded = [column for column in columns if column.signs_by_words]
    if balance and not _ever_falls(balance) and not worded:
        return
    if "signs" in proposal.options or _is_signed(values_of(rows, name, proposal.choices[0]), worded):
        return
    if balance and _ever_falls(balance):
        _follow_balance(proposal, columns, balance)
    elif worded:
        _follow_words(proposal, max(worded, key=lambda column: column.role == "sign"))
    else:
        _offer_marks(proposal, columns)


def signs_by_marks(rows: pl.DataFrame, proposals: Mapping[str, Proposal]) -> dict[str, pl.Series]:
    """Gives, for each column with the usual marks, -1 in the rows that it calls money out and 1 for money in."""
    return {
        column.name: column.marks.replace_strict(column.signs_by_words, default=None, return_dtype=pl.Int64)
        for column in _mark_columns(rows, proposals)
        if column.signs_by_words
    }


def _mark_columns(rows: pl.DataFrame, proposals: Mapping[str, Proposal]) -> list[_MarkColumn]:
    columns = []
    for name, proposal in proposals.items():
        is_text = proposal.options["type"] == "text" and rows[name].dtype != pl.List
        if is_text and proposal.role != "balance sign" and rows[name].n_unique() <= _MOST_MARKS:
            marks = rows[name].cast(pl.String).str.strip_chars().fill_null("")
            columns.append(_MarkColumn(name, marks, proposal.role))
    return columns


def _ever_falls(balance: RunningBalance) -> bool:
    """Says whether some amount, as it is written, is taken off the balance."""
    return (balance.signs < 0).any()


def _is_signed(amounts: pl.Series, worded: Sequence[_MarkColumn]) -> bool:
    """A few reversals with a minus do not make the amounts signed, where most money out has none."""
    if not (amounts < 0).any():
        return False
    if any(column.holds_for_most(1, amounts < 0) for column in worded):  # signed the other way round
        return True
    return not any(column.holds_for_most(-1, amounts > 0) for column in worded)


def _follow_words(proposal: Proposal, column: _MarkColumn) -> None:
    why = f"{column.name} holds the usual marks for money out and money in"
    proposal.add({"sign": column.name, "signs": column.signs_by_words}, why)


def _follow_balance(proposal: Proposal, columns: Sequence[_MarkColumn], balance: RunningBalance) -> None:
    shown = {column.name: column.signs_by_balance(balance) for column in columns}
    agreeing = [column for column in columns if shown[column.name]]
    worded = [column for column in columns if column.signs_by_words]
    if agreeing:
        # Known words come first, and then the fewest marks.
        best = min(agreeing, key=lambda column: (not column.signs_by_words, len(shown[column.name])))
        signs = _completed(shown[best.name], best.signs_by_words)
        why = f"{balance.name} rises and falls with these values of {best.name}"
        proposal.add({"sign": best.name, "signs": signs}, why)
    elif worded:
        _follow_words(proposal, worded[0])
    elif (balance.signs > 0).any():
        meaning = f"without a direction, though {balance.name} shows that some are money out"
        _leave_open(proposal, [Alternative({}, meaning)])


def _completed(shown: Signs, usual: Signs) -> Signs:
    """Adds the marks that are known only as words, as the oldest row's may be: it has no balance before it."""
    # 1 where the balance agrees with a mark's usual meaning, and -1 where it has the opposite, as on a credit card.
    agreements = {sign * usual[mark] for mark, sign in shown.items() if mark in usual}
    if len(agreements) != 1:
        return shown
    agreement = agreements.pop()
    return usual | {mark: sign * agreement for mark, sign in shown.items()}


def _offer_marks(proposal: Proposal, columns: Sequence[_MarkColumn]) -> None:
    """If a column may give the direction, leaves it to the user which of its marks is money out."""
    column = next((column for column in columns if column.may_give_direction), None)
    if column is None:
        return
    ways = []
    for out in column.distinct_marks:
        signs = dict.fromkeys(column.distinct_marks, 1) | {out: -1}
        ways.append(Alternative({"sign": column.name, "signs": signs}, f"{out!r} is money out"))
    _leave_open(proposal, [*ways, Alternative({}, f"{column.name} gives no direction")])


def _leave_open(proposal: Proposal, ways: Sequence[Alternative]) -> None:
    proposal.leave_open(ways)
    proposal.options = proposal.options | {"signs": {"out": -1, "in": 1}}  # which no amount has, so each is refused
