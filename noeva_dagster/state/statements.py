"""The statements that a `reconcile` step has seen."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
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
    bank: str | None = None  # if its file names one apart from the account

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
        """Says whether the two share a day."""
        starts_in_time = (self.first_day or "") <= (other.last_day or "")
        return starts_in_time and (other.first_day or "") <= (self.last_day or "")


def statement_id(origin: str, account: str, opening: Decimal, closing: Decimal) -> str:
    return f"{origin} {account} {opening.normalize() + 0:f} {closing.normalize() + 0:f}"


class Statements:
    def __init__(self, operations: Operations, pipeline: str, step: str) -> None:
        self._operations = operations
        self._key = {"pipeline": pipeline, "step": step}

    def known(self, uncommitted: Mapping[int, Sequence[Statement]] | None = None) -> list[Statement]:
        """Lists the statements, with the `uncommitted` ones in place of those that their arrivals have."""
        names = [field.name for field in fields(Statement)]
        rows = self._operations.find(statements, **self._key)
        known = [Statement(*(row[name] for name in names)) for row in rows]
        for arrival, arrived in (uncommitted or {}).items():
            origins = {statement.origin for statement in arrived}
            known = [old for old in known if old.arrival != arrival and old.origin not in origins]
            known += arrived
        return known

    def commit(self, arrival: int, arrived: Sequence[Statement], name: str) -> None:
        """Stores an arrival's statements in place of those that it, or their files, had. `name` is the step's."""
        self._operations.delete(statements, statements.c.arrival == arrival, **self._key)
        origins = {statement.origin for statement in arrived}
        before = self.known()
        for origin in origins.intersection(statement.origin for statement in before):
            self._operations.delete(statements, origin=origin, **self._key)
        self._operations.add(statements, [self._key | vars(statement) for statement in arrived])
        staying = [statement for statement in before if statement.origin not in origins]
        self._close_replaced([*staying, *arrived], name)

    def _close_replaced(self, known: Sequence[Statement], step_name: str) -> None:
        """Closes the dead letters of the files with held statements for which a better file has come."""
        held = {statement.origin for statement in known if statement.is_held}
        waiting = {statement.origin for statement in without_replaced(known) if statement.is_held}
        replaced = held - waiting
        batches = self._operations.find(
            dead_letter_batches, pipeline=self._key["pipeline"], step=step_name, state="open"
        )
        closed = [batch["id"] for batch in batches if batch["origin"] in replaced]
        self._operations.set_batch_states(dict.fromkeys(closed, "superseded"))


def without_replaced(every: Sequence[Statement]) -> list[Statement]:
    """Leaves out the statements for whose period a better file has come."""
    in_order = sorted(every, key=lambda statement: statement.arrival)
    old_versions = replaced_files(Arrived(file_origin(statement.origin), is_whole=True) for statement in in_order)
    if not old_versions and not any(statement.is_held for statement in every):
        return list(every)
    replacements = _Replacements(every, old_versions)
    return [statement for statement in every if not replacements.has_one_for(statement)]


class _Replacements:
    """The statements that add up, filed by account and by what they may share with one that they replace."""

    def __init__(self, every: Iterable[Statement], old_versions: Container[str]) -> None:
        self._old_versions = old_versions
        self._by_opening: dict[tuple[str, Decimal], list[Statement]] = defaultdict(list)
        self._by_closing: dict[tuple[str, Decimal], list[Statement]] = defaultdict(list)
        self._by_file_id: dict[tuple[str, str], list[Statement]] = defaultdict(list)
        for statement in every:
            if statement.has_balances and not statement.is_held:
                self._by_opening[statement.account, statement.opening_balance].append(statement)
                self._by_closing[statement.account, statement.closing_balance].append(statement)
                self._by_file_id[statement.account, file_id_of(statement.origin)].append(statement)

    def has_one_for(self, statement: Statement) -> bool:
        is_old = file_origin(statement.origin) in self._old_versions
        same_opening = self._by_opening[statement.account, statement.opening_balance]
        if not statement.is_held:
            return is_old and any(_is_reissue(other, statement) for other in same_opening)
        others = same_opening + self._by_closing[statement.account, statement.closing_balance]
        if is_old:
            others += self._by_file_id[statement.account, file_id_of(statement.origin)]
        return any(_releases(other, statement) for other in others)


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
    """Groups statements by account and currency. One that names no currency has its account's, if that has just one."""
    every = list(every)
    currencies = sole_currencies((statement.account, statement.currency) for statement in every)
    found: dict[tuple[str, str], list[Statement]] = defaultdict(list)
    for statement in every:
        currency = statement.currency or currencies.get(statement.account, "")
        found[statement.account, currency].append(statement)
    return dict(sorted(found.items()))


def sole_currencies(named: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Takes pairs of an account and a currency, and gives the currency of each account that has only one."""
    currencies: dict[str, set[str]] = defaultdict(set)
    for account, currency in named:
        if currency:
            currencies[account].add(currency)
    return {account: found.pop() for account, found in currencies.items() if len(found) == 1}
