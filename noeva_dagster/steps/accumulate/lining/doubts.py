"""The questions that the evidence may leave."""

from collections.abc import Sequence

from noeva_dagster.model.errors import counted
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import digest
from noeva_dagster.steps.accumulate.lining.exports import Export, Movement

CONTRADICTION = "contradiction"
ABSENT = "absent"
TWIN = "twin"
REPLACE = "replace"
IGNORE = "ignore"
KEEP = "keep"
DROP = "drop"
ONE = "one"
TWO = "two"
CHOICES = {
    CONTRADICTION: {REPLACE: "takes the later statement for its period", IGNORE: "leaves the later statement out"},
    ABSENT: {KEEP: "keeps the row in the book", DROP: "takes it out"},
    TWIN: {ONE: "books it once", TWO: "books both"},
}


def contradiction(earlier: Export, later: Export) -> Question:
    balances = [f"{export.name} goes from {export.opening} to {export.closing}" for export in (earlier, later)]
    finding = f"{balances[0]}, but for days that they share {balances[1]}"
    for export, other in ((earlier, later), (later, earlier)):
        disputed = rows_in_dispute(export, other)
        if disputed:
            more = f" and {counted(len(disputed) - 1, 'other row')}" if len(disputed) > 1 else ""
            finding += f". Only {export.name} has {disputed[0].amount} on line {disputed[0].line}{more}"
    return Question(
        CONTRADICTION,
        about=digest(
            later.origin, *(f"{balance.normalize():f}" for balance in (later.opening, later.closing) if balance)
        ),
        cause="a statement contradicts an earlier one",
        finding=finding,
        choices=CHOICES[CONTRADICTION],
    )


def reach(export: Export, other: Export) -> int:
    """Returns the last day that the export speaks for. A new version that states no period speaks for all of the old
    one's."""
    if export.closing_day is None and export.is_reissue_of(other):
        return max(export.last_day, other.last_day)
    return export.covers_to


def rows_in_dispute(export: Export, other: Export) -> list[Movement]:
    """Lists the export's rows that lie on the other's days, and for which the other has no row."""
    unmatched: dict[object, list[Movement]] = {}
    for movement in export.movements:
        if other.covers_from <= movement.day <= reach(other, export):
            unmatched.setdefault((movement.day, movement.amount), []).append(movement)
    for movement in other.movements:
        twins = unmatched.get((movement.day, movement.amount))
        if twins:
            twins.pop()
    return [movement for twins in unmatched.values() for movement in twins]


def absence(movement: Movement, lacking: Export) -> Question:
    lines_before = [other.line for other in lacking.movements if other.day <= movement.day]
    where = f" after line {lines_before[-1]}" if lines_before else ""
    return Question(
        ABSENT,
        about=_about(movement),
        cause="an export lacks a row of a day that it covers",
        finding=f"{lacking.name} covers the day of {movement.place}, but has no such row{where}",
        choices=CHOICES[ABSENT],
    )


def twins(known: Sequence[Movement], coming: Sequence[Movement]) -> Question:
    """Asks whether like rows of two files are one movement or two.

    Several rows are asked about together where the balances allow only all of them or none.
    """
    more = f", with {counted(len(coming) - 1, 'further row')}" if len(coming) > 1 else ""
    return Question(
        TWIN,
        about=_about(max(known[0], coming[0], key=lambda movement: movement.position)),
        cause="nothing tells whether two files have one movement or two",
        finding=f"{known[0].place} and {coming[0].place} are alike{more}. No balance or id tells if that is one or two",
        choices=CHOICES[TWIN],
    )


def one_id(known: Movement, coming: Movement) -> Question:
    days = counted(abs(known.day - coming.day), "day")
    return Question(
        TWIN,
        about=_about(coming),
        cause="nothing tells whether two files have one movement or two",
        finding=f"{known.place} and {coming.place} have the same id and amount, but lie {days} apart",
        choices=CHOICES[TWIN],
    )


def other_amount(movement: Movement, other: Movement) -> Question:
    return Question(
        ABSENT,
        about=_about(movement),
        cause="an export has a row's id and text with another amount",
        finding=f"{movement.place} has {movement.amount}, but {other.place} has {other.amount} with its id and text",
        choices=CHOICES[ABSENT],
    )


def _about(movement: Movement) -> str:
    return digest(movement.export.origin, str(movement.line), str(movement.day), f"{movement.amount.normalize():f}")
