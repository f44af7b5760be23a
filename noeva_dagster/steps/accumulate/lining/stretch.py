"""A stretch of an account's history that statements cover without a gap, and where another one fits onto it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import combinations, islice
from operator import itemgetter
from typing import NamedTuple

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining.exports import BookEntry, Export, Trait, by_id, pair_up

Pairs = Mapping[int, int]  # by the position of an entry in the later stretch, that of the same one in the earlier

_MOST_PLACES = 20  # where a balance recurs, or a day has twins: how many of the latest are looked at
_MOST_SUBSETS = 2_000
_WEEKEND = 2  # days by which a row with the same text may move without raising a doubt
_ALIKE: Sequence[Trait] = (by_id, lambda movement: (movement.day, movement.amount, movement.wording))
_ON_ONE_DAY: Sequence[Trait] = (*_ALIKE, lambda movement: (movement.day, movement.amount))
_ON_ANY_DAY: Sequence[Trait] = (
    *_ON_ONE_DAY,
    lambda movement: (movement.amount, movement.wording),
    lambda movement: movement.amount,
)


class Stretch:
    def __init__(self, export: Export) -> None:
        assert export.opening is not None
        self.exports = [export]
        self.opening = self.closing = export.opening
        self.first_day, self.last_day = export.first_day, export.last_day
        self.entries: list[BookEntry] = []
        self.after_balance: dict[Decimal, list[int]] = defaultdict(list)  # the positions of the entries that follow it
        self.by_day: dict[int, list[int]] = defaultdict(list)
        self.by_day_and_amount: dict[tuple[int, Decimal], list[int]] = defaultdict(list)
        for movement in export.movements:
            self._append(BookEntry([movement]))

    def absorb(self, later: "Stretch", pairs: Pairs) -> None:
        """The entries that only the later one has were booked after this one closed, whatever their dates."""
        for position, entry in enumerate(later.entries):
            if position in pairs:
                self.entries[pairs[position]].movements += entry.movements
            else:
                self._append(entry)
        self.exports += later.exports

    def _append(self, entry: BookEntry) -> None:
        position = len(self.entries)
        self.entries.append(entry)
        self.after_balance[self.closing].append(position)
        self.by_day[entry.day].append(position)
        self.by_day_and_amount[entry.day, entry.amount].append(position)
        self.closing += entry.amount
        self.first_day = min(self.first_day, entry.day)
        self.last_day = max(self.last_day, entry.day)


class _Oddness(NamedTuple):
    """How much speaks against one way to fit two stretches."""

    of_dates: int
    of_ids: int
    redated: int  # decides only between two that share as many entries


def best_fits(earlier: Stretch, later: Stretch) -> list[Pairs]:
    """How `later` can start within `earlier` or at its end, the widest overlap first.

    There is none if the two do not meet or contradict each other, and several if the evidence cannot choose.
    """
    starts = _starts(earlier, later)
    found = [pairs for start in starts if (pairs := _in_sequence(earlier, later, start))]
    follows = _may_follow(earlier, later)
    # A balance that recurs may be the start of a statement that was issued again.
    if follows and starts and not found and later.first_day < earlier.last_day:
        follows = False
    if follows:
        found.append({})
    is_plain = follows and later.first_day >= earlier.last_day
    if not (is_plain and later.first_day > earlier.last_day):
        found += _by_day(earlier, later, _ALIKE if is_plain else _ON_ONE_DAY)
    return _least_odd(earlier, later, found) if found[1:] else found


def rests_on_amounts_alone(earlier: Stretch, later: Stretch, pairs: Pairs) -> bool:
    """A balance and an amount may recur within a week, when the statement between two others is missing."""
    paired = [(earlier.entries[at], later.entries[position]) for position, at in pairs.items()]
    if not paired or any(known.day == coming.day or known.shares_id(coming) for known, coming in paired):
        return False
    if all(known.has_other_id(coming) for known, coming in paired):
        return True
    if earlier.first_day <= later.last_day and later.first_day <= earlier.last_day:
        return False
    states_period = any(export.closing_day is not None for export in later.exports)
    is_moved = any(known.shares_wording(coming) and abs(known.day - coming.day) <= _WEEKEND for known, coming in paired)
    return states_period or not is_moved


def _may_follow(first: Stretch, second: Stretch) -> bool:
    """An old balance may recur by chance, so little of the second may be dated well before the first one's end."""
    if first.closing != second.opening:
        return False
    long_before = sum(len(own) for day, own in second.by_day.items() if day < first.last_day - NEAR)
    is_mostly_later = long_before * 2 <= len(second.entries)
    return is_mostly_later and (long_before <= 1 or second.first_day >= first.first_day)


