"""What is stored is checked when it is read."""

import multiprocessing
import os
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from noeva_dagster.model.records import BLOB, OFFSET
from noeva_dagster.state import checksums
from noeva_dagster.state.blobs import BlobReader, Blobs
from noeva_dagster.state.blobs import folder as blob_folder
from noeva_dagster.state.checksums import Damaged, add_checksums, is_intact, require_intact, write_checked
from noeva_dagster.state.named_blobs import blobs_named_by
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.selections import Selection
from noeva_dagster.state.share_folder import STEP, ShareFolder
from noeva_dagster.state.summary import StepReport
from tests.damage import delete, either_damage, flip_a_bit
from tests.support import ROOT

ROWS = pl.DataFrame({"amount": [10, 20, 30]})
READS = {
    ".inputs.json": lambda folder: folder.inputs(),
    "a.json": lambda folder: folder.report("a"),
    "a.note.json": lambda folder: folder.note("a"),
    "a.parquet": lambda folder: folder.records("a"),
    "a.dead.parquet": lambda folder: folder.dead_letters("a"),
    "a.some.layout": lambda folder: folder.records("a.some"),
    "a.parts.0.parquet": lambda folder: folder.scan("a.parts"),
}


def store(path, content):
    with write_checked(path) as file:
        file.write_bytes(content)
    return path


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.save_inputs({"keys": {"a": "first_name"}})
    folder.save_report(StepReport(name="a", action="merge", status="ok"))
    folder.save_note("a", {"height": 3})
    folder.save_records("a", ROWS)
    folder.save_records("a.dead", ROWS)
    folder.save_records("a.some", ROWS[:1], Selection(pl.Series([0], dtype=pl.UInt32)), ["a"])
    folder.save_records("a.parts", ROWS, part=0)
    folder.save_parts("a.parts", ROWS.clear(), [3], 24)
    return folder


@pytest.fixture
def share(folder, tmp_path):
    share = ShareFolder(tmp_path / "shares/run", folder, "first_name")
    share.link_step(STEP, folder, "a")
    return share


@either_damage
@pytest.mark.parametrize("name", READS)
def test_a_damaged_file_is_named_when_it_is_read(folder, name, damage):
    READS[name](folder)
    assert folder.is_intact("a")
    damage(folder.path / name)
    with pytest.raises(Damaged) as raised:
        READS[name](folder)
    assert raised.value.path == folder.path / name
    assert f"{folder.path / name} is damaged or gone" in str(raised.value)
    assert folder.is_intact("a") == (name == ".inputs.json")


def test_a_lost_stream_differs_from_one_that_was_removed_or_never_stored(folder):
    delete(folder.path / "a.dead.parquet")
    assert folder.has_records("a.dead") is True
    assert folder.has_records("a.dropped") is False
    assert "a.dead" in folder.streams("a")
    folder.remove("a.dead")
    assert folder.has_records("a.dead") is False
    assert folder.is_intact("a") is True
    assert folder.is_intact("b") is False


@either_damage
def test_taking_a_step_over_does_not_hide_its_damage(folder, tmp_path, damage):
    damage(folder.path / "a.dead.parquet")
    later = RunFolder(tmp_path / "later")
    later.link_step("b", folder, "a")
    assert later.records("b").equals(ROWS)
    with pytest.raises(Damaged):
        later.dead_letters("b")


def test_a_dead_run_forgets_only_its_damaged_reports(folder):
    flip_a_bit(folder.path / "a.json")
    folder.forget_damaged_reports()
    assert folder.report("a") is None
    assert folder.name_of("first_name") == "a"


def test_every_bit_of_every_block_counts_and_so_does_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_BLOCK", 4)
    content = b"0123456789"
    path = store(tmp_path / "a", content)
    changed = [content[:-1], content + b"\0", b"4567012389"]
    for bit in range(8 * len(content)):
        changed.append((int.from_bytes(content) ^ (1 << bit)).to_bytes(len(content)))
    for other in changed:
        path.write_bytes(other)
        assert not is_intact(path)
    path.write_bytes(content)
    assert is_intact(path)


def test_a_damaged_checksum_is_named_too(tmp_path):
    path = store(tmp_path / "a", b"content")
    flip_a_bit(tmp_path / ".a.sum")
    with pytest.raises(Damaged, match=r"\.a\.sum"):
        require_intact(path)


def test_a_large_file_is_summed_once_until_it_changes(tmp_path, monkeypatch):
    summed = []
    checksum_of = checksums.checksum_of
    monkeypatch.setattr(checksums, "checksum_of", lambda path: summed.append(path) or checksum_of(path))
    path = store(tmp_path / "a", bytes(1 << 20))
    require_intact(path)
    checksums.link_checked(path, tmp_path / "b")
    require_intact(tmp_path / "b")
    assert len(summed) == 1
    flip_a_bit(path)
    assert not is_intact(path)


@pytest.mark.parametrize("renames", [0, 1])
@pytest.mark.parametrize("earlier", [None, b"old"])
def test_a_write_that_is_cut_short_leaves_no_false_damage(tmp_path, monkeypatch, earlier, renames):
    path = tmp_path / "a"
    if earlier:
        store(path, earlier)
    done = []
    replace_file = Path.replace

    def replace(source, target):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(replace_file(source, target))

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        store(path, b"new")
    assert checksums.was_stored(path) == is_intact(path) == bool(earlier or renames)


