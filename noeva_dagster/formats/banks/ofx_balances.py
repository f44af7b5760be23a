"""Finds the balances that some banks list among the entries of an OFX statement."""

import re
from collections.abc import Sequence
from decimal import Decimal

from noeva_dagster.formats.banks.statements import BOOKED, StatementEntry, StatementSummary

_AMOUNT = re.compile(r"[-+]?\d*\.?\d+")
_DAY = r"(?: (?:em|al?|au|on|at|as of))?[\d\s/.:-]*"  # that may follow the name
_BRAZILIAN = r"s a l d o|saldo (?:anterior|do dia|total dispon[ií]vel dia)"
_OTHER = (
    r"(?:opening|closing|beginning|starting|ending|previous|daily) balance|balance (?:(?:brought|carried) )?forward"
    r"|(?:ancien|nouveau) solde|(?:anfangs|end|begin|eind)saldo|saldo (?:inicial|iniziale)|kontostand"
)
_BRAZILIAN_NAME = re.compile(f"(?:{_BRAZILIAN}){_DAY}", re.IGNORECASE)
_NAME = re.compile(f"(?:{_BRAZILIAN}|{_OTHER}){_DAY}", re.IGNORECASE)
_MENTION = re.compile("saldo|balance|solde|kontostand|egyenleg|zůstatek|bakiye|likutis|atlikums|остаток", re.IGNORECASE)
_VAGUE_TYPES = ("", "CREDIT", "DEBIT", "OTHER")  # any other, such as ATM, names a kind of movement


def is_named_as_balance(entry: StatementEntry) -> bool:
    """Says whether all of the entry's text is a name for a balance. A bare `Balance` may be what a payer wrote."""
    text = entry.description or ""
    if not entry.id:
        return _NAME.fullmatch(text) is not None
    # Some banks in Brazil give their balances ids. Elsewhere this may be the deposit that opened the account.
    return entry.currency == "BRL" and _BRAZILIAN_NAME.fullmatch(text) is not None


def positions_like_balances(
    entries: Sequence[StatementEntry], types: Sequence[str], summary: StatementSummary
) -> set[int]:
    """Finds entries whose amount is the balance at their place, and of which nothing shows that they are movements.

    `types` has each entry's TRNTYPE. A movement has such an amount only where the account was empty before it.
    """
    if not _AMOUNT.fullmatch(summary.closing or ""):
        return set()
    positions = [position for position, entry in enumerate(entries) if _moves_money(entry)]
    days = [entries[position].date or "" for position in positions]
    orders = []
    if days[:1] >= days[-1:]:
        orders.append(positions)
    if days[:1] <= days[-1:]:
        orders.append(positions[::-1])
    return {position for order in orders for position in _equal_to_balance(entries, types, order, summary)}


def _moves_money(entry: StatementEntry) -> bool:
    has_amount = _AMOUNT.fullmatch(entry.amount or "") and Decimal(entry.amount or 0)
    return bool(has_amount) and entry.status == BOOKED and not is_named_as_balance(entry)


def _equal_to_balance(
    entries: Sequence[StatementEntry], types: Sequence[str], newest_first: list[int], summary: StatementSummary
) -> set[int]:
    found: set[int] = set()
    some_have_ids = any(entry.id for entry in entries)
    balance = Decimal(summary.closing or 0)
    for position in newest_first:
        entry = entries[position]
        amount = Decimal(entry.amount or 0)
        if amount != balance:
            balance -= amount
            continue
        # The oldest entry of a new account has its balance as its amount too.
        may_open_account = position == newest_first[-1] and not found
        is_suspect = not may_open_account or _is_like_an_opening_balance(entry, types[position], summary)
        lacks_id = some_have_ids and not entry.id
        if lacks_id or (is_suspect and types[position] in _VAGUE_TYPES):
            found.add(position)
        else:
            balance -= amount
    return found


def _is_like_an_opening_balance(entry: StatementEntry, entry_type: str, summary: StatementSummary) -> bool:
    is_before_period = (entry.date or "") < (summary.opening_day or "")
    return is_before_period or entry_type == "OTHER" or _MENTION.search(entry.description or "") is not None