def _least_odd(earlier: Stretch, later: Stretch, found: Sequence[Pairs]) -> list[Pairs]:
    ranked = sorted(((_oddness(earlier, later, pairs), pairs) for pairs in found), key=itemgetter(0))
    least, best = ranked[0]
    by_size: dict[int, Pairs] = {}
    for oddness, pairs in ranked:
        # That two only follow each other is never sure while rows that cancel out could be in both.
        on_one_day = any(earlier.entries[at].day == later.entries[position].day for position, at in pairs.items())
        may_overlap = not best and on_one_day and oddness.of_ids <= 0
        may_follow = not pairs and least.redated and least.of_ids >= 0
        if oddness[:2] == least[:2] or may_overlap or may_follow:
            by_size.setdefault(len(pairs), pairs)
    widest_first = [by_size[size] for size in sorted(by_size, reverse=True)]
    # Two that start with the same balance and share a row start at the same point.
    return widest_first[:1] if earlier.opening == later.opening and 0 not in by_size else widest_first


def _starts(earlier: Stretch, later: Stretch) -> list[int]:
    """Where the earlier one has the later one's opening balance, at about the right time."""
    days = (later.first_day, later.entries[0].day)
    positions = reversed(earlier.after_balance.get(later.opening, ()))
    near = (at for at in positions if any(abs(earlier.entries[at].day - day) <= NEAR for day in days))
    return list(islice(near, _MOST_PLACES))


def _in_sequence(earlier: Stretch, later: Stretch, start: int) -> Pairs | None:
    """From one balance on, both must have the same amounts until one of them ends."""
    known = dict(enumerate(earlier.entries[start : start + len(later.entries)], start))
    coming = later.entries[: len(known)]
    if Counter(entry.amount for entry in known.values()) != Counter(entry.amount for entry in coming):
        return None
    # A twin further on may be the better pair, if the file sorts a late posting in among the others.
    pairs = pair_up(known, later.entries, _ON_ANY_DAY)
    far_apart = sum(abs(known[at].day - later.entries[position].day) > NEAR for position, at in pairs.items())
    return pairs if far_apart * 2 <= len(pairs) - 1 else None


def _by_day(earlier: Stretch, later: Stretch, traits: Sequence[Trait]) -> Iterator[Pairs]:
    """For files that list their rows in another order than they were booked in. The balances must still hold."""
    known = {}
    for likeness, own in later.by_day_and_amount.items():
        for at in earlier.by_day_and_amount.get(likeness, [])[-len(own) - _MOST_PLACES :]:
            known[at] = earlier.entries[at]
    pairs = pair_up(dict(sorted(known.items(), reverse=True)), later.entries, traits)
    on_edge_days = [
        position
        for position, at in pairs.items()
        if known[at].day in (earlier.last_day, later.first_day) and not known[at].shares_id(later.entries[position])
    ]
    redated = _redated(earlier, later, pairs) if traits is _ON_ONE_DAY else {}
    pairs |= redated

    surplus = sum(later.entries[position].amount for position in pairs) - (earlier.closing - later.opening)
    in_doubt = {position: later.entries[position].amount for position in (*redated, *on_edge_days)}
    for apart in _subsets_adding_up_to(surplus, in_doubt):
        shared = {position: at for position, at in pairs.items() if position not in apart}
        if shared and _may_continue(earlier, later, shared):
            yield shared
    are_known = all(_is_unmistakable(earlier, at, later.entries[position]) for position, at in redated.items())
    if are_known and len(pairs) == len(later.entries) and _may_lie_within(earlier, later, pairs):
        yield pairs


def _is_unmistakable(earlier: Stretch, at: int, entry: BookEntry) -> bool:
    days = range(entry.day - NEAR, entry.day + NEAR + 1)
    alike = sum(len(earlier.by_day_and_amount.get((day, entry.amount), ())) for day in days)
    return alike == 1 or earlier.entries[at].shares_id(entry)


