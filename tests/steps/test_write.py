import pytest

from noeva_dagster.locations import local_destination
from tests.support import step


def write(project, files, **options):
    return step(project.run({"action": "read", "files": files}, {"action": "write", "to": "out"} | options), "write")


def test_only_changed_files_are_touched_and_they_keep_their_mode(project):
    write(project, {"a": "1", "sub/b": "2"})
    same = project.path / "out/a"
    changed = project.path / "out/sub/b"
    changed.chmod(0o600)
    before = same.stat()
    report = write(project, {"a": "1", "sub/b": "3"})
    assert report.records_out == 2
    assert report.figures["unchanged"] == 1
    assert project.delivered() == {"a": "1", "sub/b": "3"}
    assert same.stat().st_ino == before.st_ino
    assert same.stat().st_mtime_ns == before.st_mtime_ns
    assert changed.stat().st_mode & 0o777 == 0o600


def test_new_version_keeps_each_old_file(project):
    for text in ("1", "2", "2", "3"):
        write(project, {"a.csv": text}, if_exists="new_version")
    assert project.delivered() == {"a.1.csv": "1", "a.2.csv": "2", "a.csv": "3"}


def test_if_exists_fail_delivers_nothing(project):
    write(project, {"b": "1"})
    assert write(project, {"b": "1"}, if_exists="fail").status == "ok"
    assert "`if_exists` is `fail`" in write(project, {"a": "1", "b": "2"}, if_exists="fail").error
    assert project.delivered() == {"b": "1"}


@pytest.mark.parametrize("last", ["z" * 300, "folder", "link/x", "file/x"])
def test_when_one_file_cannot_be_written_none_is(project, last):
    write(project, {"a": "old", "file": "f"})
    (project.path / "out/folder").mkdir()
    (project.path / "out/link").symlink_to(project.path / ".noeva")
    report = write(project, {"a": "new", last: "x"})
    assert last.partition("/")[0] in report.error
    assert project.delivered() == {"a": "old", "file": "f"}


def test_a_destination_that_cannot_be_made_is_named(project):
    project.write("plain", "")
    assert (
        write(project, {"a": "1"}, to="plain/out").error
        == f"cannot write to {project.path / 'plain/out'}: Not a directory"
    )


def test_two_files_with_one_name_fail_the_step(project):
    reads = ({"name": name, "action": "read", "files": {"a": name}} for name in ("one", "two"))
    result = project.run(*reads, {"action": "write", "to": "out", "depends": ["one", "two"]})
    assert step(result, "write").error == "two files are named 'a'"
    assert project.delivered() == {}


def test_files_no_longer_delivered_stay_and_are_warned_of(project):
    write(project, {"a": "1", "b": "2"})
    project.write("out/theirs", "x")
    assert write(project, {"a": "1"}).warnings[0].endswith(": b")
    assert set(project.delivered()) == {"a", "b", "theirs"}


def test_a_crashed_runs_temporary_files_go_and_no_others(project, monkeypatch):
    project.write("out/.noeva-other.tmp/x", "theirs")
    with monkeypatch.context() as crash:
        crash.setattr(local_destination.shutil, "rmtree", lambda *_, **__: None)
        write(project, {"a": "1", "z" * 255 + "/" + "z" * 300: "x"})
    assert len(project.delivered()) == 2
    write(project, {"b": "2"})
    assert project.delivered() == {".noeva-other.tmp/x": "theirs", "b": "2"}


def test_a_feed_takes_one_file(project):
    result = project.run({"action": "read", "files": {"a": "1", "b": "2"}}, {"action": "write", "to": "feed:"})
    assert "a feed is one file" in result.first_error
