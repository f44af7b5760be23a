"""Finds a table's header among its first lines, and where each field is."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile, tee

from noeva_dagster.formats.limits import MANY_COLUMNS, MAX_COLUMNS, MAX_LINES_TO_HEADER
from noeva_dagster.formats.options import Source, TableOptions
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import HIDDEN

_DATE_OR_AMOUNT = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}\b.*|\W{0,3}\d[\d.,]*[.,]\d+\W{0,3}|(19|20)\d{6}|-\d+")


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    readings: dict[str, list[str]]  # its cells, by each delimiter that might apply

    @property
    def is_blank(self) -> bool:
        return not all(map(filled_width, self.readings.values()))


@dataclass(frozen=True)
class Header:
    line: Line  # with `header: false`, the first row
    delimiter: str
    width: int
    fields: dict[str, int]  # positions from 0
    skip_columns: dict[Source, int]
    from_preamble: dict[str, str]
    warnings: list[str]

    @property
    def positions(self) -> list[int]:
        """The columns that need reading."""
        return sorted({*self.fields.values(), *self.skip_columns.values()})


def filled_width(cells: Sequence[str]) -> int:
    """The position of the last cell that holds something."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def looks_like_data(cell: str) -> bool:
    """Whether this is a date or an amount, which a column's name rarely is."""
    return _DATE_OR_AMOUNT.fullmatch(cell.strip()) is not None


def find_header(lines: Iterable[Line], options: TableOptions) -> Header:
    """Reads `lines` no further than the header."""
    searched, seen = tee(lines)
    candidates: Iterator[Line] = (line for line in searched if not line.is_blank)
    if type(options.header) is int:
        candidates = islice((line for line in candidates if line.number == options.header), 1)
    if not (first := next(candidates, None)):
        if type(options.header) is int:
            raise UnreadableFile("the line that `header` names is blank or missing", options.header)
        raise UnreadableFile("the file is empty" if len(list(seen)) < MAX_LINES_TO_HEADER else "the file has no header")
    line, delimiters = _holding(first, candidates, options.needed_names) if options.needed_names else _split(first)
    if len(delimiters) != 1:
        raise UnreadableFile("the delimiter is not clear; set `delimiter`", line.number, repr(cut(line.text, 80)))
    cells = line.readings[delimiters[0]]
    cells = cells[: filled_width(cells)]
    if len(cells) > MAX_COLUMNS:
        raise UnreadableFile(MANY_COLUMNS, line.number)
    if options.header is True and not options.needed_names:
        _refuse_data_as_header(cells, line)

    names = [""] * len(cells) if options.header is False else cells
    fields = {field: _position(source, names, line) for field, source in options.sources.items()}
    fields = fields or _all_fields(names, line, options)
    skipped = [rule.column for rule in options.skip if rule.column is not None]
    above = list(takewhile(lambda other: other is not line, seen))
    return Header(
        line=line,
        delimiter=delimiters[0],
        width=max(len(cells), max(fields.values()) + 1),
        fields=fields,
        skip_columns={at: fields[at] if at in fields else _position(at, names, line) for at in skipped},
        from_preamble={field: _search(pattern, above, field) for field, pattern in options.preamble.items()},
        warnings=_rows_above(above, delimiters[0], len(cells)) if options.header is True else [],
    )


def plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").casefold().split())


def _holding(first: Line, others: Iterable[Line], names: Sequence[str]) -> tuple[Line, list[str]]:
    """The first line that holds all the names, and the delimiters by which it does."""
    wanted = {plain_name(name): name for name in names}
    closest, fewest = first, list(wanted)
    for line in chain([first], others):
        lacking = {by: wanted.keys() - set(map(plain_name, cells)) for by, cells in line.readings.items()}
        if delimiters := [by for by, missing in lacking.items() if not missing]:
            return line, delimiters
        for missing in lacking.values():
            if len(missing) < len(fewest):
                closest, fewest = line, [name for name in wanted if name in missing]
    listed = ", ".join(f"`{wanted[name]}`" for name in fewest)
    cause = (
        f"the header lacks {listed}; map each field to its header name in `columns`"
        if len(fewest) < len(wanted)
        else f"no line names the columns {listed}; check `columns` and `delimiter`, or set `header: false`"
    )
    raise UnreadableFile(cause, closest.number, repr(cut(closest.text)))


def _split(line: Line) -> tuple[Line, list[str]]:
    return line, [by for by, cells in line.readings.items() if len(cells) > 1 or len(line.readings) == 1]


def _refuse_data_as_header(cells: Sequence[str], line: Line) -> None:
    if value := next((cell for cell in cells if looks_like_data(cell)), None):
        cause = "the first line looks like data, not names; set `header` to `false` or to the header's line number"
        raise UnreadableFile(cause, line.number, repr(cut(value, 80)))


def _position(source: Source, names: Sequence[str], line: Line) -> int:
    if isinstance(source, int):
        return source - 1
    found = [position for position, name in enumerate(names) if plain_name(name) == plain_name(source)]
    if len(found) > 1:
        raise UnreadableFile(f"the header names `{source}` twice; choose one by its position in `columns`", line.number)
    if not found:
        raise UnreadableFile(f"the header lacks `{source}`, which `skip` names", line.number, repr(cut(line.text)))
    return found[0]


def _all_fields(names: Sequence[str], line: Line, options: TableOptions) -> dict[str, int]:
    fields: dict[str, int] = {}
    for position, written in enumerate(names):
        name = written if written.strip() else f"column_{position + 1}"
        if name in fields or name in HIDDEN or name in options.constants or name in options.preamble:
            cause = "a name in the header appears twice or is already in use; name the fields in `columns`"
            raise UnreadableFile(cause, line.number, repr(cut(name, 80)))
        fields[name] = position
    return fields


def _search(pattern: str, above: Sequence[Line], field: str) -> str:
    search = Pattern(pattern, "`preamble`").search
    values = list(dict.fromkeys(found[1] or "" for line in above if (found := search(line.text))))
    if not values:
        raise UnreadableFile(f"no line above the header matches the `preamble` pattern of `{field}`")
    if len(values) > 1:
        cause = f"lines above the header give different values for `{field}`; narrow its `preamble` pattern"
        raise UnreadableFile(cause, found=cut(", ".join(map(repr, values))))
    return values[0]


def _rows_above(above: Sequence[Line], delimiter: str, width: int) -> list[str]:
    for line in above:
        cells = line.readings.get(delimiter, [])
        if filled_width(cells) == width > 2 and any(looks_like_data(cell) for cell in cells):
            return [f"line {line.number} looks like a row, but is above the header and was not read; see `header`"]
    return []
