"""Past these a file is refused, before it can exhaust memory or time."""

import io
from dataclasses import dataclass
from typing import BinaryIO

from noeva_dagster.model.errors import UnreadableFile

MAX_FIELD = 1_000_000  # characters
MAX_LINE = 10_000_000  # bytes
MAX_COLUMNS = 2_000
MAX_LINES_TO_HEADER = 1_000
MAX_UNPACKED_WORKBOOK = 500_000_000  # bytes
MAX_ROWS = 1_048_576  # of a sheet, as in Excel
MAX_WHOLE_FILE = 200_000_000  # bytes of an .xls workbook, an HTML page or an OFX file, which are held in memory whole
MAX_JSON_DOCUMENT = 1_000_000_000  # bytes; it is held in memory whole
MAX_TAGS = 2_000_000  # of a workbook's XML that are in memory at once, as those of one row are
MAX_NESTED_ARCHIVES = 3
MAX_MEMBERS = 10_000  # of one archive
CELL_SIZE = 8  # the bytes that a cell counts for, besides its text

LONG_FIELD = f"a field is longer than the limit of {MAX_FIELD:,} characters"
MANY_COLUMNS = f"the file has more columns than the limit of {MAX_COLUMNS:,}"


class TooLarge(UnreadableFile):
    """Refuses the whole file, whatever `emit` says."""


@dataclass
class SizeLimit:
    """Counts the bytes that a file's rows take. A small file can ask for one value, or an empty cell, without end."""

    most: float
    used: float = 0

    @classmethod
    def of(cls, stream: BinaryIO, base: int = 100_000_000, times_the_file: int = 100) -> "SizeLimit":
        return cls(base + times_the_file * size_of(stream))

    def check(self, size: float) -> None:
        """Raises `TooLarge` unless there is room for this many more bytes."""
        if self.used + size > self.most:
            cause = "the file repeats so much that its rows are over the limit for a file of its size; split it"
            raise TooLarge(cause, found=f"over {self.most:,.0f} bytes")

    def count(self, size: float) -> None:
        self.check(size)
        self.used += size


def size_of(stream: BinaryIO) -> int:
    position = stream.tell()
    size = stream.seek(0, io.SEEK_END)
    stream.seek(position)
    return size


def read_whole(stream: BinaryIO, what: str) -> bytes:
    content = stream.read(MAX_WHOLE_FILE + 1)
    if len(content) > MAX_WHOLE_FILE:
        raise UnreadableFile(f"the {what} is over the limit of {MAX_WHOLE_FILE:,} bytes")
    return content
