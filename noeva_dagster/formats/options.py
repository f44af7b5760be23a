"""The options that several readers share."""

import re
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr

from noeva_dagster.formats.limits import MAX_COLUMNS, MAX_LINES_TO_HEADER
from noeva_dagster.model.errors import OptionError, nearest
from noeva_dagster.model.options import Encoding, Names, Options, Regex, RowRegex, Text, about, group_count

Source = str | int  # a header name, or a position from 1
_ONE_GROUP = "needs exactly one group in parentheses, around the value"


def _source(source: Any) -> Source:
    if isinstance(source, str) and source.strip():
        return source
    if type(source) is int and 1 <= source <= MAX_COLUMNS:
        return source
    raise OptionError(f"expected a header name, or a position from 1 to {MAX_COLUMNS}")


def _columns(columns: Any) -> list[str] | dict[str, Source]:
    if isinstance(columns, dict) and columns:
        return {str(field): _source(source) for field, source in columns.items()}
    if not isinstance(columns, list) or not columns or not all(type(name) in (str, int) for name in columns):
        raise OptionError("expected a list of names, or a map from field to header name or position")
    names = [str(_source(str(name))) for name in columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise OptionError(f"`{repeated[0]}` is named twice")
    return names


def _header(header: Any) -> bool | int:
    text = str(header).lower()
    if text in ("true", "false"):
        return text == "true"
    if text.isdecimal() and 1 <= int(text) <= MAX_LINES_TO_HEADER:
        return int(text)
    raise OptionError(f"expected `false`, or a line number from 1 to {MAX_LINES_TO_HEADER}")


CheckedSource = Annotated[Source, PlainValidator(_source, json_schema_input_type=Source)]
Columns = list[str] | dict[str, Source]


class Skip(Options):
    """Rows that are not data: `column` with `matches`, or `line`, or `table`."""

    column: CheckedSource | None = None
    """A field, a header name or a position."""
    matches: RowRegex | None = None
    """Searched in that column's value, trimmed."""
    line: RowRegex | None = None
    """Searched in the row as written. A workbook's row reads as its cells with tabs between them."""
    table: RowRegex | None = None
    """As `line`, for the line that starts another table. The rows under it go too, until the header comes again."""

    def check(self) -> None:
        ways = [way for way in (self.column, self.line, self.table) if way is not None]
        has_half_a_pair = (self.column is None) != (self.matches is None)
        if len(ways) != 1 or has_half_a_pair:
            raise OptionError("give either `column` and `matches`, or `line`, or `table`")


class FillDown(Options):
    """For exports that write a value once and leave it out of the rows below. A list stands for its `fields`."""

    fields: Annotated[Names, Field(min_length=1)]
    """An empty one takes the value of the row above. Without `within`, a value in one field ends the run of those
    listed after it, so list the outermost first."""
    within: Names = Field(default_factory=list)
    """Only among neighbouring rows that have the same value in these fields."""


def _as_fill_down(written: Any) -> Any:
    return {"fields": written} if isinstance(written, str | list) else written


class ReaderOptions(Options):
    columns: Annotated[Columns, PlainValidator(_columns, json_schema_input_type=Columns)] | None = None
    """A list of header names, or a map from field to a header name or a position from 1. Names match whatever their
    case, padding and order. For JSON a source is a JMESPath, and for XML an XPath from the record; in both, `../`
    leads to what is around the record. Without `columns`, every one is kept as written."""
    emit: Literal["atomic", "partial"] = "atomic"
    """For a file that breaks part-way. `atomic`: it gives no rows. `partial`: the rows before the break pass, and
    the rest is one dead letter."""
    constants: dict[str, str] = Field(default_factory=dict)
    """Field: value. Without `columns`, a file that has such a field itself is refused."""

    _reserved_by_layout: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def sources(self) -> dict[str, Source]:
        """The source of each field. There are none without `columns`."""
        if isinstance(self.columns, list):
            return {name: name for name in self.columns}
        return self.columns or {}

    @property
    def constant_columns(self) -> list[pl.Expr]:
        return [pl.lit(value).alias(name) for name, value in self.constants.items()]

    @property
    def added_fields(self) -> dict[str, Collection[str]]:
        """The fields that do not come from the row, by the option that adds them."""
        return {"constants": self.constants}

    @property
    def reserved_fields(self) -> dict[str, str]:
        """The fields that a file must not have, each with the option that would replace its values.

        Whoever lists `columns` has chosen to leave the file's other fields out, so nothing is reserved then.
        """
        if self.columns:
            return self._reserved_by_layout
        return {name: option for option, names in self.added_fields.items() for name in names}

    def reserve(self, fields: dict[str, str]) -> None:
        """Keeps these fields reserved, as the `columns` were worked out by a layout and chosen by nobody."""
        self._reserved_by_layout = fields


class TextOptions(ReaderOptions):
    encoding: Encoding = "utf-8"
    """Never guessed: other bytes refuse the file. XML and HTML declare their own, unless this is given."""

    @property
    def chosen_encoding(self) -> str | None:
        """The `encoding` if the user set one, which then overrides what a file declares."""
        return self.encoding if "encoding" in self.model_fields_set else None


class TableOptions(ReaderOptions):
    header: Annotated[bool | int, PlainValidator(_header, json_schema_input_type=bool | int)] = True
    """By default the first line that holds the named `columns`, or without names the first that is not blank. Or a
    line number, or `false`, with which a list of `columns` is positional."""
    ragged_rows: Literal["dead_letter", "reject_file", "allow"] = "dead_letter"
    """For a row wider or narrower than the header (without one, the first row). `allow` drops extra fields and
    leaves missing ones empty."""
    skip: list[Skip] = Field(default_factory=list)
    """Rows that are not data. They count as filtered, whatever their width."""
    preamble: dict[str, Regex] = Field(default_factory=dict)
    """Field: a regular expression with one group, searched in each line above the header. No match refuses the
    file. Where such a line comes again among the rows, its value holds from there on."""
    facts: dict[str, RowRegex] = Field(default_factory=dict)
    """Field: a regular expression with one group, searched in every line. Its value holds for the rows above and
    below, and its line is no row. Where it comes with another value, the next statement starts. No match refuses the
    file."""
    continued: Names = Field(default_factory=list)
    """Fields whose text may run on. A row that fills only these is joined, with a space, to the row directly above."""
    fill_down: Annotated[FillDown, BeforeValidator(_as_fill_down, json_schema_input_type=FillDown | Names)] | None = (
        None
    )
    """Fills empty cells from the rows above, but never across a refused row or from another file."""
    last_line: Regex | None = None
    """Searched in the last line that is not blank, which is then no row. No match refuses the file as incomplete."""

    @property
    def sources(self) -> dict[str, Source]:
        if isinstance(self.columns, list) and self.header is False:
            return {name: n for n, name in enumerate(self.columns, 1)}
        return super().sources

    @property
    def added_fields(self) -> dict[str, Collection[str]]:
        return {"preamble": self.preamble, "facts": self.facts, **super().added_fields}

    @property
    def needed_names(self) -> list[str]:
        return [source for source in self.sources.values() if isinstance(source, str)]

    @property
    def fill_down_fields(self) -> list[str]:
        """Every field that `fill_down` names."""
        return [*self.fill_down.fields, *self.fill_down.within] if self.fill_down else []

    def check_table(self) -> None:
        for field, pattern in self.facts.items():
            if group_count(pattern) != 1:
                raise OptionError(_ONE_GROUP, "facts", field)
        if self.header is False and self.needed_names:
            raise OptionError("with `header: false`, columns have positions and no names", "columns")
        if self.header is False and self.preamble:
            raise OptionError("with `header: false`, no line is above the header", "preamble")
        if self.columns:
            self._check_are_known("continued", self.continued, self.sources)
            self._check_are_known("fill_down", self.fill_down_fields, [*self.sources, *self.preamble])
        for field, pattern in self.preamble.items():
            if re.compile(pattern).groups != 1:
                raise OptionError(_ONE_GROUP, "preamble", field)

    def _check_are_known(self, option: str, fields: list[str], known: Collection[str]) -> None:
        for field in fields:
            if field not in known:
                raise OptionError(f"`{field}` is none of the `columns`; {nearest(field, self.sources)}", option)


class TextTableOptions(TableOptions, TextOptions):
    """The options of a table in a text file."""


class PathOptions(TextOptions):
    optional: Names = Field(default_factory=list)
    """JSON and XML: fields that a file may lack altogether. Any other that no record has refuses the file."""

    def check_paths(self, check_syntax: Callable[[str], object]) -> None:
        if isinstance(self.columns, dict):
            for name, path in self.columns.items():
                with about("columns", name):
                    check_syntax(str(path))
        for name in self.optional:
            if name not in self.sources:
                raise OptionError(f"`{name}` is none of the `columns`; {nearest(name, self.sources)}", "optional")


class DocumentOptions(PathOptions):
    records: Text | None = None
    """JSON: the JMESPath of the list, unless that is the whole document. XML: the path of the repeated element, such
    as `channel/item`."""
    without_records: Literal["refuse", "skip"] = "refuse"
    """JSON and XML: for a part of the file in which the path of `records` stops short, such as an order with no
    `lines`. `skip` counts it as filtered. An empty list is always accepted."""
