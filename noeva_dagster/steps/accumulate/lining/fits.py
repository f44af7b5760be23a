"""Finds where one stretch fits onto another: the sets of shared entries under which both their balances hold."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain, combinations, islice
from typing import NamedTuple

from noeva_dagster.state.gaps import NEAR
from noeva_dagster.steps.accumulate.lining.exports import BookEntry, Trait, by_id, pair_up
from noeva_dagster.steps.accumulate.lining.stretch import Pairs, Stretch

_MOST_PLACES = 20  # where a balance recurs, or a day has twins: how many of the latest are looked at
_MOST_SUBSETS = 2_000
_WEEKEND = 2  # days by which a row with the same text may move without raising a doubt
_NEAREST_FIRST = sorted(range(-NEAR, NEAR + 1), key=abs)  # distances in days
_ALIKE: Sequence[Trait] = (by_id, lambda movement: (movement.day, movement.amount, movement.wording))
_ON_ONE_DAY: Sequence[Trait] = (*_ALIKE, lambda movement: (movement.day, movement.amount))
_ON_ANY_DAY: Sequence[Trait] = (
    *_ON_ONE_DAY,
    lambda movement: (movement.amount, movement.wording),
    lambda movement: movement.amount,
)


class _Oddness(NamedTuple):
    """How much speaks against one way to fit two stretches."""

    of_dates: int
    of_ids: int
    redated: int  # decides only between two that share as many entries


class _Fit(NamedTuple):
    pairs: Pairs
    oddness: _Oddness


def best_fits(earlier: Stretch, later: Stretch) -> list[Pairs]:
    """Lists the ways in which `later` can start within `earlier` or at its end, the widest overlap first.

    There is none if the two do not meet or contradict each other, and several if the evidence cannot choose.
    """
    starts = _starts(earlier, later)
    found: list[Pairs] = []
    for start in starts:
        pairs = _in_sequence(earlier, later, start)
        if pairs:
            found.append(pairs)
    # A balance that recurs may be the start of a statement that was issued again.
    may_be_reissue = bool(starts) and not found and later.first_day < earlier.last_day
    follows = _may_follow(earlier, later) and not may_be_reissue
    if follows:
        found.append({})
    if not follows or later.first_day < earlier.last_day:
        found += _by_day(earlier, later, _ON_ONE_DAY)
    elif later.first_day == earlier.last_day:
        found += _by_day(earlier, later, _ALIKE)
    return _least_odd(earlier, later, found) if len(found) > 1 else found


def _paired_entries(earlier: Stretch, later: Stretch, pairs: Pairs) -> list[tuple[BookEntry, BookEntry]]:
    return [(earlier.entries[earlier_at], later.entries[later_at]) for later_at, earlier_at in pairs.items()]


def rests_on_amounts_alone(earlier: Stretch, later: Stretch, pairs: Pairs) -> bool:
    """Says whether nothing but their amounts speaks for these pairs.

    A balance and an amount may recur within a week, when the statement between two others is missing.
    """
    paired = _paired_entries(earlier, later, pairs)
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
    """Says whether the second stretch may start where the first one ends.

    An old balance may recur by chance, so little of the second may be dated well before the first one's end.
    """
    if first.closing != second.opening:
        return False
    long_before = sum(len(positions) for day, positions in second.by_day.items() if day < first.last_day - NEAR)
    is_mostly_later = long_before * 2 <= len(second.entries)
    return is_mostly_later and (long_before <= 1 or second.first_day >= first.first_day)


def _least_odd(earlier: Stretch, later: Stretch, found: Sequence[Pairs]) -> list[Pairs]:
    """Keeps the fit that least speaks against, and those that the evidence cannot rule out beside it."""
    fits = [_Fit(pairs, _oddness(earlier, later, pairs)) for pairs in found]
    fits.sort(key=lambda fit: fit.oddness)
    by_size: dict[int, Pairs] = {}
    for fit in fits:
        if _is_rival(fit, fits[0], earlier, later):
            by_size.setdefault(len(fit.pairs), fit.pairs)
    widest_first = [by_size[size] for size in sorted(by_size, reverse=True)]
    # Two that start with the same balance and share a row start at the same point.
    if earlier.opening == later.opening and 0 not in by_size:
        return widest_first[:1]
    return widest_first


def _is_rival(fit: _Fit, best: _Fit, earlier: Stretch, later: Stretch) -> bool:
    """Says whether this fit may be right, though no other is less odd than `best`. Without pairs, the two follow."""
    if fit.oddness.of_dates == best.oddness.of_dates and fit.oddness.of_ids == best.oddness.of_ids:
        return True
    if not fit.pairs:
        return best.oddness.redated > 0 and best.oddness.of_ids >= 0
    if best.pairs or fit.oddness.of_ids > 0:
        return False
    # That two only follow each other is never sure while rows that cancel out could be in both.
    return any(known.day == coming.day for known, coming in _paired_entries(earlier, later, fit.pairs))


def _starts(earlier: Stretch, later: Stretch) -> list[int]:
    """Lists the positions where the earlier stretch has the later one's opening balance, at about the right time."""
    days = (later.first_day, later.entries[0].day)
    positions = reversed(earlier.after_balance.get(later.opening, ()))
    near = (
        earlier_at
        for earlier_at in positions
        if any(abs(earlier.entries[earlier_at].day - day) <= NEAR for day in days)
    )
    return list(islice(near, _MOST_PLACES))


