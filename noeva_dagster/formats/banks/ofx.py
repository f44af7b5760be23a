"""OFX statements of bank and card accounts: version 1, whose SGML leaves tags open, and version 2, which is XML."""

import html
import re
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import BinaryIO

from noeva_dagster.formats.banks.statements import (
    BOOKED,
    PENDING,
    START_BYTES,
    StatementCollector,
    StatementEntry,
    statement_reader,
)
from noeva_dagster.formats.limits import read_whole
from noeva_dagster.formats.options import TextOptions
from noeva_dagster.model.errors import UnreadableFile, cut

_TAG = re.compile(
    r"<(/?)([A-Za-z][\w.]*)\s*(/?)>((?:[^<]++|<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<(?!/?[A-Za-z][\w.]*\s*/?>))*+)",
    re.DOTALL,
)
_ESCAPED = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|(&#?\w+;)", re.DOTALL)
_DECLARED = re.compile(rb'encoding=["\']([\w-]+)|ENCODING:\s*(UTF-8)|CHARSET:\s*(?:(125\d)|(ISO-8859-\d+))')
_NUMBER = re.compile(r"[-+]?\d{0,20}[.,]?\d{1,20}")
_STATEMENTS, _ENTRIES = ("STMTRS", "CCSTMTRS"), ("STMTTRN", "STMTTRNP")
_LISTS = {"BANKTRANLIST": "STMTTRN", "BANKTRANLISTP": "STMTTRNP"}
_NOT_READ = {"INVSTMTRS": "an investment", "LOANSTMTRS": "a loan"}
# The aggregates that matter. The elements of any other count as its parent's.
_KEPT = (*_STATEMENTS, *_ENTRIES, "STATUS", "LEDGERBAL", "AVAILBAL", "BALLIST", "CURRENCY", "ORIGCURRENCY")
_Values = dict[str, str]


def is_ofx(start: bytes) -> bool:
    return re.search(rb"(?i)<OFX[\s>]", start) is not None


def _decoded(content: bytes, options: TextOptions) -> str:
    declared = _DECLARED.search(content, 0, START_BYTES)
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


def _aggregates(text: str) -> Iterator[tuple[str, _Values, _Values, int]]:
    """Each once it has ended: its name, its values, those of the one around it, and its line."""
    opened: list[tuple[str, _Values, int]] = [("", {}, 1)]
    line, counted = 1, 0
    for tag in _TAG.finditer(text):
        name, names = tag[2].upper(), [each[0] for each in opened]
        if name in _NOT_READ:
            raise UnreadableFile(f"the file holds {_NOT_READ[name]} statement; only bank and card statements are read")
        # Its end, or where a bank leaves that out, the start of the next or the end of their list.
        if (ended := _LISTS.get(name, name)) in names:
            while len(opened) > names.index(ended):
                inner, values, start = opened.pop()
                yield inner, values, opened[-1][1], start
        if tag[1] or tag[3]:
            continue
        if name in _ENTRIES and not any(each[0] in _STATEMENTS for each in opened):
            raise UnreadableFile("an entry stands outside any statement", text.count("\n", 0, tag.start()) + 1)
        if name in _KEPT:
            line, counted = line + text.count("\n", counted, tag.start()), tag.start()
            opened.append((name, {}, line))
        elif value := _ESCAPED.sub(lambda found: found[1] or html.unescape(found[2] or ""), tag[4]).strip():
            opened[-1][1].setdefault(name, value)
    if opened[1:] or not re.search(r"(?i)</OFX\s*>", text[-1000:]):
        raise UnreadableFile("the file is cut short: it lacks its end")


def _read(stream: BinaryIO, options: TextOptions, statements: StatementCollector) -> None:
    for name, values, outer, line in _aggregates(_decoded(read_whole(stream, "file"), options)):
        if name == "STATUS" and values.get("SEVERITY", "").upper() == "ERROR":
            said = f"{values.get('CODE', '')} {values.get('MESSAGE', '')}".strip()
            raise UnreadableFile("the file is the bank's error reply", line, repr(cut(said)))
        if name in ("LEDGERBAL", "CURRENCY"):
            outer |= values
        elif name in _ENTRIES:
            statements.add(_entry(values, outer.get("CURDEF"), PENDING if name == "STMTTRNP" else BOOKED), line)
        elif name in _STATEMENTS:
            days = _day(values.get("DTSTART")), _day(values.get("DTEND"))
            period, closing = "/".join(filter(None, days)), _number(values.get("BALAMT"))
            if _is_well_after(_day(values.get("DTASOF")), days[1]):
                closing = None  # it includes movements that the file does not list
            own = {"account": values.get("ACCTID"), "currency": values.get("CURDEF"), "statement": period}
            statements.end(line, days, **own, opening=None, closing=closing)


def _day(written: str | None) -> str | None:
    """The day where the bank is, whatever its zone."""
    return written and re.sub(r"^(\d{4})(\d\d)(\d\d).*", r"\1-\2-\3", written)


def _is_well_after(day: str | None, last_day: str | None) -> bool:
    """The balance at a period's end is often dated at the start of the next day."""
    try:
        return (date.fromisoformat(day or "") - date.fromisoformat(last_day or "")).days > 1
    except ValueError:
        return False


def _number(written: str | None) -> str | None:
    """A comma is a decimal mark, since OFX has no thousands."""
    return written.replace(",", ".") if written and _NUMBER.fullmatch(written) else written


def _entry(values: _Values, currency: str | None, status: str) -> StatementEntry:
    amount, foreign, rate = _number(values.get("TRNAMT")), values.get("CURSYM"), _number(values.get("CURRATE"))
    if currency and foreign not in (None, currency):  # under CURRENCY, unlike ORIGCURRENCY, it is not yet converted
        are_numbers = _NUMBER.fullmatch(amount or "") and _NUMBER.fullmatch(rate or "")
        amount = f"{Decimal(amount or 0) * Decimal(rate or 0):f}" if are_numbers else f"{amount} {foreign}"
    if "CORRECTACTION" in values:  # only a person can take back what was delivered
        status = f"{values['CORRECTACTION']} of the entry {values.get('CORRECTFITID')}"
    return StatementEntry(
        currency or foreign,
        _day(values.get("DTPOSTED") or values.get("DTTRAN")),
        _day(values.get("DTAVAIL")),
        amount,
        values.get("EXTDNAME") or values.get("NAME"),
        values.get("ACCTID"),
        values.get("MEMO") or values.get("EXTDNAME") or values.get("NAME"),
        values.get("REFNUM") or (values["CHECKNUM"] if values.get("CHECKNUM", "").strip("0") else None),
        values.get("FITID"),
        status,
    )


OFX = statement_reader("an OFX statement", is_ofx, _read)
