import os
import shutil
from unittest.mock import patch

import dagster as dg
import pytest

from noeva_dagster import Read, run
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.state.home import Home
from tests.runs.failures import failing
from tests.support import HEADER, ROOT, program, wait_for

pytestmark = pytest.mark.slow

ALL_BUT_ONE = ("gc", "--keep-days=0", "--keep-runs=1")


def statement(text, amount="1"):
    return HEADER + f"A;2026-01-01;{text};{amount}\n"


def kept(project, pipeline="movimenti_per_conto"):
    return [folder.run_id for folder in Home.of(project.path).run_folders(pipeline)]


def test_old_runs_go_with_their_files_partitions_and_dagster_runs(project, instance):
    first = run(project.sample(a=statement("january", "n.d.")).path)
    last = project.sample(a=statement("february")).run()

    assert "Removed 0 runs" in project.command("gc").stdout
    assert "Would remove 1 run and" in project.command(*ALL_BUT_ONE, "--dry-run").stdout
    assert len(kept(project)) == 2
    project.command(*ALL_BUT_ONE)

    assert kept(project) == [last.run_id]
    assert b"january" not in project.stored_bytes(".noeva/store")
    assert not instance.has_run(first.run_id)
    assert instance.get_dynamic_partitions(dg.AssetKey(["movimenti_per_conto", "scarti"]).to_python_identifier()) == []
    assert "no longer kept" in project.replay(first.run_id).error
    assert project.replay(last.run_id).status == "success"


def test_what_an_open_dead_letter_needs_stays(project):
    project.sample(a=statement("january", "n.d.")).run()
    shutil.rmtree("estratti")
    project.sample(b=HEADER + "B;2026-01-01;x;1\n").run()
    project.command(*ALL_BUT_ONE)
    project.fix(project.letters()[0], importo="1")
    assert project.replay().status == "success"
    assert "january" in project.delivered()["movimenti-A.csv"]


def test_snapshots_and_the_feed_stay(project):
    shutil.copytree(ROOT / "assets/product_feed", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    project.run()
    catalogue = project.delivered()
    for letter in project.letters():
        project.command("dead-letters", "discard", ".", letter["id"])
    shutil.rmtree("sources")
    project.run(only=["products_file"])
    project.command(*ALL_BUT_ONE)
    assert b"<rss" in project.stored_bytes(".noeva/store/files")
    shutil.rmtree("out")
    project.run()
    assert project.delivered() == catalogue


def test_a_run_that_is_going_loses_nothing(project):
    project.write("in/a.txt", "old")
    wait = {"command": "touch waiting; while test -f hold; do sleep 0.05; done"}
    project.run({"action": "read", "from": "in"}, wait, {"action": "write", "to": "out", "depends": ["read", "s2"]})
    project.write("in/a.txt", "new")
    project.write("hold", "")
    (project.path / "waiting").unlink()
    with project.start("run", ".") as going:
        wait_for((project.path / "waiting").exists)
        said = project.command(*ALL_BUT_ONE).stderr
        (project.path / "hold").unlink()
        going.communicate()
    assert "is running" in said
    assert going.returncode == 0
    assert project.delivered() == {"a.txt": "new"}


def test_equal_files_are_kept_once(project):
    for _ in range(2):
        project.run({"action": "read", "files": {"a": "same", "b": "same"}})
    assert sum(len(files) for _, _, files in os.walk(".noeva/store/files")) == 1


def test_what_a_program_made_before_its_step_failed_is_kept_for_the_replay(project):
    read = {"action": "read", "files": {"a": "good", "b": "bad"}}
    upper = program("cat ingresso/* | tr a-z A-Z > uscita/out; ! grep -q bad ingresso/*")
    assert project.run(read, upper | {"concurrency": 1, "stdout": "ignore"}, dead_letters=None).status == "failure"
    for path in Home.of(project.path).blobs.folder.rglob("*"):
        os.utime(path, (0, 0))
    project.command("gc")
    assert b"GOOD" in project.stored_bytes(".noeva/store/files")


def test_a_run_that_failed_after_delivering_stays_until_it_is_finished(project):
    project.write("in/a.csv", "id,n\n1,2\n")
    project.define(
        {"action": "read", "from": "in", "only_new": True},
        {"action": "parse", "format": "csv"},
        {"action": "serialize", "format": "csv", "file_name": "{{run_id}}.csv"},
        {"action": "write", "to": "out"},
    )
    with patch.object(Read, "commit", side_effect=NoevaError("made to fail")):
        failed = project.run()
    with failing("read"):
        project.run()
    project.command(*ALL_BUT_ONE)
    assert failed.run_id in kept(project, "p")

    assert project.run().first_error is None
    project.command(*ALL_BUT_ONE)
    assert list(project.delivered().values()) == ["id,n\n1,2\n"]
    assert len(kept(project, "p")) == 1


def test_dagsters_file_of_a_removed_run_goes_and_that_of_another_job_stays(project, instance):
    def files():
        return {path.name.partition(".")[0] for path in project.path.glob(".noeva/dagster/history/runs/*")} - {"index"}

    emptied, _, last = (run(project.sample(a=statement(month)).path) for month in ("january", "february", "march"))
    instance.delete_run(emptied.run_id)
    foreign = dg.materialize([dg.asset(name="other")(lambda: None)], instance=instance)
    project.command(*ALL_BUT_ONE, "--dry-run")
    assert len(files()) == 4

    project.command(*ALL_BUT_ONE)
    assert files() == {last.run_id, foreign.run_id}
    assert instance.all_logs(last.run_id)


@pytest.mark.parametrize("remembering", [{"action": "accumulate", "same": ["id"]}, {"action": "merge"}])
def test_the_copies_that_a_replay_has_outdated_go(project, remembering):
    def add(name, rows):
        project.write(f"in/{name}.csv", f"id,n\n{rows}")
        return project.run()

    def copies():
        shares = project.path.glob(".noeva/store/shares/p/*/*")
        sums = ("step.parquet", "step.repeats.parquet", "step.snapshot*")
        return {share.name for share in shares for pattern in sums if any(share.glob(pattern))}

    project.define(
        {"action": "read", "from": "in", "only_new": True},
        {"action": "parse", "format": "csv"},
        {"action": "validate", "fields": {"id": "text", "n": "integer"}},
        remembering | ({"missing": "keep"} if remembering["action"] == "merge" else {}),
        {"action": "serialize", "format": "csv", "columns": ["id", "n"], "file_name": "all.csv"},
        {"action": "write", "to": "out"},
    )
    add("a", "1,1\n2,two\n3,three\n")
    outdated = {add(name, f"1,1\n{number},{number}\n").run_id for number, name in enumerate("bcd", 4)}
    project.fix(project.letters()[0], n="2")
    project.replay()
    assert len(outdated & copies()) >= 2

    project.command(*ALL_BUT_ONE)
    assert not outdated & copies()
    assert "damaged" not in project.command("status").stdout
    project.fix(project.letters()[0], n="3")
    assert project.replay().status == "success"
    assert add("e", "7,7\n").status == "success"
    assert sorted(project.delivered()["all.csv"].split()[1:]) == [f"{n},{n}" for n in range(1, 8)]
