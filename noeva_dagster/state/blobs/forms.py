"""The forms in which a blob lies on the disk, which the ending of its name tells apart."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO

import lz4.frame
import zstandard

CHUNK_SIZE = 1 << 20
SMALL_SIZE = 1 << 16
PLAIN_PACK = ".pack"
COMPRESSED_PACK = ".zpack"
_LZ4_PACK = ".lz4"  # a compressed pack of home format 2
FRAMED_PACKS = (COMPRESSED_PACK, _LZ4_PACK)
ZSTD = ".zst"
FRAME_HEADER_SIZE = 4  # bytes before each frame of a compressed pack


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK_SIZE), b"")


def new_compressor() -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(level=1, write_checksum=True)


def unpacked_frame(stored: bytes, blob: str) -> bytes:
    """Gives no bytes for a frame that is damaged."""
    with suppress(RuntimeError, MemoryError, zstandard.ZstdError):
        if blob.endswith(COMPRESSED_PACK):
            return zstandard.decompress(stored)
        if blob.endswith(_LZ4_PACK):
            return bytes(lz4.frame.decompress(stored))
        return stored
    return b""


def blob_at(path: Path) -> str:
    return path.name.removesuffix(ZSTD)


def open_stored(path: str, buffer: int = 0) -> BinaryIO:
    file = open(path, "rb", buffer)  # noqa: SIM115
    return zstandard.ZstdDecompressor().stream_reader(file) if path.endswith(ZSTD) else file


def checksum_in(blob: str) -> str:
    """Returns the checksum that the blob's name holds. It is empty for a pack of home format 1 or 2."""
    if not blob.endswith((PLAIN_PACK, *FRAMED_PACKS)):
        return blob
    stem = blob.rpartition(".")[0]
    return stem.partition(".")[2]
