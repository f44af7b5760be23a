"""How the statements of one account follow each other, and where one is missing."""

from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from itertools import groupby
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import digest, file_origin
from noeva_dagster.state.statements import Statement

NEAR = 7  # days by which a bank may re-date a movement
GAP = "gap"
ACCEPT = "accept"
CHOICES = {ACCEPT: "goes on without the missing movements"}


class _Balanced(Protocol):
    @property
    def first_day(self) -> Any: ...
    @property
    def last_day(self) -> Any: ...
    @property
    def opening(self) -> Any: ...
    @property
    def closing(self) -> Any: ...


Balanced = TypeVar("Balanced", bound=_Balanced)


def in_order_of_time(statements: Iterable[Balanced]) -> list[Balanced]:
    """Sorts by days. Of statements with the same days, each follows the one that closes with its opening balance."""

    def days(statement: _Balanced) -> tuple[Any, Any]:
        return statement.first_day, statement.last_day

    ordered: list[Balanced] = []
    reached: set[Any] = set()
    for _, same in groupby(sorted(statements, key=days), days):
        of_same_days = list(same)
        ordered += _chained(of_same_days, reached) if len(of_same_days) > 1 else of_same_days
        reached.update(statement.closing for statement in of_same_days)
    return ordered


def _chained(statements: Sequence[Balanced], reached: Container[Any]) -> Iterator[Balanced]:
    """Yields the statements so that each opens with the closing balance before it, where one does.

    `reached` are the closing balances of earlier days.
    """
    opening_with: dict[Any, deque[int]] = defaultdict(deque)
    for number, statement in enumerate(statements):
        opening_with[statement.opening].append(number)
    closings = Counter(statement.closing for statement in statements)
    starts = [opening for opening, numbers in opening_with.items() if len(numbers) > closings[opening]]
    starts.sort(key=lambda opening: opening not in reached)
    for balance in (*starts, *(statement.opening for statement in statements)):
        while opening_with.get(balance):
            statement = statements[opening_with[balance].popleft()]
            yield statement
            balance = statement.closing


@dataclass(frozen=True)
class Gap:
    before: Statement
    after: Statement

    @property
    def id(self) -> str:
        ends = (self.before.closing_balance.normalize(), self.after.opening_balance.normalize())
        return digest(self.after.account, *map(str, ends), str(self.before.last_day or None))[:8]

    @property
    def amount(self) -> Decimal:
        return self.after.opening_balance - self.before.closing_balance

    @property
    def days(self) -> tuple[str, str]:
        """Gives the first and the last day on which it lies."""
        first, last = sorted((self.before.last_day or "", self.after.first_day or ""))
        return first, last

    @property
    def is_narrow(self) -> bool:
        """Says whether the two statements may overlap after all, in rows that were re-dated or posted late."""
        if not (self.before.last_day and self.after.first_day):
            return False
        return (date.fromisoformat(self.after.first_day) - date.fromisoformat(self.before.last_day)).days <= NEAR

    def holds(self, statement: Statement) -> bool:
        """Says whether the statement has a day of the gap. One without days may."""
        first, last = self.days
        return (statement.last_day or last) >= first and (statement.first_day or first) <= last

    @property
    def question(self) -> Question:
        cause = "a statement does not open with the balance before it"
        return Question(GAP, self.id, cause, f"There is {self}. Add the missing statement", CHOICES)

    def __str__(self) -> str:
        before = self.before
        after = self.after
        account = f" in account {after.account}" if after.account else ""
        is_other_version = before.file == after.file and file_origin(before.origin) != file_origin(after.origin)
        if not is_other_version:
            follower = after.file
        elif after.arrival < before.arrival:
            follower = "an earlier version of it"
        else:
            follower = "a later version of it"
        return (
            f"a gap of {self.amount:f}{account}: {before.file} closes with {before.closing}, "
            f"but {follower} opens with {after.opening}"
        )


@dataclass(frozen=True)
class Chain:
    statements: list[Statement]  # in order
    gaps: list[Gap]
    continuing: set[str]  # the ids of the statements whose opening balance another one confirms


@dataclass(eq=False, slots=True)
class _Link:
    statement: Statement
    first_day: str
    last_day: str
    opening: Decimal
    closing: Decimal
    passed: set[Decimal]  # the balances on its way, as far as they are known


