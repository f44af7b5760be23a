"""Ordered rows that wait on disk, in blocks, so that any slice of them can be read alone."""

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import polars as pl

_BLOCK = 2048  # rows


class Spill:
    """One temporary file. Any thread may read from it."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()

    def add(self, rows: pl.DataFrame) -> "SpilledRows":
        offsets = [self._file.tell()]
        for block in rows.iter_slices(_BLOCK):
            self._file.write(block.write_ipc_stream(None).getbuffer())
            offsets.append(self._file.tell())
        return SpilledRows(self, offsets, rows.height)

    def read(self, start: int, end: int) -> pl.DataFrame:
        with self._lock:
            self._file.seek(start)
            block = self._file.read(end - start)
        return pl.read_ipc_stream(block)

    def close(self) -> None:
        with self._lock:
            self._file.close()


@dataclass(frozen=True)
class SpilledRows:
    spill: Spill
    offsets: list[int]  # of each block, and of the end of the last
    height: int

    def slice(self, start: int, length: int) -> pl.DataFrame:
        first_block = start // _BLOCK
        last_block = (min(start + length, self.height) - 1) // _BLOCK
        numbers = range(first_block, last_block + 1)
        blocks = pl.concat(self.spill.read(self.offsets[number], self.offsets[number + 1]) for number in numbers)
        return blocks.slice(start - first_block * _BLOCK, length)
