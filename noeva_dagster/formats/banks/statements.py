"""What the readers of bank statements share: their fields, and the gathering of entries into rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import BinaryIO, NamedTuple

import polars as pl

from noeva_dagster.contracts.field import Field
from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.options import TextOptions
from noeva_dagster.formats.rows import Block, FormatReader, Rows, Section, cells
from noeva_dagster.formats.signatures import STATEMENT_BYTES, refuse_other_formats, start_of
from noeva_dagster.model.errors import OptionError, UnreadableFile
from noeva_dagster.model.records import END, LINE, START, WHY

BOOKED = "booked"
PENDING = "pending"
BANK = "_bank"  # of a section
OF_STATEMENT = ("account", "statement", "opening", "closing")  # the fields that a row takes from its statement
OF_WORDING = frozenset({"counterparty", "counterparty_account", "description", "reference"})
_BATCH = 20_000
_THREE_DECIMALS = ["BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"]  # by ISO 4217
_NO_REFERENCE = {"", "NONREF", "NOREF", "NOTPROVIDED", "NOT PROVIDED"}
_KINDS_OF_REFERENCE = {"EREF", "EREF+", "KREF", "KREF+", "MARF", "MREF", "MREF+", "PREF"}  # which the text then has
_PLACEHOLDERS = _NO_REFERENCE | _KINDS_OF_REFERENCE


class StatementEntry(NamedTuple):
    """One movement as text, with ISO dates and signed numbers.

    A date or a number that cannot be read stays as written, so that the contract refuses its row.
    """

    currency: str | None
    date: str | None
    value_date: str | None
    amount: str | None
    counterparty: str | None
    counterparty_account: str | None
    description: str | None
    reference: str | None
    id: str | None
    status: str


class StatementSummary(NamedTuple):
    """What a statement says of itself, as text of the same kind."""

    account: str | None
    statement: str | None  # its number or name
    currency: str | None
    opening: str | None
    closing: str | None
    opening_day: str | None
    closing_day: str | None
    bank: str | None = None  # where the account's number does not name it


@cache
def _contract(scale: int) -> dict[str, Field]:
    text = Field(type="text", required=False)
    money = Field(type="decimal", scale=scale, decimal_mark=".")
    balance = money.model_copy(update={"required": False})
    return dict.fromkeys(("account", *StatementEntry._fields, *OF_STATEMENT), text) | {
        "account": Field(type="text"),
        "date": Field(type="date"),
        "value_date": Field(type="date", required=False),
        "amount": money,
        "status": Field(type="text", one_of=[BOOKED, PENDING]),
        "opening": balance,
        "closing": balance,
    }


def contract_for(rows: pl.DataFrame) -> dict[str, Field]:
    has_three = "currency" in rows.columns and rows["currency"].cast(pl.String).is_in(_THREE_DECIMALS).any()
    return _contract(3 if has_three else 2)


def is_pending(rows: pl.DataFrame) -> pl.Series:
    if "status" not in rows.columns:
        return pl.repeat(False, rows.height, eager=True)
    return rows["status"].cast(pl.String).str.contains(f"(?i)^({PENDING}|PDNG)$").fill_null(False)


def first_reference(*candidates: str | None) -> str | None:
    """Returns the first that is a reference, and not what banks write for the lack of one."""
    for candidate in candidates:
        if candidate and candidate.strip().upper() not in _PLACEHOLDERS:
            return candidate
    return None


class StatementCollector:
    """A reader adds each statement's entries, and then ends it."""

    def __init__(self, rows: Rows, options: TextOptions) -> None:
        self._rows = rows
        self._constants = options.constant_columns
        self._entries: list[StatementEntry] = []  # not yet in `rows`
        self._lines: list[int] = []
        self._why_skipped: dict[int, str] = {}  # by position among those entries
        self._first_row = 1  # of the statement that is open
        rows.section_fields = OF_STATEMENT

    def add(self, entry: StatementEntry, line: int) -> None:
        self._entries.append(entry)
        self._lines.append(line)
        if len(self._entries) == _BATCH:
            self.flush()

    def skip(self, entry: StatementEntry, line: int, why: str) -> None:
        """Accounts for an entry that is no movement. It keeps its row number."""
        self._why_skipped[len(self._entries)] = why
        self.add(entry, line)

    def end(self, summary: StatementSummary, line: int) -> None:
        values = {
            "account": summary.account,
            "statement": summary.statement,
            "opening": summary.opening,
            "closing": summary.closing,
            "currency": summary.currency,
            START: summary.opening_day,
            END: summary.closing_day,
            BANK: summary.bank,
        }
        self._rows.sections.append(Section(self._first_row, line, values))
        self._first_row = self._rows.found + len(self._entries) + 1

    def flush(self) -> None:
        if not self._entries:
            return
        values_by_field = zip(*self._entries, strict=True)
        columns = map(cells, StatementEntry._fields, values_by_field)
        frame = pl.DataFrame([*columns, pl.Series(LINE, self._lines, pl.UInt32)]).with_columns(self._constants)
        self._rows.add(self._block(self._rows.number(frame)))
        self._rows.filtered += len(self._why_skipped)
        self._entries = []
        self._lines = []
        self._why_skipped = {}

    def _block(self, records: pl.DataFrame) -> Block:
        if not self._why_skipped:
            return Block([records])
        is_skipped = pl.int_range(pl.len()).is_in(list(self._why_skipped))
        why = pl.Series(WHY, list(self._why_skipped.values()))
        return Block([records.filter(~is_skipped)], skipped=[records.filter(is_skipped).with_columns(why)])


@dataclass(frozen=True)
class BankFormat:
    description: str  # as in "the file is not a CAMT statement"
    is_one: Callable[[bytes], bool]  # by a file's start
    collect: Callable[[BinaryIO, TextOptions, StatementCollector], None]

    def reader(self) -> FormatReader:
        return FormatReader(TextOptions, _check, self._read, find_header=self._require, contract=contract_for)

    def _require(self, stream: BinaryIO, options: TextOptions) -> None:
        start = start_of(stream, STATEMENT_BYTES)
        if not start.strip():
            raise UnreadableFile("the file is empty")
        if not self.is_one(start.replace(b"\0", b"")):  # which leaves the ASCII of UTF-16
            refuse_other_formats(start, self.description)
            raise UnreadableFile(f"the file is not {self.description} but something else")

    def _read(self, stream: BinaryIO, options: TextOptions, rows: Rows) -> Rows:
        statements = StatementCollector(rows, options)
        try:
            self._require(stream, options)
            self.collect(stream, options, statements)
            statements.flush()
        except UnreadableFile as problem:
            return Rows(problem=problem)
        except UnicodeError:
            return Rows(problem=UnreadableFile(wrong_encoding(options.encoding)))
        if not rows.sections:
            return Rows(problem=UnreadableFile("the file holds no statement"))
        return rows


def _check(options: TextOptions) -> None:
    for option in ("columns", "emit"):
        if option in options.model_fields_set:
            raise OptionError("does not apply to a bank statement, which has its own fields and is read whole", option)
    for name in options.constants:
        if name in _contract(2):
            raise OptionError(f"the field name `{name}` is already in use", "constants", name)
