"""From the exports of one account to its book."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining import doubts
from noeva_dagster.steps.accumulate.lining.absences import Absence, absences
from noeva_dagster.steps.accumulate.lining.by_balance import SetAside, joined_by_balance
from noeva_dagster.steps.accumulate.lining.by_day import DayBook
from noeva_dagster.steps.accumulate.lining.exports import Ask, BookEntry, Export, Movement, forget_unstable_ids
from noeva_dagster.steps.accumulate.lining.stretch import Stretch

WAITING = "an open question"


@dataclass
class LineUp:
    stretches: list[Stretch]
    unproved: list[BookEntry]  # that only exports without balances have
    set_aside: list[SetAside]
    left_out: dict[int, str] = field(default_factory=dict)  # by the position of a row, why
    kept_by_answer: int = 0  # entries that stay, though a statement's balances have no room for them

    @property
    def entries(self) -> list[BookEntry]:
        """Lists the entries that are in the book."""
        every = [*(entry for stretch in self.stretches for entry in stretch.entries), *self.unproved]
        return [entry for entry in every if entry.movements[0].position not in self.left_out]

    def leave_out(self, movements: Iterable[Movement], why: str) -> None:
        self.left_out |= {movement.position: why for movement in movements}

    def leave_out_statement(self, set_aside: SetAside) -> None:
        remaining = {movement for part in set_aside.remainders for movement in part.movements}
        gone = [movement for movement in set_aside.export.movements if movement not in remaining]
        because = f"the answer `{set_aside.choice}` to" if set_aside.choice else f"{WAITING} about"
        self.leave_out(gone, f"{because} a contradiction with {set_aside.because_of.name}")

    def settle(self, absence: Absence, ask: Ask) -> None:
        """Asks about the absence. While that is open, what was delivered stays and what is new is held."""
        movement = absence.entry.first
        lacking = absence.lacking
        choice = ask(doubts.absence(movement, lacking), movement.position)
        if choice == doubts.DROP:
            self.leave_out(absence.entry.movements, f"the answer `{choice}`, since {lacking.name} lacks it")
        elif choice == doubts.KEEP and lacking.adds_up:
            self.kept_by_answer += 1
        elif choice is None:
            held = absence.look_alike if absence.was_delivered else absence.entry
            if held:
                self.leave_out(held.movements, f"{WAITING} about {movement.place}, which {lacking.name} lacks")


def clusters(exports: Sequence[Export]) -> Iterator[list[Export]]:
    """Yields the groups of exports that must be lined up together, by their first days. It looks at no movement."""
    has_balances = any(export.adds_up for export in exports)
    ordered = sorted(exports, key=lambda export: (export.first_day, export.last_day))
    cuts: dict[int, Export] = {}  # by the position of the export that would start a cluster, the one before it
    entangled: list[Export] = []
    furthest = ordered[0]
    for position, export in enumerate(ordered[1:], 1):
        if _is_clear_of(furthest, export, has_balances):
            cuts[position] = furthest
        else:
            entangled.append(export)
        if export.last_day >= furthest.last_day:
            furthest = export
    # An export that overlaps another may reach further than its dates show, by a row that was re-dated.
    edges = sorted(day for export in entangled for day in (export.first_day, export.last_day))
    start = 0
    for position, before in cuts.items():
        first_near = bisect_left(edges, ordered[position].first_day - NEAR)
        end_of_near = bisect_right(edges, before.last_day + NEAR)
        has_edge_nearby = first_near < end_of_near
        if not (has_balances and has_edge_nearby):
            yield ordered[start:position]
            start = position
    yield ordered[start:]


def _is_clear_of(before: Export, export: Export, has_balances: bool) -> bool:
    days_between = export.first_day - before.last_day
    if days_between <= 0:
        return False
    if before.covers_to > export.covers_from and before.closing != export.opening:
        return False
    if has_balances:
        return before.adds_up and export.adds_up and (before.closing == export.opening or days_between > NEAR)
    return not export.has_ids or days_between > NEAR


def line_up(exports: Sequence[Export], ask: Ask) -> LineUp:
    """Balances decide where there are any. Other exports are matched by their ids, and day by day."""
    exports = sorted(exports, key=lambda export: export.order)
    forget_unstable_ids(exports)
    statements = [export for export in exports if export.adds_up]
    others = [export for export in exports if not export.adds_up]
    proved = joined_by_balance(statements, ask)
    unproved = DayBook(others, proved.stretches, ask).unproved if others else []

    result = LineUp(proved.stretches, unproved, proved.set_aside)
    for set_aside in proved.set_aside:
        result.leave_out_statement(set_aside)
    for absence in absences(unproved, others, proved.stretches):
        result.settle(absence, ask)
    return result
