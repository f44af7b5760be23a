"""For a trace: the rows that an entry of the book stands for."""

from collections.abc import Sequence

import polars as pl

from noeva_dagster.model.records import FILE, LINE, PLACE, ROW, WHY, Record, column
from noeva_dagster.steps.accumulate.columns import ENTRY, STANDS, keys_of, with_fields
from noeva_dagster.steps.accumulate.files import candidates

WORDING = "wording"  # a repeated row's texts, where they are not its entry's
ENTRY_FILE = "entry_file"
ENTRY_ROW = "entry_row"


def repeats(rows: pl.DataFrame, wording_fields: Sequence[str]) -> pl.DataFrame:
    """Returns the place of each row for which another one stands, with the place of that one."""
    repeated = rows.filter(~pl.col(STANDS), pl.col(WHY).is_null())
    standing = rows.filter(pl.col(STANDS), pl.col(ENTRY).is_in(repeated[ENTRY].implode()))

    def worded(some: pl.DataFrame) -> pl.DataFrame:
        texts = [column(name) for name in wording_fields] or [pl.lit("")]
        return some.select(ENTRY, *PLACE, pl.concat_str(texts, separator=", ", ignore_nulls=True).alias(WORDING))

    entries = worded(standing).select(ENTRY, entry_file=FILE, entry_row=ROW, entry_wording=WORDING)
    joined = worded(repeated).join(entries, on=ENTRY, maintain_order="left")
    is_reworded = pl.col(WORDING) != pl.col("entry_wording")
    return joined.select(*PLACE, ENTRY_FILE, ENTRY_ROW, pl.when(is_reworded).then(WORDING).alias(WORDING))


def same_as(record: Record, rows: pl.LazyFrame, same: Sequence[str]) -> pl.DataFrame:
    schema = rows.collect_schema()
    like = pl.DataFrame([pl.Series(name, [record.get(name)], schema.get(name), strict=False) for name in same])
    found = candidates(rows, like)
    return found.filter(keys_of(with_fields(found, same), same) == keys_of(like, same)[0])


def in_words(places: pl.DataFrame) -> str:
    """Names these places, file by file. `places` has a row for each, and may have its wording."""
    by_file: dict[str, dict[int | None, str]] = {}
    for place in places.iter_rows(named=True):
        wording = f" as '{place[WORDING]}'" if place.get(WORDING) else ""
        lines = by_file.setdefault(place[FILE], {})
        lines[place[LINE]] = lines.get(place[LINE]) or wording
    texts = []
    for file, lines in by_file.items():
        listed = ", ".join(f"{line}{wording}" for line, wording in lines.items() if line)
        texts.append(f"{file} (line {listed})" if listed else file + "".join(lines.values()))
    return " and ".join(texts)
