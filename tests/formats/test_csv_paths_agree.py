"""The polars path and the exact path must be two ways to one result."""

import io
import re
from unittest import mock

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from noeva_dagster.formats.csv import csv_exact, csv_fast, csv_reader
from noeva_dagster.formats.csv.csv_writer import CsvWriter
from noeva_dagster.formats.registry import ParseOptions

PIECES = [
    "a",
    "b",
    "è",
    ";",
    ";",
    "\t",
    '"',
    '""',
    "\n",
    "\n",
    "\r\n",
    "\r",
    " ",
    "\u00a0",
    "\ufeff",
    "\x1c",
    "\0",
    "#",
    "=",
    '="',
]
ANY_TEXT = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
BARE = st.text("ab è", max_size=2)
QUOTED = st.lists(st.sampled_from(["a", ";", '""', "\n", "\r\n", " "]), max_size=3).map(
    lambda parts: f'"{"".join(parts)}"'
)
ROW = st.builds(
    lambda cells, end: ";".join(cells) + end, st.lists(BARE | QUOTED, max_size=5), st.sampled_from(["\n", "\r\n"])
)
REGULAR_TEXT = st.lists(ROW, min_size=1, max_size=6).map("".join)


def outcome(text, **options):
    rows = ParseOptions(format="csv", delimiter=";", emit="partial", **options).read_rows(io.BytesIO(text.encode()))
    passed, refused = ([row for part in parts for row in part.rows()] for parts in (rows.passed, rows.refused))
    return rows.found, rows.filtered, passed, refused, rows.problem and (str(rows.problem), rows.problem.line)


@given(ANY_TEXT | REGULAR_TEXT | st.tuples(REGULAR_TEXT, ANY_TEXT, REGULAR_TEXT).map("".join), st.integers(1, 3))
def test_any_text_gives_the_same_rows_lines_and_refusals(body, width):
    text = ";".join("xyz"[:width]) + "\n" + body
    with mock.patch.object(csv_fast, "scan", return_value=None):
        exact = outcome(text)
    assert outcome(text) == exact


@given(ANY_TEXT | REGULAR_TEXT, st.integers(1, 9))
def test_where_blocks_end_makes_no_difference(body, size):
    text = "x;y\n" + body
    whole = outcome(text)
    with mock.patch.multiple(csv_reader, _HEAD=10, _BLOCK=size):
        assert outcome(text) == whole


@given(REGULAR_TEXT, st.integers(1, 4), st.sampled_from(";\t|"))
def test_regular_quoting_stays_on_the_polars_path(text, width, delimiter):
    text, layout = text.replace(";", delimiter), (2, delimiter, width, range(width))
    fast, exact = csv_fast.scan(text.encode(), *layout), csv_exact.scan(text, *layout)
    assert fast.grid.select(exact.grid.columns).rows() == exact.grid.rows()
    assert fast.next_line == exact.next_line


CELL = st.lists(st.sampled_from([piece for piece in PIECES if piece not in ("\0", '="')] + [","]), max_size=4).map(
    "".join
)


@given(
    st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[CELL] * width), min_size=1)), st.sampled_from(";,\t")
)
def test_serialize_then_parse_gives_the_rows_back(rows, delimiter):
    frame = pl.DataFrame(rows, schema=list("xyz"[: len(rows[0])]), orient="row")
    written = next(CsvWriter(delimiter, escape_formulas=False).files(frame, pl.Series([0], dtype=pl.UInt32)))
    found = ParseOptions(format="csv", delimiter=delimiter).read_rows(io.BytesIO(b"".join(written)))
    unwrapped = [tuple(re.sub(r'\A="([^"]*)"\Z', r"\1", cell) for cell in row) for row in rows if "".join(row).strip()]
    assert pl.concat(found.passed).select(frame.columns).rows() == unwrapped
