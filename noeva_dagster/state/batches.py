"""The records of one stream, as batches that need not be in memory all at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from noeva_dagster.model.records import concatenated, with_types
from noeva_dagster.model.threads import map_ahead

Loader = Callable[[], pl.DataFrame]


@dataclass(frozen=True)
class Batches:
    """There is at least one batch, and every batch has the columns of `empty`."""

    loaders: Sequence[Loader]
    empty: pl.DataFrame
    heights: Sequence[int]
    size: int = 0  # bytes in memory, where there are several
    prepare: Callable[[pl.DataFrame], pl.DataFrame] = lambda records: records

    @classmethod
    def of(cls, records: pl.DataFrame) -> "Batches":
        return cls([lambda: records], records.clear(), [records.height])

    @classmethod
    def chained(cls, streams: Mapping[str, "Batches"]) -> "Batches":
        batches = list(streams.values())
        if all(len(stream) == 1 for stream in batches):
            return cls.of(concatenated({name: stream.whole() for name, stream in streams.items()}))
        if len(batches) == 1:
            return batches[0]
        empty = concatenated({name: stream.empty for name, stream in streams.items()})
        loaders = [partial(load_as, load, empty) for stream in batches for load in stream.loaders]
        heights = [height for stream in batches for height in stream.heights]
        return cls(loaders, empty, heights, sum(stream.size for stream in batches))

    @property
    def height(self) -> int:
        return sum(self.heights)

    def __len__(self) -> int:
        return len(self.loaders)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if len(self) == 1:
            return map(self.prepare, [self.loaders[0]()])
        return map(self.prepare, map_ahead(lambda load: load(), self.loaders, 1))

    def whole(self) -> pl.DataFrame:
        return self.prepare(pl.concat(load() for load in self.loaders))


def conformed(records: pl.DataFrame, empty: pl.DataFrame) -> pl.DataFrame:
    """Gives the records the columns and types of `empty`."""
    if records.schema == empty.schema:
        return records
    return pl.concat([empty, with_types(records, empty.schema)], how="diagonal")


def load_as(load: Loader, empty: pl.DataFrame) -> pl.DataFrame:
    return conformed(load(), empty)
