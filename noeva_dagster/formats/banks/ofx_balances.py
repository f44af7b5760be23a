"""Finds the balances that some banks list among the entries of an OFX statement."""

import re
from collections.abc import Sequence
from decimal import Decimal

from noeva_dagster.formats.banks.statements import BOOKED, StatementEntry

_AMOUNT = re.compile(r"[-+]?\d*\.?\d+")
_DAY = r"(?: (?:em|al?|au|on|at|as of))?[\d\s/.:-]*"  # that may follow the name
_BRAZILIAN = r"s a l d o|saldo (?:anterior|do dia|total dispon[ií]vel dia)"
_OTHER = (
    r"(?:opening|closing|beginning|starting|ending|previous|daily) balance|balance (?:(?:brought|carried) )?forward"
    r"|(?:ancien|nouveau) solde|(?:anfangs|end|begin|eind)saldo|saldo (?:inicial|iniziale)|kontostand"
)
_BRAZILIAN_NAME = re.compile(f"(?:{_BRAZILIAN}){_DAY}", re.IGNORECASE)
_NAME = re.compile(f"(?:{_BRAZILIAN}|{_OTHER}){_DAY}", re.IGNORECASE)


def is_named_as_balance(entry: StatementEntry) -> bool:
    """Says whether all of the entry's text is a name for a balance. A bare `Balance` may be what a payer wrote."""
    text = entry.description or ""
    if not entry.id:
        return _NAME.fullmatch(text) is not None
    # Some banks in Brazil give their balances ids. Elsewhere this may be the deposit that opened the account.
    return entry.currency == "BRL" and _BRAZILIAN_NAME.fullmatch(text) is not None


def positions_like_balances(entries: Sequence[StatementEntry], closing: str | None) -> set[int]:
    """Finds entries that lack an id, though others have one, and whose amount is the balance at their place.

    The lack alone shows nothing, since some banks give only some of their movements an id.
    """
    has_id = [bool(entry.id) for entry in entries]
    if all(has_id) or not any(has_id) or not _AMOUNT.fullmatch(closing or ""):
        return set()
    positions = range(len(entries))
    balance = Decimal(closing or 0)
    # The newest entry may be the first or the last.
    return _equal_to_balance(entries, positions, balance) | _equal_to_balance(entries, positions[::-1], balance)


def _equal_to_balance(entries: Sequence[StatementEntry], newest_first: range, closing: Decimal) -> set[int]:
    found = set()
    balance = closing
    for position in newest_first:
        entry = entries[position]
        if entry.status != BOOKED or is_named_as_balance(entry) or not _AMOUNT.fullmatch(entry.amount or ""):
            continue
        amount = Decimal(entry.amount or 0)
        if amount and amount == balance and not entry.id:
            found.add(position)
        else:
            balance -= amount
    return found
