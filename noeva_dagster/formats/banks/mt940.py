"""SWIFT statements and interim reports: MT940 and MT942, with or without their envelope."""

import io
import re
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from noeva_dagster.formats.banks.mt940_details import details_of
from noeva_dagster.formats.banks.mt940_fields import END_OF_MESSAGE, SwiftField, swift_fields
from noeva_dagster.formats.banks.statements import (
    BOOKED,
    PENDING,
    BankFormat,
    StatementCollector,
    StatementEntry,
    StatementSummary,
    first_reference,
)
from noeva_dagster.formats.options import TextOptions
from noeva_dagster.formats.signatures import is_mt940
from noeva_dagster.model.errors import UnreadableFile, cut

# Tags, without the letter that some have after their digits.
_CREATED = "13"
_REFERENCE = "20"
_ACCOUNT = "25"
_NUMBER = "28"
_FLOOR_LIMIT = "34"
_OPENING = "60"
_ENTRY = "61"
_CLOSING = "62"
_TOTAL = "90"
_DETAILS = ("86", "NS")

_BALANCE_LINE = re.compile(r"(?P<mark>[CD])(?P<day>\d{6})(?P<currency>[A-Z]{3})(?P<amount>\d+[,.]\d*)")
_DAYS_AND_MARK = r"(?P<value_day>\d{6})(?:(?P<booking_day>\d{4})| {4})?(?P<mark>[RE]?[CD])[A-Z]? ?"
_TYPE_CODE = r"(?!NONREF)[NFS][A-Z0-9 ]{0,3}"
_REFERENCES = r"(?P<reference>.*?)(?://(?P<bank_reference>.*))?"
_ENTRY_LINE = re.compile(rf"{_DAYS_AND_MARK}(?P<amount>\d+(?:[,.]\d*)?){_TYPE_CODE}{_REFERENCES}")
# Where no type code follows at once, the amount must show that it is whole. Else `4O,00` would be read as 4.
_WHOLE_AMOUNT = r"\d+[,.](?:\d\d(?![\d,.])|\d*(?=$|//|NONREF| +[A-Z/]))"
_LOOSE_ENTRY_LINE = re.compile(rf"{_DAYS_AND_MARK}(?P<amount>{_WHOLE_AMOUNT})(?: {{1,3}}{_TYPE_CODE}| *){_REFERENCES}")
_ENDS_BEFORE_AMOUNT = re.compile(_DAYS_AND_MARK)
_ENDS_IN_AMOUNT = re.compile(rf"{_DAYS_AND_MARK}[\d,.]+")
_REFERENCE_WIDTH = 16
_PAID_TO_OTHERS = ("D", "ED", "RD")  # RD reverses such a payment, and names its parties
_OUTGOING = ("D", "ED", "RC")  # RC reverses a credit


class _SwiftBalance(NamedTuple):
    amount: str
    day: str
    currency: str


@dataclass
class _SwiftMessage:
    """One statement, or one page of it, as far as it has been read."""

    line: int
    values: dict[str, str] = field(default_factory=dict)  # the first line of each field, by tag
    entry_count: int = 0
    stated_count: int | None = None  # of entries, in the totals of an MT942

    @property
    def currency(self) -> str:
        return self.values.get(_OPENING, "")[7:10] or self.values.get(_FLOOR_LIMIT, "")[:3]

    @property
    def is_closed(self) -> bool:
        return _CLOSING in self.values

    def note(self, tag: str, value: str) -> None:
        if tag == _ACCOUNT and self.entry_count and self.values.get(tag) != value.strip():
            raise UnreadableFile("a statement names another account after its entries", self.line, repr(cut(value, 80)))
        self.values[tag] = value.strip()
        if tag == _ENTRY:
            self.entry_count += 1
        elif tag == _TOTAL and (count := re.match(r"\d{1,9}", value)):
            self.stated_count = (self.stated_count or 0) + int(count[0])

    def summary(self, has_end: bool) -> StatementSummary:
        """Refuses the file unless the message is whole. `has_end` is false if the file just stops in it."""
        is_interim = _OPENING not in self.values and (_FLOOR_LIMIT in self.values or _CREATED in self.values)
        if is_interim:
            return self._interim_summary(has_end)
        if not self.values.keys() >= {_ACCOUNT, _OPENING, _CLOSING}:
            raise self._incomplete()
        opening = self._balance(_OPENING)
        closing = self._balance(_CLOSING)
        return StatementSummary(
            account=self.values[_ACCOUNT],
            statement=self._name,
            currency=" ".join(dict.fromkeys([opening.currency, closing.currency])),
            opening=opening.amount,
            closing=closing.amount,
            opening_day=opening.day,
            closing_day=closing.day,
        )

    def _interim_summary(self, has_end: bool) -> StatementSummary:
        """An MT942 has no balances, so only its end or its totals show that it is whole."""
        if not has_end and self.stated_count is None:
            raise self._incomplete()
        if self.stated_count not in (None, self.entry_count):
            raise UnreadableFile("the file is incomplete: its totals count other entries than it has", self.line)
        return StatementSummary(
            account=self.values.get(_ACCOUNT),
            statement=self._name,
            currency=self.currency,
            opening=None,
            closing=None,
            opening_day=None,
            closing_day=None,
        )

    @property
    def _name(self) -> str:
        return self.values.get(_NUMBER) or self.values[_REFERENCE]

    def _incomplete(self) -> UnreadableFile:
        if self.is_closed:
            return UnreadableFile("a statement lacks its account or its opening balance", self.line)
        return UnreadableFile("the file is cut short: a statement has no end", self.line)

    def _balance(self, tag: str) -> _SwiftBalance:
        balance = _BALANCE_LINE.fullmatch(self.values[tag])
        if not balance:
            cause = "a balance is damaged, or the file is cut short in it"
            raise UnreadableFile(cause, self.line, repr(cut(self.values[tag], 80)))
        return _SwiftBalance(_signed(balance["amount"], balance["mark"]), _day(balance["day"]), balance["currency"])


