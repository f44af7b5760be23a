"""Joins the statements that add up into stretches, and sets aside those that contradict another."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import accumulate

from noeva_dagster.state.gaps import NEAR, in_order_of_time
from noeva_dagster.steps.accumulate.lining import doubts
from noeva_dagster.steps.accumulate.lining.clashes import MOST_NEIGHBOURS, clashes_among
from noeva_dagster.steps.accumulate.lining.exports import Ask, Export, Movement
from noeva_dagster.steps.accumulate.lining.fits import best_fits, rests_on_amounts_alone
from noeva_dagster.steps.accumulate.lining.shortfalls import shortfalls
from noeva_dagster.steps.accumulate.lining.stretch import Pairs, Stretch


@dataclass(frozen=True)
class SetAside:
    """A statement that is not in the book as it stands."""

    export: Export
    because_of: Export
    choice: str | None  # None while the question is open
    remainders: Sequence[Export] = ()  # of one that was replaced: its parts before and after the other's period


@dataclass
class Stretches:
    stretches: list[Stretch] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


def joined_by_balance(exports: Sequence[Export], ask: Ask) -> Stretches:
    """Joins statements into stretches, and sets aside those that contradict another.

    Of two statements that contradict each other, the one that came first stands until someone says otherwise.
    """
    standing = list(exports)
    set_aside: list[SetAside] = []
    while True:
        joining = _Joining(standing)
        clashes = clashes_among(joining.stretches) or shortfalls(joining.stretches)
        if not clashes:
            break
        gone: set[Export] = set()
        for later, earlier_ones in clashes.items():
            still_standing = [export for export in earlier_ones if export not in gone]
            if not still_standing:
                continue
            for loser in _settled(still_standing, later, ask):
                set_aside.append(loser)
                gone.add(loser.export)
                standing += loser.remainders
        standing = [export for export in standing if export not in gone]
    # Doubts are asked only now, when it is known that they are about statements that stand.
    if joining.has_doubts:
        joining = _Joining(standing, ask)
    return Stretches(joining.stretches, set_aside)


class _Joining:
    """Joins statements into as few stretches as their balances allow. Without `ask`, each doubt is only noted."""

    def __init__(self, exports: Sequence[Export], ask: Ask = lambda question, position: None) -> None:
        self._ask = ask
        self.has_doubts = False
        self._having: dict[Hashable, list[Stretch]] = defaultdict(list)  # by balance, and by day and amount
        self._absorbed_by: dict[Stretch, Stretch] = {}
        self._apart: set[frozenset[Stretch]] = set()  # by an answer
        ordered = in_order_of_time(sorted(exports, key=lambda export: export.order))
        self.stretches = [Stretch(export) for export in ordered]
        for stretch in self.stretches:
            self._join(stretch)
            self._note(stretch)
        # A back-dated row puts its statement too early in that order, so what is left is tried again.
        is_joining = True
        while is_joining:
            self.stretches = [stretch for stretch in self.stretches if stretch not in self._absorbed_by]
            joined_before = len(self._absorbed_by)
            if len(self.stretches) > 1:
                for stretch in reversed(self.stretches):
                    self._join(stretch)
            is_joining = len(self._absorbed_by) > joined_before

    def _note(self, stretch: Stretch) -> None:
        for mark in {stretch.closing, *stretch.after_balance, *_marks(stretch)}:
            self._having[mark].append(stretch)

    def _join(self, later: Stretch) -> None:
        """Joins the stretch to the first of its neighbours that it fits."""
        if later in self._absorbed_by:
            return
        for earlier in self._neighbours(later):
            fits = best_fits(earlier, later)
            if fits and not self._are_apart(earlier, later, fits):
                self._join_either_way(earlier, later, fits)
                return

    def _join_either_way(self, earlier: Stretch, later: Stretch, fits: Sequence[Pairs]) -> None:
        """Where both start at about the same time, it may be `later` that starts first."""
        widest = fits[0]
        is_short = len(earlier.entries) <= len(later.entries) + MOST_NEIGHBOURS
        turned = best_fits(later, earlier) if widest and is_short else []
        if turned and len(turned[0]) > len(widest) and _is_day_for_day(later, earlier, turned[0]):
            self._absorb(later, earlier, turned)
        else:
            self._absorb(earlier, later, fits)

    def _are_apart(self, earlier: Stretch, later: Stretch, fits: Sequence[Pairs]) -> bool:
        """Says whether an answer keeps apart two stretches that only may overlap. There is then a gap between them."""
        both = frozenset((earlier, later))
        if both in self._apart:
            return True
        widest = fits[0]
        narrowest = fits[-1]
        if not narrowest or not rests_on_amounts_alone(earlier, later, widest):
            return False
        if self._are_two_movements(earlier, later, widest):
            self._apart.add(both)
            return True
        return False

    def _are_two_movements(self, earlier: Stretch, later: Stretch, in_doubt: Pairs) -> bool:
        """Asks about these pairs of entries. Until someone answers, each pair counts as one movement."""
        self.has_doubts = True
        known = [earlier.entries[in_doubt[later_at]].first for later_at in sorted(in_doubt)]
        coming = [later.entries[later_at].first for later_at in sorted(in_doubt)]
        return self._ask(doubts.twins(known, coming), coming[0].position) == doubts.TWO

    def _absorb(self, first: Stretch, second: Stretch, fits: Sequence[Pairs]) -> None:
        first.absorb(second, self._chosen(first, second, fits))
        self._absorbed_by[second] = first

    def _neighbours(self, stretch: Stretch) -> list[Stretch]:
        found: dict[Stretch, None] = {}
        for mark in (stretch.opening, *_marks(stretch)):
            for other in reversed(self._having.get(mark, [])[-MOST_NEIGHBOURS:]):
                found[self._whole(other)] = None
        found.pop(stretch, None)
        near = [other for other in found if other.first_day - NEAR <= stretch.last_day]
        # The one that reaches furthest comes first, since an old balance may recur by chance.
        return sorted(near, key=lambda other: -other.last_day)

    def _whole(self, part: Stretch) -> Stretch:
        """Returns the stretch that has absorbed this one, or else this one."""
        whole = part
        while whole in self._absorbed_by:
            whole = self._absorbed_by[whole]
        if whole is not part:
            self._absorbed_by[part] = whole
        return whole

    def _chosen(self, earlier: Stretch, later: Stretch, fits: Sequence[Pairs]) -> Pairs:
        widest = fits[0]
        narrowest = fits[-1]
        if widest is narrowest:
            return widest
        in_doubt = {later_at: earlier_at for later_at, earlier_at in widest.items() if later_at not in narrowest}
        return narrowest if self._are_two_movements(earlier, later, in_doubt) else widest


def _is_day_for_day(first: Stretch, second: Stretch, pairs: Pairs) -> bool:
    return all(first.entries[first_at].day == second.entries[second_at].day for second_at, first_at in pairs.items())


def _marks(stretch: Stretch) -> list[Hashable]:
    """Lists what an overlapping stretch is likely to have too, even where a row was re-dated."""
    marks: list[Hashable] = list(stretch.by_day_and_amount)
    marks += [(amount,) for _, amount in stretch.by_day_and_amount]
    return marks


def _settled(earlier_ones: Sequence[Export], later: Export, ask: Ask) -> list[SetAside]:
    """Asks about the contradiction, and returns the statements that are set aside for it."""
    earlier = earlier_ones[-1]
    question = doubts.contradiction(earlier, later)
    shared = [movement for movement in later.movements if earlier.first_day <= movement.day <= earlier.last_day]
    shown = doubts.rows_in_dispute(later, earlier) or shared or later.movements
    choice = ask(question, shown[0].position)
    if choice != doubts.REPLACE:
        return [SetAside(later, earlier, choice)]
    return [SetAside(export, later, choice, _remainders(export, later)) for export in earlier_ones]


def _remainders(replaced: Export, later: Export) -> list[Export]:
    """Returns the parts of a replaced statement before and after the later one's period.

    The later statement takes the place of its own period alone.
    """
    assert replaced.opening is not None
    movements = sorted(replaced.movements, key=lambda movement: movement.day)
    balances = list(accumulate((movement.amount for movement in movements), initial=replaced.opening))
    days_before = sum(movement.day < later.covers_from for movement in movements)
    through_first_day = sum(movement.day <= later.covers_from for movement in movements)
    # It may start in the middle of a day.
    meetings = (count for count in range(days_before, through_first_day + 1) if balances[count] == later.opening)
    before = next(meetings, days_before)
    if replaced.opening == later.opening:
        before = 0
    last_day = doubts.reach(later, replaced)
    after = sum(movement.day <= last_day for movement in movements)
    if before == after:  # no row lies in that period, so the statement goes whole
        return []
    parts = [(0, before), (after, len(movements))]
    return [
        _part(replaced, movements[start:end], balances[start], balances[end]) for start, end in parts if start < end
    ]


def _part(whole: Export, movements: list[Movement], opening: Decimal, closing: Decimal) -> Export:
    first_day = movements[0].day
    last_day = movements[-1].day
    part = replace(whole, movements=movements, opening=opening, closing=closing, first_day=first_day, last_day=last_day)
    return replace(part, opening_day=None, closing_day=None)
