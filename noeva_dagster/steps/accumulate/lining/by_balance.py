"""Joins the statements that add up into stretches, and finds those that contradict each other."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import accumulate

from noeva_dagster.state.gaps import NEAR, in_order_of_time
from noeva_dagster.steps.accumulate.lining import doubts
from noeva_dagster.steps.accumulate.lining.exports import Ask, Export, Movement, by_id
from noeva_dagster.steps.accumulate.lining.shortfalls import shortfalls
from noeva_dagster.steps.accumulate.lining.stretch import Pairs, Stretch, best_fits, rests_on_amounts_alone

_MOST_NEIGHBOURS = 8  # that share one balance, or one day: how many of the latest are compared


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
    """Of two statements that contradict each other, the one that came first stands until someone says otherwise."""
    standing = list(exports)
    set_aside: list[SetAside] = []
    while True:
        joining = _Joining(standing)
        clashes = _clashes(joining.stretches) or shortfalls(joining.stretches)
        if not clashes:
            break
        gone: set[Export] = set()
        for later, earlier_ones in clashes.items():
            still_standing = [export for export in earlier_ones if export not in gone]
            if still_standing:
                settled = _settled(still_standing, later, ask)
                set_aside += settled
                gone.update(each.export for each in settled)
                standing += [part for each in settled for part in each.remainders]
        standing = [export for export in standing if export not in gone]
    # Doubts are asked only now, when it is known that they are about statements that stand.
    return Stretches(_Joining(standing, ask).stretches if joining.has_doubts else joining.stretches, set_aside)


class _Joining:
    def __init__(self, exports: Sequence[Export], ask: Ask = lambda question, at: None) -> None:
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
            for stretch in self.stretches[::-1] if self.stretches[1:] else ():
                self._join(stretch)
            is_joining = len(self._absorbed_by) > joined_before

    def _note(self, stretch: Stretch) -> None:
        for mark in {stretch.closing, *stretch.after_balance, *_marks(stretch)}:
            self._having[mark].append(stretch)

    def _join(self, later: Stretch) -> None:
        for earlier in () if later in self._absorbed_by else self._neighbours(later):
            fits = best_fits(earlier, later)
            if not fits or self._are_apart(earlier, later, fits):
                continue
            # Where both start at about the same time, it may be the other one that starts first.
            is_short = len(earlier.entries) <= len(later.entries) + _MOST_NEIGHBOURS
            turned = best_fits(later, earlier) if fits[0] and is_short else []
            if turned and len(turned[0]) > len(fits[0]) and _is_day_for_day(later, earlier, turned[0]):
                self._absorb(later, earlier, turned)
            else:
                self._absorb(earlier, later, fits)
            return

    def _are_apart(self, earlier: Stretch, later: Stretch, fits: Sequence[Pairs]) -> bool:
        """Whether someone has said so of two that only may overlap. There is then a gap between them."""
        both, pairs = frozenset((earlier, later)), fits[0]
        if both in self._apart:
            return True
        if not fits[-1] or not rests_on_amounts_alone(earlier, later, pairs):
            return False
        self.has_doubts = True
        known = [earlier.entries[pairs[position]].first for position in sorted(pairs)]
        coming = [later.entries[position].first for position in sorted(pairs)]
        if self._ask(doubts.twins(known, coming), coming[0].position) == doubts.TWO:
            self._apart.add(both)
        return both in self._apart

    def _absorb(self, first: Stretch, second: Stretch, fits: Sequence[Pairs]) -> None:
        first.absorb(second, self._chosen(first, second, fits))
        self._absorbed_by[second] = first

    def _neighbours(self, stretch: Stretch) -> list[Stretch]:
        found: dict[Stretch, None] = {}
        for mark in (stretch.opening, *_marks(stretch)):
            for other in reversed(self._having.get(mark, [])[-_MOST_NEIGHBOURS:]):
                found[self._whole(other)] = None
        found.pop(stretch, None)
        near = [other for other in found if other.first_day - NEAR <= stretch.last_day]
        # The one that reaches furthest comes first, since an old balance may recur by chance.
        return sorted(near, key=lambda other: -other.last_day)

    def _whole(self, part: Stretch) -> Stretch:
        whole = part
        while whole in self._absorbed_by:
            whole = self._absorbed_by[whole]
        if whole is not part:
            self._absorbed_by[part] = whole
        return whole

    def _chosen(self, earlier: Stretch, later: Stretch, fits: Sequence[Pairs]) -> Pairs:
        widest, narrowest = fits[0], fits[-1]
        if widest is narrowest:
            return widest
        self.has_doubts = True
        in_doubt = [position for position in sorted(widest) if position not in narrowest]
        known = [earlier.entries[widest[position]].first for position in in_doubt]
        coming = [later.entries[position].first for position in in_doubt]
        choice = self._ask(doubts.twins(known, coming), coming[0].position)
        return narrowest if choice == doubts.TWO else widest


def _is_day_for_day(first: Stretch, second: Stretch, pairs: Pairs) -> bool:
    return all(first.entries[at].day == second.entries[position].day for position, at in pairs.items())


def _marks(stretch: Stretch) -> list[Hashable]:
    """What an overlapping one is likely to have too, even where a row was re-dated."""
    marks: list[Hashable] = list(stretch.by_day_and_amount)
    marks += [(amount,) for _, amount in stretch.by_day_and_amount]
    return marks


def _clashes(stretches: Sequence[Stretch]) -> dict[Export, list[Export]]:
    """For each statement, those that came before it and tell its period differently."""
    if len(stretches) < 2:
        return {}
    suspects = list(_suspects(stretches))
    clashes: dict[Export, list[Export]] = defaultdict(list)
    for earlier, later in suspects:
        one, other = Stretch(earlier), Stretch(later)
        if not (best_fits(one, other) or best_fits(other, one)):
            clashes[later].append(earlier)
    if suspects and not clashes:
        # Each two agree, and yet they do not all fit together.
        earlier, later = max(suspects, key=lambda pair: pair[1].order)
        clashes[later].append(earlier)
    return clashes


def _suspects(stretches: Sequence[Stretch]) -> Iterator[tuple[Export, Export]]:
    """Two statements of one period that are in different stretches, the one that came first in front."""
    stretch_of = {export: stretch for stretch in stretches for export in stretch.exports}
    having: dict[Hashable, list[Export]] = defaultdict(list)  # by opening balance, and by day
    for later in sorted(stretch_of, key=lambda export: export.order):
        marks = [("opening", later.opening), *range(later.first_day, later.last_day + NEAR + 1)]
        if later.closing_day is not None:
            marks.append(("closing day", later.closing_day))
        earlier_ones: dict[Export, None] = {}
        for mark in marks:
            earlier_ones |= dict.fromkeys([*having[mark][:1], *having[mark][-_MOST_NEIGHBOURS:]])
            having[mark].append(later)
        for earlier in earlier_ones:
            if stretch_of[earlier] is not stretch_of[later] and _are_of_one_period(earlier, later):
                yield earlier, later


def _are_of_one_period(one: Export, other: Export) -> bool:
    """Dates alone do not tell, since one back-dated row can reach far into another statement."""
    if _state_one_period(one, other):
        return True
    first_day, last_day = max(one.first_day, other.first_day), min(one.last_day, other.last_day)
    if first_day > last_day + NEAR:
        return False
    rows = [{(movement.day, movement.amount) for movement in export.movements} for export in (one, other)]
    if one.closing == other.opening or other.closing == one.opening:
        return first_day < last_day and (one.opening == other.opening or len(rows[0] & rows[1]) > 1)
    if first_day <= last_day and (one.opening == other.opening or one.closing == other.closing):
        return True
    near = [{amount for day, amount in own if first_day - NEAR <= day <= last_day + NEAR} for own in rows]
    only_meet = first_day >= last_day and not any(each.first_day < first_day < each.last_day for each in (one, other))
    if only_meet:  # a twin may stand on each side of a gap
        return bool(near[0] & near[1] and _balances_and_ids(one) & _balances_and_ids(other))
    lies_within = any((export.first_day, export.last_day) == (first_day, last_day) for export in (one, other))
    both_have_rows = all(any(first_day <= day <= last_day for day, _ in own) for own in rows)
    return bool(rows[0] & rows[1] or (lies_within and (both_have_rows or near[0] & near[1])))


def _state_one_period(one: Export, other: Export) -> bool:
    """The pages of a long statement may all state its period, but each opens with another balance."""
    if one.closing_day is None or other.closing_day is None:
        return False
    share_days = max(one.covers_from, other.covers_from) < min(one.closing_day, other.closing_day)
    follow = one.closing == other.opening or other.closing == one.opening
    return share_days and one.opening == other.opening and not follow


def _balances_and_ids(export: Export) -> set[Hashable]:
    balances = accumulate((movement.amount for movement in export.movements), initial=export.opening)
    return {*balances, *map(by_id, export.movements)} - {None}


def _settled(earlier_ones: Sequence[Export], later: Export, ask: Ask) -> list[SetAside]:
    earlier = earlier_ones[-1]
    question = doubts.contradiction(earlier, later)
    shared = [movement for movement in later.movements if earlier.first_day <= movement.day <= earlier.last_day]
    shown = doubts.rows_in_dispute(later, earlier) or shared or later.movements
    choice = ask(question, shown[0].position)
    if choice != doubts.REPLACE:
        return [SetAside(later, earlier, choice)]
    return [SetAside(export, later, choice, _remainders(export, later)) for export in earlier_ones]


def _remainders(replaced: Export, later: Export) -> list[Export]:
    """The later statement takes the place of its own period alone."""
    assert replaced.opening is not None
    movements = sorted(replaced.movements, key=lambda movement: movement.day)
    balances = list(accumulate((movement.amount for movement in movements), initial=replaced.opening))
    days_before = sum(movement.day < later.covers_from for movement in movements)
    through_first_day = sum(movement.day <= later.covers_from for movement in movements)
    # It may start in the middle of a day.
    meetings = (count for count in range(days_before, through_first_day + 1) if balances[count] == later.opening)
    before = next(meetings, days_before)
    last_day = doubts.reach(later, replaced)
    after = sum(movement.day <= last_day for movement in movements)
    if replaced.opening == later.opening:
        before = 0
    parts = [(0, before), (after, len(movements))]
    if before + len(movements) - after == len(movements):
        return []
    return [
        _part(replaced, movements[start:end], balances[start], balances[end]) for start, end in parts if start < end
    ]


def _part(whole: Export, movements: list[Movement], opening: Decimal, closing: Decimal) -> Export:
    first_day, last_day = movements[0].day, movements[-1].day
    part = replace(whole, movements=movements, opening=opening, closing=closing, first_day=first_day, last_day=last_day)
    return replace(part, opening_day=None, closing_day=None)
