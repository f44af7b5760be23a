"""Each input here would take minutes or gigabytes. It is tried in a process that is given neither."""

import io
import subprocess
import sys
import zipfile

import pytest

from noeva_dagster.model.documents import MAX_DEPTH
from tests.formats.workbooks import open_document, rewritten, workbook
from tests.support import letters, refusal

SLOW, STALLS = r"^((?:a|aa)+)+$", "a" * 80 + "!"
CAPPED = """
import resource, sys
from pathlib import Path
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.yaml_file import Document
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
try:
    options = ParseOptions(**Document.parse(sys.argv[1], Path("p.yaml")).data)
    print(options.read_rows(open(sys.argv[2], "rb")).problem)
except ValueError as error:
    print(error)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
assert int(peak.split()[1]) < 400_000, peak
"""


def capped(project, options, content):
    command = [sys.executable, "-c", CAPPED, options, project.write("file", content)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def zipped(**members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("option", "content"),
    [(f"preamble: {{c: '{SLOW}'}}", f"{STALLS}\n" * 900 + "x,y\n1,2\n"), (f"last_line: '{SLOW}'", f"x,y\n{STALLS}\n")],
    ids=["preamble", "last_line"],
)
@pytest.mark.slow
def test_a_pattern_that_backtracks_is_stopped(project, option, content):
    assert "over the limit of 1 s" in capped(project, f"{{format: csv, columns: [x], {option}}}", content)


@pytest.mark.slow
def test_a_name_that_stalls_a_pattern_refuses_that_file_alone(project):
    project.write("in/a.zip", zipped(**{STALLS: "x\n1\n"}))
    project.write(f"in/{STALLS}", "x\n2\n")
    project.write("in/aa", "x\n3\n")
    read = {"action": "read", "from": "in", "match": rf"zip$|{SLOW}"}
    result = project.run(read, {"action": "parse", "format": "csv", "delimiter": ",", "members": SLOW})
    assert result.records("parse")["x"].to_list() == ["3"]
    assert {letter["file"]: letter["message"].split()[3] for letter in letters(result)} == {
        STALLS: "`match`",
        "a.zip": "`members`",
    }


def test_patterns_keep_look_around_and_back_references(project):
    result = project.parse("No. 77-77\nx,y\n1,2\n", columns=["x"], preamble={"n": r"(?<=No\. )(\d+)-\1\Z"})
    assert result.records("parse")["n"].to_list() == ["77"]


@pytest.mark.parametrize("form", ["json", "jsonl"])
def test_json_is_read_up_to_its_depth_and_refused_beyond(project, form):
    def nested(depth):
        record = '{"id": ' + '{"a": ' * (depth - 2) + "1" + "}" * (depth - 2) + "}"
        return f"[{record}]" if form == "json" else record + "\n"

    project.write("in/b", nested(MAX_DEPTH))
    result = project.parse(nested(600), format=form)
    assert result.records("parse")["_file"].to_list() == ["b"]
    assert f"limit of {MAX_DEPTH} levels" in letters(result)[0]["message"]


@pytest.mark.slow
def test_a_cell_far_to_the_right_is_refused_quickly(project):
    near = workbook({"S": [["a"], *[["x"]] * 5000, [None, "far"]]})
    content = rewritten(near, ("B5002", "XFD5002"))  # the writer would walk all 82 million cells
    assert "more columns than the limit of 2,000" in capped(project, "format: xlsx", content)


@pytest.mark.slow
def test_a_few_bytes_cannot_ask_for_a_billion_cells(project):
    cell = '<table:table-cell table:number-columns-repeated="1000"><text:p>x</text:p></table:table-cell>'
    content = open_document(f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row>')
    assert "repeated cells exceed the limit" in capped(project, "format: ods", content)


@pytest.mark.slow
def test_aliases_cannot_swell_a_definition(project):
    levels = "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 12))
    assert "p.yaml:6: aliases repeat more than the limit" in capped(project, f"a0: &a0 x\n{levels}", "")
    assert "stands inside what it names" in capped(project, "a: &a [*a]", "")


def test_a_definition_nested_without_end_is_refused(project):
    deep = []
    for _ in range(250):
        deep = [deep]
    assert "nested over the limit" in refusal(project, {"action": "rules", "rules": deep})
