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

ROWS = ".rows"  # the files' rows
NEW = ".new"  # those that were new to the book
ASKED = ".asked"  # the rows that questions were about

Narrowing = Callable[[pl.LazyFrame], pl.LazyFrame]  # leaves out stored rows that cannot be among those wanted


class NotedFile(NamedTuple):
    """What a share says of one file."""

    origin: str
    is_whole: bool  # none of it was refused
    fingerprint: str  # of its rows
    is_stored: bool  # in this share. Otherwise an earlier one has the same rows


class BookFile(NamedTuple):
    """A file whose rows the book has."""

    fingerprint: str
    share: RunFolder | None  # or its copy in a bundle; none for the run that is going
    arrival: int  # the first that brought it
    is_whole: bool

    @property
    def share_path(self) -> Path | None:
        return self.share.path if self.share else None


def listed_in(share: RunFolder) -> list[NotedFile]:
    return [NotedFile(*noted) for noted in share.note(STEP)["files"]]


@dataclass(frozen=True)
class ArrivalListing:
    """The files of one arrival."""

    arrival: int
    share: RunFolder | None
    files: Sequence[NotedFile]


def stored_files(listings: Iterable[ArrivalListing]) -> dict[str, BookFile]:
    """Gives the files by origin, in the order in which they first came."""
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
    """Gives for each row the origin of the file that arrived, such as an archive."""
    origins = rows[ORIGIN].unique().cast(pl.String)
    return rows[ORIGIN].replace_strict(
        origins, [file_origin(origin) for origin in origins], return_dtype=pl.Categorical
    )


def shares_of(files: Mapping[str, BookFile]) -> list[RunFolder]:
    """Lists the shares that store these files, each once."""
    return list({file.share.path: file.share for file in files.values() if file.share}.values())


def fields_by_file(files: Mapping[str, BookFile], own: pl.DataFrame) -> dict[str, Collection[str]]:
    """Gives by origin the fields that each file's rows had when they were stored."""
    by_share: dict[Path | None, set[str]] = {None: set(own.columns)}
    for share in shares_of(files):
        by_share[share.path] = set(share.scan(STEP + ROWS).collect_schema())
    return {origin: by_share[file.share_path] for origin, file in files.items()}


def stored_rows(
    files: Mapping[str, BookFile], own: pl.DataFrame, like: pl.DataFrame | None, within: Narrowing
) -> pl.DataFrame:
    """Loads the rows of these files, in their order. With `like`, it may leave out those that are like none of it."""
    rows_by_share: dict[Path | None, pl.DataFrame] = {}
    for share in shares_of(files):
        if share.has_records(STEP + ROWS):
            rows_by_share[share.path] = candidates(within(share.scan(STEP + ROWS)), like)
    rows_by_share[None] = own
    places: dict[Path | None, dict[str, int]] = defaultdict(dict)  # by share, then by origin
    for number, (origin, file) in enumerate(files.items()):
        places[file.share_path][origin] = number

    parts = []
    for path, rows in rows_by_share.items():
        place = file_origins(rows).cast(pl.String).replace_strict(places[path], default=None, return_dtype=pl.UInt32)
        parts.append(rows.with_columns(_place=place).drop_nulls("_place"))
    # Today's fields come first, in today's order.
    found = pl.concat(alike([parts[-1].clear(), *parts]), how="diagonal")
    if not found["_place"].is_sorted():
        found = found.sort("_place", maintain_order=True)
    return found.drop("_place")


def candidates(stored: pl.LazyFrame, like: pl.DataFrame | None) -> pl.DataFrame:
    """Loads at least the stored rows that are the same as one in `like`, and reads little of a large book for it."""
    if like is None:
        return stored.collect()
    return stored.filter(pl.lit(True), *_likely(stored.collect_schema(), like)).collect()


def _likely(schema: pl.Schema, like: pl.DataFrame) -> Iterator[pl.Expr]:
    """Yields cheap conditions that each such row meets. Texts are compared only where there is nothing else."""
    comparable = [values for values in like if values.dtype == schema.get(values.name)]
    typed = [values for values in comparable if values.dtype != pl.String]
    if typed:
        for values in typed:
            yield column(values.name).is_in(values.unique().implode(), nulls_equal=True)
        return
    for values in comparable:
        texts = key_of([values]).fill_null("").unique()
        yield column(values.name).str.strip_chars().fill_null("").is_in(texts.implode())
