import hashlib

from noeva_dagster.locations import local_source
from tests.support import letters, step


def names(result):
    return result.records("read")["name"].to_list()


def test_files_come_in_name_order_without_hidden_or_temporary_ones(project):
    for name in [
        "b.csv",
        "a.csv",
        ".h.csv",
        "c.csv.part",
        "d.FILEPART",
        "e.tmp",
        "f.crdownload",
        "~$g.xlsx",
        "sub/h.csv",
    ]:
        project.write(f"in/{name}", name)
    result = project.run({"action": "read", "from": "in"})
    assert result.records("read").select("name", "stem", "size", "sha256").rows() == [
        (name, name[0], 5, hashlib.sha256(name.encode()).hexdigest()) for name in ("a.csv", "b.csv")
    ]
    assert names(project.run({"action": "read", "from": "in", "recursive": True})) == ["a.csv", "b.csv", "sub/h.csv"]
    assert names(project.run({"action": "read", "from": "in/b.csv"})) == ["b.csv"]


def test_named_groups_become_fields_of_the_file_and_its_rows(project):
    files = {"2026/C07.csv": "a;b\n1;2\n", "notes.txt": "x"}
    result = project.run(
        {"action": "read", "files": files, "match": r"/(?P<conto>\w+)\.csv$"}, {"action": "parse", "format": "csv"}
    )
    assert result.records("parse").select("conto", "a", "_file").rows() == [("C07", "1", "2026/C07.csv")]


def test_a_missing_source_fails_and_an_empty_one_warns(project):
    result = project.run({"action": "read", "from": "in"})
    assert result.status == "failure"
    assert step(result, "read").error == f"{project.path / 'in'}: no such file or folder"
    (project.path / "in").mkdir()
    result = project.run()
    assert result.status == "success"
    assert step(result, "read").warnings == [f"{project.path / 'in'} holds no file"]


def test_a_file_that_grows_while_it_is_read_waits(project, monkeypatch):
    path = project.write("in/a.csv", "start")
    chunks_of = local_source.chunks_of

    def growing(stream):
        yield from chunks_of(stream)
        path.write_text("start and more")

    monkeypatch.setattr(local_source, "chunks_of", growing)
    result = project.run({"action": "read", "from": "in"})
    assert names(result) == []
    assert "waits for the next run" in step(result, "read").warnings[0]


def test_a_file_past_the_limit_is_refused_unread(project):
    with project.write("in/huge.csv", "").open("wb") as file:
        file.truncate(10**10)
    project.write("in/small.csv", "x")
    result = project.run({"action": "read", "from": "in"})
    [letter] = letters(result)
    assert names(result) == ["small.csv"]
    assert letter["file"] == "huge.csv"
    assert letter["code"] == "unreadable_file"
    assert "`max_size`" in letter["message"]
