"""How each account stands against the bank's balances. The steps, `noeva statements` and the console all ask here."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from typing import Any, Self

from noeva_dagster.model.errors import counted
from noeva_dagster.state.gaps import Chain, Gap, chain_of
from noeva_dagster.state.statements import Statement, by_account, without_replaced

PROVED, UNPROVED, HELD, DISPUTED, IGNORED, REPLACED = "proved", "unproved", "held", "disputed", "ignored", "replaced"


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

    def as_note(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_note(cls, note: Mapping[str, Any]) -> Self:
        remainders = [Statement(**each) for each in note.get("remainders", ())]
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
    kept: int  # the rows that answers keep against a statement
    discarded: int  # the held statements that someone gave up

    def in_state(self, *states: str) -> list[Statement]:
        return [each.statement for each in self.statements if each.state in states]

    def verdict(self, accepted: Collection[str], corrected: int) -> str:
        """In a line. `corrected` counts the statements with a balance that someone typed."""
        open_gaps = [gap for gap in self.gaps if gap.id not in accepted]
        troubles = [gap.after for gap in open_gaps] + self.in_state(HELD, DISPUTED)
        first_trouble = min((each.last_day or "" for each in troubles), default=None)
        proved = self.in_state(PROVED)
        sound = [each for each in proved if first_trouble is None or (each.last_day or "") < first_trouble]
        if self.is_in_doubt:
            verdict = "has a question about its movements"
        elif self.kept:
            verdict = f"differs from the bank by {counted(self.kept, 'row')} that an answer keeps"
        elif sound:
            last_day = max(each.last_day or "" for each in sound)
            verdict = "agrees with the bank" + (f" through {_in_words(last_day)}" if last_day else "")
        else:
            verdict = "is not proved"
        counts = {
            "missing": len(open_gaps),
            "accepted as missing": len(self.gaps) - len(open_gaps),
            **{state: len(self.in_state(state)) for state in (HELD, DISPUTED, IGNORED, UNPROVED)},
            "with a corrected balance": corrected,
            "discarded": self.discarded,
        }
        rest = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return f"{verdict}; {rest}" if rest else verdict


def _in_words(day: str) -> str:
    parsed = date.fromisoformat(day)
    return f"{parsed.day} {parsed:%B %Y}"


def accounts_of(known: Iterable[Statement], waiting: Collection[str], book: BookFindings) -> list[Account]:
    """`waiting` has the origins of the files whose held statements still have an open dead letter."""
    known = list(known)
    discarded = _discarded(known, waiting)
    known = [each for each in known if not each.is_held or each.origin in waiting]
    set_aside = [each for each in known if book.set_aside and each.id in book.set_aside]
    standing = [each for each in known if not book.set_aside or each.id not in book.set_aside]
    current = without_replaced(standing)
    if book.old_versions:
        # The verdict must rest on every statement that the book has rows from.
        forgotten = set(book.old_versions) - {each.id for each in current}
        current += [each for each in standing if each.id in forgotten]
    groups = by_account([*current, *book.remainders, *set_aside, *discarded])
    return [_account(name, currency, own, waiting, book) for (name, currency), own in groups.items()]


def _discarded(known: Sequence[Statement], waiting: Collection[str]) -> list[Statement]:
    """The held statements that wait no more, though no better file has come."""
    if all(each.origin in waiting for each in known if each.is_held):
        return []
    return [each for each in without_replaced(known) if each.is_held and each.origin not in waiting]


def _account(
    name: str, currency: str, statements: Sequence[Statement], waiting_files: Collection[str], book: BookFindings
) -> Account:
    others, linked = [], []
    discarded = 0
    for statement in statements:
        if statement.is_held and statement.origin not in waiting_files:
            discarded += 1
            continue
        state = book.set_aside.get(statement.id) if book.set_aside else None
        state = HELD if statement.is_held else state
        if state or not statement.has_balances:
            others.append(ListedStatement(statement, state or UNPROVED))
        else:
            linked.append(statement)
    chain = chain_of(linked)
    listed = [
        ListedStatement(each, UNPROVED if each.is_unproved and each.id not in chain.continuing else PROVED)
        for each in chain.statements
    ]
    if others:
        listed = sorted([*listed, *others], key=lambda each: each.statement.first_day or "")
    # A statement that waits is not missing as well.
    waiting = [each.statement for each in others if each.state in (HELD, DISPUTED)]
    gaps = [*chain.gaps, *_gaps_in_book(chain, book)]
    gaps = [gap for gap in gaps if gap.id not in book.bridged and not any(map(gap.holds, waiting))]
    disputed_closings = {each.statement.closing_balance for each in others if each.state == DISPUTED}
    gaps = [gap for gap in gaps if gap.after.opening_balance not in disputed_closings]
    return Account(name, currency, listed, gaps, name in book.in_doubt, book.kept.get(name, 0), discarded)


def _gaps_in_book(chain: Chain, book: BookFindings) -> list[Gap]:
    """Two statements may share a day and a balance by chance, and so seem to overlap where their rows do not."""
    if not book.breaks:
        return []
    by_id = {each.id: each for each in chain.statements}
    found = [Gap(by_id[before], by_id[after]) for before, after in book.breaks if before in by_id and after in by_id]
    amounts = {abs(gap.amount) for gap in chain.gaps}
    followers = {gap.after.id for gap in chain.gaps}
    return [gap for gap in found if abs(gap.amount) not in amounts and gap.after.id not in followers]


def may_be_bridged(gap: Gap, account: Account) -> bool:
    """Whether the rows of the statements may yet show that nothing is missing."""
    return gap.is_narrow or any(gap.holds(each) for each in account.in_state(UNPROVED) if not each.has_balances)
