"""SWIFT statements and interim reports: MT940 and MT942, with or without their envelope."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise
from typing import BinaryIO, NamedTuple

from noeva_dagster.formats.banks.mt940_details import details_of
from noeva_dagster.formats.banks.statements import BOOKED, PENDING, StatementCollector, StatementEntry, statement_reader
from noeva_dagster.formats.limits import MAX_LINE
from noeva_dagster.formats.options import TextOptions
from noeva_dagster.model.errors import UnreadableFile, cut

_TAG = re.compile(r"(?:[-{].*\{4:)?:(2[015]|25P|28C?|13D?|34F|6[02][FM]?|6[145]|86|90[CD]|NS):")
_END = re.compile(r"-(\}.*|XXX)?\s*")
_BALANCE = re.compile(r"([CD])(\d{6})([A-Z]{3})(\d+,\d*|\d+\.\d+)")
_ENTRY = re.compile(r"(\d{6})(\d{4}| {4})?([RE]?[CD])[A-Z]?(\d+(?:[,.]\d*)?)[NFS][A-Z0-9 ]{0,3}(.*?)(?://(.*))?")
_OUT = ("D", "ED", "RC")  # RC reverses a credit
_CUT = "the file is cut short: a statement has no end"


class _Field(NamedTuple):
    tag: str
    lines: list[str]
    number: int


@dataclass
class _Message:
    line: int
    values: dict[str, str] = field(default_factory=dict)  # by the digits of the tag
    entries: int = 0
    totalled: int | None = None  # the entries that MT942 says it has

    @property
    def currency(self) -> str:
        return self.values.get("60", "")[7:10] or self.values.get("34", "")[:3]


def is_mt940(start: bytes) -> bool:
    return all(re.search(rb"(?:^|[\r\n\x01\xbf\xfe]|\{4:):" + tag + b":", start) for tag in (b"20", b"25P?"))


def _fields(text: io.TextIOBase) -> Iterator[_Field]:
    """The end of a message is a field with no tag."""
    lines = (line.strip("\r\n\x01\x03\x1a\ufeff") for line in iter(partial(text.readline, MAX_LINE), ""))
    current = _Field("", [], 0)
    for number, (line, following) in enumerate(pairwise(chain(lines, [":"])), 1):
        found = _TAG.match(line) if line[:1] in ":{-" else None
        # A description may be wrapped just before the minutes of a time, or before a dash.
        is_text = current.tag == "86" and following[:1] not in ":{" and not (found and found[1] in ("61", "86"))
        if found and not (is_text and found[1][0] in "12"):
            yield current
            current = _Field(found[1], [line[found.end() :]], number)
        elif (
            line[:1] == "-"
            and _END.fullmatch(line)
            and not (current.tag == "86" and following.startswith((":6", ":9")))
        ):
            yield current
            current = _Field("", [], number)
        elif current.tag:
            current.lines.append(line)
    yield current


def _read(stream: BinaryIO, options: TextOptions, statements: StatementCollector) -> None:
    text = io.TextIOWrapper(stream, options.encoding)
    message: _Message | None = None
    entry: list[_Field] = []
    try:
        for each in _fields(text):
            if entry and each.tag in ("86", "NS"):
                entry.append(each)
                continue
            if entry and message:
                statements.add(_entry(entry, message.currency), entry[0].number)
                entry = []
            message = _followed(message, each, statements)
            entry = [each] if each.tag == "61" else []
    finally:
        text.detach()
    if message:
        _end(message, statements, is_ended=False)


def _followed(message: _Message | None, each: _Field, statements: StatementCollector) -> _Message | None:
    """The message that is open after this field."""
    kind = each.tag[:2]
    # Some banks start the next page or account without a new reference.
    goes_on = message is not None and "62" in message.values and kind in ("25", "28", "60")
    if message and (goes_on or kind in ("", "20")):
        _end(message, statements, is_ended=True)
        message = _Message(each.number, {tag: message.values[tag] for tag in ("20", "25")}) if goes_on else None
    if kind == "20":
        message = _Message(each.number)
    if kind == "61" and (message is None or "62" in message.values):
        raise UnreadableFile("an entry stands outside any statement", each.number, repr(cut(each.lines[0], 80)))
    if message is None:
        return None
    if kind == "90" and (count := re.match(r"\d{1,9}", each.lines[0])):
        message.totalled = (message.totalled or 0) + int(count[0])
    message.entries += kind == "61"
    message.values[kind] = each.lines[0].strip()
    return message


def _day(written: str) -> str:
    """Banks that count each month as 30 days also write 30 February."""
    year = int(written[:2]) + (2000 if written[:2] < "80" else 1900)
    day = min(written[4:], "28" if year % 4 else "29") if written[2:] in ("0229", "0230") else written[4:]
    return f"{year}-{written[2:4]}-{day}"


def _number(written: str, is_out: bool) -> str:
    return "-" * is_out + written.replace(",", ".").removesuffix(".")


def _entry(fields: list[_Field], currency: str) -> StatementEntry:
    first, *more = fields[0].lines
    details = details_of([line for each in fields[1:] for line in each.lines], " ".join(more).strip())
    if not (found := _ENTRY.fullmatch(first.strip())):
        day = _day(first[:6]) if re.match(r"\d{6}", first) else None
        return StatementEntry(currency, day, day, f":61:{first}", *details, None, BOOKED)
    value_day, booked, mark, amount, reference, bank_reference = found.groups()
    day = value_day
    if booked and booked.strip():  # it has no year, and may lie across New Year from the value date
        years = round((int(value_day[2:4]) - int(booked[:2])) / 12.1)
        day = f"{(int(value_day[:2]) + years) % 100:02}{booked}"
    if not details.reference and reference.strip() not in ("NONREF", "EREF", "KREF+"):
        details = details._replace(reference=reference)
    bank_reference = None if bank_reference == "NONREF" else bank_reference
    status = PENDING if mark[0] == "E" else BOOKED
    return StatementEntry(
        currency, _day(day), _day(value_day), _number(amount, mark in _OUT), *details, bank_reference, status
    )


def _end(message: _Message, statements: StatementCollector, is_ended: bool) -> None:
    values = message.values
    is_interim = "60" not in values and bool(values.keys() & {"34", "13"})
    if not ((is_ended or message.totalled is not None) if is_interim else values.keys() >= {"25", "60", "62"}):
        raise UnreadableFile(
            _CUT if "62" not in values else "a statement lacks its account or its opening balance", message.line
        )
    if is_interim and message.totalled not in (None, message.entries):
        raise UnreadableFile("the file is incomplete: its totals count other entries than it has", message.line)
    balances = [_BALANCE.fullmatch(values[tag]) for tag in ("60", "62") if not is_interim]
    for tag in (tag for tag, found in zip(("60", "62"), balances, strict=False) if not found):
        raise UnreadableFile(
            "a balance is damaged, or the file is cut short in it", message.line, repr(cut(values[tag], 80))
        )
    opening, closing = balances or (None, None)
    statements.end(
        message.line,
        (opening and _day(opening[2]), closing and _day(closing[2])),
        account=values.get("25"),
        statement=values.get("28") or values["20"],
        opening=opening and _number(opening[4], opening[1] == "D"),
        closing=closing and _number(closing[4], closing[1] == "D"),
        currency=" ".join(dict.fromkeys([message.currency, *([closing[3]] if closing else ())])),
    )


MT940 = statement_reader("an MT940 statement", is_mt940, _read)
