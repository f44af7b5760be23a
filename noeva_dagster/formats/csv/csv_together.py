"""Many small CSV files with one header, read as one text. Alone, each costs 8 ms in calls to polars."""

import io
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from noeva_dagster.formats.csv.csv_reader import CsvOptions, read_csv
from noeva_dagster.formats.rows import Block, Rows
from noeva_dagster.formats.tables.below_header import BelowHeader
from noeva_dagster.formats.tables.grid_rows import block_of
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import LINE, ROW

OF_FILE = "\0file"  # the position of a record's file


class Together(NamedTuple):
    block: Block  # each record has OF_FILE, and its row and line in that file
    found: list[int]  # by file
    filtered: int


def treats_lines_alone(options: CsvOptions) -> bool:
    """Whether what becomes of a line depends on no other line than the header."""
    spans_lines = (options.preamble, options.facts, options.continued, options.fill_down, options.last_line)
    is_plain = options.header is not False and options.ragged_rows != "reject_file"
    has_byte_lines = "\n".encode(options.encoding) == b"\n"
    return is_plain and has_byte_lines and not any((*spans_lines, *(rule.table for rule in options.skip)))


def first_line(content: bytes) -> bytes:
    return content[: content.find(b"\n") + 1]


def read_together(contents: Sequence[bytes], options: CsvOptions) -> Together | None:
    """They have the same first line. None wherever a file by itself might give anything else."""
    head = first_line(contents[0])
    bodies = [body and body + b"\n" for body in (content[len(head) :].rstrip(b"\r\n") for content in contents)]
    text = b"".join([head, *bodies])
    if not head or head.count(b'"') % 2 or text.count(b"\r") != text.count(b"\r\n"):
        return None
    try:
        table = read_csv(io.BytesIO(text), options)
        grid = pl.concat(table.grids, how="diagonal")
    except UnreadableFile:
        return None
    lines = pl.Series(list(accumulate((body.count(b"\n") for body in bodies), initial=2)), dtype=pl.UInt32)
    starts, sections = grid[LINE].search_sorted(lines), BelowHeader(table, options)
    # A quote that one file leaves open would swallow the start of the next.
    is_apart = grid[LINE].extend_constant(lines[-1], 1).gather(starts).equals(lines)
    if table.header.line.number != 1 or not is_apart or not sections.is_one_table(grid, starts):
        return None

    def renumbered(records: pl.DataFrame) -> pl.DataFrame:
        file = (lines.search_sorted(records[LINE], side="right") - 1).alias(OF_FILE)
        return records.with_columns(file, records[ROW] - starts[file], records[LINE] + 2 - lines[file])

    block = block_of(rows := Rows(), sections.marked(grid), table.header, options)
    found = (starts[1:] - starts[:-1]).to_list()
    return Together(Block(*(list(map(renumbered, parts)) for parts in block)), found, rows.filtered)
