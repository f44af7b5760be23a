"""Proposes `skip`, `continued` and `preamble` for the lines of a table that are no records."""

import re
from collections.abc import Mapping, Sequence

from noeva_dagster.formats.lines import Line
from noeva_dagster.inspection.dates import main_date
from noeva_dagster.inspection.fields import Proposal
from noeva_dagster.inspection.parsing import Parsing
from noeva_dagster.inspection.table import field_names
from noeva_dagster.inspection.table_rows import TableRow
from noeva_dagster.inspection.totals import find_totals
from noeva_dagster.inspection.words import label_of

_LABEL = re.compile(r'"?(\D{3,}?)(?=[\s"=]*(?:[;,|\t:#]|\b[A-Z]{0,2}\d|$))')
_PAGE = re.compile("(?i)page|seite|pagina")


class OtherLines:
    """Adds them to `parsing`. A line that it cannot tell for sure is left to be refused."""

    def __init__(self, rows: Sequence[TableRow], columns: Mapping[str, Proposal], parsing: Parsing) -> None:
        self._rows, self._columns, self._parsing, self._date = rows, columns, parsing, main_date(columns)
        self._delimiter = parsing.table.delimiter if parsing.table else ""
        self.odd: set[int] = set()  # the rows that are no records, whether or not an option now covers them
        for line in parsing.above:
            self._follow(line)
        totals = find_totals(self._left(), self._date)
        self.odd.update(total.row.number for total in totals)
        for row, column, why in totals:
            if column:
                self._skip(row, column, why)
        self._find_text_lines()

    def _left(self) -> list[TableRow]:
        return [row for row in self._rows if row.number not in self.odd and row.cells]

    def _skip(self, row: TableRow, column: str, why: str) -> None:
        """By the narrowest rule that the next file's line will fit too, so that it takes no record with it."""
        self.odd.add(row.number)
        label, position = _generalised(row.cells[column]), list(self._columns).index(column)
        gap, padding = _escaped(self._delimiter), '[" ]*' if self._parsing.has_quotes else " *"
        if column == next(iter(row.cells)) and (position or row.is_ragged) and '"' not in label:
            rule = {"line": f"^{(padding + gap) * position}{padding}{label}{padding}(?:{gap}|$)"}
        elif any(not each.is_incomplete and re.fullmatch(label, each.cells.get(column, "")) for each in self._left()):
            rule = {"line": ".*".join(map(_escaped, row.cells.values()))}
        else:
            rule = {"column": column, "matches": f"^{label}$"}
        if rule not in (rules := self._parsing.options.setdefault("skip", [])):
            rules.append(rule)
            self._parsing.notes[[*rule.values()][-1]] = why

    def _follow(self, line: Line) -> None:
        """A line above the header may come again, for each page or account."""
        if not (found := _LABEL.match(line.text)):
            return
        label, filled = found[1], sum(bool(cell.strip()) for cell in line.readings[self._delimiter])
        short = (row for row in self._left() if row.is_incomplete and not row.has_date and len(row.cells) <= filled)
        again = [row for row in short if next(iter(row.cells.values())).startswith(label)]
        pattern = rf'^"?{_escaped(label)}[\s"=;,|:#]*([^"{_escaped(self._delimiter)}]*)'
        texts = [line.text, *(self._delimiter.join(row.cells.values()) for row in again)]
        values = {value[1] for text in texts if (value := re.search(pattern, text))}
        if len(values) > 1 and not _PAGE.search(label) and not label_of(label):
            preamble = self._parsing.options.setdefault("preamble", {})
            preamble[field_names([*self._columns, *preamble, label])[-1]] = pattern
            self._parsing.notes["preamble"] = "this line comes again further down, with another value"
            self.odd.update(row.number for row in again)
            return
        for row in again:
            self._skip(row, next(iter(row.cells)), "a line from above the header, again")

    def _find_text_lines(self) -> None:
        typed = {name for name, each in self._columns.items() if each.is_date or each.is_number}
        rows = self._left()
        records = [row.number for row in rows if row.has_date or row.numbers or not row.is_incomplete]
        if not records or not typed:
            return
        lines = [row for row in rows if row.is_incomplete and not row.has_date and not row.numbers]
        lines = [row for row in lines if len(row.cells) == 1 or (self._date and len(typed & row.cells.keys()) < 2)]
        running = [row for row in lines if self._date and not row.is_apart and typed.isdisjoint(row.cells)]
        if len(typed) > 1 and any(records[0] < row.number < records[-1] for row in running):
            filled = {name for row in running for name in row.cells}
            self._parsing.options["continued"] = [name for name in self._columns if name in filled]
            self._parsing.notes["continued"] = "rows with neither date nor amount go on with the text above"
        is_footer = False
        for row in lines:
            column, text = next(iter(row.cells.items()))
            starts_footer = row.is_apart or column == self._date or (row.is_ragged and row not in running)
            is_footer = row.number > records[-1] and (is_footer or starts_footer)
            if is_footer and re.search(r"[^\W\d]{3}", text) and (self._date or " " in text):
                self._skip(row, column, "a footer")
            elif len(self._columns) > 2:
                self.odd.add(row.number)


def _escaped(text: str) -> str:
    """Less than `re.escape` does, so that it stays readable."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text).replace("\t", r"\t").replace("\n", r"\n")


def _generalised(label: str) -> str:
    """The next file's will have other dates and figures."""
    return r"[\d.,:/-]+".join(map(_escaped, re.split(r"\d[\d.,:/-]*", label)))