class _MessageReader:
    """Takes a file's fields in their order, and hands each entry and statement on once it has ended."""

    def __init__(self, statements: StatementCollector) -> None:
        self._statements = statements
        self._message: _SwiftMessage | None = None
        self._entry: SwiftField | None = None  # its details may still follow
        self._details: list[list[str]] = []  # the lines of each such field

    def take(self, swift_field: SwiftField) -> None:
        if self._entry and swift_field.tag in _DETAILS:
            self._details.append(swift_field.lines)
            return
        self._end_entry()
        tag = swift_field.tag[:2]
        if tag == _ENTRY:
            self._start_entry(swift_field)
        else:
            self._end_or_start_message(tag, swift_field.line_number)
        if self._message:
            self._message.note(tag, swift_field.lines[0])

    def finish(self) -> None:
        if self._entry and not self._details and _ENDS_IN_AMOUNT.fullmatch("".join(self._entry.lines)):
            raise UnreadableFile("the file is cut short: it ends in an amount", self._entry.line_number)
        self._end_entry()
        self._end_message(has_end=False)

    def _start_entry(self, entry: SwiftField) -> None:
        if self._message is None or self._message.is_closed:
            cause = "an entry stands outside any statement"
            raise UnreadableFile(cause, entry.line_number, repr(cut(entry.lines[0], 80)))
        self._entry = entry
        self._details = []

    def _end_entry(self) -> None:
        if self._entry and self._message:
            entry = _entry(self._entry.lines, self._details, self._message.currency)
            self._statements.add(entry, self._entry.line_number)
        self._entry = None

    def _end_or_start_message(self, tag: str, line: int) -> None:
        earlier = self._message
        if tag == END_OF_MESSAGE:
            self._end_message()
        elif tag == _REFERENCE:
            self._end_message()
            self._message = _SwiftMessage(line)
        elif earlier and earlier.is_closed and tag in (_ACCOUNT, _NUMBER, _OPENING):
            # Some banks start the next page or account without a new reference.
            self._end_message()
            inherited = {_REFERENCE: earlier.values[_REFERENCE], _ACCOUNT: earlier.values[_ACCOUNT]}
            self._message = _SwiftMessage(line, inherited)

    def _end_message(self, has_end: bool = True) -> None:
        if self._message:
            self._statements.end(self._message.summary(has_end), self._message.line)
        self._message = None


def _collect(stream: BinaryIO, options: TextOptions, statements: StatementCollector) -> None:
    reader = _MessageReader(statements)
    text = io.TextIOWrapper(stream, options.encoding)
    try:
        for swift_field in swift_fields(text):
            reader.take(swift_field)
    finally:
        text.detach()
    reader.finish()


def _entry(lines: list[str], detail_fields: list[list[str]], currency: str) -> StatementEntry:
    first, *more = lines
    if more and _ENDS_BEFORE_AMOUNT.fullmatch(first):
        first += more.pop(0)
    parts = _ENTRY_LINE.fullmatch(first.strip()) or _LOOSE_ENTRY_LINE.fullmatch(first.strip())
    if not parts:
        details = details_of(detail_fields, supplement=" ".join(more).strip(), is_paid_to_other=True)
        day = _day(first[:6]) if re.match(r"\d{6}", first) else None
        # The whole line stands for the amount, so the contract refuses the row and shows it.
        return StatementEntry(currency, day, day, f":61:{first}", *details, id=None, status=BOOKED)
    reference, text_after = _split_reference(parts["reference"])
    supplement = " ".join([text_after, *more]).strip()
    details = details_of(detail_fields, supplement, is_paid_to_other=parts["mark"] in _PAID_TO_OTHERS)
    return StatementEntry(
        currency=currency,
        date=_booking_day(parts["booking_day"], parts["value_day"]),
        value_date=_day(parts["value_day"]),
        amount=_signed(parts["amount"], parts["mark"]),
        counterparty=details.counterparty,
        counterparty_account=details.counterparty_account,
        description=details.description,
        reference=first_reference(details.reference, reference),
        id=first_reference(parts["bank_reference"]),
        status=PENDING if parts["mark"].startswith("E") else BOOKED,
    )


def _split_reference(written: str) -> tuple[str, str]:
    """Returns the reference, and the text that some banks put after it once they have padded it to its full width."""
    reference = written[:_REFERENCE_WIDTH]
    if reference.endswith("  "):
        return reference.rstrip(), written[_REFERENCE_WIDTH:]
    return written, ""


def _booking_day(month_and_day: str | None, value_day: str) -> str:
    """The booking day has no year, and may lie across New Year from the value day."""
    if not month_and_day:
        return _day(value_day)
    months_apart = int(value_day[2:4]) - int(month_and_day[:2])
    year = int(value_day[:2]) + round(months_apart / 12.1)  # a little over 12, so that six months count as none
    return _day(f"{year % 100:02}{month_and_day}")


def _day(written: str) -> str:
    """Turns YYMMDD into an ISO date."""
    year = int(written[:2]) + (2000 if written[:2] < "80" else 1900)
    month = written[2:4]
    day = written[4:]
    if month == "02" and day in ("29", "30"):  # from banks that count each month as 30 days
        day = "28" if year % 4 else "29"
    return f"{year}-{month}-{day}"


def _signed(amount: str, mark: str) -> str:
    number = amount.replace(",", ".").removesuffix(".")
    return f"-{number}" if mark in _OUTGOING else number


MT940 = BankFormat("an MT940 statement", is_mt940, _collect).reader()
