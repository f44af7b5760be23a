"""Finds a table's header among its first lines, and where each field is."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile, tee

from noeva_dagster.formats.field_checks import check_none_replaced
from noeva_dagster.formats.limits import MANY_COLUMNS, MAX_COLUMNS, MAX_LINES_TO_HEADER
from noeva_dagster.formats.lines import Line, filled_width, looks_like_data, plain_name
from noeva_dagster.formats.options import Source, TableOptions
from noeva_dagster.formats.tables.preamble import PreambleLine
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.records import HIDDEN


class NoHeader(UnreadableFile):
    """No line has all the named columns."""


@dataclass(frozen=True)
class Header:
    line: Line  # with `header: false`, the first row
    delimiter: str
    names: list[str]
    width: int
    fields: dict[str, int]  # positions from 0
    skip_columns: dict[Source, int]
    positions: list[int]  # the columns that need reading
    preamble: dict[str, PreambleLine]
    above: Sequence[Line]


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
    try:
        return _header_at(line, delimiters, list(takewhile(lambda other: other is not line, seen)), options)
    except UnreadableFile as problem:
        problem.share = float(bool(options.needed_names))
        raise


def _header_at(line: Line, delimiters: Sequence[str], above: Sequence[Line], options: TableOptions) -> Header:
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
    fields = fields or _all_fields(names, line)
    check_none_replaced([*names, *fields], options, line.number)
    skipped = [rule.column for rule in options.skip if rule.column is not None]
    skip_columns = {at: fields[at] if at in fields else _position(at, names, line) for at in skipped}
    width, delimiter = max(len(cells), max(fields.values()) + 1), delimiters[0]
    for option, field in (named for named in options.fields_named if named[1] not in (*fields, *options.preamble)):
        raise UnreadableFile(f"the header lacks `{field}`, which `{option}` names", line.number, repr(cut(line.text)))
    return Header(
        line=line,
        delimiter=delimiter,
        names=names,
        width=width,
        fields=fields,
        skip_columns=skip_columns,
        positions=sorted({*fields.values(), *skip_columns.values(), *(range(width) if options.continued else ())}),
        preamble={name: PreambleLine(name, each, above, delimiter, width) for name, each in options.preamble.items()},
        above=above,
    )


def _holding(first: Line, others: Iterable[Line], names: Sequence[str]) -> tuple[Line, list[str]]:
    """The first line that holds all the names, and the delimiters by which it does."""
    wanted = {plain_name(name): name for name in names}
    closest, fewest = first, list(wanted)
    a_word = re.compile("|".join(max(re.findall(r"\w+", name), key=len, default="") for name in wanted))
    for line in chain([first], others):
        # Only a quote that stays open lets a line's cells hold more than its text.
        if not line.text.count('"') % 2 and not a_word.search(plain_name(line.text)):
            continue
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
    problem = NoHeader(cause, closest.number, repr(cut(closest.text)))
    problem.share = 1 - len(fewest) / len(wanted)
    raise problem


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


def _all_fields(names: Sequence[str], line: Line) -> dict[str, int]:
    fields: dict[str, int] = {}
    for position, written in enumerate(names):
        name = written if written.strip() else f"column_{position + 1}"
        if name in fields or name in HIDDEN:
            cause = "a name in the header appears twice or is already in use; name the fields in `columns`"
            raise UnreadableFile(cause, line.number, repr(cut(name, 80)))
        fields[name] = position
    return fields
