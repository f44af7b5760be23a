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
    regular: str
    fitting: str
    blank: str
    empty_end: str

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
    """As `csv_exact.scan`, on UTF-8; None where only that will do."""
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
    if not (joined := _join_quoted_lines(lines.with_columns(fits))):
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
    unsure = ((cells.to_series() < "!") | (cells.to_series() >= "\x85")).arg_true()
    if len(unsure):
        widths.scatter(unsure.filter(records[TEXT].gather(unsure).str.contains(patterns.blank)), 0)
    return Scan(cells.hstack([records[LINE], records[TEXT], widths]), line + lines.height - open_lines, rest)


def _widths(texts: pl.Series, fits: pl.Series, delimiter: str, width: int, patterns: _Patterns) -> pl.Series | None:
    at = fits.not_().arg_true()
    widths = pl.repeat(width, len(texts), dtype=pl.UInt32, eager=True).alias(WIDTH)
    if at.is_empty() or (at := at.filter(~texts.gather(at).str.contains(patterns.fitting))).is_empty():
        return widths
    others = texts.gather(at)
    if not others.str.contains(patterns.regular).all():
        return None

    def delimiters(text: pl.Series) -> pl.Series:
        return text.str.replace_all(_QUOTED, "").str.count_matches(delimiter, literal=True)

    count = delimiters(others) + 1
    filled = count - delimiters(others.str.extract(patterns.empty_end, 0))
    own = count.clip(upper_bound=width).zip_with(filled <= width, filled)
    return widths.scatter(at, own)


def _join_quoted_lines(lines: pl.DataFrame) -> tuple[pl.DataFrame, int] | None:
    """One row a record, and how many lines at the end belong to a record that is still open."""
    doubtful = lines[_FITS].not_().arg_true()
    odd = doubtful.filter(lines[TEXT].gather(doubtful).str.count_matches('"', literal=True) % 2 == 1)
    open_lines = 0
    if len(odd) % 2:
        if odd[-1] == 0:
            return None
        open_lines, lines, odd = lines.height - odd[-1], lines.head(odd[-1]), odd[:-1]
    if odd.is_empty():
        return lines, open_lines
    spans = pl.DataFrame({"first": odd.gather_every(2), "last": odd.gather_every(2, 1)})
    parts = spans.select("first", at=pl.int_ranges("first", pl.col("last") + 1, dtype=pl.UInt32)).explode("at")
    whole = parts.with_columns(lines[TEXT].gather(parts["at"])).group_by("first", maintain_order=True)
    texts = lines[TEXT].clone().scatter(spans["first"], whole.agg(pl.col(TEXT).str.join("\n"))[TEXT])
    continued = parts.filter(pl.col("at") != pl.col("first"))["at"]
    starts = pl.repeat(True, lines.height, eager=True).scatter(continued, False)
    return lines.with_columns(texts).filter(starts), open_lines


def _without_last_lines(data: bytes, count: int) -> tuple[bytes, bytes]:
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
