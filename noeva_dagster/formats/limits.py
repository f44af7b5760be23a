"""Past these a file is refused, before it can exhaust memory or time."""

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
MAX_NESTED_ARCHIVES = 3
MAX_MEMBERS = 10_000  # of one archive

LONG_FIELD = f"a field is longer than the limit of {MAX_FIELD:,} characters"
MANY_COLUMNS = f"the file has more columns than the limit of {MAX_COLUMNS:,}"


def read_whole(stream: BinaryIO, what: str) -> bytes:
    content = stream.read(MAX_WHOLE_FILE + 1)
    if len(content) > MAX_WHOLE_FILE:
        raise UnreadableFile(f"the {what} is over the limit of {MAX_WHOLE_FILE:,} bytes")
    return content