def _redated(earlier: Stretch, later: Stretch, pairs: Pairs) -> dict[int, int]:
    """For each entry without a pair, the nearest in time that has its amount and no pair either."""
    taken = set(pairs.values())
    found = {}
    for position, entry in enumerate(later.entries):
        if position in pairs or entry.day > earlier.last_day + NEAR:
            continue
        days = sorted(range(entry.day - NEAR, entry.day + NEAR + 1), key=lambda day: abs(day - entry.day))
        near = (at for day in days for at in earlier.by_day_and_amount.get((day, entry.amount), [])[-_MOST_PLACES:])
        free = [at for at in near if at not in taken and not earlier.entries[at].has_other_id(entry)]
        if free:
            with_its_id = (at for at in free if earlier.entries[at].shares_id(entry))
            alike = (at for at in free if earlier.entries[at].shares_wording(entry))
            found[position] = next(with_its_id, next(alike, free[0]))
            taken.add(found[position])
    return found


def _subsets_adding_up_to(total: Decimal, amounts: Mapping[int, Decimal]) -> Iterator[set[int]]:
    """Of a long list it tries only the subsets with very few or nearly all."""
    everything = sum(amounts.values())
    smallest_first = (subset for size in range(len(amounts) // 2 + 1) for subset in combinations(amounts, size))
    for subset in islice(smallest_first, _MOST_SUBSETS):
        part = sum(amounts[number] for number in subset)
        if part == total:
            yield set(subset)
        if everything - part == total:
            yield amounts.keys() - subset


def _may_continue(earlier: Stretch, later: Stretch, pairs: Pairs) -> bool:
    """A row may be posted late. If that is all that a statement adds, it was issued again, and that needs a look."""
    if earlier.opening == later.opening and _skipped(earlier, later, pairs):
        return False
    added = [entry for position, entry in enumerate(later.entries) if position not in pairs]
    if not added or any(entry.day >= earlier.last_day for entry in added):
        return True
    return all(export.opening != later.opening for export in earlier.exports)


def _may_lie_within(earlier: Stretch, later: Stretch, pairs: Pairs) -> bool:
    """Whether the earlier one passes through the later one's opening balance, around that one's first day."""
    paired = set(pairs.values())
    entries = earlier.entries
    on_last_day = earlier.by_day.get(earlier.last_day, ())
    goes_further = earlier.last_day > later.last_day or len(on_last_day) > len(later.by_day.get(later.last_day, ()))
    if later.opening != later.closing and (_may_follow(earlier, later) or _may_follow(later, earlier)):
        return False
    if not goes_further and _skipped(earlier, later, pairs):
        return False
    since = range(later.first_day, earlier.last_day + 1)
    at_dawn = earlier.closing - sum(entries[at].amount for day in since for at in earlier.by_day.get(day, ()))
    # It may start in the middle of its first day. Rows of the days around that may have been posted late.
    moves = {}
    for distance in sorted(range(-NEAR, NEAR + 1), key=abs):
        for at in earlier.by_day.get(later.first_day + distance, ()):
            if at not in paired:
                moves[at] = entries[at].amount if distance >= 0 else -entries[at].amount
    first_day = {at: amount for at, amount in moves.items() if entries[at].day == later.first_day}
    subsets = (subset for some in (first_day, moves) for subset in _subsets_adding_up_to(later.opening - at_dawn, some))
    return next(subsets, None) is not None


def _backdated(earlier: Stretch, later: Stretch, pairs: Pairs) -> int:
    """How many entries the later one adds to days that the earlier one had left behind."""
    return sum(entry.day < earlier.last_day for position, entry in enumerate(later.entries) if position not in pairs)


def _skipped(earlier: Stretch, later: Stretch, pairs: Pairs) -> int:
    """How many of the earlier one's entries the later one lacks, on days that it covers whole."""
    paired = set(pairs.values())
    days = range(later.first_day + 1, min(later.last_day, earlier.last_day + 1))
    return sum(at not in paired for day in days for at in earlier.by_day.get(day, ()))


def _oddness(earlier: Stretch, later: Stretch, pairs: Pairs) -> _Oddness:
    of_dates = _backdated(earlier, later, pairs) + _skipped(earlier, later, pairs)
    if later.first_day < later.last_day == earlier.last_day and len(pairs) < len(later.entries):
        of_dates += len(set(earlier.by_day[earlier.last_day]).difference(pairs.values()))
    of_ids = redated = 0
    for position, at in pairs.items():
        known, coming = earlier.entries[at], later.entries[position]
        if known.shares_id(coming):
            of_ids -= 1
            continue
        redated += known.day != coming.day
        of_ids += known.has_other_id(coming) and (known.day != coming.day or not known.shares_wording(coming))
    return _Oddness(of_dates + redated, of_ids, redated)
