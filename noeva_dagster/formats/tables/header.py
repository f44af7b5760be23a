"""Finds a table's header among its first lines, and where each field is."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile, tee

from noeva_dagster.formats.field_checks import check_none_replaced
from noeva_dagster.formats.limits import MANY_COLUMNS, MAX_COLUMNS, MAX_LINES_TO_HEADER
from noeva_dagster.formats.lines import Line, filled_width, looks_like_data, plain_name
from noeva_dagster.formats.options import Source, TableOptions
from noeva_dagster.formats.tables.delimiters import delimiter_by_rows, delimiters_that_split
from noeva_dagster.formats.tables.preamble import PreambleLine
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.records import HIDDEN


class NoHeader(UnreadableFile):
    """No line has all the named columns."""


@dataclass(frozen=True)
class Header:
    line: Line  # with `header: false`, the first row
    delimiter: str
    names: list[str]  # as written; with `header: false` they are empty
    width: int
    fields: dict[str, int]  # the position of each, from 0
    skip_columns: dict[Source, int]  # the position of each `column` in `skip`
    positions: list[int]  # the columns that need reading
    preamble: dict[str, PreambleLine]
    above: Sequence[Line]


def find_header(lines: Iterable[Line], options: TableOptions) -> Header:
    """Reads `lines` no further than the header, unless only the rows can tell the delimiter."""
    searched, seen = tee(lines)
    candidates: Iterator[Line] = (line for line in searched if not line.is_blank)
    is_numbered = type(options.header) is int
    if is_numbered:
        candidates = islice((line for line in candidates if line.number == options.header), 1)
    first = next(candidates, None)
    if first is None:
        if is_numbered:
            raise UnreadableFile("the line that `header` names is blank or missing", options.header)
        has_ended = len(list(seen)) < MAX_LINES_TO_HEADER
        raise UnreadableFile("the file is empty" if has_ended else "the file has no header")

    if options.needed_names:
        line, delimiters = _line_with_names(first, candidates, options.needed_names)
    else:
        line, delimiters = first, _likely_delimiters(first)
    above = list(takewhile(lambda other: other is not line, seen))
    try:
        return _header_at(line, _delimiter(line, delimiters, seen, options), above, options)
    except UnreadableFile as problem:
        problem.share = 1.0 if options.needed_names else 0.0
        raise


def _line_with_names(first: Line, others: Iterable[Line], names: Sequence[str]) -> tuple[Line, list[str]]:
    """Returns the first line that holds all the names, and the delimiters by which it does."""
    wanted = {plain_name(name): name for name in names}
    closest = first
    closest_lacks = set(wanted)
    for line in _lines_that_may_name(wanted, chain([first], others)):
        lacking = {delimiter: wanted.keys() - set(map(plain_name, cells)) for delimiter, cells in line.readings.items()}
        fewest = min(lacking.values(), key=len)
        if not fewest:
            return line, [delimiter for delimiter in lacking if not lacking[delimiter]]
        if len(fewest) < len(closest_lacks):
            closest = line
            closest_lacks = fewest
    raise _no_header(closest, [name for plain, name in wanted.items() if plain in closest_lacks], len(wanted))


def _lines_that_may_name(plain_names: Iterable[str], lines: Iterable[Line]) -> Iterator[Line]:
    """Passes over the lines that have not a word of any name, which is far cheaper than comparing their cells."""
    longest_words = (max(re.findall(r"\w+", name), key=len, default="") for name in plain_names)
    any_word = re.compile("|".join(longest_words))
    for line in lines:
        has_open_quote = line.text.count('"') % 2 == 1  # so its cells may hold more than its text
        if has_open_quote or any_word.search(plain_name(line.text)):
            yield line


def _no_header(closest: Line, lacking: list[str], wanted_count: int) -> NoHeader:
    listed = ", ".join(f"`{name}`" for name in lacking)
    if len(lacking) < wanted_count:
        cause = f"the header lacks {listed}; map each field to its header name in `columns`"
    else:
        cause = f"no line names the columns {listed}; check `columns` and `delimiter`, or set `header: false`"
    problem = NoHeader(cause, closest.number, repr(cut(closest.text)))
    problem.share = 1 - len(lacking) / wanted_count
    return problem


def _likely_delimiters(line: Line) -> list[str]:
    return delimiters_that_split(line) or list(line.readings)


def _delimiter(header: Line, likely: list[str], below: Iterable[Line], options: TableOptions) -> str:
    if len(likely) == 1:
        return likely[0]
    rows = [line for line in below if not line.is_blank]
    return delimiter_by_rows(header, rows, options)


def _header_at(line: Line, delimiter: str, above: Sequence[Line], options: TableOptions) -> Header:
    cells = line.readings[delimiter]
    cells = cells[: filled_width(cells)]
    if len(cells) > MAX_COLUMNS:
        raise UnreadableFile(MANY_COLUMNS, line.number)
    if options.header is True and not options.needed_names:
        _refuse_data_as_header(cells, line)

    names = [""] * len(cells) if options.header is False else cells
    if options.sources:
        fields = {field: _position(source, names, line) for field, source in options.sources.items()}
    else:
        fields = _all_fields(names, line)
    check_none_replaced([*names, *fields], options, line.number)
    skip_columns = _skip_columns(options, fields, names, line)
    _check_has_named_fields(options, fields, line)

    width = max(len(cells), max(fields.values()) + 1)
    positions = {*fields.values(), *skip_columns.values()}
    if options.continued:  # a row runs on only if all its other cells are empty
        positions.update(range(width))
    preamble = {
        name: PreambleLine(name, pattern, above, delimiter, width) for name, pattern in options.preamble.items()
    }
    return Header(
        line=line,
        delimiter=delimiter,
        names=names,
        width=width,
        fields=fields,
        skip_columns=skip_columns,
        positions=sorted(positions),
        preamble=preamble,
        above=above,
    )


def _skip_columns(options: TableOptions, fields: dict[str, int], names: Sequence[str], line: Line) -> dict[Source, int]:
    positions: dict[Source, int] = {}
    for rule in options.skip:
        if isinstance(rule.column, str) and rule.column in fields:
            positions[rule.column] = fields[rule.column]
        elif rule.column is not None:
            positions[rule.column] = _position(rule.column, names, line)
    return positions


def _check_has_named_fields(options: TableOptions, fields: dict[str, int], line: Line) -> None:
    for option, named in {"continued": options.continued, "fill_down": options.fill_down_fields}.items():
        for field in named:
            if field not in fields and field not in options.preamble:
                cause = f"the header lacks `{field}`, which `{option}` names"
                raise UnreadableFile(cause, line.number, repr(cut(line.text)))


def _refuse_data_as_header(cells: Sequence[str], line: Line) -> None:
    value = next(filter(looks_like_data, cells), None)
    if value:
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
