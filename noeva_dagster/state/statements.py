"""The statements that a `reconcile` step has seen."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from decimal import Decimal

from noeva_dagster.model.records import file_id_of, file_origin
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.succession import Arrived, replaced_files
from noeva_dagster.state.tables import dead_letter_batches, statements


@dataclass(frozen=True)
class Statement:
    """Amounts and days are text."""

    origin: str
    file: str
    account: str
    currency: str
    first_day: str | None
    last_day: str | None
    opening: str | None  # None, like `closing`, where its file has no balance
    closing: str | None
    last_balances: list[str]  # those that it passes through on its last day, where another download may start
    is_held: bool = False
    arrival: int = 0
    day_balances: list[str] | None = None  # at the end of each day. None in a statement from a home of format 2
    is_unproved: bool | None = None  # its file has one balance at most, which proves nothing by itself
    opening_day: str | None = None  # the period that its file states, if any
    closing_day: str | None = None

    @property
    def has_balances(self) -> bool:
        return self.opening is not None and self.closing is not None

    @property
    def opening_balance(self) -> Decimal:
        return Decimal(self.opening or 0)

    @property
    def closing_balance(self) -> Decimal:
        return Decimal(self.closing or 0)

    @property
    def id(self) -> str:
        return statement_id(self.origin, self.account, self.opening_balance, self.closing_balance)

    def touches(self, other: "Statement") -> bool:
        """Whether they share a day."""
        starts_in_time = (self.first_day or "") <= (other.last_day or "")
        return starts_in_time and (other.first_day or "") <= (self.last_day or "")


def statement_id(origin: str, account: str, opening: Decimal, closing: Decimal) -> str:
    return f"{origin} {account} {opening.normalize() + 0:f} {closing.normalize() + 0:f}"


class Statements:
    def __init__(self, operations: Operations, pipeline: str, step: str) -> None:
        self._operations, self._key = operations, {"pipeline": pipeline, "step": step}

    def known(self, uncommitted: Mapping[int, Sequence[Statement]] | None = None) -> list[Statement]:
        """As they would be with the `uncommitted` ones in place of those that their arrivals have."""
        names = [field.name for field in fields(Statement)]
        rows = self._operations.find(statements, **self._key)
        every = [Statement(*(row[name] for name in names)) for row in rows]
        for arrival, own in (uncommitted or {}).items():
            origins = {each.origin for each in own}
            every = [each for each in every if each.arrival != arrival and each.origin not in origins]
            every += own
        return every

    def commit(self, arrival: int, own: Sequence[Statement], name: str) -> None:
        """Also closes the dead letters of files for which a better one has come. `name` is the step's."""
        self._operations.delete(statements, statements.c.arrival == arrival, **self._key)
        origins = {each.origin for each in own}
        before = self.known()
        for origin in origins.intersection(each.origin for each in before):
            self._operations.delete(statements, origin=origin, **self._key)
        self._operations.add(statements, [self._key | vars(each) for each in own])
        every = [*(each for each in before if each.origin not in origins), *own]
        waiting = {each.origin for each in without_replaced(every) if each.is_held}
        replaced = {each.origin for each in every if each.is_held} - waiting
        batches = self._operations.find(dead_letter_batches, pipeline=self._key["pipeline"], step=name, state="open")
        self._operations.set_batch_states({each["id"]: "superseded" for each in batches if each["origin"] in replaced})


def without_replaced(every: Sequence[Statement]) -> list[Statement]:
    """Leaves out those for whose period a better file has come."""
    in_order = sorted(every, key=lambda each: each.arrival)
    old_versions = replaced_files(Arrived(file_origin(each.origin), is_whole=True) for each in in_order)
    if not old_versions and not any(each.is_held for each in every):
        return list(every)
    having: dict[tuple[object, ...], list[Statement]] = defaultdict(list)
    for each in every:
        if each.has_balances and not each.is_held:
            having[each.account, "opening", each.opening_balance].append(each)
            having[each.account, "closing", each.closing_balance].append(each)
            having[each.account, "slot", file_id_of(each.origin)].append(each)

    def is_replaced(statement: Statement) -> bool:
        is_old = file_origin(statement.origin) in old_versions
        others = list(having[statement.account, "opening", statement.opening_balance])
        if not statement.is_held:
            return is_old and any(_is_reissue(other, statement) for other in others)
        others += having[statement.account, "closing", statement.closing_balance]
        others += having[statement.account, "slot", file_id_of(statement.origin)] if is_old else []
        return any(_releases(other, statement) for other in others)

    return [each for each in every if not is_replaced(each)]


def _is_reissue(statement: Statement, old: Statement) -> bool:
    is_new_version = file_id_of(statement.origin) == file_id_of(old.origin) and statement.arrival > old.arrival
    return is_new_version and old.has_balances and old.first_day is not None and statement.touches(old)


def _releases(statement: Statement, held: Statement) -> bool:
    if file_origin(statement.origin) == file_origin(held.origin):
        return False
    if statement.first_day is None or held.first_day is None:
        return (statement.opening_balance, statement.closing_balance) == (held.opening_balance, held.closing_balance)
    return statement.touches(held)


def by_account(every: Iterable[Statement]) -> dict[tuple[str, str], list[Statement]]:
    """By account and currency, in their order. One that names no currency has its account's, if that has just one."""
    every = list(every)
    currencies = sole_currencies((each.account, each.currency) for each in every)
    found: dict[tuple[str, str], list[Statement]] = defaultdict(list)
    for each in every:
        found[each.account, each.currency or currencies.get(each.account, "")].append(each)
    return dict(sorted(found.items()))


def sole_currencies(named: Iterable[tuple[str, str]]) -> dict[str, str]:
    """`named` has accounts and currencies. This gives the accounts that have only one."""
    currencies: dict[str, set[str]] = defaultdict(set)
    for account, currency in named:
        if currency:
            currencies[account].add(currency)
    return {account: own.pop() for account, own in currencies.items() if len(own) == 1}
