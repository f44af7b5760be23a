"""Each input here would take minutes or gigabytes. It is tried in a process that is given neither."""

import io
import json
import struct
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from noeva_dagster.model.documents import MAX_DEPTH
from tests.formats.workbooks import old_workbook, open_document, rewritten, workbook
from tests.support import letters, refusal

SLOW, STALLS = r"^((?:a|aa)+)+$", "a" * 80 + "!"
CAPPED = """
import resource, sys
from pathlib import Path
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.yaml_file import Document
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9, 3 * 10**9))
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


LONG = "x" * 500_000
REPEATS = "repeats so much"
ODS_CELL = "<table:table-cell {}><text:p>{}</text:p></table:table-cell>".format
ODS_ROW = "<table:table-row>{}</table:table-row>".format
WIDE_HEADER = [f"c{n}" for n in range(2000)]


def spanning_html():
    return f"<table><tr><td>a<td>b<tr><td rowspan=20000>{LONG}<td>1{'<tr><td>1' * 20_000}</table>"


def spanning_ods():
    header = ODS_ROW(ODS_CELL("", "a") + ODS_CELL("", "b"))
    first = ODS_ROW(ODS_CELL('table:number-rows-spanned="20000"', LONG) + ODS_CELL("", "1"))
    return open_document(header + first + ODS_ROW("<table:covered-table-cell/>" + ODS_CELL("", "1")) * 20_000)


def spaces_in_ods():
    return open_document(ODS_ROW(ODS_CELL("", '<text:s text:c="900000"/>' * 10_000)))


def shared_text_in_xlsx():
    return rewritten(workbook({"S": [["a"], *[["shared"]] * 20_000]}), (">shared<", f">{LONG}<"))


def endless_row_in_xlsx():
    return rewritten(
        workbook({"S": [["a"], ["x"]]}), ("</row></sheetData>", "<c/>" * 10_000_000 + "</row></sheetData>")
    )


def short_rows_in_xlsx():
    rows = "<row><c><v>1</v></c></row>" * 50_000
    return rewritten(workbook({"S": [WIDE_HEADER]}), ("</sheetData>", f"{rows}</sheetData>"))


def merged_text_in_xls():
    rows = [["a", "b", "c"], ["x" * 32_000, "y" * 32_000, 1], *[[None, None, 1]] * 4000]
    return old_workbook({"S": rows}, merged=[(1, 4000, 0), (1, 4000, 1)])


def loop_in_xls():
    """Makes the workbook a chain of short sectors, of which the first is followed by itself."""
    content = bytearray(old_workbook({"S": [["a"], ["x"]]}))
    directory = 512 + 512 * struct.unpack_from("<i", content, 48)[0]
    struct.pack_into("<ii", content, directory + 116, 0, 512 * 8)  # the short sectors lie where the workbook did
    struct.pack_into("<ii", content, directory + 128 + 116, 0, 100)
    table = len(content) // 512 - 1
    struct.pack_into("<ii", content, 60, table, 1)
    struct.pack_into("<i", content, 512 + 512 * struct.unpack_from("<i", content, 76)[0] + 4 * table, -2)
    return bytes(content) + bytes(512)


def parquet_of(rows, **options):
    rows.write_parquet(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def endless_parquet():
    return parquet_of(pl.select(a=pl.repeat(True, 200_000_000)), row_group_size=10_000_000, statistics=False)


def one_text_in_parquet():
    return parquet_of(pl.select(a=pl.repeat(LONG, 20_000, dtype=pl.Enum([LONG]))), statistics=False)


def long_list_in_parquet():
    """The footer starts with the version and the list of the schema's elements, here of two billion."""
    content = parquet_of(pl.DataFrame({"a": [1, 2]}))
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start : start + 3] + b"\xfc\xff\xff\xff\xff\x07" + content[start + 4 : -8]
    return content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def shared_text_in_json():
    return json.dumps({"text": LONG, "items": [{}] * 20_000})


def many_keys_in_json():
    return json.dumps([dict.fromkeys(WIDE_HEADER, 1), *[{}] * 49_000])


def shared_text_in_xml():
    return f"<r><text>{LONG}</text>{'<i/>' * 20_000}</r>"


def many_names_in_xml():
    return "<r><i>" + "".join(f"<{name}/>" for name in WIDE_HEADER) + "</i>" + "<i/>" * 49_000 + "</r>"


def long_fact_in_csv():
    return f"a,b\nNote,{LONG[:400_000]}\n" + "1,2\n" * 20_000


def long_preamble_in_csv():
    return f"Note,{LONG[:400_000]}\na,b\n" + "1,2\n" * 20_000


def filled_down_in_csv():
    return f"a,b\n{LONG},1\n" + ",2\n" * 20_000


def comments_before_anything():
    return "<!---->" * 70


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (spanning_html, "format: html", REPEATS),
        (spanning_ods, "format: ods, emit: partial", REPEATS),
        (spaces_in_ods, "format: ods", "field is longer"),
        (shared_text_in_xlsx, "format: xlsx", REPEATS),
        (endless_row_in_xlsx, "format: xlsx", "XML tags"),
        (short_rows_in_xlsx, "format: xlsx, columns: [c0]", REPEATS),
        (merged_text_in_xls, "format: xls", REPEATS),
        (loop_in_xls, "format: xls", "form a loop"),
        (endless_parquet, "format: parquet", REPEATS),
        (one_text_in_parquet, "format: parquet", "the limit"),
        (long_list_in_parquet, "format: parquet", "damaged"),
        (shared_text_in_json, "format: json, records: items, columns: {a: ../text}", REPEATS),
        (many_keys_in_json, "format: json", REPEATS),
        (shared_text_in_xml, "format: xml, records: i, columns: {a: ../text}", REPEATS),
        (many_names_in_xml, "format: xml, records: i", REPEATS),
        (long_fact_in_csv, "format: csv, facts: {note: '^Note,(.+)'}", REPEATS),
        (long_preamble_in_csv, "format: csv, columns: [a, b], preamble: {note: '^Note,(.+)'}", REPEATS),
        (filled_down_in_csv, "format: csv, fill_down: a", REPEATS),
        (comments_before_anything, "format: html", "no table"),
    ],
)
@pytest.mark.slow
def test_a_small_file_that_asks_for_gigabytes_is_refused(project, make, options, words):
    assert words in capped(project, "{" + options + "}", make())


@pytest.mark.parametrize(
    ("form", "make_bad", "make_good"),
    [
        ("parquet", long_list_in_parquet, lambda: parquet_of(pl.DataFrame({"a": ["fine"]}))),
        ("html", spanning_html, lambda: "<table><tr><td>a<tr><td>fine</table>"),
    ],
)
@pytest.mark.slow
def test_the_run_goes_on_without_such_a_file(project, form, make_bad, make_good):
    project.write("in/0-bad", make_bad())
    result = project.parse(make_good(), format=form)
    assert result.records("parse")["a"].to_list() == ["fine"]
    assert [letter["file"] for letter in letters(result)] == ["0-bad"]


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