def chain_of(statements: Iterable[Statement]) -> Chain:
    """Chains one account's statements by their balances. Dates alone join none, since a row may be back-dated."""
    links = in_order_of_time(_links(statements))
    groups = sorted(_overlapping(links), key=lambda group: max(link.last_day for link in group))
    gaps = list(_rivals(links))
    continuing = set()
    ends: list[_Link] = []
    for group in groups:
        loose = _loose_starts(group, {link.closing for link in ends})
        if ends and loose:
            last = ends[-1]
            before = replace(last.statement, last_day=last.last_day or None)
            gaps.append(Gap(before, loose[0].statement))
        confirmed = set(group).difference(loose)
        continuing |= {link.statement.id for link in confirmed}
        ends = _ends(group)
    return Chain([link.statement for link in links], gaps, continuing)


def _loose_starts(group: Sequence[_Link], closings_before: Container[Decimal]) -> list[_Link]:
    """Lists the statements with which the group starts, unless it continues from one of these balances."""
    reached = {balance for link in group for balance in {*link.passed, link.closing} - {link.opening}}
    # The first opening balance may recur by chance, so those of the first day count as well.
    earliest = [link for link in group if link.first_day == group[0].first_day]
    starts = [link for link in group if link.opening not in reached] or earliest
    if any(link.opening in closings_before for link in (*starts, *earliest)):
        return []
    return starts


def _links(statements: Iterable[Statement]) -> Iterator[_Link]:
    """Makes a link of each statement. One without a day follows the one that came before it."""
    day = ""
    for statement in sorted(statements, key=attrgetter("arrival")):
        first_day = statement.first_day or day
        day = statement.last_day or day
        passed = set(map(Decimal, statement.last_balances + (statement.day_balances or [])))
        yield _Link(statement, first_day, day, statement.opening_balance, statement.closing_balance, passed)


def _overlapping(links: Sequence[_Link]) -> list[list[_Link]]:
    """Groups the statements that share a day and a balance, directly or by way of others."""
    leader = {link: link for link in links}

    def leader_of(link: _Link) -> _Link:
        while leader[link] is not link:
            leader[link] = leader[leader[link]]
            link = leader[link]
        return link

    for link, other in _overlapping_pairs(links):
        leader[leader_of(link)] = leader_of(other)
    groups: dict[_Link, list[_Link]] = defaultdict(list)
    for link in links:
        groups[leader_of(link)].append(link)
    return list(groups.values())


def _overlapping_pairs(links: Sequence[_Link]) -> Iterator[tuple[_Link, _Link]]:
    """Pairs each link with the earlier one that reaches furthest with one of its balances, if they share a day."""
    furthest_with: dict[Decimal, _Link] = {}
    furthest = None
    for link in links:
        for balance in {link.opening, link.closing, *link.passed}:
            other = furthest_with.setdefault(balance, link)
            if other.last_day >= link.first_day:
                yield link, other
            if link.last_day >= other.last_day:
                furthest_with[balance] = link
        if furthest and link.first_day < furthest.last_day:
            # Of a statement from a home of format 2, too few balances are known to doubt its dates.
            is_old = link.statement.day_balances is None or furthest.statement.day_balances is None
            if is_old:
                yield link, furthest
        if furthest is None or link.last_day >= furthest.last_day:
            furthest = link


def _ends(group: Sequence[_Link]) -> list[_Link]:
    """Lists the statements with which the group ends."""
    last_day = max(link.last_day for link in group)
    latest = [link for link in group if link.last_day == last_day]
    left_behind = {balance for link in latest for balance in {link.opening, *link.passed} - {link.closing}}
    return [link for link in latest if link.closing not in left_behind] or latest


def _rivals(links: Sequence[_Link]) -> Iterator[Gap]:
    """Yields a gap for two statements that have the same days and opening balance, and go different ways."""
    first_with: dict[tuple[str, str, Decimal], _Link] = {}
    for link in links:
        other = first_with.setdefault((link.first_day, link.last_day, link.opening), link)
        meet = link.closing in {other.closing, *other.passed} or other.closing in link.passed
        if link.first_day < link.last_day and not meet:
            yield Gap(other.statement, link.statement)
