"""Records that need not be in memory all at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from noeva_dagster.model.records import one_after_another, with_types
from noeva_dagster.model.threads import map_ahead


@dataclass(frozen=True)
class Batches:
    """Every batch has the same columns. Without `memory_limit` there is always just one."""

    loaders: Sequence[Callable[[], pl.DataFrame]]
    empty: pl.DataFrame
    height: int
    size: int = 0  # bytes in memory, where there are several
    prepare: Callable[[pl.DataFrame], pl.DataFrame] = lambda records: records

    @classmethod
    def of(cls, records: pl.DataFrame) -> "Batches":
        return cls([lambda: records], records.clear(), records.height)

    @classmethod
    def chained(cls, streams: Mapping[str, "Batches"]) -> "Batches":
        every = streams.values()
        if all(len(each) == 1 for each in every):
            return cls.of(one_after_another({name: each.whole() for name, each in streams.items()}))
        empty = one_after_another({name: each.empty for name, each in streams.items()})
        loaders = [partial(_loaded_as, load, empty) for each in every for load in each.loaders]
        return cls(loaders, empty, sum(each.height for each in every), sum(each.size for each in every))

    def __len__(self) -> int:
        return len(self.loaders)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        loaded = map_ahead(lambda load: load(), self.loaders, 1) if len(self) > 1 else [self.loaders[0]()]
        return map(self.prepare, loaded)

    def whole(self) -> pl.DataFrame:
        return self.prepare(pl.concat(load() for load in self.loaders))


def conformed(records: pl.DataFrame, empty: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([empty, with_types(records, empty.schema)], how="diagonal")


def _loaded_as(load: Callable[[], pl.DataFrame], empty: pl.DataFrame) -> pl.DataFrame:
    return conformed(load(), empty)