def keep_replacing(path):
    for number in range(500):
        with write_checked(path, durable=False) as file:
            file.write_text(str(number))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_file_that_another_process_keeps_replacing_is_never_damaged(tmp_path):
    path = store(tmp_path / "a", b"first")
    writer = multiprocessing.get_context("fork").Process(target=keep_replacing, args=[path])
    writer.start()
    verdicts = {is_intact(path)}
    while writer.is_alive():
        verdicts.add(is_intact(path))
    assert verdicts == {True}
    assert path.read_text() == "499"


@pytest.mark.parametrize("home", ["full-1", "full-2"])
def test_an_older_home_is_given_checksums_even_if_that_is_cut_short(tmp_path, monkeypatch, home):
    zipfile.ZipFile(ROOT / f"tests/state/homes/{home}.zip").extractall(tmp_path)
    root = tmp_path / ".noeva/store"
    files = [path for path in root.glob("*/*/**/*.parquet") if not path.parts[-3].startswith("deliver")]
    cut_short, *others = sorted(files)
    cut_short.write_bytes(cut_short.read_bytes()[:-9])
    checksum_of = checksums.checksum_of

    def interrupted(path):
        if path == others[len(others) // 2]:
            raise KeyboardInterrupt
        return checksum_of(path)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(checksums, "checksum_of", interrupted)
        add_checksums(root)
    add_checksums(root)
    assert all(map(checksums.is_proved_intact, others))
    assert not is_intact(cut_short)
    flip_a_bit(others[0])
    add_checksums(root)
    assert not is_intact(others[0])


def test_a_share_gets_a_lost_file_from_its_run(share):
    delete(share.path / "step.dead.parquet")
    assert share.records("step.dead").equals(ROWS)
    assert (share.path / "step.dead.parquet").exists()


@pytest.mark.parametrize("is_folder_left", [False, True])
def test_a_share_that_is_lost_whole_is_made_again_from_its_run(share, is_folder_left):
    shutil.rmtree(share.path)
    if is_folder_left:
        share.path.mkdir()
    assert share.has_records("step.dead")
    assert not share.has_records("step.dropped")
    assert share.note(STEP) == {"height": 3}
    assert share.is_intact(STEP) is True


def test_a_share_that_its_run_cannot_supply_advises_a_replay(share, folder):
    flip_a_bit(share.path / "step.parquet")
    assert not share.is_intact(STEP)
    with pytest.raises(Damaged, match="`noeva replay` mends it"):
        share.records(STEP)
    shutil.rmtree(share.path)
    with pytest.raises(Damaged, match="`noeva replay` mends it"):
        share.has_records(STEP)


def kept_files(blobs, kind):
    contents = [b"amount\n100\n"] if kind == "whole" else [b"amount\n100\n", b"amount\n200\n"]
    with blobs.pack(is_compressed=kind == "compressed") as pack:
        stored = [pack.add([content]) for content in contents]
    return [
        {"name": "a.csv", BLOB: pack.name, OFFSET: each.offset, "size": each.size, "sha256": each.sha256}
        for each in stored
    ]


def through_a_reader(blobs, file):
    with closing(BlobReader(blobs)) as reader:
        return b"".join(reader.chunks(file["name"], file[BLOB], file[OFFSET], file["size"]))


def opened(blobs, file):
    with blobs.open(file) as stream:
        return stream.read()


def checked(blobs, file):
    return b"".join(blobs.checked_chunks(file))


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("read", [Blobs.content, through_a_reader, opened, checked])
@pytest.mark.parametrize("kind", ["whole", "plain", "compressed"])
def test_a_damaged_blob_is_never_given_and_keeping_it_again_mends_it(tmp_path, kind, read, is_deleted):
    blobs = Blobs(tmp_path)
    file = kept_files(blobs, kind)[0]
    path = Path(blobs.path(file[BLOB]))
    size = path.stat().st_size
    damaged = path.read_bytes().replace(b"100", b"900")
    path.unlink()
    if not is_deleted:
        path.write_bytes(damaged)
    with pytest.raises(Damaged, match=r"the copy of a\.csv") as raised:
        read(blobs, file)
    assert raised.value.path == path
    assert blobs.holds(file[BLOB], size) is False
    kept_files(blobs, kind)
    assert read(blobs, file) == b"amount\n100\n"
    assert blobs.holds(file[BLOB], size) is True


def test_a_blob_that_was_just_kept_or_compared_is_not_hashed_again(tmp_path, monkeypatch):
    blobs = Blobs(tmp_path)
    monkeypatch.setattr(blob_folder, "_sha256_of", pytest.fail)
    (file,) = kept_files(blobs, "whole")
    assert opened(blobs, file) == b"amount\n100\n"
    os.utime(blobs.path(file[BLOB]), (0, 0))
    blobs.keep([b"amount\n100\n"])
    assert opened(blobs, file) == b"amount\n100\n"


@either_damage
def test_a_damaged_stream_does_not_pass_for_one_that_names_no_blob(folder, damage):
    folder.save_records("a.listing", pl.DataFrame({"sha256": ["abc"]}))
    assert blobs_named_by(folder.path) == {"abc"}
    damage(folder.path / "a.listing.parquet")
    with pytest.raises(Damaged):
        blobs_named_by(folder.path)