def _in_sequence(earlier: Stretch, later: Stretch, start: int) -> Pairs | None:
    """Pairs the entries as if the later stretch began at this position. Gives None if it cannot.

    From one balance on, both must have the same amounts until one of them ends.
    """
    known = dict(enumerate(earlier.entries[start : start + len(later.entries)], start))
    coming = later.entries[: len(known)]
    if Counter(entry.amount for entry in known.values()) != Counter(entry.amount for entry in coming):
        return None
    # A twin further on may be the better pair, if the file sorts a late posting in among the others.
    pairs = pair_up(known, later.entries, _ON_ANY_DAY)
    far_apart = sum(
        abs(known[earlier_at].day - later.entries[later_at].day) > NEAR for later_at, earlier_at in pairs.items()
    )
    return pairs if far_apart * 2 <= len(pairs) - 1 else None


def _by_day(earlier: Stretch, later: Stretch, traits: Sequence[Trait]) -> Iterator[Pairs]:
    """Yields the fits of files that list their rows in another order than they were booked in."""
    pairs = pair_up(_on_days_of(earlier, later), later.entries, traits)
    on_edge_days = _on_edge_days(earlier, later, pairs)
    redated = _redated(earlier, later, pairs) if traits is _ON_ONE_DAY else {}
    pairs |= redated

    # The balances must still hold, so pairs in doubt are taken apart until the others have the right sum.
    surplus = sum(later.entries[later_at].amount for later_at in pairs) - (earlier.closing - later.opening)
    in_doubt = {later_at: later.entries[later_at].amount for later_at in (*redated, *on_edge_days)}
    for apart in _subsets_adding_up_to(surplus, in_doubt):
        shared = {later_at: earlier_at for later_at, earlier_at in pairs.items() if later_at not in apart}
        if shared and _may_continue(earlier, later, shared):
            yield shared

    if len(pairs) < len(later.entries):
        return
    are_known = all(_is_unmistakable(earlier, redated[later_at], later.entries[later_at]) for later_at in redated)
    if are_known and _may_lie_within(earlier, later, pairs):
        yield pairs


def _on_days_of(earlier: Stretch, later: Stretch) -> dict[int, BookEntry]:
    """Gives by position, the last first, the earlier stretch's entries that have a day and amount of the later's."""
    found: list[int] = []
    for day_and_amount, twins in later.by_day_and_amount.items():
        most = len(twins) + _MOST_PLACES
        found += earlier.by_day_and_amount.get(day_and_amount, [])[-most:]
    return {earlier_at: earlier.entries[earlier_at] for earlier_at in sorted(found, reverse=True)}


def _on_edge_days(earlier: Stretch, later: Stretch, pairs: Pairs) -> list[int]:
    """Lists the later stretch's paired entries that may be twins, since either stretch has only part of their day."""
    found = []
    for later_at, earlier_at in pairs.items():
        known = earlier.entries[earlier_at]
        if known.day in (earlier.last_day, later.first_day) and not known.shares_id(later.entries[later_at]):
            found.append(later_at)
    return found


def _is_unmistakable(earlier: Stretch, earlier_at: int, entry: BookEntry) -> bool:
    days = range(entry.day - NEAR, entry.day + NEAR + 1)
    alike = sum(len(earlier.by_day_and_amount.get((day, entry.amount), ())) for day in days)
    return alike == 1 or earlier.entries[earlier_at].shares_id(entry)


def _redated(earlier: Stretch, later: Stretch, pairs: Pairs) -> dict[int, int]:
    """Pairs each entry that has no pair with one of a nearby day that has its amount, and no pair either."""
    taken = set(pairs.values())
    found = {}
    for later_at, entry in enumerate(later.entries):
        if later_at in pairs or entry.day > earlier.last_day + NEAR:
            continue
        earlier_at = _best_nearby(earlier, entry, taken)
        if earlier_at is not None:
            found[later_at] = earlier_at
            taken.add(earlier_at)
    return found


