"""Members packed with bzip2 or LZMA, which zipfile would unpack whole."""

import io
import struct
import tracemalloc
import zipfile

import pytest

from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.model.errors import UnreadableFile

pytestmark = pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])


def zipped(content, method):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        archive.writestr("a.csv", content)
    return bytearray(packed.getvalue())


def unpacked(packed, folder):
    return [member.read() for _, member in Unpacking("4MB", None, folder).members(io.BytesIO(packed), "a.zip")]


@pytest.mark.parametrize("lines", [0, 1, 600_000])
def test_a_member_is_read_whole(tmp_path, method, lines):
    assert unpacked(zipped(b"a,b\n" * lines, method), tmp_path) == [b"a,b\n" * lines]


def test_a_member_that_understates_its_size_is_refused_in_little_memory(tmp_path, method):
    packed = zipped(bytes(30_000_000), method)
    size_in_directory = packed.rindex(b"PK\1\2") + 24
    struct.pack_into("<I", packed, size_in_directory, 1000)
    tracemalloc.start()
    with pytest.raises(UnreadableFile, match="damaged"):
        unpacked(packed, tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 15_000_000


def test_a_damaged_member_is_refused(tmp_path, method):
    packed = zipped(bytes(range(256)), method)
    packed[60] ^= 0xFF
    with pytest.raises(UnreadableFile, match="damaged"):
        unpacked(packed, tmp_path)
