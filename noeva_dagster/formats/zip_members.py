"""Reads a zip's member piece by piece. zipfile does so only for Deflate, and unpacks bzip2 and LZMA without a limit."""

import bz2
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from copy import copy
from typing import IO

PIECE = 1 << 20  # bytes
_LZMA_MEMORY = 1 << 28  # bytes. The usual dictionaries have up to 64 MB
_UNKNOWN_SIZE = b"\xff" * 8


def pieces(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    if entry.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        with archive.open(entry) as member:
            while piece := member.read(PIECE):
                yield piece
        return
    checksum = 0
    with archive.open(_as_stored(entry)) as packed:
        for piece in _unpacked(packed, entry):
            checksum = zlib.crc32(piece, checksum)
            yield piece
    if checksum != entry.CRC:
        raise zipfile.BadZipFile(f"bad CRC-32 for {entry.filename}")


def _as_stored(entry: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """Returns an entry for which zipfile gives the packed bytes as they are."""
    stored = copy(entry)
    stored.compress_type = zipfile.ZIP_STORED
    stored.file_size = entry.compress_size
    del stored.CRC  # which is that of the unpacked bytes
    return stored


def _unpacked(packed: IO[bytes], entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yields no more than the entry's stated size."""
    decompressor = _decompressor(packed, entry)
    left = entry.file_size
    while left and not decompressor.eof:
        more = packed.read(PIECE) if decompressor.needs_input else b""
        if decompressor.needs_input and not more:
            raise EOFError(f"{entry.filename} ends too early")
        try:
            piece = decompressor.decompress(more, min(left, PIECE))
        except OSError as error:  # by which bz2 reports damage
            raise zipfile.BadZipFile(error) from None
        left -= len(piece)
        yield piece


def _decompressor(packed: IO[bytes], entry: zipfile.ZipInfo) -> bz2.BZ2Decompressor | lzma.LZMADecompressor:
    if entry.compress_type == zipfile.ZIP_BZIP2:
        return bz2.BZ2Decompressor()
    # A zip has four bytes of its own, and then the five properties with which a `.lzma` file starts.
    properties = packed.read(9)[4:]
    decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, _LZMA_MEMORY)
    decompressor.decompress(properties + _UNKNOWN_SIZE)
    return decompressor
