"""Which rows each file has in a book. They are stored once, in the share of the arrival that brought them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from noeva_dagster.model.keys import key_of
from noeva_dagster.model.records import ORIGIN, alike, column, file_origin
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import STEP
from noeva_dagster.state.succession import Arrived, replaced_files

ROWS, NEW = ".rows", ".new"  # the files' rows, and those that were new to the book
ASKED = ".asked"  # the rows that questions were about

Narrowing = Callable[[pl.LazyFrame], pl.LazyFrame]  # leaves out stored rows that cannot be among those wanted


class ListedFile(NamedTuple):
    """What a share says of one file."""

    origin: str
    is_whole: bool  # none of it was refused
    fingerprint: str  # of its rows
    is_stored: bool  # in this share. Otherwise an earlier one has the same rows


class BookFile(NamedTuple):
    fingerprint: str
    share: RunFolder | None  # or its copy in a bundle; none for the run that is going
    arrival: int  # the first that brought it
    is_whole: bool


def listed_in(share: RunFolder) -> list[ListedFile]:
    return [ListedFile(*each) for each in share.note(STEP)["files"]]


@dataclass(frozen=True)
class ArrivalListing:
    """The files of one arrival."""

    arrival: int
    share: RunFolder | None
    files: Sequence[ListedFile]


def stored_files(listings: Iterable[ArrivalListing]) -> dict[str, BookFile]:
    """By origin, in the order in which they first came."""
    stored: dict[str, BookFile] = {}
    for listing in listings:
        for file in listing.files:
            if file.is_stored:
                arrival = stored[file.origin].arrival if file.origin in stored else listing.arrival
                stored[file.origin] = BookFile(file.fingerprint, listing.share, arrival, file.is_whole)
            elif file.origin in stored:
                stored[file.origin] = stored[file.origin]._replace(is_whole=file.is_whole)
    return stored


def replaced_in(listings: Iterable[ArrivalListing]) -> set[str]:
    return replaced_files(Arrived(file.origin, file.is_whole) for listing in listings for file in listing.files)


def file_origins(rows: pl.DataFrame) -> pl.Series:
    """For each row, that of the file which arrived."""
    origins = rows[ORIGIN].unique().cast(pl.String)
    return rows[ORIGIN].replace_strict(origins, [file_origin(each) for each in origins], return_dtype=pl.Categorical)


def shares_of(files: Mapping[str, BookFile]) -> list[RunFolder]:
    """Each once."""
    return list({file.share.path: file.share for file in files.values() if file.share}.values())


def fields_by_file(files: Mapping[str, BookFile], own: pl.DataFrame) -> dict[str, Collection[str]]:
    """By origin, the fields that its rows had when they were stored."""
    by_share = {share.path: set(share.scan(STEP + ROWS).collect_schema()) for share in shares_of(files)}
    own_fields = set(own.columns)
    return {origin: by_share[file.share.path] if file.share else own_fields for origin, file in files.items()}


def stored_rows(
    files: Mapping[str, BookFile], own: pl.DataFrame, like: pl.DataFrame | None, within: Narrowing
) -> pl.DataFrame:
    """Of these files, in their order. With `like`, at least those that are the same as one of its rows."""
    parts = [
        (share, candidates(within(share.scan(STEP + ROWS)), like))
        for share in shares_of(files)
        if share.has_records(STEP + ROWS)
    ]
    places: dict[Path | None, dict[str, int]] = defaultdict(dict)  # by share, then by origin
    for number, (origin, file) in enumerate(files.items()):
        places[file.share.path if file.share else None][origin] = number
    found = []
    for share, rows in (*parts, (None, own)):
        wanted = places[share.path if share else None]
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
