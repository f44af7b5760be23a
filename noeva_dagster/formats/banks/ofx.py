"""OFX statements of bank and card accounts: version 1, whose SGML leaves tags open, and version 2, which is XML."""

import re
from datetime import date
from decimal import Decimal
from typing import BinaryIO

from noeva_dagster.formats.banks.ofx_aggregates import ENTRIES, STATEMENTS, OfxAggregate, aggregates
from noeva_dagster.formats.banks.ofx_balances import is_named_as_balance, positions_like_balances
from noeva_dagster.formats.banks.ofx_encoding import decoded
from noeva_dagster.formats.banks.statements import (
    BOOKED,
    PENDING,
    BankFormat,
    StatementCollector,
    StatementEntry,
    StatementSummary,
)
from noeva_dagster.formats.limits import read_whole
from noeva_dagster.formats.options import TextOptions
from noeva_dagster.formats.signatures import is_ofx
from noeva_dagster.model.errors import UnreadableFile, cut

_NUMBER = re.compile(r"[-+]?\d{0,20}[.,]?\d{1,20}")
_UNSIGNED_DEBIT = "a debit with no minus; fix its amount, and set its status to booked"
_MAY_BE_BALANCE = "the account's balance as its amount"  # as a status, which the contract refuses


def _collect(stream: BinaryIO, options: TextOptions, statements: StatementCollector) -> None:
    text = decoded(read_whole(stream, "file"), options)
    entries: list[StatementEntry] = []  # of the statement that is open
    lines: list[int] = []
    types: list[str] = []
    for aggregate, parent in aggregates(text):
        if aggregate.name == "STATUS":
            _refuse_error_reply(aggregate)
        elif aggregate.name in ("LEDGERBAL", "CURRENCY"):  # other aggregates have elements of the same names
            parent.values |= aggregate.values
        elif aggregate.name in ENTRIES:
            types.append(aggregate.values.get("TRNTYPE", "").upper())
            entries.append(_entry(aggregate, currency=parent.values.get("CURDEF")))
            lines.append(aggregate.line)
        elif aggregate.name in STATEMENTS:
            summary = _summary(aggregate.values, institution=parent.values.get("FID"))
            entries = _with_unsigned_debits_doubted(entries, types)
            _add_entries(entries, lines, positions_like_balances(entries, types, summary), statements)
            statements.end(summary, aggregate.line)
            entries = []
            lines = []
            types = []


def _with_unsigned_debits_doubted(entries: list[StatementEntry], types: list[str]) -> list[StatementEntry]:
    """The amount's sign gives the direction. Where no amount has one, a debit cannot be taken for income."""
    if any((entry.amount or "").startswith("-") for entry in entries):
        return entries
    doubted = list(entries)
    for position, entry in enumerate(entries):
        is_zero = not (entry.amount or "").strip("+0.")
        if types[position] == "DEBIT" and entry.status == BOOKED and not is_zero:
            doubted[position] = entry._replace(status=_UNSIGNED_DEBIT)
    return doubted


def _add_entries(
    entries: list[StatementEntry], lines: list[int], doubtful: set[int], statements: StatementCollector
) -> None:
    for position, (entry, line) in enumerate(zip(entries, lines, strict=True)):
        if is_named_as_balance(entry):
            statements.skip(entry, line, why="being a balance")
        elif position in doubtful:
            statements.add(entry._replace(status=_MAY_BE_BALANCE), line)
        else:
            statements.add(entry, line)


def _refuse_error_reply(status: OfxAggregate) -> None:
    if status.values.get("SEVERITY", "").upper() == "ERROR":
        reply = f"{status.values.get('CODE', '')} {status.values.get('MESSAGE', '')}".strip()
        raise UnreadableFile("the file is the bank's error reply", status.line, repr(cut(reply)))


def _summary(values: dict[str, str], institution: str | None) -> StatementSummary:
    first_day = _day(values.get("DTSTART"))
    last_day = _day(values.get("DTEND"))
    closing = _number(values.get("BALAMT"))
    if _is_well_after(_day(values.get("DTASOF")), last_day):
        closing = None  # it includes movements that the file does not list
    bank = values.get("BANKID") or institution or ""  # a card's account has no BANKID
    return StatementSummary(
        account=values.get("ACCTID"),
        statement="/".join(filter(None, [first_day, last_day])),
        currency=values.get("CURDEF"),
        opening=None,
        closing=closing,
        opening_day=first_day,
        closing_day=last_day,
        bank=bank.lstrip("0") or None,
    )


def _entry(entry: OfxAggregate, currency: str | None) -> StatementEntry:
    values = entry.values
    return StatementEntry(
        currency=currency or values.get("CURSYM"),
        date=_day(values.get("DTPOSTED") or values.get("DTTRAN")),
        value_date=_day(values.get("DTAVAIL")),
        amount=_amount(values, currency),
        counterparty=values.get("EXTDNAME") or values.get("NAME"),
        counterparty_account=values.get("ACCTID"),
        description=_description(values),
        reference=values.get("REFNUM") or _cheque_number(values),
        id=values.get("FITID"),
        status=_status(entry),
    )


def _description(values: dict[str, str]) -> str:
    """Joins the entry's texts. The name is often only the start of the memo, and is then left out."""
    description = ""
    for element in ("NAME", "EXTDNAME", "MEMO"):
        text = values.get(element, "")
        if description in text:
            description = text
        elif text not in description:
            description = f"{description} {text}"
    return description


def _amount(values: dict[str, str], currency: str | None) -> str | None:
    """Returns the amount in the statement's currency. Under CURRENCY, unlike ORIGCURRENCY, it is in another."""
    amount = _number(values.get("TRNAMT"))
    foreign = values.get("CURSYM")
    if not currency or foreign in (None, currency):
        return amount
    rate = _number(values.get("CURRATE"))
    if amount and rate and _NUMBER.fullmatch(amount) and _NUMBER.fullmatch(rate):
        return f"{Decimal(amount) * Decimal(rate):f}"
    return f"{amount} {foreign}"  # which the contract refuses


def _cheque_number(values: dict[str, str]) -> str | None:
    number = values.get("CHECKNUM", "")
    return number if number.strip("0") else None


def _status(entry: OfxAggregate) -> str:
    if "CORRECTACTION" in entry.values:  # the contract refuses this: only a person can take back what was delivered
        return f"{entry.values['CORRECTACTION']} of the entry {entry.values.get('CORRECTFITID')}"
    is_hold = entry.name == "STMTTRNP" or entry.values.get("TRNTYPE", "").upper() == "HOLD"
    return PENDING if is_hold else BOOKED


def _day(written: str | None) -> str | None:
    """Returns the day where the bank is, whatever its zone."""
    if written is None:
        return None
    return re.sub(r"^(\d{4})(\d\d)(\d\d).*", r"\1-\2-\3", written)


def _is_well_after(day: str | None, last_day: str | None) -> bool:
    """Allows for one day, since the balance at a period's end is often dated at the start of the next."""
    try:
        return (date.fromisoformat(day or "") - date.fromisoformat(last_day or "")).days > 1
    except ValueError:
        return False


def _number(written: str | None) -> str | None:
    """Takes a comma for a decimal mark, since OFX has no thousands."""
    if written and _NUMBER.fullmatch(written):
        return written.replace(",", ".")
    return written


OFX = BankFormat("an OFX statement", is_ofx, _collect).reader()
