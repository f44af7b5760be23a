"""The statements that a `reconcile` step has proved, and the gaps between them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

from noeva_dagster.model.records import digest, file_origin, slot_of
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import accepted_gaps, dead_letter_batches, statements


@dataclass(frozen=True)
class Statement:
    """Amounts and days are text."""

    origin: str
    file: str
    account: str
    currency: str
    first_day: str | None
    last_day: str | None
    opening: str
    closing: str
    last_balances: list[str]  # those that it passes through on its last day, where another download may start
    is_held: bool = False
    arrival: int = 0

    def replaces(self, other: "Statement") -> bool:
        """Whether this is a better file for the same period."""
        if file_origin(self.origin) == file_origin(other.origin) or self.is_held or self.account != other.account:
            return False
        same = [Decimal(self.opening) == Decimal(other.opening), Decimal(self.closing) == Decimal(other.closing)]
        if None in (self.first_day, other.first_day):
            return other.is_held and all(same)
        is_one_file = slot_of(self.origin) == slot_of(other.origin) and self.arrival > other.arrival
        return _touch(self, other) and ((other.is_held and any(same)) or (is_one_file and same[0]))


class Gap(NamedTuple):
    before: Statement
    after: Statement

    @property
    def id(self) -> str:
        ends = (Decimal(self.before.closing).normalize(), Decimal(self.after.opening).normalize())
        return digest(self.after.account, *map(str, ends), str(self.before.last_day))[:8]

    @property
    def amount(self) -> Decimal:
        return Decimal(self.after.opening) - Decimal(self.before.closing)

    def __str__(self) -> str:
        before, after = self
        account = f" in account {after.account}" if after.account else ""
        return (
            f"a gap of {self.amount:f}{account}: {before.file} closes with {before.closing}, "
            f"but {after.file} opens with {after.opening}"
        )


class Statements:
    def __init__(self, operations: Operations, pipeline: str, step: str) -> None:
        self._operations, self._key = operations, {"pipeline": pipeline, "step": step}

    def known(self, arrival: int = 0, own: Sequence[Statement] = ()) -> list[Statement]:
        """As they would be with `own` for that arrival's."""
        origins = {each.origin for each in own}
        rows = self._operations.find(statements, **self._key)
        stored = (Statement(**{each.name: row[each.name] for each in fields(Statement)}) for row in rows)
        return [*(each for each in stored if each.arrival != arrival and each.origin not in origins), *own]

    def commit(self, arrival: int, own: Sequence[Statement], name: str) -> None:
        """Also closes the dead letters of files for which a better one has come. `name` is the step's."""
        every = self.known(arrival, own)
        self._operations.delete(statements, statements.c.arrival == arrival, **self._key)
        for origin in {each.origin for each in own} & {each.origin for each in self.known()}:
            self._operations.delete(statements, origin=origin, **self._key)
        self._operations.add(statements, [self._key | asdict(each) for each in own])
        held = [each for each in every if each.is_held]
        waiting = {each.origin for each in held if not any(other.replaces(each) for other in every)}
        replaced = {each.origin for each in held} - waiting
        batches = self._operations.find(dead_letter_batches, pipeline=self._key["pipeline"], step=name, state="open")
        self._operations.set_batch_states({each["id"]: "superseded" for each in batches if each["origin"] in replaced})

    def accepted(self) -> set[str]:
        return {row["gap"] for row in self._operations.find(accepted_gaps, **self._key)}

    def accept(self, gap: Gap, who: str) -> None:
        self._operations.put(accepted_gaps, self._key | {"gap": gap.id, "who": who, "at": datetime.now(UTC)})


def _touch(one: Statement, other: Statement) -> bool:
    return (one.first_day or "") <= (other.last_day or "") and (other.first_day or "") <= (one.last_day or "")


def by_account(every: Iterable[Statement]) -> Iterator[list[Statement]]:
    """The proved ones, in the order of their periods. One without a day follows the one that came before it."""
    proved = sorted(
        (each for each in every if not each.is_held), key=lambda each: (each.account, each.currency, each.arrival)
    )
    for _, same in groupby(proved, lambda each: (each.account, each.currency)):
        own, day, placed = list(same), "", []
        in_slot = defaultdict(list)
        for each in own:
            in_slot[slot_of(each.origin), Decimal(each.opening)].append(each)
        for each in own:
            if not any(other.replaces(each) for other in in_slot[slot_of(each.origin), Decimal(each.opening)]):
                placed.append(((each.first_day or day, day := each.last_day or day), each))
        yield [each for _, each in sorted(placed, key=lambda pair: pair[0])]


def gaps_in(ordered: Sequence[Statement]) -> Iterator[Gap]:
    """Of one account."""
    closing_with = defaultdict(list)
    for each in ordered:
        for balance in {Decimal(each.closing), *map(Decimal, each.last_balances)}:
            closing_with[balance].append(each)
    latest: list[Statement] = []  # those that end on the last day so far
    for each in ordered:
        opening, last_day = Decimal(each.opening), latest[0].last_day or "" if latest else ""
        others = (other for other in closing_with[opening] if other is not each and not _is_copy(other, each))
        is_continued = (
            not latest
            or (each.first_day or last_day) < last_day
            or any(opening == Decimal(other.closing) or _is_copy(other, each) for other in latest)
            or any(None in (each.first_day, other.first_day) or _touch(other, each) for other in others)
        )
        if not is_continued:
            yield Gap(latest[-1], each)
        own_day = each.last_day or last_day
        dated = replace(each, last_day=own_day or None)
        latest = [dated] if own_day > last_day else [*latest, dated] if own_day == last_day else latest


def _is_copy(one: Statement, other: Statement) -> bool:
    return (one.first_day, Decimal(one.opening)) == (other.first_day, Decimal(other.opening))
