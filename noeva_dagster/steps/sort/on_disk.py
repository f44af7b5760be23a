"""A stable sort of more rows than fit in memory.

Each batch is sorted and spilled in small blocks. The blocks are read back in the order of their first rows, so each
row that sorts before the next block's first is in its final place, and at most a block a batch must wait.
polars' streaming sort also spills, but took twice as long, and its budget is a soft one for the whole process.
"""

import io
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.records import detached, take
from noeva_dagster.model.threads import map_ahead
from noeva_dagster.state.batches import Batches

Order = Callable[..., pl.Series]  # from rows, and further columns to break ties by
_BATCH = "\0batch"
_LEAST_BLOCK = 1000  # rows


def sorted_on_disk(batches: Batches, order: Order, context: StepContext) -> Iterator[pl.DataFrame]:
    batch_rows = -(-batches.height // len(batches)) or 1
    block_rows = min(batch_rows, max(_LEAST_BLOCK, batch_rows // (2 * len(batches))))

    def sorted_blocks(numbered: tuple[int, pl.DataFrame]) -> tuple[pl.DataFrame, list[io.BytesIO]]:
        number, batch = numbered
        rows = take(batch, order(batch)).with_columns(pl.lit(number, pl.UInt32).alias(_BATCH))
        return detached(rows.gather_every(block_rows)), [b.write_ipc_stream(None) for b in rows.iter_slices(block_rows)]

    with tempfile.TemporaryFile(dir=context.run.folder.path) as spill:
        firsts, ends = [], [0]
        for first, written in map_ahead(sorted_blocks, enumerate(batches), 2):
            firsts.append(first)
            for block in written:
                ends.append(ends[-1] + spill.write(block.getbuffer()))
            context.progress(len(firsts), 2 * len(batches))
        first_rows = pl.concat(firsts)
        turns, waiting, at_once = order(first_rows), first_rows.clear(), batch_rows // block_rows
        rounds = range(0, len(turns) or 1, at_once)

        def read_back(at: int) -> list[pl.DataFrame]:
            return [_block(spill, ends[block], ends[block + 1]) for block in turns[at : at + at_once].sort()]

        for at, blocks in zip(rounds, map_ahead(read_back, rounds, 1), strict=True):
            following = first_rows[turns[at + at_once : at + at_once + 1]]
            pool = pl.concat([waiting, *blocks, following], rechunk=True)
            places = order(pool, _BATCH)
            ready = (places == pool.height - 1).arg_true()[0] if following.height else pool.height
            waiting = detached(pool[places[ready + 1 :]])
            yield take(pool, places[:ready]).drop(_BATCH)
            context.progress(len(turns) + at, 2 * len(turns))


def _block(spill: IO[bytes], start: int, end: int) -> pl.DataFrame:
    spill.seek(start)
    return pl.read_ipc_stream(spill.read(end - start))
