"""OFX statements of bank and card accounts: version 1, whose SGML leaves tags open, and version 2, which is XML."""

import re
from datetime import date
from decimal import Decimal
from typing import BinaryIO

from noeva_dagster.formats.banks.ofx_aggregates import ENTRIES, STATEMENTS, OfxAggregate, aggregates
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
from noeva_dagster.formats.signatures import STATEMENT_BYTES, is_ofx
from noeva_dagster.model.errors import UnreadableFile, cut

_DECLARED = re.compile(rb'encoding=["\']([\w-]+)|ENCODING:\s*(UTF-8)|CHARSET:\s*(?:(125\d)|(ISO-8859-\d+))')
_NUMBER = re.compile(r"[-+]?\d{0,20}[.,]?\d{1,20}")


def _collect(stream: BinaryIO, options: TextOptions, statements: StatementCollector) -> None:
    text = _decoded(read_whole(stream, "file"), options)
    for aggregate, parent in aggregates(text):
        if aggregate.name == "STATUS":
            _refuse_error_reply(aggregate)
        elif aggregate.name in ("LEDGERBAL", "CURRENCY"):  # other aggregates have elements of the same names
            parent.values |= aggregate.values
        elif aggregate.name in ENTRIES:
            statements.add(_entry(aggregate, currency=parent.values.get("CURDEF")), aggregate.line)
        elif aggregate.name in STATEMENTS:
            statements.end(_summary(aggregate.values), aggregate.line)


def _decoded(content: bytes, options: TextOptions) -> str:
    declared = _DECLARED.search(content, 0, STATEMENT_BYTES)
    if "encoding" in options.model_fields_set or not declared:
        return content.decode(options.encoding)
    name = b"cp" + declared[3] if declared[3] else declared[declared.lastindex or 0]
    if (declared[3] or declared[4]) and re.search(rb"\xc3[\x80-\xbf]|\xe2\x82\xac", content):
        raise UnreadableFile(
            "the file declares another encoding, but looks like UTF-8; set `encoding` to the right one"
        )
    try:
        return content.decode(name.decode())
    except (LookupError, UnicodeError):
        raise UnreadableFile(
            "the file is not in the encoding that it declares; set `encoding`", found=name.decode()
        ) from None


def _refuse_error_reply(status: OfxAggregate) -> None:
    if status.values.get("SEVERITY", "").upper() == "ERROR":
        reply = f"{status.values.get('CODE', '')} {status.values.get('MESSAGE', '')}".strip()
        raise UnreadableFile("the file is the bank's error reply", status.line, repr(cut(reply)))


def _summary(values: dict[str, str]) -> StatementSummary:
    first_day = _day(values.get("DTSTART"))
    last_day = _day(values.get("DTEND"))
    closing = _number(values.get("BALAMT"))
    if _is_well_after(_day(values.get("DTASOF")), last_day):
        closing = None  # it includes movements that the file does not list
    return StatementSummary(
        account=values.get("ACCTID"),
        statement="/".join(filter(None, [first_day, last_day])),
        currency=values.get("CURDEF"),
        opening=None,
        closing=closing,
        opening_day=first_day,
        closing_day=last_day,
    )


def _entry(entry: OfxAggregate, currency: str | None) -> StatementEntry:
    values = entry.values
    name = values.get("EXTDNAME") or values.get("NAME")
    return StatementEntry(
        currency=currency or values.get("CURSYM"),
        date=_day(values.get("DTPOSTED") or values.get("DTTRAN")),
        value_date=_day(values.get("DTAVAIL")),
        amount=_amount(values, currency),
        counterparty=name,
        counterparty_account=values.get("ACCTID"),
        description=values.get("MEMO") or name,
        reference=values.get("REFNUM") or _cheque_number(values),
        id=values.get("FITID"),
        status=_status(entry),
    )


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
    return PENDING if entry.name == "STMTTRNP" else BOOKED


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
