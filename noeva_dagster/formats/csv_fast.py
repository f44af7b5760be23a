"""CSV through polars, for text whose quoting is regular.

polars says nothing of short rows, long rows or stray quotes, so the lines are scanned first, on their own. That gives
each record's line and width, and proves that polars' reading is the only one. Any doubt hands the text to `csv_exact`.
"""

import codecs
from collections.abc import Sequence

import polars as pl

from noeva_dagster.formats.csv_exact import Scan
from noeva_dagster.formats.grid import WIDTH
from noeva_dagster.formats.limits import MAX_FIELD
from noeva_dagster.records import LINE, TEXT

_QUOTED = r'"(?:[^"\r]|"")*"'
_BLANKS = r"\s\x1c-\x1f"  # what Python's `strip` removes
_MAX_WIDTH = 500  # the pattern of a whole row grows with it


def scan(data: bytes, line: int, delimiter: str, width: int, positions: Sequence[int]) -> Scan | None:
    """As `csv_exact.scan`, on UTF-8; None where only that will do."""
    if width > _MAX_WIDTH or not data.endswith(b"\n") or data.startswith(codecs.BOM_UTF8) or b"\0" in data:
        return None
    try:
        return _scan(data, line, delimiter, width, positions)
    except pl.exceptions.ComputeError:  # not UTF-8, for one
        return None


def _scan(data: bytes, line: int, delimiter: str, width: int, positions: Sequence[int]) -> Scan | None:
    gap = rf"\x{ord(delimiter):02x}"
    field, empty = rf'(?:{_QUOTED}|[^"{gap}\r\n]*)', rf'(?:"[{_BLANKS}]*"|[{_BLANKS}&&[^{gap}]]*)'
    lines = pl.read_lines(data, name=TEXT, row_index_name=LINE, row_index_offset=line)
    text = pl.col(TEXT)
    fits = text.str.contains(rf"^{field}(?:{gap}{field}){{{width - 1}}}{gap}*$")
    records = lines.lazy().with_columns(fits=fits).collect()

    joined = _join_quoted_lines(records)
    if joined is None:
        return None
    records, open_lines = joined
    doubtful = records["fits"].not_().arg_true()
    others = records[TEXT].gather(doubtful)
    if not others.str.contains(rf"^{field}(?:{gap}{field})*$").all() or _longest(records[TEXT]) > MAX_FIELD:
        return None
    bare = others.str.replace_all(_QUOTED, "")
    count = bare.str.count_matches(delimiter, literal=True) + 1
    spare = others.str.extract(rf"(?:{gap}{empty})*$", 0).str.replace_all(_QUOTED, "")
    filled = count - spare.str.count_matches(delimiter, literal=True)
    own_width = pl.select(pl.max_horizontal(filled, count.clip(upper_bound=width).alias("count"))).to_series()
    widths = pl.repeat(width, records.height, dtype=pl.UInt32, eager=True).scatter(doubtful, own_width)

    data, rest = _without_last_lines(data, open_lines)
    cells = _cells(data, delimiter, positions)
    if cells.height != records.height:
        return None
    # Only a record whose first cell is empty, or starts with what may be a blank, can be blank.
    first = cells.to_series()
    unsure = ((first < "!") | (first >= "\x85")).arg_true()
    suspects = records[TEXT].gather(unsure)
    widths.scatter(unsure.filter(suspects.str.contains(rf"^{empty}(?:{gap}{empty})*$")), 0)
    return Scan(
        cells.hstack([records[LINE], records[TEXT], widths.alias(WIDTH)]), line + lines.height - open_lines, rest
    )


def _longest(text: pl.Series) -> int:
    return int(text.str.len_bytes().max() or 0)  # type: ignore[arg-type]


def _join_quoted_lines(lines: pl.DataFrame) -> tuple[pl.DataFrame, int] | None:
    """One row a record, and how many lines at the end belong to a record that is still open."""
    doubtful = lines["fits"].not_().arg_true()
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
