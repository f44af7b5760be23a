"""A sample file for a mapping, and the table that it holds."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import polars as pl

from noeva_dagster.console.mapping.fact_lines import FactLine, fact_lines
from noeva_dagster.console.mapping.mapped_field import source_text
from noeva_dagster.formats.lines import Line, plain_name
from noeva_dagster.inspection.findings import Findings, inspect_stream
from noeva_dagster.inspection.parsing import Parsing
from noeva_dagster.inspection.table import Cells, FoundTable
from noeva_dagster.model.errors import OptionError, UnreadableFile
from noeva_dagster.model.options import check_encoding
from noeva_dagster.model.records import alike, fields_of

_CELL_OPTIONS = {"format", "encoding", "sheet", "delimiter", "quoting"}  # those that give a table's cells


@dataclass
class SampleTable:
    """Holds a sample's columns, each by its source as text, and the values that stand on lines of their own."""

    columns: dict[str, pl.Series] = field(default_factory=dict)
    facts: list[FactLine] = field(default_factory=list)

    def choices(self, chosen: str) -> dict[str, str]:
        """Returns the values and labels of a list from which to choose a column."""
        choices = {}
        for column in self.columns:
            # A name matches whatever its case and padding, so the chosen one keeps its spelling.
            value = chosen if plain_name(column) == plain_name(chosen) else column
            choices[value] = column
        return choices


@dataclass(frozen=True)
class Sample:
    name: str
    content: bytes = field(repr=False)

    @property
    def stream(self) -> io.BytesIO:
        return io.BytesIO(self.content)

    def findings(self, options: Mapping[str, str]) -> Findings:
        """Returns what `noeva inspect` makes of the file."""
        encoding = options.get("encoding") or None
        if encoding:
            check_encoding(encoding)
        return _inspect(self, encoding, options.get("sheet") or None)

    def table(self, options: Mapping[str, str]) -> SampleTable:
        """Returns the table under the header that the form's options name, or else under the one that was found."""
        try:
            findings = self.findings(options)
            parsing = findings.parsing
            if parsing.table:
                has_header = _has_header(parsing.table, options)
                table = _chosen_table(parsing.lines, parsing.table, options, has_header)
                return self._read_table(parsing, table, has_header)
            sources = parsing.options.get("columns", {})
            return SampleTable({source: findings.rows[name] for name, source in sources.items()})
        except (UnreadableFile, OptionError):  # the preview says why
            return SampleTable()

    def _read_table(self, parsing: Parsing, table: FoundTable, has_header: bool) -> SampleTable:
        sources = table.columns
        options: dict[str, Any] = {name: value for name, value in parsing.options.items() if name in _CELL_OPTIONS}
        if "delimiter" in options:
            options["delimiter"] = table.delimiter
        options["header"] = table.first.number if has_header else False
        options["ragged_rows"] = "allow"
        options["columns"] = {name: position for position, name in enumerate(sources, 1)}
        parsed = Parsing(options).read(self.stream)
        no_rows = pl.DataFrame(schema=dict.fromkeys(sources, pl.String))
        rows = pl.concat(alike([no_rows, *parsed.passed]), how="diagonal")

        above = [line.readings[table.delimiter] for line in parsing.lines if line.number < table.first.number]
        facts = fact_lines(above, rows.select(fields_of(rows)), table.delimiter, parsing.has_quotes)
        return SampleTable({source_text(source): rows[name] for name, source in sources.items()}, facts)


def _has_header(found: FoundTable, options: Mapping[str, str]) -> bool:
    header = options.get("header", "")
    if header == "false":
        return False
    return header.isdecimal() or bool(found.names)


def _chosen_table(lines: Sequence[Line], found: FoundTable, options: Mapping[str, str], has_header: bool) -> FoundTable:
    """Applies the form's `header` and `delimiter` to the table that inspection found."""
    header = options.get("header", "")
    first = next((line for line in lines if str(line.number) == header), found.first)
    delimiter = options.get("delimiter", "").replace("tab", "\t")
    if delimiter not in first.readings:
        delimiter = _likeliest_delimiter(first, found)
    names = first.readings[delimiter] if has_header else []
    first_row = first.number + 1 if has_header else first.number
    rows: list[Cells] = [line.readings[delimiter] for line in lines if line.number >= first_row]
    return FoundTable(delimiter, first, names, rows)


def _likeliest_delimiter(line: Line, found: FoundTable) -> str:
    if line is found.first:
        return found.delimiter
    return max(line.readings, key=lambda delimiter: (len(line.readings[delimiter]), delimiter == found.delimiter))


@lru_cache(2)  # each keystroke asks for it
def _inspect(sample: Sample, encoding: str | None, sheet: str | None) -> Findings:
    return inspect_stream(sample.name, sample.stream, encoding, sheet)
