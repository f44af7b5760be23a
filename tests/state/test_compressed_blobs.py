"""A large input file is kept compressed, and is in every other way a blob like any."""

from pathlib import Path

import pytest
import zstandard

from noeva_dagster.model.records import file_record
from noeva_dagster.state.blobs import BlobReader, Blobs
from noeva_dagster.state.checksums import Damaged
from noeva_dagster.steps.read import taking

CONTENT = b"".join(b"row %d,100\n" % number for number in range(200_000))


@pytest.fixture
def blobs(tmp_path):
    return Blobs(tmp_path)


def keep(blobs):
    stored = blobs.keep_compressed([CONTENT[:1000], CONTENT[1000:]])
    return file_record("a.csv", stored.size, stored.sha256, "origin")


def test_it_is_a_plain_zstd_file(blobs):
    path = Path(blobs.stored_path(keep(blobs)["sha256"]))
    assert path.stat().st_size < len(CONTENT) / 3
    with zstandard.open(path) as stream:
        assert stream.read() == CONTENT


def test_it_can_be_read_from_anywhere(blobs):
    with blobs.open(keep(blobs)) as stream:
        assert stream.read() == CONTENT
        stream.seek(4)
        assert stream.read(5) == b"0,100"


def test_one_reader_can_read_it_twice(blobs):
    sha256 = keep(blobs)["sha256"]
    reader = BlobReader(blobs)
    for _ in range(2):
        assert b"".join(reader.chunks("a.csv", sha256, 0, len(CONTENT))) == CONTENT
    reader.close()


def test_it_is_compared_by_its_content(blobs):
    sha256 = keep(blobs)["sha256"]
    assert blobs.is_kept_as([CONTENT], sha256, len(CONTENT))
    assert not blobs.is_kept_as([CONTENT.replace(b"row 7,", b"row 8,")], sha256, len(CONTENT))


@pytest.mark.parametrize("at", [0, 5, 3000, -1])
def test_damage_is_named_and_keeping_it_again_mends_it(blobs, at):
    file = keep(blobs)
    path = Path(blobs.stored_path(file["sha256"]))
    damaged = bytearray(path.read_bytes())
    damaged[at] ^= 0x80
    path.unlink()
    path.write_bytes(damaged)
    for read in (blobs.open, blobs.content, blobs.check):
        with pytest.raises(Damaged, match=r"the copy of a\.csv"):
            read(file)
    keep(blobs)
    assert blobs.content(file) == CONTENT


def test_a_replay_after_gc_still_has_it(project, monkeypatch):
    monkeypatch.setattr(taking, "_WORTH_COMPRESSING", 1)
    source = project.write("in/a.csv", "n,m\n1,a\nx,b\n")
    project.run(
        {"action": "read", "from": "in"},
        {"action": "parse", "format": "csv"},
        {"action": "validate", "fields": {"n": "integer"}},
        {"action": "serialize", "format": "csv"},
        {"action": "write", "to": "out"},
    )
    source.unlink()
    project.command("gc", ".")
    (letter,) = project.letters()
    project.command("dead-letters", "fix", ".", letter["id"], "--set=n=2")
    assert project.replay().status == "success"
    assert project.delivered() == {"serialize.csv": "n\n1\n2\n"}
    assert list(project.path.glob(".noeva/store/files/*/*.zst"))
