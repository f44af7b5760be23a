"""What a pipeline's pages say of its runs, and the files that go in and out through them."""

import io
import zipfile

import pytest

from tests.console.examples import run_until_a_guard_stops_it
from tests.console.pages import SAMPLE, forms_of, once_ended, read, submit
from tests.support import HEADER

BASE = "/projects/p"


def override_form(console):
    return next(form for form in forms_of(console.get(BASE)) if form.action.endswith("/override"))


def test_a_failure_says_what_failed_what_to_do_and_whom_to_ask(project, console):
    run_until_a_guard_stops_it(project)
    page = read(console, BASE)
    assert "Delivering (write): serialize.csv would shrink from 3 records to 1" in page
    assert "What to do Ring the supplier. Whom to askThe buying desk" in page
    assert "--" not in page


@pytest.mark.slow
def test_a_guard_is_not_overridden_once_another_run_has_started(project, console):
    run_until_a_guard_stops_it(project)
    outdated = override_form(console)
    project.run()
    assert "Another run has been started since" in submit(console, outdated).text


@pytest.mark.slow
def test_overriding_a_guard_delivers_what_was_shown_and_nothing_newer(project, console):
    run_until_a_guard_stops_it(project)
    project.write("in/a.csv", "n,m\n")
    submit(console, override_form(console))
    assert "Nothing is waiting" in once_ended(console, BASE)
    assert project.delivered() == {"serialize.csv": "n,m\n1,a\n"}


def test_any_part_of_any_field_is_found_in_every_kept_run(project, console):
    steps = [
        {"action": "read", "from": "in", "only_new": True},
        {"action": "parse", "format": "csv"},
        {"action": "rules", "rules": [{"set": {"kind": "concat('type ', id)"}}]},
    ]
    project.write("in/a.csv", 'id,text\n1,Caffè  "Roma"\n2,caffè,ragged\n3,tea\n')
    project.run(*steps)
    project.write("in/b.csv", "id,text\n" + "".join(f"{n},CAFFÈ {n}\n" for n in range(10, 35)))
    project.run()

    def found(text, page=0):
        return read(console, f"{BASE}/search", text=text, page=page)

    first_page = found("affè")
    assert first_page.count("b.csv, line") == 20
    assert "Next" in first_page
    second_page = found("affè", page=1)
    assert second_page.count("b.csv, line") == 5
    assert second_page.count("a.csv, line") == 2
    assert "refused (open): the number of fields is 3" in found("ragged")
    for text, line in (('è "rom', 2), ("type 3", 4)):
        assert f"a.csv, line {line}" in found(text)
    assert all("No kept record has" in found(text) for text in ("text", ".*", "<b>"))


def upload(console, name, content=b"x"):
    return console.post(f"{SAMPLE}/upload", params={"step": "estratti", "name": name}, content=content)


def test_a_file_is_uploaded_and_its_result_downloaded(project, console):
    project.sample(a=HEADER + "A;2026-01-01;x;1\n")
    assert upload(console, "mär z.csv", HEADER + "B;2026-01-01;y;2\n").text == "Added mär z.csv."
    run = project.run().run_id
    archive = zipfile.ZipFile(io.BytesIO(console.get(f"{SAMPLE}/runs/{run}/files?step=file_per_conto").content))
    assert {name: archive.read(name).decode() for name in archive.namelist()} == project.delivered()
    assert len(project.delivered()) == 2
    beside = console.get(f"{SAMPLE}/runs/{run}/file", params={"step": "file_per_conto", "name": "../pipeline.yaml"})
    assert beside.status_code == 404


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("a.csv", "is there already"),
        ("../b.csv", "cannot be the name"),
        ("sub/b.csv", "cannot be the name"),
        ("b\n.csv", "cannot be the name"),
        ("pipeline.yaml", "taken for a program"),
        ("b.txt", "passes over"),
        (".b.csv", "passes over"),
    ],
)
def test_an_upload_replaces_nothing_and_stays_in_the_inbox(project, console, name, why):
    project.sample(a="kept")
    assert why in upload(console, name).text
    assert project.delivered("estratti") == {"a.csv": "kept"}
    assert not (project.path / "b.csv").exists()


@pytest.mark.parametrize("source", [".", "..", ".noeva", "a.csv", "days/{{run_date}}"])
def test_only_a_folder_of_data_is_an_inbox(project, console, source):
    project.write("days/x", "")
    project.write("a.csv", "")
    project.define({"action": "read", "from": source})
    assert console.post(f"{BASE}/upload", params={"step": "read", "name": "b.csv"}).status_code == 404
