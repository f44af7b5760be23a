"""A text file as blocks of whole lines in UTF-8. They are decoded only where Python has to read them."""

import codecs
from collections.abc import Iterator
from typing import BinaryIO

from noeva_dagster.formats.decoding import wrong_encoding
from noeva_dagster.formats.limits import MAX_LINE
from noeva_dagster.formats.signatures import SIGNATURE_BYTES, other_format
from noeva_dagster.model.errors import UnreadableFile, cut

_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8: "utf-8"}


class TextBlocks:
    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        start = stream.read(SIGNATURE_BYTES)
        stream.seek(0)
        if what := other_format(start):
            raise UnreadableFile(f"the file is not CSV but {what}")
        codec = codecs.lookup(encoding)
        for mark, marked in _MARKS.items():
            if start.startswith(mark) and not codec.name.startswith((marked, "utf-32")):
                raise UnreadableFile(f"the file is marked as {marked}, not {encoding}; set `encoding: {marked}`", 1)
        self._stream = stream
        self._decoder = None if codec.name == "utf-8" else codec.incrementaldecoder("surrogateescape")
        self._unfinished = b""
        self._undecodable = wrong_encoding(encoding)

    def read(self, size: int) -> bytes:
        """About this many bytes; none at the end."""
        while chunk := self._stream.read(size):
            data = self._as_utf8(chunk)
            # A CR at the very end may be half of a CRLF.
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
            if end:
                block, self._unfinished = b"".join((self._unfinished, memoryview(data)[:end])), data[end:]
                return block
            self._unfinished += data
            if len(self._unfinished) > MAX_LINE:
                raise UnreadableFile(f"a line is longer than the limit of {MAX_LINE:,} bytes")
        block, self._unfinished = self._unfinished + self._as_utf8(b""), b""
        return block

    def blocks(self, size: int) -> Iterator[bytes]:
        return iter(lambda: self.read(size), b"")

    def decoded(self, block: bytes) -> tuple[str, UnreadableFile | None]:
        """The block's lines up to the first that is not text, and what is wrong with that one."""
        at = block.find(b"\0")
        cause = "the file holds NUL bytes: it is damaged, or needs another `encoding`, such as utf-16-le"
        try:
            text = block[: at if at >= 0 else None].decode()
        except UnicodeDecodeError as error:
            at, cause = error.start, self._undecodable
        if at < 0:
            return text, None
        start = max(block.rfind(b"\n", 0, at), block.rfind(b"\r", 0, at)) + 1
        line = block[start : start + 400].splitlines()[0].decode(errors="replace")
        return block[:start].decode(), UnreadableFile(cause, found=repr(cut(line, 80)))

    def _as_utf8(self, chunk: bytes) -> bytes:
        if self._decoder is None:
            return chunk
        try:
            # A byte that the encoding lacks becomes invalid UTF-8, which `decoded` then finds on its line.
            return self._decoder.decode(chunk, final=not chunk).encode(errors="surrogatepass")
        except UnicodeError:
            raise UnreadableFile(self._undecodable) from None
