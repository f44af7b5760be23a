"""Adds the exports without balances to the book, by their ids and by what each has on each day."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum, auto

from noeva_dagster.model.records import content_of
from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining import doubts
from noeva_dagster.steps.accumulate.lining.exports import Ask, BookEntry, Export, Movement, Trait, by_id, pair_up
from noeva_dagster.steps.accumulate.lining.stretch import Stretch

Period = Export | Stretch
_Group = tuple[int, Hashable]  # a day and a likeness
_BY_ID_OR_BALANCE: Sequence[Trait] = (by_id, lambda movement: movement.balance)
_BY_WORDING: Sequence[Trait] = (lambda movement: movement.wording,)
_IN_ORDER: Sequence[Trait] = (lambda movement: True,)


class DayPart(Enum):
    """How much of a day a period has. A download may start or end in the middle of one."""

    WHOLE = auto()
    START = auto()  # the period ends on it
    END = auto()
    SOME = auto()  # the period is that day alone


def part_of(day: int, period: Period) -> DayPart:
    if period.first_day < day:
        return DayPart.WHOLE if day < period.last_day else DayPart.START
    return DayPart.END if day < period.last_day else DayPart.SOME


def periods_by_day(days: Iterable[int], periods: Iterable[Period]) -> dict[int, list[Period]]:
    """Gives, for each of these days, the periods of several days that have any of it."""
    ordered = sorted(set(days))
    found: dict[int, list[Period]] = {day: [] for day in ordered}
    for period in periods:
        if period.first_day < period.last_day:
            for day in ordered[bisect_left(ordered, period.first_day) : bisect_right(ordered, period.last_day)]:
                found[day].append(period)
    return found


class DayBook:
    """Adds exports without balances to the stretches.

    `unproved` has the entries that no stretch has. The other movements join the entries of the stretches.
    """

    def __init__(self, exports: Sequence[Export], stretches: Sequence[Stretch], ask: Ask) -> None:
        self._ask = ask
        self.unproved: list[BookEntry] = []
        self._agrees: dict[tuple[Export, Export], bool] = {}
        self._period_of: dict[Export, Period] = {export: export for export in exports}
        self._entries: dict[_Group, list[BookEntry]] = defaultdict(list)
        for stretch in stretches:
            self._period_of |= dict.fromkeys(stretch.exports, stretch)
            for entry in stretch.entries:
                for group in {(movement.day, movement.likeness) for movement in entry.movements}:
                    self._entries[group].append(entry)
        groups = self._grouped(exports)
        periods = periods_by_day((day for day, _ in groups), [*exports, *stretches])
        covered = {day for day in periods if any(part_of(day, period) is DayPart.WHOLE for period in periods[day])}
        for (day, likeness), by_export in groups.items():
            # Those that have the whole day say best how many such movements it had.
            for export in sorted(by_export, key=lambda export: part_of(day, export) is not DayPart.WHOLE):
                coming = [BookEntry([movement]) for movement in by_export[export]]
                self._add(coming, self._entries[day, likeness], day, day in covered)

    def _grouped(self, exports: Sequence[Export]) -> dict[_Group, dict[Export, list[Movement]]]:
        """Groups the movements by day and likeness, and then by export.

        A movement that was re-dated counts on the day that its id first had.
        """
        groups: dict[_Group, dict[Export, list[Movement]]] = defaultdict(lambda: defaultdict(list))
        with_id: dict[Hashable, Movement] = {}
        for entries in self._entries.values():
            with_id |= {by_id(proved): proved for entry in entries for proved in entry.movements if proved.id}
        for export in exports:
            groups_of_export = {(movement.day, movement.likeness) for movement in export.movements}
            for movement in export.movements:
                group = (movement.day, movement.likeness)
                known = with_id.setdefault(by_id(movement), movement) if movement.id else movement
                known_group = (known.day, known.likeness)
                if known_group != group and self._is_redated(known, movement, known_group in groups_of_export):
                    group = known_group
                groups[group][export].append(movement)
        return groups

    def _is_redated(self, known: Movement, movement: Movement, has_its_like: bool) -> bool:
        if abs(known.day - movement.day) > NEAR or known.likeness != movement.likeness:
            return False
        is_covered = any(
            one.export.first_day <= other.day <= one.export.last_day
            for one, other in ((known, movement), (movement, known))
        )
        if is_covered and not has_its_like:
            return True
        return self._ask(doubts.twins([known], [movement]), movement.position) != doubts.TWO

    def _add(self, coming: list[BookEntry], known: list[BookEntry], day: int, is_covered: bool) -> None:
        """Joins one export's entries of a group to the `known` ones, the surest first, and adds the rest."""
        export = coming[0].movements[0].export
        # An entry that was re-dated is known on two days, and may have a row of this export already.
        free = [entry for entry in known if all(movement.export is not export for movement in entry.movements)]
        if part_of(day, export) is DayPart.END:
            free.reverse()
        if free:
            coming, free = _join(coming, free, free, _BY_ID_OR_BALANCE)
        if coming and free:
            overlapping = [entry for entry in free if is_covered or self._overlaps(entry, export, day)]
            coming = self._join_by_likelihood(coming, free, overlapping)
        known += coming
        self.unproved += coming

    def _join_by_likelihood(
        self, coming: list[BookEntry], free: list[BookEntry], overlapping: list[BookEntry]
    ) -> list[BookEntry]:
        """Joins entries that no id or balance pairs, and returns those that are new.

        `overlapping` are the free entries from a part of the day that the coming ones' export has too.
        """
        export = coming[0].first.export
        overlapping = [entry for entry in overlapping if self._is_of_one_account(entry, export)]
        coming, free = _join(coming, overlapping, free, _BY_WORDING)
        overlapping = [entry for entry in overlapping if entry in free]
        if coming:
            overlapping = [entry for entry in overlapping if not _is_only_link(entry, export)]
        if not any(entry.movements[0].id for entry in coming):
            coming, free = _join(coming, overlapping, free, _IN_ORDER)
        new = []
        for entry in coming:
            if not self._join_if_repeated(entry, free, overlapping):
                new.append(entry)
        return new

    def _is_of_one_account(self, entry: BookEntry, export: Export) -> bool:
        """Says whether something shows that the export is of the same account as one that has the entry."""
        if not export.may_be_any_account:
            return True
        for movement in entry.movements:
            pair = (movement.export, export)
            if pair not in self._agrees:
                self._agrees[pair] = _agree(*pair)
            if self._agrees[pair]:
                return True
        return False

    def _overlaps(self, entry: BookEntry, export: Export, day: int) -> bool:
        """Says whether the entry is from a part of the day that this export has too.

        Two exports that both have the start of a day, or both its end, share what the shorter one has of it.
        """
        part = part_of(day, export)
        for movement in entry.movements:
            if content_of(movement.export.origin) == content_of(export.origin):
                return True
            period = self._period_of.get(movement.export, movement.export)
            if part is not DayPart.SOME and part_of(day, period) is part:
                return True
        return False

    def _join_if_repeated(self, coming: BookEntry, free: list[BookEntry], overlapping: Sequence[BookEntry]) -> bool:
        """Joins the entry to a free one, if the evidence or an answer says that it is the same. Says whether it did."""
        movement = coming.movements[0]
        possible = [entry for entry in free if entry in overlapping or not _are_apart(entry, coming)]
        if not possible:
            return False
        known = next((entry for entry in possible if entry.shares_wording(coming)), possible[0])
        free.remove(known)
        if not _are_surely_one(known, coming, do_overlap=known in overlapping):
            choice = self._ask(doubts.twins([known.first], [movement]), movement.position)
            if choice == doubts.TWO:
                return False
        known.movements.append(movement)
        return True


