"""Rows as CSV, many files at once: a large slice is written in one go and its bytes are cut at each group."""

import codecs
import io
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import chain, groupby
from operator import itemgetter
from typing import Annotated, Literal

import polars as pl
from pydantic import AfterValidator, BeforeValidator

from noeva_dagster.formats.text_writer import plain_text
from noeva_dagster.formats.writer import FormatWriter
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Delimiter, Encoding, Options, Text
from noeva_dagster.model.threads import map_ahead

_SLICE = 100_000  # rows
_FORMULA = r"^(?:[\x00- ]*[=+\-@]|[\t\r])"
_PLAIN_NUMBER = r"^\s*[+\-][0-9.,]*\s*$"


def _line_ending(written: object) -> object:
    names = {"\n": "lf", "\r\n": "crlf", "\\n": "lf", "\\r\\n": "crlf"}
    return names.get(written, written.lower()) if isinstance(written, str) else written


def _date_format(written: str) -> str:
    try:
        pl.Series([date.min]).dt.to_string(written)
    except pl.exceptions.PolarsError:
        raise OptionError("not a strftime format for dates, such as %d/%m/%Y") from None
    return written


class CsvOutputOptions(Options):
    delimiter: Delimiter = ","
    """CSV."""
    encoding: Encoding = "utf-8"
    """CSV. `utf-8-sig` adds the mark that Excel looks for. A character that the encoding lacks fails the step."""
    line_ending: Annotated[Literal["lf", "crlf"], BeforeValidator(_line_ending)] = "lf"
    """CSV."""
    decimal_mark: Literal[".", ","] = "."
    """CSV."""
    date_format: Annotated[Text, AfterValidator(_date_format)] | None = None
    """CSV: a strftime format for `date` fields. By default ISO."""
    escape_formulas: bool = True
    """CSV: a text that a spreadsheet would run as a formula gets a leading `'`, and the step reports how many did as
    `formulas_escaped`. Turn it off for machine readers."""


@dataclass
class _WrittenSlice:
    rest_of_earlier_file: bytes
    new_files: list[bytes]  # the last may be continued in the next slice
    escaped: int  # cells


