import shutil
import subprocess

import pytest

from tests.console.pages import SAMPLE, forms_of, once_ended, read, submit, text_of
from tests.support import HEADER, needs

PAGE = f"{SAMPLE}/triage"


def rows(*amounts):
    return HEADER + "".join(f"A;2026-01-01;x;{amount}\n" for amount in amounts)


def form(answer, label):
    return next(each for each in forms_of(answer) if each.get("aria-label") == label)


def undo(console, label):
    history = forms_of(console.get(f"{SAMPLE}/history"))
    return next(each for each in history if each.xpath(".//button[@aria-label=$label]", label=label))


def test_a_change_from_an_outdated_page_is_reported_and_not_applied(project, console):
    project.sample(a=rows("?")).run()
    shown = form(console.get(PAGE), "a.csv, line 2")
    (letter,) = project.letters()
    project.fix(letter, importo="1")
    for deed in ("fix", "discard"):
        answer = submit(console, shown, do=f"{deed} {letter['id']}", **{f"{letter['id']} importo": "2"})
        assert "has changed since you saw it" in answer.text
    assert project.replay().records("movimenti")["importo"].to_list() == [1]


@pytest.mark.slow
def test_all_with_this_cause_means_those_that_were_shown_and_that_nobody_changed(project, console):
    project.sample(a=rows("?", "??")).run()
    shown = form(console.get(PAGE), "Several at once")
    project.sample(b=rows(*"abcdef")).run()
    project.fix(project.letters()[1], importo="1")
    answer = text_of(submit(console, shown, do="discard", scope="all").text)
    assert "Discarded 1 record." in answer
    assert "has changed since you saw it" in answer
    assert [letter["file"] for letter in project.letters()] == ["b.csv"] * 6
    assert "nothing was done" in submit(console, shown, do="discard", scope="all", all_shown="forgotten").text


@pytest.mark.slow
def test_the_fields_of_a_ragged_row_must_be_assigned(project, console):
    project.sample(a=HEADER + "A;2026-01-01;rent;1;200\n").run()
    page = console.get(PAGE)
    (letter,) = project.letters()
    shown = form(page, "a.csv, line 2")
    fix = f"fix {letter['id']}"
    assert "A;2026-01-01;rent;1;200" in page.text
    assert "Fix them" not in page.text
    assert "say what each field is" in submit(console, shown, do=fix).text
    assert "Not changed: conto" in submit(console, shown, do=fix, **{f"{letter['id']} descrizione": "rent"}).text
    values = {"conto": "A", "data": "2026-01-01", "importo": "1200"}
    submit(console, shown, do=fix, **{f"{letter['id']} {name}": value for name, value in values.items()})
    assert project.replay().records("movimenti").select("descrizione", "importo").rows() == [(None, 1200)]


@pytest.mark.slow
def test_after_the_last_discard_nothing_is_waiting(project, console):
    project.sample(a=rows("1", "?")).run()
    assert "1 refused record to look at" in read(console, "/")
    submit(console, form(console.get(PAGE), "Several at once"), do="discard", scope="all")
    assert all("Nothing is waiting" in read(console, page) for page in ("/", SAMPLE, PAGE))


@pytest.mark.slow
def test_the_history_says_who_and_undoes_one_or_all(project, console):
    project.sample(a=rows("?", "??", "???")).run()
    console.cookies["noeva_who"] = "bookkeeper"
    submit(console, form(console.get(PAGE), "Several at once"), do="fix", scope="all", field="importo", value="2")
    assert "bookkeeper fixed 3 records" in read(console, f"{SAMPLE}/history")
    assert read(console, f"{SAMPLE}/history").count("Not delivered yet") == 3
    assert project.replay().records("movimenti").height == 3

    everything = undo(console, "Undo all: 3 records")
    assert "Undone for 1 record" in submit(console, undo(console, "Undo: a.csv, line 3")).text
    project.fix(project.letters()[0], importo="5")
    answer = submit(console, everything).text
    assert "Undone for 2 records" in answer
    assert "has changed since you saw it" in answer
    assert project.replay().records("movimenti")["importo"].to_list() == [5]


@pytest.mark.slow
def test_the_fixes_of_two_runs_are_delivered_and_the_page_says_where(project, console):
    steps = [
        {"action": "read", "from": "in", "only_new": True},
        {"action": "parse", "format": "csv"},
        {"action": "validate", "fields": {"n": "integer"}},
        {"action": "serialize", "format": "csv", "group_by": "_file", "file_name": "{{_file}}"},
        {"action": "write", "to": "out"},
    ]
    for name in "ab":
        project.write(f"in/{name}.csv", f"n,m\n1,{name}\nx,b\n")  # they differ, or one would be a copy
        project.run(*steps)
    submit(
        console, form(console.get("/projects/p/triage"), "Several at once"), do="fix", scope="all", field="n", value="2"
    )
    console.post("/projects/p/replay")
    page = once_ended(console, "/projects/p")
    assert "delivered 2 fixed records" in page
    assert all(f"Delivered 1 file to {project.path}/out: {name}.csv 2 records" in page for name in "ab")


@pytest.mark.slow
@pytest.mark.parametrize(("exported", "saved"), [("xlsx", "xlsx"), ("csv", "csv"), ("csv", "xlsx"), ("xlsx", "csv")])
def test_a_sheet_comes_back_from_a_real_spreadsheet_with_only_the_edit(project, console, tmp_path, exported, saved):
    office = shutil.which("soffice")
    needs(office, "LibreOffice: apt-get install libreoffice-calc")
    texts = [
        "0042",
        "=1+1",
        "caffè",
        "1e5",
        "12345678901234567890",
        "1/2",
        '"a, b"',
        "TRUE",
        "+39 02",
        "MARCH1",
        "2026-03",
    ]
    project.sample(a=HEADER + "".join(f"007;2026-01-02;{text};n.d.\n" for text in texts)).run()
    sheet = console.get(f"{PAGE}/sheet", params={"format": exported}).content
    (tmp_path / f"sheet.{exported}").write_bytes(sheet)

    def convert(file, to, *options):
        profile = f"-env:UserInstallation={tmp_path.parent.as_uri()}/office"
        command = [office, profile, "--headless", *options, "--convert-to", to, "--outdir", tmp_path / "saved", file]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
        return tmp_path / "saved" / f"sheet.{to.partition(':')[0]}"

    # In its own flat format the cells can be edited as text, with the types that it gave them.
    import_options = ["--infilter=CSV:44,34,76"] if exported == "csv" else []
    flat = convert(tmp_path / f"sheet.{exported}", "fods", *import_options)
    flat.write_text(flat.read_text().replace("<text:p>n.d.</text:p>", "<text:p>12.50</text:p>"))
    returned = convert(flat, "csv:Text - txt - csv (StarCalc):44,34,76" if saved == "csv" else "xlsx")
    answer = text_of(console.post(f"{PAGE}/sheet", content=returned.read_bytes()).text)
    assert f"Fixed {len(texts)} records." in answer
    delivered = project.replay().records("movimenti")
    assert delivered["descrizione"].to_list() == [text.strip('"') for text in texts]
    assert {(each["conto"], str(each["data"]), str(each["importo"])) for each in delivered.to_dicts()} == {
        ("007", "2026-01-02", "12.50")
    }
    again = text_of(console.post(f"{PAGE}/sheet", content=returned.read_bytes()).text)
    assert f"Passed over {len(texts)} rows" in again
