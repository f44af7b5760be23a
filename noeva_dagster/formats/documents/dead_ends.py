"""Accounts for the parts of a JSON or XML document in which the path of `records` stops short.

With `records: orders[].lines[]`, an order that has no `lines` is such a dead end. It gives no row, and would vanish.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.formats.limits import MAX_FIELD
from noeva_dagster.formats.options import DocumentOptions
from noeva_dagster.formats.rows import Block, Rows, cells
from noeva_dagster.model.errors import UnreadableFile, cut
from noeva_dagster.model.records import LINE, TEXT, WHY
from noeva_dagster.model.refusals import fault, quoted

HOW_TO_ACCEPT = "correct `records`, or if that is as it should be, set `without_records: skip`"


@dataclass(frozen=True)
class DeadEnd:
    text: str
    line: int | None = None


def add_dead_ends(rows: Rows, dead_ends: Sequence[DeadEnd], options: DocumentOptions) -> None:
    """Adds each as a refused or a skipped row. They come last, so that the records' numbers do not depend on them."""
    if not dead_ends:
        return
    if options.without_records == "refuse" and not rows.found:
        first = dead_ends[0]
        cause = f"nothing is at `{options.records}`; {HOW_TO_ACCEPT}"
        raise UnreadableFile(cause, first.line, repr(cut(first.text, 80)))

    lines = pl.Series(LINE, [dead_end.line for dead_end in dead_ends], pl.UInt32)
    texts = cells(TEXT, [cut(dead_end.text, MAX_FIELD) for dead_end in dead_ends])
    empty_fields = [pl.lit(None, pl.String).alias(name) for name in options.sources]  # for a fix to fill in
    frame = rows.number(pl.DataFrame([lines, texts]))
    frame = frame.with_columns(*empty_fields, *options.constant_columns)
    if options.without_records == "skip":
        skipped = frame.drop(TEXT).with_columns(pl.lit("`without_records`").alias(WHY))
        rows.filtered += frame.height
        rows.add(Block(skipped=[skipped]))
    else:
        cause = f"this part of the file has nothing at `{options.records}`; {HOW_TO_ACCEPT}"
        refused = frame.with_columns(fault("invalid_record", pl.lit(cause), quoted(pl.col(TEXT))))
        rows.add(Block(refused=[refused]))
