"""A text file as blocks of whole lines in UTF-8. They are decoded only where Python has to read them."""

import codecs
from collections.abc import Iterator
from typing import BinaryIO

from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.limits import MAX_LINE
from noeva_dagster.formats.signatures import (
    marked_encoding,
    refuse_other_formats,
    start_of,
)
from noeva_dagster.model.errors import UnreadableFile, cut

_HAS_NUL = "the file holds NUL bytes: it is damaged, or needs another `encoding`, such as utf-16-le"


class TextBlocks:
    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        start = start_of(stream)
        refuse_other_formats(start, "CSV")
        codec = codecs.lookup(encoding)
        marked = marked_encoding(start)
        if marked and not codec.name.startswith((marked, "utf-32")):  # UTF-32's mark starts as UTF-16's does
            raise UnreadableFile(f"the file is marked as {marked}, not {encoding}; set `encoding: {marked}`", 1)
        self._stream = stream
        self._encoding = encoding
        self._decoder = None if codec.name == "utf-8" else codec.incrementaldecoder("surrogateescape")
        self._unfinished_line = b""

    def read(self, size: int) -> bytes:
        """Returns whole lines of about this many bytes, and nothing at the file's end."""
        while chunk := self._stream.read(size):
            data = self._as_utf8(chunk)
            end = _end_of_last_line(data)
            if end:
                block = b"".join((self._unfinished_line, memoryview(data)[:end]))
                self._unfinished_line = data[end:]
                return block
            self._unfinished_line += data
            if len(self._unfinished_line) > MAX_LINE:
                raise UnreadableFile(f"a line is longer than the limit of {MAX_LINE:,} bytes")
        last_line = self._unfinished_line + self._as_utf8(b"")
        self._unfinished_line = b""
        return last_line

    def blocks(self, size: int) -> Iterator[bytes]:
        return iter(lambda: self.read(size), b"")

    def decoded(self, block: bytes) -> tuple[str, UnreadableFile | None]:
        """Returns the block's lines up to the first that is not text, and what is wrong with that one."""
        before_nul, nul, _ = block.partition(b"\0")
        try:
            text = before_nul.decode()
        except UnicodeDecodeError as error:
            return _broken_at(block, error.start, wrong_encoding(self._encoding))
        if nul:
            return _broken_at(block, len(before_nul), _HAS_NUL)
        return text, None

    def _as_utf8(self, chunk: bytes) -> bytes:
        if self._decoder is None:
            return chunk
        try:
            # A byte that the encoding lacks becomes invalid UTF-8, which `decoded` then finds on its line.
            return self._decoder.decode(chunk, final=not chunk).encode(errors="surrogatepass")
        except UnicodeError:
            raise UnreadableFile(wrong_encoding(self._encoding)) from None


def _end_of_last_line(data: bytes) -> int:
    """Gives 0 if no line ends in these bytes."""
    end = data.rfind(b"\n")
    if end < 0:
        end = data.rfind(b"\r", 0, -1)  # a CR at the very end may be half of a CRLF
    return end + 1


def _broken_at(block: bytes, position: int, cause: str) -> tuple[str, UnreadableFile]:
    line_start = max(block.rfind(b"\n", 0, position), block.rfind(b"\r", 0, position)) + 1
    line = block[line_start : line_start + 400].splitlines()[0].decode(errors="replace")
    return block[:line_start].decode(), UnreadableFile(cause, found=repr(cut(line, 80)))
