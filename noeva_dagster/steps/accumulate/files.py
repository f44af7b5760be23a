"""Which rows each file has in a book. They are stored once, in the share of the arrival that brought them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from noeva_dagster.model.keys import key_of
from noeva_dagster.model.records import ORIGIN, alike, column, file_origin, slot_of
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import STEP

ROWS, NEW = ".rows", ".new"  # the files' rows, and those that were new to the book


class Listed(NamedTuple):
    """What a share says of one file."""

    origin: str
    is_whole: bool  # none of it was refused
    fingerprint: str  # of its rows
    is_stored: bool  # in this share. Otherwise an earlier one has the same rows


class File(NamedTuple):
    fingerprint: str
    share: RunFolder | None  # none for the run that is going


def listed_in(share: RunFolder) -> list[Listed]:
    return [Listed(*each) for each in share.note(STEP)["files"]]


def files_in_book(shares: Iterable[tuple[RunFolder | None, Sequence[Listed]]], replaces: bool) -> dict[str, File]:
    """By origin, in the order in which they first came."""
    stored: dict[str, File] = {}
    versions: dict[str, set[str]] = defaultdict(set)
    for share, listing in shares:
        for origin, is_whole, fingerprint, is_stored in listing:
            if is_stored:
                stored[origin] = File(fingerprint, share)
            # A version with refused rows takes nothing back, since those may be the very rows.
            if replaces and is_whole:
                versions[slot_of(origin)].clear()
            versions[slot_of(origin)].add(origin)
    return {origin: file for origin, file in stored.items() if origin in versions[slot_of(origin)]}


def file_origins(rows: pl.DataFrame) -> pl.Series:
    """For each row, that of the file which arrived."""
    origins = rows[ORIGIN].unique().cast(pl.String)
    return rows[ORIGIN].replace_strict(origins, [file_origin(each) for each in origins], return_dtype=pl.Categorical)


def shares_of(files: Mapping[str, File]) -> list[RunFolder]:
    """Each once."""
    return list({file.share.path: file.share for file in files.values() if file.share}.values())


def stored_rows(files: Mapping[str, File], own: pl.DataFrame, like: pl.DataFrame | None) -> pl.DataFrame:
    """Of these files, in their order. With `like`, at least those that are the same as one of its rows."""
    parts = [
        (share, candidates(share.scan(STEP + ROWS), like))
        for share in shares_of(files)
        if share.has_records(STEP + ROWS)
    ]
    places, found = {origin: place for place, origin in enumerate(files)}, []
    for share, rows in (*parts, (None, own)):
        wanted = {
            origin: places[origin]
            for origin, file in files.items()
            if (file.share and file.share.path) == (share and share.path)
        }
        place = file_origins(rows).cast(pl.String).replace_strict(wanted, default=None, return_dtype=pl.UInt32)
        found.append(rows.with_columns(_place=place).drop_nulls("_place"))
    # Today's fields come first, in today's order.
    every = pl.concat(alike([found[-1].clear(), *found]), how="diagonal")
    return (every if every["_place"].is_sorted() else every.sort("_place", maintain_order=True)).drop("_place")


def candidates(stored: pl.LazyFrame, like: pl.DataFrame | None) -> pl.DataFrame:
    """So that adding to a large book reads little of it."""
    return (stored if like is None else stored.filter(pl.lit(True), *_likely(stored.collect_schema(), like))).collect()


def _likely(schema: pl.Schema, like: pl.DataFrame) -> Iterator[pl.Expr]:
    typed = [values for values in like if values.dtype == schema.get(values.name) != pl.String]
    for values in typed:
        yield column(values.name).is_in(values.unique().implode(), nulls_equal=True)
    for values in (values for values in like if not typed and values.dtype == schema.get(values.name)):
        texts = key_of([values]).fill_null("").unique()
        yield column(values.name).str.strip_chars().fill_null("").is_in(texts.implode())