def _best_nearby(stretch: Stretch, entry: BookEntry, taken: set[int]) -> int | None:
    """Returns the position of an entry with this one's amount and id, or else its wording, or else the nearest day."""
    near: list[int] = []
    for distance in _NEAREST_FIRST:
        near += stretch.by_day_and_amount.get((entry.day + distance, entry.amount), [])[-_MOST_PLACES:]
    free = [position for position in near if position not in taken]
    free = [position for position in free if not stretch.entries[position].has_other_id(entry)]
    with_its_id = (position for position in free if stretch.entries[position].shares_id(entry))
    with_its_wording = (position for position in free if stretch.entries[position].shares_wording(entry))
    return next(chain(with_its_id, with_its_wording, free), None)


def _subsets_adding_up_to(total: Decimal, amounts: Mapping[int, Decimal]) -> Iterator[set[int]]:
    """Yields the sets of keys whose amounts have this total. Of a long list it tries only very few or nearly all."""
    everything = sum(amounts.values())
    smallest_first = (subset for size in range(len(amounts) // 2 + 1) for subset in combinations(amounts, size))
    for subset in islice(smallest_first, _MOST_SUBSETS):
        part = sum(amounts[number] for number in subset)
        if part == total:
            yield set(subset)
        if everything - part == total:
            yield amounts.keys() - subset


def _may_continue(earlier: Stretch, later: Stretch, pairs: Pairs) -> bool:
    """Says whether the later stretch may share these pairs with the earlier one, and add the rest to it.

    A row may be posted late. If that is all that a statement adds, it was issued again, and that needs a look.
    """
    if earlier.opening == later.opening and _skipped(earlier, later, pairs):
        return False
    added = [entry for later_at, entry in enumerate(later.entries) if later_at not in pairs]
    if not added or any(entry.day >= earlier.last_day for entry in added):
        return True
    return all(export.opening != later.opening for export in earlier.exports)


def _may_lie_within(earlier: Stretch, later: Stretch, pairs: Pairs) -> bool:
    """Says whether the later stretch, all of whose entries are paired, may be only a part of the earlier one."""
    if later.opening != later.closing and (_may_follow(earlier, later) or _may_follow(later, earlier)):
        return False
    has_more_on_last_day = len(earlier.by_day.get(earlier.last_day, ())) > len(later.by_day.get(later.last_day, ()))
    goes_further = earlier.last_day > later.last_day or has_more_on_last_day
    if not goes_further and _skipped(earlier, later, pairs):
        return False
    return _passes_through(earlier, later.opening, later.first_day, set(pairs.values()))


def _passes_through(stretch: Stretch, balance: Decimal, day: int, paired: set[int]) -> bool:
    """Says whether the stretch may have had this balance around that day, before any of its `paired` entries."""
    entries = stretch.entries
    days_since = range(day, stretch.last_day + 1)
    since = (position for later_day in days_since for position in stretch.by_day.get(later_day, ()))
    at_dawn = stretch.closing - sum(entries[position].amount for position in since)
    # The balance may be one of the middle of the day. Rows of the days around that may have been posted late.
    changes = {}
    for distance in _NEAREST_FIRST:
        for position in stretch.by_day.get(day + distance, ()):
            if position not in paired:
                amount = entries[position].amount
                changes[position] = amount if distance >= 0 else -amount
    of_that_day = {position: change for position, change in changes.items() if entries[position].day == day}
    wanted = balance - at_dawn
    subsets = chain(_subsets_adding_up_to(wanted, of_that_day), _subsets_adding_up_to(wanted, changes))
    return next(subsets, None) is not None


def _backdated(earlier: Stretch, later: Stretch, pairs: Pairs) -> int:
    """Counts the entries that the later stretch adds to days that the earlier one had left behind."""
    return sum(entry.day < earlier.last_day for later_at, entry in enumerate(later.entries) if later_at not in pairs)


def _skipped(earlier: Stretch, later: Stretch, pairs: Pairs) -> int:
    """Counts the earlier stretch's entries that the later one lacks, on days that it covers whole."""
    paired = set(pairs.values())
    days = range(later.first_day + 1, min(later.last_day, earlier.last_day + 1))
    return sum(earlier_at not in paired for day in days for earlier_at in earlier.by_day.get(day, ()))


def _oddness(earlier: Stretch, later: Stretch, pairs: Pairs) -> _Oddness:
    of_dates = _backdated(earlier, later, pairs) + _skipped(earlier, later, pairs)
    if later.first_day < later.last_day == earlier.last_day and len(pairs) < len(later.entries):
        of_dates += len(set(earlier.by_day[earlier.last_day]).difference(pairs.values()))
    of_ids = 0
    redated = 0
    for known, coming in _paired_entries(earlier, later, pairs):
        if known.shares_id(coming):
            of_ids -= 1
            continue
        is_redated = known.day != coming.day
        if is_redated:
            redated += 1
        if known.has_other_id(coming) and (is_redated or not known.shares_wording(coming)):
            of_ids += 1
    return _Oddness(of_dates + redated, of_ids, redated)
