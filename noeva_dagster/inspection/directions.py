"""Finds the column that says whether an amount with no sign is money out or money in."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import polars as pl

from noeva_dagster.inspection.fields import Choice, Proposal, values_of
from noeva_dagster.inspection.running_balance import RunningBalance
from noeva_dagster.inspection.words import directions, is_lone_mark, is_reversal

Signs = dict[str, int]
_MOST_MARKS = 12


def settle_direction(
    rows: pl.DataFrame, name: str, proposals: Mapping[str, Proposal], balance: RunningBalance | None
) -> None:
    proposal = proposals[name]
    amounts = values_of(rows, name, proposal.choices[0])
    texts = (rows[each] for each, other in proposals.items() if other.options["type"] == "text")
    columns = {
        each.name: each.cast(pl.String).str.strip_chars().fill_null("")
        for each in texts
        if each.n_unique() <= _MOST_MARKS
    }
    by_words = {each: signs for each, marks in columns.items() if (signs := _by_words(marks, proposals[each]))}
    # A few reversals with a minus do not make the amounts signed, where most money out has none.
    is_unsigned = not (amounts < 0).any() or any(
        _is_mostly(amounts > 0, columns[each], -1, signs) for each, signs in by_words.items()
    )
    if balance and not (balance.signs < 0).any() and not by_words:
        proposal.notes.append(f"it adds up to {balance.name}")
    elif "signs" in proposal.options or not is_unsigned:
        return
    elif balance and (balance.signs < 0).any():
        _follow_balance(proposal, columns, by_words, balance)
    elif by_words and not (
        balance and any(_is_mostly(balance.signs > 0, columns[each], -1, signs) for each, signs in by_words.items())
    ):
        column = max(by_words, key=lambda each: proposals[each].role == "sign")
        _follow_words(proposal, column, by_words[column])
    elif column := next((each for each, marks in columns.items() if _may_be_marks(marks, proposals[each])), ""):
        marks = columns[column].unique(maintain_order=True).to_list()
        ways = [
            ({"sign": column, "signs": dict.fromkeys(marks, 1) | {out: -1}}, f"{out!r} is money out") for out in marks
        ]
        _leave_open(proposal, [*ways, ({}, f"{column} gives no direction")])


def _is_mostly(holds: pl.Series, marks: pl.Series, sign: int, signs: Signs) -> bool:
    of_sign = holds.filter(marks.is_in([mark for mark in signs if signs[mark] == sign])).drop_nulls()
    return 2 * of_sign.sum() > len(of_sign)


def _follow_words(proposal: Proposal, column: str, signs: Signs) -> None:
    proposal.add({"sign": column, "signs": signs}, f"{column} holds the usual marks for money out and money in")


def _follow_balance(
    proposal: Proposal, columns: Mapping[str, pl.Series], by_words: Mapping[str, Signs], balance: RunningBalance
) -> None:
    shown = {each: signs for each, marks in columns.items() if (signs := _by_balance(marks, balance.signs))}
    if shown:
        column = min(shown, key=lambda each: (each not in by_words, len(shown[each])))
        signs = _completed(shown[column], by_words.get(column, {}))
        proposal.add({"sign": column, "signs": signs}, f"{balance.name} rises and falls with these values of {column}")
    elif by_words:
        _follow_words(proposal, *next(iter(by_words.items())))
    elif (balance.signs > 0).any():
        _leave_open(proposal, [({}, f"without a direction, though {balance.name} shows that some are money out")])


def _by_balance(marks: pl.Series, signs: pl.Series) -> Signs:
    """If each mark always goes with the same direction, and there are too few for that to be chance."""
    seen: dict[str, set[int]] = defaultdict(set)
    for mark, sign in zip(marks, signs, strict=True):
        seen[mark] |= {sign} - {None}
    if any(len(each) > 1 for each in seen.values()) or not 1 < len(seen) <= max(2, len(marks) / 2):
        return {}
    return {mark: next(iter(each)) for mark, each in seen.items() if each}


def _completed(shown: Signs, usual: Signs) -> Signs:
    """The oldest row has no balance before it, so its mark may be known only as a word."""
    agreement = {sign * usual[mark] for mark, sign in shown.items() if mark in usual}
    return {mark: sign * min(agreement) for mark, sign in usual.items() if len(agreement) == 1} | shown


def _by_words(marks: pl.Series, proposal: Proposal) -> Signs:
    counts = Counter(marks)
    signs = directions([mark for mark in counts if mark])
    if len(signs) == 1 and counts.keys() - signs.keys() == {""} and is_lone_mark(*signs):
        signs[""] = -next(iter(signs.values()))
    is_plain = counts.keys() == signs.keys() and (proposal.role == "sign" or all(map(is_lone_mark, signs)))
    is_enough = len(set(signs.values())) == 2 or is_plain
    return signs if is_enough and 2 * sum(map(counts.__getitem__, signs)) >= len(marks) else {}


def _may_be_marks(marks: pl.Series, proposal: Proposal) -> bool:
    values = marks.unique(maintain_order=True).to_list()
    is_telling = any(len(mark) > 1 for mark in directions(values)) or any(map(is_reversal, values))
    is_letters = proposal.role is None and all(len(mark) <= 2 and mark.isalpha() for mark in values)
    return (len(values) == 2 and is_letters) or (len(values) <= 4 and (proposal.role == "sign" or is_telling))


def _leave_open(proposal: Proposal, ways: list[tuple[Choice, str]]) -> None:
    readings = proposal.readings or [(proposal.options, "")]
    proposal.readings = [
        (choice | way, "; ".join(filter(None, (meaning, sense)))) for way, sense in ways for choice, meaning in readings
    ]
    proposal.options = proposal.options | {"signs": {"out": -1, "in": 1}}  # which no amount has, so each is refused
