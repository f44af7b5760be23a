"""Proposes `skip`, `continued` and `preamble` for the lines of a table that are no records."""

import re
from collections.abc import Mapping, Sequence

from noeva_dagster.formats.lines import Line
from noeva_dagster.inspection.dates import main_date
from noeva_dagster.inspection.fields import Proposal
from noeva_dagster.inspection.parsing import Parsing
from noeva_dagster.inspection.patterns import cells_pattern, escaped, generalised
from noeva_dagster.inspection.table import field_names
from noeva_dagster.inspection.table_rows import TableRow
from noeva_dagster.inspection.totals import find_totals
from noeva_dagster.inspection.words import has_a_word, label_of

_LABEL = re.compile(r'"?(\D{3,}?)(?=[\s"=]*(?:[;,|\t:#]|\b[A-Z]{0,2}\d|$))')
_PAGE = re.compile("(?i)page|seite|pagina")


def find_other_lines(rows: Sequence[TableRow], columns: Mapping[str, Proposal], parsing: Parsing) -> set[int]:
    """Adds options for such lines to `parsing`. One that cannot be told for sure is left to be refused.

    Returns the numbers of the rows that are no records, whether or not an option now covers them.
    """
    finder = _OtherLineFinder(rows, columns, parsing)
    for line in parsing.above:
        finder.find_repeats(line)
    finder.find_side_notes()
    finder.find_totals()
    finder.find_text_lines()
    return finder.found


class _OtherLineFinder:
    def __init__(self, rows: Sequence[TableRow], columns: Mapping[str, Proposal], parsing: Parsing) -> None:
        self._rows = rows
        self._columns = columns
        self._parsing = parsing
        self._date = main_date(columns)
        self._typed = {name for name, column in columns.items() if column.is_date or column.is_number}
        self._delimiter = parsing.table.delimiter if parsing.table else ""
        self.found: set[int] = set()

    def find_repeats(self, line: Line) -> None:
        """Finds where a line from above the header comes again, as it may for each page or account."""
        found = _LABEL.match(line.text)
        if not found:
            return
        label = found[1]
        repeats = self._repeats(line, label)
        pattern = rf'^"?{generalised(label)}[\s"=;,|:#]*([^"{escaped(self._delimiter)}]*)'
        texts = [line.text, *(self._delimiter.join(row.cells.values()) for row in repeats)]
        matches = (re.search(pattern, text) for text in texts)
        values = {match[1] for match in matches if match}
        if len(values) > 1 and not _PAGE.search(label) and not label_of(label):
            self._add_preamble_field(label, pattern)
            self.found.update(row.number for row in repeats)
            return
        for row in repeats:
            self._skip(row, row.first_column, "a line from above the header, again")

    def find_side_notes(self) -> None:
        """Finds the lines after the last movement that fill only columns which no movement does."""
        dated = [row for row in self._rows if row.has_date]
        if self._date is None or not dated:
            return
        names = list(self._columns)
        used = {name for row in dated for name in row.cells}
        last_used = max(map(names.index, used))
        for row in self._remaining():
            position = names.index(row.first_column)
            is_money = self._columns[row.first_column].role in ("amount", "debit", "credit")
            if row.number > dated[-1].number and position > last_used and not is_money:
                self.found.add(row.number)
                line = "^" + cells_pattern([False] * position, self._delimiter)
                self._parsing.skip({"line": line}, "a note, in a column that no movement fills")

    def find_totals(self) -> None:
        totals = find_totals(self._remaining(), self._date)
        self.found.update(total.row.number for total in totals)
        for total in totals:
            if total.column:
                self._skip(total.row, total.column, total.why)

    def find_text_lines(self) -> None:
        """Finds the lines of words alone: continued texts, footers, and headings between the records."""
        rows = self._remaining()
        records = [row.number for row in rows if _may_be_record(row)]
        if not records or not self._typed:
            return
        lines = [row for row in rows if self._is_text_line(row)]
        continuing = [row for row in lines if self._may_continue(row)]
        if len(self._typed) > 1 and any(records[0] < row.number < records[-1] for row in continuing):
            self._add_continued(continuing)
        self._mark_text_lines(lines, last_record=records[-1])

    def _remaining(self) -> list[TableRow]:
        return [row for row in self._rows if row.number not in self.found and row.cells]

    def _repeats(self, line: Line, label: str) -> list[TableRow]:
        filled = sum(bool(cell.strip()) for cell in line.readings[self._delimiter])
        undated = [row for row in self._remaining() if row.is_incomplete and not row.has_date]
        starts_with_label = re.compile(rf"{re.escape(label)}(?![^\W\d])")  # Konto is not Kontostand
        return [row for row in undated if len(row.cells) <= filled and starts_with_label.match(row.first_text)]

    def _is_text_line(self, row: TableRow) -> bool:
        if _may_be_record(row):
            return False
        if len(row.cells) == 1:
            return True
        return self._date is not None and len(self._typed & row.cells.keys()) < 2

    def _may_continue(self, line: TableRow) -> bool:
        """Says whether a line may go on with the text of the record above it."""
        return self._date is not None and not line.is_apart and self._typed.isdisjoint(line.cells)

    def _starts_footer(self, line: TableRow) -> bool:
        return line.is_apart or line.first_column == self._date or (line.is_ragged and not self._may_continue(line))

    def _mark_text_lines(self, lines: Sequence[TableRow], last_record: int) -> None:
        is_in_footer = False
        for line in lines:
            if line.number > last_record and self._starts_footer(line):
                is_in_footer = True
            # In a table without dates, a single word may be a record with only its name.
            is_prose = has_a_word(line.first_text) and (self._date is not None or " " in line.first_text)
            if is_in_footer and is_prose:
                self._skip(line, line.first_column, "a footer")
            elif len(self._columns) > 2:
                self.found.add(line.number)

    def _add_preamble_field(self, label: str, pattern: str) -> None:
        preamble = self._parsing.options.setdefault("preamble", {})
        name = field_names([*self._columns, *preamble, label])[-1]
        preamble[name] = pattern
        self._parsing.notes["preamble"] = "this line comes again further down, with another value"

    def _add_continued(self, lines: Sequence[TableRow]) -> None:
        filled = {name for line in lines for name in line.cells}
        names = [name for name in self._columns if name in filled]
        self._parsing.add("continued", names, "rows with neither date nor amount go on with the text above")

    def _skip(self, row: TableRow, column: str, why: str) -> None:
        self.found.add(row.number)
        self._parsing.skip(self._skip_rule(row, column), why)

    def _skip_rule(self, row: TableRow, column: str) -> dict[str, str]:
        """Returns the narrowest rule that the next file's line will fit too, so that it takes no record with it."""
        label = generalised(row.cells[column])
        position = list(self._columns).index(column)
        if column == row.first_column and (position or row.is_ragged) and '"' not in label:
            gap = escaped(self._delimiter)
            padding = '[" ]*' if self._parsing.has_quotes else " *"
            empty_cells = (padding + gap) * position
            return {"line": f"^{empty_cells}{padding}{label}{padding}(?:{gap}|$)"}
        records = (other for other in self._remaining() if not other.is_incomplete)
        if any(re.fullmatch(label, record.cells.get(column, "")) for record in records):
            return {"line": ".*".join(map(escaped, row.cells.values()))}  # a record has this label too
        return {"column": column, "matches": f"^{label}$"}


def _may_be_record(row: TableRow) -> bool:
    return row.has_date or bool(row.numbers) or not row.is_incomplete
