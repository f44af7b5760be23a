"""CSV through polars, for text whose quoting is regular.

polars says nothing of short rows, long rows or stray quotes, so the lines are also scanned on their own. That gives
each record's line and width, and proves that polars' reading is the only one. Any doubt hands the text to `csv_exact`.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.formats.csv.csv_exact import Scan
from noeva_dagster.formats.limits import MAX_FIELD
from noeva_dagster.formats.tables.grid import WIDTH
from noeva_dagster.model.records import LINE, TEXT

_QUOTED = r'"(?:[^"\r]|"")*"'
_BLANKS = r"\s\x1c-\x1f"  # what Python's `strip` removes
_MAX_WIDTH = 500  # the pattern of a whole row grows with it
_FITS = "fits"  # whether a record is known to have the header's width; null for a line without quotes


@dataclass(frozen=True)
class _Patterns:
    regular: str  # a record whose quotes have only one reading
    fitting: str  # such a record with the header's width
    blank: str  # a record of empty fields
    empty_end: str  # the empty fields at a record's end

    @classmethod
    def of(cls, delimiter: str, width: int) -> "_Patterns":
        gap = rf"\x{ord(delimiter):02x}"
        field = rf'(?:{_QUOTED}|[^"{gap}\r\n]*|[=&&[^{gap}]]"[^"{gap}\r\n]*")'
        empty = rf'(?:"[{_BLANKS}]*"|[{_BLANKS}&&[^{gap}]]*)'
        return cls(
            regular=rf"^{field}(?:{gap}{field})*$",
            fitting=rf"^{field}(?:{gap}{field}){{{width - 1}}}{gap}*$",
            blank=rf"^{empty}(?:{gap}{empty})*$",
            empty_end=rf"(?:{gap}{empty})*$",
        )


def scan(data: bytes, line: int, delimiter: str, width: int, positions: Sequence[int]) -> Scan | None:
    """Does what `csv_exact.scan` does, on UTF-8. Gives None where only that will do."""
    if width > _MAX_WIDTH or not data.endswith(b"\n") or data.startswith(codecs.BOM_UTF8) or b"\0" in data:
        return None
    try:
        return _scan(data, line, delimiter, width, positions)
    except pl.exceptions.ComputeError:  # not UTF-8, for one
        return None


def _scan(data: bytes, line: int, delimiter: str, width: int, positions: Sequence[int]) -> Scan | None:
    patterns = _Patterns.of(delimiter, width)
    lines = pl.read_lines(data, name=TEXT, row_index_name=LINE, row_index_offset=line)
    if b"\r" in data and lines[TEXT].str.contains("\r", literal=True).any():
        return None
    quoted = lines[TEXT].str.contains('"', literal=True).arg_true()
    fits = pl.repeat(None, lines.height, dtype=pl.Boolean, eager=True).alias(_FITS)
    fits.scatter(quoted, lines[TEXT].gather(quoted).str.contains(patterns.fitting))
    joined = _join_quoted_lines(lines.with_columns(fits))
    if joined is None:
        return None
    records, open_lines = joined
    data, rest = _without_last_lines(data, open_lines)
    cells = _cells(data, delimiter, positions)
    lengths = records[TEXT].str.len_bytes()
    if cells.height != records.height or (lengths > MAX_FIELD).any():
        return None

    fits = records[_FITS]
    if list(positions) == list(range(width)):
        # Without quotes, only a row of the right width is as long as its cells and delimiters. This spares a regex.
        in_cells = cells.select(pl.sum_horizontal(pl.all().str.len_bytes())).to_series()
        fits = fits.fill_null(lengths == in_cells + (width - 1))
    widths = _widths(records[TEXT], fits.fill_null(False), delimiter, width, patterns)
    if widths is None:
        return None
    # Only a record whose first cell is empty, or starts with what may be a blank, can be blank.
    first_cells = cells.to_series()
    unsure = ((first_cells < "!") | (first_cells >= "\x85")).arg_true()
    if len(unsure):
        widths.scatter(unsure.filter(records[TEXT].gather(unsure).str.contains(patterns.blank)), 0)
    grid = cells.hstack([records[LINE], records[TEXT], widths])
    return Scan(grid, next_line=line + lines.height - open_lines, rest=rest)


def _widths(texts: pl.Series, fits: pl.Series, delimiter: str, width: int, patterns: _Patterns) -> pl.Series | None:
    """Returns each record's width as `width_of` counts it, or None if the quotes of one are irregular."""
    widths = pl.repeat(width, len(texts), dtype=pl.UInt32, eager=True).alias(WIDTH)
    unsure = fits.not_().arg_true()
    if unsure.is_empty():
        return widths
    ragged = unsure.filter(~texts.gather(unsure).str.contains(patterns.fitting))
    if ragged.is_empty():
        return widths
    ragged_texts = texts.gather(ragged)
    if not ragged_texts.str.contains(patterns.regular).all():
        return None

    def delimiter_count(text: pl.Series) -> pl.Series:
        return text.str.replace_all(_QUOTED, "").str.count_matches(delimiter, literal=True)

    field_count = delimiter_count(ragged_texts) + 1
    filled = field_count - delimiter_count(ragged_texts.str.extract(patterns.empty_end, 0))
    ragged_widths = field_count.clip(upper_bound=width).zip_with(filled <= width, filled)
    return widths.scatter(ragged, ragged_widths)


def _join_quoted_lines(lines: pl.DataFrame) -> tuple[pl.DataFrame, int] | None:
    """Returns a row for each record, and how many lines at the end belong to a record that is still open.

    A line with an odd number of quotes opens a record of several lines, and the next such line closes it.
    Gives None if no record ends in these lines.
    """
    doubtful = lines[_FITS].not_().arg_true()
    odd = doubtful.filter(lines[TEXT].gather(doubtful).str.count_matches('"', literal=True) % 2 == 1)
    open_lines = 0
    if len(odd) % 2:
        open_start = odd[-1]
        if open_start == 0:
            return None
        open_lines = lines.height - open_start
        lines = lines.head(open_start)
        odd = odd[:-1]
    if odd.is_empty():
        return lines, open_lines
    spans = pl.DataFrame({"first": odd.gather_every(2), "last": odd.gather_every(2, 1)})
    parts = spans.select("first", at=pl.int_ranges("first", pl.col("last") + 1, dtype=pl.UInt32)).explode("at")
    by_record = parts.with_columns(lines[TEXT].gather(parts["at"])).group_by("first", maintain_order=True)
    joined = by_record.agg(pl.col(TEXT).str.join("\n"))[TEXT]
    texts = lines[TEXT].clone().scatter(spans["first"], joined)
    continued = parts.filter(pl.col("at") != pl.col("first"))["at"]
    is_start = pl.repeat(True, lines.height, eager=True).scatter(continued, False)
    return lines.with_columns(texts).filter(is_start), open_lines


def _without_last_lines(data: bytes, count: int) -> tuple[bytes, bytes]:
    """Returns the bytes before the last `count` lines, and those lines."""
    end = len(data) - 1
    for _ in range(count):
        end = data.rfind(b"\n", 0, end)
    return data[: end + 1], data[end + 1 :]


def _cells(data: bytes, delimiter: str, positions: Sequence[int]) -> pl.DataFrame:
    cells = pl.scan_csv(
        data,
        separator=delimiter,
        has_header=False,
        schema={str(position): pl.String for position in range(positions[-1] + 1)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        empty_string_is_null=False,
    )
    return cells.select(map(str, positions)).collect().fill_null("")
