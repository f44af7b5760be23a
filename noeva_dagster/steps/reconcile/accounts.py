"""How each account stands against the bank's balances. The steps, `noeva statements` and the console all ask here."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from typing import Any, Self

from noeva_dagster.model.errors import counted
from noeva_dagster.state.gaps import Chain, Gap, chain_of
from noeva_dagster.state.statements import Statement, by_account, without_replaced

PROVED = "proved"
UNPROVED = "unproved"
HELD = "held"
DISPUTED = "disputed"
IGNORED = "ignored"
REPLACED = "replaced"


@dataclass(frozen=True)
class BookFindings:
    """What a book has learnt from the statements' rows."""

    set_aside: dict[str, str] = field(default_factory=dict)  # by a statement's id: disputed, ignored or replaced
    remainders: list[Statement] = field(default_factory=list)  # of those that were replaced in part
    bridged: list[str] = field(default_factory=list)  # the ids of gaps for which the book has the movements
    in_doubt: list[str] = field(default_factory=list)  # the accounts with an open question about a row
    old_versions: list[str] = field(default_factory=list)  # the ids of reissued statements whose rows it still has
    breaks: list[list[str]] = field(default_factory=list)  # the ids of two statements that its rows do not join
    kept: dict[str, int] = field(default_factory=dict)  # by account, the rows that answers keep against a statement

    def state_of(self, statement: Statement) -> str | None:
        """Gives None unless the statement is set aside."""
        if not self.set_aside:  # spares working out its id
            return None
        return self.set_aside.get(statement.id)

    def as_note(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_note(cls, note: Mapping[str, Any]) -> Self:
        remainders = [Statement(**stored) for stored in note.get("remainders", ())]
        return cls(**{**note, "remainders": remainders})


@dataclass(frozen=True)
class ListedStatement:
    statement: Statement
    state: str


@dataclass(frozen=True)
class Account:
    name: str
    currency: str
    statements: list[ListedStatement]  # in order
    gaps: list[Gap]  # the accepted ones too
    is_in_doubt: bool
    kept_by_answer: int  # the rows that answers keep against a statement
    discarded: int  # the held statements that someone gave up

    @property
    def unnamed_currency(self) -> str:
        """Gives the currency, unless the name already ends in it, as `Wise EUR` does."""
        return "" if self.name.endswith(f" {self.currency}") else self.currency

    def in_state(self, *states: str) -> list[Statement]:
        return [listed.statement for listed in self.statements if listed.state in states]

    def verdict(self, accepted: Collection[str], corrected: int) -> str:
        """Says in a line how the account stands. `corrected` counts the statements whose balance was typed in."""
        open_gaps = [gap for gap in self.gaps if gap.id not in accepted]
        counts = {"missing": len(open_gaps), "accepted as missing": len(self.gaps) - len(open_gaps)}
        for state in (HELD, DISPUTED, IGNORED, UNPROVED):
            counts[state] = len(self.in_state(state))
        counts["with a corrected balance"] = corrected
        counts["discarded"] = self.discarded
        agreement = self._agreement(open_gaps)
        details = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return f"{agreement}; {details}" if details else agreement

    def _agreement(self, open_gaps: Sequence[Gap]) -> str:
        if self.is_in_doubt:
            return "has a question about its movements"
        if self.kept_by_answer:
            return f"differs from the bank by {counted(self.kept_by_answer, 'row')} that an answer keeps"
        proved_days = _last_days(self.in_state(PROVED))
        troubled_days = _last_days([gap.after for gap in open_gaps] + self.in_state(HELD, DISPUTED))
        if troubled_days:
            first_trouble = min(troubled_days)
            proved_days = [day for day in proved_days if day < first_trouble]
        if not proved_days:
            return "is not proved"
        last_day = max(proved_days)
        return f"agrees with the bank through {_in_words(last_day)}" if last_day else "agrees with the bank"


def _last_days(statements: Iterable[Statement]) -> list[str]:
    return [statement.last_day or "" for statement in statements]


def _in_words(day: str) -> str:
    parsed = date.fromisoformat(day)
    return f"{parsed.day} {parsed:%B %Y}"


def accounts_of(known: Iterable[Statement], waiting: Collection[str], book: BookFindings) -> list[Account]:
    """Sorts the statements into accounts, and finds the gaps of each.

    `waiting` has the origins of the files whose held statements still have an open dead letter.
    """
    known = list(known)
    standing = []
    set_aside = []
    for statement in known:
        if _is_given_up(statement, waiting):
            continue
        if book.state_of(statement):
            set_aside.append(statement)
        else:
            standing.append(statement)
    groups = by_account([*_current(standing, book), *book.remainders, *set_aside, *_discarded(known, waiting)])
    return [_account(name, currency, group, waiting, book) for (name, currency), group in groups.items()]


def _is_given_up(statement: Statement, waiting: Collection[str]) -> bool:
    return statement.is_held and statement.origin not in waiting


def _current(standing: Sequence[Statement], book: BookFindings) -> list[Statement]:
    current = without_replaced(standing)
    if book.old_versions:
        # The verdict must rest on every statement that the book has rows from.
        forgotten = set(book.old_versions) - {statement.id for statement in current}
        current += [statement for statement in standing if statement.id in forgotten]
    return current


def _discarded(known: Sequence[Statement], waiting: Collection[str]) -> list[Statement]:
    """Lists the held statements that wait no more, though no better file has come."""
    if not any(_is_given_up(statement, waiting) for statement in known):
        return []
    return [statement for statement in without_replaced(known) if _is_given_up(statement, waiting)]


def _account(
    name: str, currency: str, statements: Sequence[Statement], waiting: Collection[str], book: BookFindings
) -> Account:
    in_chain = []
    outside = []
    discarded = 0
    for statement in statements:
        state = HELD if statement.is_held else book.state_of(statement)
        if _is_given_up(statement, waiting):
            discarded += 1
        elif state or not statement.has_balances:
            outside.append(ListedStatement(statement, state or UNPROVED))
        else:
            in_chain.append(statement)
    chain = chain_of(in_chain)
    return Account(
        name,
        currency,
        statements=_in_order(chain, outside),
        gaps=_unexplained_gaps(chain, outside, book),
        is_in_doubt=name in book.in_doubt,
        kept_by_answer=book.kept.get(name, 0),
        discarded=discarded,
    )


def _in_order(chain: Chain, outside: Sequence[ListedStatement]) -> list[ListedStatement]:
    found = []
    for statement in chain.statements:
        is_proved = not statement.is_unproved or statement.id in chain.continuing
        found.append(ListedStatement(statement, PROVED if is_proved else UNPROVED))
    if not outside:
        return found
    return sorted([*found, *outside], key=lambda listed: listed.statement.first_day or "")


def _unexplained_gaps(chain: Chain, outside: Sequence[ListedStatement], book: BookFindings) -> list[Gap]:
    """A statement that waits is not missing as well."""
    waiting = [listed.statement for listed in outside if listed.state in (HELD, DISPUTED)]
    disputed_closings = {listed.statement.closing_balance for listed in outside if listed.state == DISPUTED}
    gaps = []
    for gap in (*chain.gaps, *_gaps_in_book(chain, book)):
        is_waited_for = any(map(gap.holds, waiting)) or gap.after.opening_balance in disputed_closings
        if not is_waited_for and gap.id not in book.bridged:
            gaps.append(gap)
    return gaps


def _gaps_in_book(chain: Chain, book: BookFindings) -> list[Gap]:
    """Lists the gaps that only the book's rows show.

    Two statements may share a day and a balance by chance, and so seem to overlap where their rows do not.
    """
    if not book.breaks:
        return []
    by_id = {statement.id: statement for statement in chain.statements}
    found = [Gap(by_id[before], by_id[after]) for before, after in book.breaks if before in by_id and after in by_id]
    amounts = {abs(gap.amount) for gap in chain.gaps}
    followers = {gap.after.id for gap in chain.gaps}
    return [gap for gap in found if abs(gap.amount) not in amounts and gap.after.id not in followers]


def may_be_bridged(gap: Gap, account: Account) -> bool:
    """Says whether the rows of the statements may yet show that nothing is missing."""
    if gap.is_narrow:
        return True
    return any(gap.holds(statement) for statement in account.in_state(UNPROVED) if not statement.has_balances)