@dataclass
class CsvWriter:
    delimiter: str = ","
    encoding: str = "utf-8"
    line_ending: str = "\n"
    decimal_mark: str = "."
    date_format: str | None = None
    escape_formulas: bool = True
    escaped: int = 0  # cells so far

    def files(self, rows: pl.DataFrame, starts: pl.Series) -> Iterator[Iterator[bytes]]:
        """Yields the bytes of each file. `starts` holds the position of each one's first row."""
        header = self._header(rows.columns)
        if rows.is_empty():
            yield from (self.encoded(iter([header])) for _ in starts)
            return
        # polars would take a name such as `*` for a pattern.
        rows = pl.DataFrame([values.alias(str(position)) for position, values in enumerate(rows)])
        for _, numbered in groupby(self._numbered_pieces(rows, starts), key=itemgetter(0)):
            pieces = (piece for _, piece in numbered)
            yield self.encoded(chain([header], pieces))

    def _header(self, fields: list[str]) -> bytes:
        names = pl.Series(fields, dtype=pl.String).replace("", None)
        if self.escape_formulas:
            names, _ = _escape(names)
        cells = names.to_frame().transpose().get_columns()
        return b"".join(self._cut(cells, starts=pl.Series([], dtype=pl.UInt32)))

    def _numbered_pieces(self, rows: pl.DataFrame, starts: pl.Series) -> Iterator[tuple[int, bytes]]:
        """Yields the text of all rows in pieces, each with the number of its file."""

        def write_from(offset: int) -> _WrittenSlice:
            starts_in_slice = starts.filter(starts.is_between(offset, offset + _SLICE - 1)) - offset
            return self._write_slice(rows.slice(offset, _SLICE), starts_in_slice)

        file = 0
        for written in map_ahead(write_from, range(0, rows.height, _SLICE)):
            self.escaped += written.escaped
            if written.rest_of_earlier_file:
                yield file, written.rest_of_earlier_file
            for piece in written.new_files:
                file += 1
                yield file, piece

    def _write_slice(self, rows: pl.DataFrame, starts: pl.Series) -> _WrittenSlice:
        cells = []
        escaped = 0
        for original, values in zip(rows, rows.select(map(self._as_written, rows)), strict=True):
            is_text = values.dtype == pl.String and original.dtype not in (pl.Date, pl.Decimal)
            if self.escape_formulas and is_text:
                values, count = _escape(values)
                escaped += count
            cells.append(values)
        rest, *new_files = self._cut(cells, starts)
        return _WrittenSlice(rest, new_files, escaped)

    def _cut(self, cells: list[pl.Series], starts: pl.Series) -> list[bytes]:
        """Returns the text before the first start, and that after each.

        A random marker is put before the first cell of each start's row, and the text is split there.
        """
        if len(cells) == 1:  # a blank line would not be a record
            cells[0] = cells[0].cast(pl.String).fill_null("")
        marker = uuid.uuid4().hex[:11]
        first = cells[0].cast(pl.String)
        cells[0] = first.clone().scatter(starts, marker + first.gather(starts).fill_null(""))
        buffer = io.BytesIO()
        pl.DataFrame(cells).write_csv(
            buffer, include_header=False, separator=self.delimiter, line_terminator=self.line_ending
        )
        pieces = buffer.getvalue().split(marker.encode())
        if len(pieces) != len(starts) + 1:
            raise StepError("the rows could not be cut into their files; run again")
        for n in range(1, len(pieces)):
            if pieces[n - 1].endswith(b'"'):  # rows end in a line ending, so this quote opens the marked cell
                pieces[n - 1] = pieces[n - 1][:-1]
                pieces[n] = b'"' + pieces[n]
            elif len(cells) == 1 and pieces[n].startswith(self.line_ending.encode()):
                pieces[n] = b'""' + pieces[n]
        return pieces

    def _as_written(self, values: pl.Series) -> pl.Expr:
        name, dtype = values.name, values.dtype
        value = pl.col(name)
        if dtype == pl.Date:
            return pl.lit(_days_as_text(values, self.date_format or "%Y-%m-%d")).alias(name)
        if dtype.is_decimal() or dtype.is_float():
            return value if self.decimal_mark == "." else value.cast(pl.String).str.replace(".", ",", literal=True)
        if dtype == pl.Boolean or dtype.is_integer():
            return value
        text = plain_text(value, dtype)
        return pl.when(text != "").then(text).alias(name)  # polars would quote an empty string

    def encoded(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        if self.encoding == "utf-8":
            return pieces
        return self._transcoded(pieces)

    def _transcoded(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from codecs.iterencode((piece.decode() for piece in pieces), self.encoding)
        except UnicodeEncodeError as error:
            around = error.object[max(0, error.start - 30) : error.end + 30]
            raise StepError(
                f"{error.object[error.start]!r} cannot be written in {self.encoding}; choose another `encoding` "
                f"(found in {around!r})"
            ) from None


def _days_as_text(days: pl.Series, date_format: str) -> pl.Series:
    """Formats each day once, since rows far outnumber days."""
    numbers = days.to_physical()
    first, last = numbers.min(), numbers.max()
    if not isinstance(first, int) or not isinstance(last, int) or last - first > len(days):
        return days.dt.to_string(date_format)
    calendar = pl.int_range(first, last + 1, eager=True).cast(pl.Date)
    return calendar.dt.to_string(date_format).gather(numbers - first)


def _escape(values: pl.Series) -> tuple[pl.Series, int]:
    """Returns the texts with a `'` before each that a spreadsheet would run, and how many those are."""
    # Comparisons are far cheaper than the pattern, and rule out what starts with a letter or a digit.
    positions = (values < "A").arg_true()
    if not positions.is_empty():
        suspects = values.gather(positions)
        positions = positions.filter((suspects < "0") | (suspects >= "="))
    if positions.is_empty():
        return values, 0
    suspects = values.gather(positions)
    formulas = positions.filter(suspects.str.contains(_FORMULA) & ~suspects.str.contains(_PLAIN_NUMBER))
    if formulas.is_empty():
        return values, 0
    return values.clone().scatter(formulas, "'" + values.gather(formulas)), len(formulas)


def _make(options: CsvOutputOptions, *_: object) -> CsvWriter:
    return CsvWriter(
        delimiter=options.delimiter,
        encoding=options.encoding,
        line_ending="\r\n" if options.line_ending == "crlf" else "\n",
        decimal_mark=options.decimal_mark,
        date_format=options.date_format,
        escape_formulas=options.escape_formulas,
    )


CSV = FormatWriter("csv", _make, CsvOutputOptions)
