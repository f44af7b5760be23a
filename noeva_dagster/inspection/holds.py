"""Finds the rows that are not booked: holds, and what was cancelled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.dates import is_newest_first, main_date
from noeva_dagster.inspection.fields import Proposals, first_number, values_of
from noeva_dagster.inspection.parsing import Parsing
from noeva_dagster.inspection.words import says

_MOST_STATES = 12


@dataclass(frozen=True)
class States:
    """Describes a column that says whether each row is booked."""

    column: str
    unbooked: str  # the pattern of a row to skip
    booked: str | None = None  # the pattern of all others, so that a state which nobody knows is refused


def find_states(rows: pl.DataFrame, columns: Proposals) -> Iterator[States]:
    date = main_date(columns)
    for name, column in columns.items():
        if rows[name].dtype != pl.String or column.is_number:
            continue
        cells = rows[name].str.strip_chars().str.to_lowercase().fill_null("")
        if name == date:
            # Some banks write the state in place of the date.
            if words := [word for word in _words(cues.UNBOOKED, *cues.UNBOOKED) if word in cells]:
                yield States(name, f"(?i)^(?:{'|'.join(dict.fromkeys(words))})$")
        elif not column.is_date and cells.n_unique() <= _MOST_STATES:
            yield from _as_states(name, cells, rows, columns)


def skip_unbooked(states: list[States], parsing: Parsing) -> None:
    if parsing.table is None:  # other formats have no `skip`, so such rows are refused for their state
        return
    for state in states:
        parsing.skip({"column": state.column, "matches": state.unbooked}, "holds, and what was cancelled")


def refuse_unknown_states(states: list[States], fields: Proposals) -> None:
    for state in states:
        if state.booked:
            fields[state.column].add({"pattern": state.booked}, "any other state is refused")


def _as_states(name: str, cells: pl.Series, rows: pl.DataFrame, columns: Proposals) -> Iterator[States]:
    values = [value for value in cells.unique(maintain_order=True) if value]
    languages = _languages(values)
    booked = _words(cues.BOOKED, *languages)
    unbooked = _words(cues.UNBOOKED, *languages)
    is_named = says(columns[name].heading, cues.STATE)
    if not languages or not (is_named or _are_states(values, booked, unbooked)):
        return
    for value in values:
        state = _state(value)
        moves = set() if state in booked else _moves_of_the_balance(cells == value, rows, columns)
        if True in moves:
            unbooked = [word for word in unbooked if word not in state]
        if moves == {True}:  # where only some such rows move it, all are refused
            booked.append(state)
    yield States(name, rf"(?i)\b(?:{'|'.join(unbooked)})\b", rf"(?i).*\b(?:{'|'.join(map(_escaped, booked))})\b.*")


def _are_states(values: list[str], booked: list[str], unbooked: list[str]) -> bool:
    """Says whether the values alone show what the column is. One payee called Pending does not."""
    states = set(map(_state, values))
    unknown = states - {*booked, *unbooked}
    return not unknown or (not states.isdisjoint(booked) and 2 * len(unknown) < len(states))


def _escaped(text: str) -> str:
    return re.sub(r"[^\w ]+", ".*", text)


def _words(by_language: dict[str, str], *languages: str) -> list[str]:
    return [word.replace("_", " ") for language in languages for word in by_language[language].split()]


def _state(value: str) -> str:
    """Returns a value without the words that only stand beside a state, as in `umsatz gebucht`."""
    return " ".join(word for word in value.split() if word not in cues.BESIDE_A_STATE.split())


def _languages(values: list[str]) -> list[str]:
    """Lists the languages in which some of these values are states."""
    states = set(map(_state, values))
    languages = []
    for language in cues.BOOKED:
        if not states.isdisjoint([*_words(cues.BOOKED, language), *_words(cues.UNBOOKED, language)]):
            languages.append(language)
    return languages


def _moves_of_the_balance(has_state: pl.Series, rows: pl.DataFrame, columns: Proposals) -> set[bool]:
    """Says, of such rows between other rows, whether they change the balance. One that does is booked."""
    name = first_number(columns, "balance")
    if name is None:
        return set()
    balances = values_of(rows, name, columns[name].choices[0])
    table = pl.DataFrame({"balance": balances, "has_state": has_state}).drop_nulls()
    balance = pl.col("balance")
    others = pl.when(~pl.col("has_state")).then(balance)
    is_between = others.forward_fill().is_not_null() & others.backward_fill().is_not_null()
    unlike_above = balance != balance.shift(1)
    unlike_below = balance != balance.shift(-1)
    by_order = {False: unlike_above, True: unlike_below, None: unlike_above & unlike_below}
    moves = by_order[is_newest_first(rows, columns)]
    return set(table.select(moves.filter(pl.col("has_state") & is_between)).to_series())