def _join(
    coming: list[BookEntry], candidates: Sequence[BookEntry], free: list[BookEntry], traits: Sequence[Trait]
) -> tuple[list[BookEntry], list[BookEntry]]:
    """Joins those that share a trait, and gives what is left of `coming` and of `free`."""
    pairs = pair_up(dict(enumerate(candidates)), coming, traits)
    for position, number in pairs.items():
        candidates[number].movements += coming[position].movements
    taken = {candidates[number] for number in pairs.values()}
    left = [entry for position, entry in enumerate(coming) if position not in pairs]
    return left, [entry for entry in free if entry not in taken]


def _agree(one: Export, other: Export) -> bool:
    """Says whether two exports share too much to be of two accounts, which may well have a fee or a bill in common."""
    if content_of(one.origin) == content_of(other.origin):
        return True
    first_day = max(one.first_day, other.first_day)
    last_day = min(one.last_day, other.last_day)
    of_one = _rows_between(one, first_day, last_day)
    of_other = _rows_between(other, first_day, last_day)
    shared = (of_one & of_other).total()
    differing = of_one.total() + of_other.total() - 2 * shared
    return shared > differing + 1


def _rows_between(export: Export, first_day: int, last_day: int) -> Counter[_Group]:
    movements = (movement for movement in export.movements if first_day <= movement.day <= last_day)
    return Counter((movement.day, movement.likeness) for movement in movements)


def _is_only_link(known: BookEntry, export: Export) -> bool:
    """Says whether one day and amount is all that the entry's files share with this export.

    With other words and no balance, that is too little: they may be of two accounts that name none.
    """
    if any(movement.export.adds_up for movement in known.movements):
        return False
    groups = {(movement.day, movement.likeness) for movement in export.movements}
    known_exports = {movement.export for movement in known.movements}
    known_groups = {(movement.day, movement.likeness) for other in known_exports for movement in other.movements}
    return len(groups & known_groups) == 1


def _are_apart(known: BookEntry, coming: BookEntry) -> bool:
    """Says whether the bank's evidence makes two movements of these entries, whose exports only meet on a day."""
    movement = coming.movements[0]
    if movement.balance is not None and any(row.balance is not None for row in known.movements):
        return True
    one = known.first.export
    other = movement.export
    return known.has_other_id(coming) or _follows(one, other) or _follows(other, one)


def _follows(first: Export, second: Export) -> bool:
    if first.closing is None or first.closing != second.opening or first.last_day != second.first_day:
        return False
    return first.opening != first.closing or first.first_day < second.last_day


def _are_surely_one(known: BookEntry, coming: BookEntry, do_overlap: bool) -> bool:
    """Says whether two entries that are not apart can be joined without a question."""
    is_proved = any(movement.export.adds_up for movement in known.movements)
    if do_overlap and (is_proved or not known.has_other_id(coming)):
        return True
    # Where both state their balances and neither starts where the other ends, they overlap.
    one = known.first.export
    other = coming.movements[0].export
    return None not in (one.opening, one.closing, other.opening, other.closing)
