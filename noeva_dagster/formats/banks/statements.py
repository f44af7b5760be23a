"""What the readers of bank statements share: their fields, and the gathering of entries into rows."""

from collections.abc import Callable
from functools import cache, partial
from typing import BinaryIO, NamedTuple

import polars as pl

from noeva_dagster.contracts.field import Field
from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.options import TextOptions
from noeva_dagster.formats.rows import Block, FormatReader, Rows, Section, cells
from noeva_dagster.formats.signatures import other_format
from noeva_dagster.model.errors import OptionError, UnreadableFile
from noeva_dagster.model.records import END, LINE, ROW, START

BOOKED, PENDING = "booked", "pending"
OF_STATEMENT = ("account", "statement", "opening", "closing")
START_BYTES = 8192  # in which a file shows what it is
_BATCH = 20_000
_THREE_DECIMALS = ["BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"]  # by ISO 4217


class StatementEntry(NamedTuple):
    """As plain text: ISO dates and signed numbers. What is neither stays as written, and the contract refuses it."""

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


@cache
def _contract(scale: int) -> dict[str, Field]:
    text, money = Field(type="text", required=False), Field(type="decimal", scale=scale, decimal_mark=".")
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


class StatementCollector:
    """A reader adds each statement's entries, and then ends it."""

    def __init__(self, rows: Rows, options: TextOptions) -> None:
        self._rows, self._constants = rows, options.constant_columns
        self._entries: list[StatementEntry] = []
        self._lines: list[int] = []
        self._first = 1
        rows.section_fields = OF_STATEMENT

    def add(self, entry: StatementEntry, line: int) -> None:
        self._entries.append(entry)
        self._lines.append(line)
        if len(self._entries) == _BATCH:
            self.flush()

    def end(self, line: int, days: tuple[str | None, str | None], **values: str | None) -> None:
        """`days` are those of its balances. `values` are its `OF_STATEMENT` and its currency."""
        self._rows.sections.append(Section(self._first, line, values | {START: days[0], END: days[1]}))
        self._first = self._rows.found + len(self._entries) + 1

    def flush(self) -> None:
        if self._entries:
            columns = map(cells, StatementEntry._fields, zip(*self._entries, strict=True))
            frame = pl.DataFrame([*columns, pl.Series(LINE, self._lines, pl.UInt32)]).with_columns(self._constants)
            self._rows.add(Block([frame.with_row_index(ROW, self._rows.found + 1)]))
            self._rows.found += frame.height
            self._entries, self._lines = [], []


_Read = Callable[[BinaryIO, TextOptions, StatementCollector], None]


def statement_reader(name: str, is_one: Callable[[bytes], bool], read: _Read) -> FormatReader:
    require = partial(_require, name, is_one)
    return FormatReader(TextOptions, _check, partial(_read, require, read), find_header=require, contract=contract_for)


def _check(options: TextOptions) -> None:
    for option in sorted(options.model_fields_set & {"columns", "emit"}):
        raise OptionError("does not apply to a bank statement, which has its own fields and is read whole", option)
    for name in options.constants.keys() & _contract(2).keys():
        raise OptionError(f"the field name `{name}` is already in use", "constants", name)


def _require(name: str, is_one: Callable[[bytes], bool], stream: BinaryIO, options: TextOptions) -> None:
    start = stream.read(START_BYTES)
    stream.seek(0)
    if not start.strip():
        raise UnreadableFile("the file is empty")
    if not is_one(start.replace(b"\0", b"")):  # which leaves the ASCII of UTF-16
        raise UnreadableFile(f"the file is not {name} but {other_format(start) or 'something else'}")


def _read(
    require: Callable[[BinaryIO, TextOptions], None], read: _Read, stream: BinaryIO, options: TextOptions, rows: Rows
) -> Rows:
    statements = StatementCollector(rows, options)
    try:
        require(stream, options)
        read(stream, options, statements)
        statements.flush()
    except UnreadableFile as problem:
        return Rows(problem=problem)
    except UnicodeError:
        return Rows(problem=UnreadableFile(wrong_encoding(options.encoding)))
    return rows if rows.sections else Rows(problem=UnreadableFile("the file holds no statement"))
