"""Many small CSV files with one header, read as one text. Alone, each costs 8 ms in calls to polars."""

import io
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.csv.csv_reader import CsvOptions, read_csv
from noeva_dagster.formats.rows import Block, Rows
from noeva_dagster.formats.tables.below_header import BelowHeader
from noeva_dagster.formats.tables.delimiters import delimiters_that_split
from noeva_dagster.formats.tables.grid_rows import block_of
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import LINE, ROW

OF_FILE = "\0file"  # the position of a record's file


class Together(NamedTuple):
    block: Block  # each record has OF_FILE, and its row and line in that file
    found: int
    filtered: int


def treats_lines_alone(options: CsvOptions) -> bool:
    """Says whether what becomes of a line depends on no other line than the header."""
    if options.header is False or options.ragged_rows == "reject_file":
        return False
    if "\n".encode(options.encoding) != b"\n":  # as in UTF-16, whose bytes cannot be cut at line ends
        return False
    skips_tables = any(rule.table for rule in options.skip)
    return not any(
        (options.preamble, options.facts, options.continued, options.fill_down, options.last_line, skips_tables)
    )


def first_line(content: bytes) -> bytes:
    return content[: content.find(b"\n") + 1]


def read_together(contents: Sequence[bytes], options: CsvOptions) -> Together | None:
    """Reads files that have the same first line. Gives None wherever a file by itself might give anything else."""
    header = first_line(contents[0])
    bodies = [_with_one_line_end(content[len(header) :]) for content in contents]
    text = b"".join([header, *bodies])
    has_open_quote = header.count(b'"') % 2 == 1
    has_lone_cr = text.count(b"\r") != text.count(b"\r\n")
    if not header or has_open_quote or has_lone_cr:
        return None
    try:
        table = read_csv(io.BytesIO(text), options)
        grid = pl.concat(table.grids, how="diagonal")
    except UnreadableFile:
        return None

    if not options.needed_names and len(delimiters_that_split(table.header.line)) > 1:
        return None  # the rows chose the delimiter, and each file's own must

    # Where each file starts in the joined text, and where the last one ends.
    line_counts = (body.count(b"\n") for body in bodies)
    first_lines = pl.Series(list(accumulate(line_counts, initial=2)), dtype=pl.UInt32)
    first_rows = grid[LINE].search_sorted(first_lines)
    # A quote that one file leaves open would swallow the start of the next.
    are_apart = grid[LINE].extend_constant(first_lines[-1], 1).gather(first_rows).equals(first_lines)
    below_header = BelowHeader(table, options)
    if table.header.line.number != 1 or not are_apart or not below_header.is_one_table(grid, first_rows):
        return None

    def renumbered(records: pl.DataFrame) -> pl.DataFrame:
        file = (first_lines.search_sorted(records[LINE], side="right") - 1).alias(OF_FILE)
        return records.with_columns(file, records[ROW] - first_rows[file], records[LINE] + 2 - first_lines[file])

    rows = Rows()
    block = block_of(rows, below_header.marked(grid), table.header, options)
    return Together(block.map_frames(renumbered), rows.found, rows.filtered)


def _with_one_line_end(body: bytes) -> bytes:
    lines = body.rstrip(b"\r\n")
    return lines + b"\n" if lines else b""
