import pytest

from tests.support import letters

TABLE = "<table><tr><th>Text<th>Amount<tr><td>Café&nbsp;<td>-4,50 €</table>"


def read(project, page, **options):
    result = project.parse(page, name="a.xls", format="html", **options)
    if refused := letters(result):
        return refused[0]["message"]
    return result.records("parse").drop("_file", "_row", "_line").rows()


@pytest.mark.parametrize("columns", [None, ["Text", "Amount"]])
@pytest.mark.parametrize(
    "page",
    [
        TABLE.encode(),
        f"<meta charset=iso-8859-1><h1>Statement</h1>{TABLE}<p>Thank you<script>x</script>".encode("cp1252"),
        f"<table><tr><td>Logo<tr><td>{TABLE}</table>".replace("<tr><td>Logo", "").encode(),
        TABLE.replace("<tr><td>", "</table><table><tr><td>").encode(),
    ],
    ids=["bare", "page", "nested", "header apart"],
)
def test_the_table_is_found_in_its_page(project, page, columns):
    assert read(project, page, columns=columns) == [("Café", "-4,50 €")]


def test_spans_keep_each_cell_in_its_column(project):
    rows = "<tr><td rowspan=2>d<td colspan=2>wide<td>1<tr><td>x<br>y<td>z<td>2"
    assert read(project, f"<table><tr><th>a<th>b<th>c<th>d{rows}</table>") == [
        ("d", "wide", "", "1"),
        ("d", "x\ny", "z", "2"),
    ]


def test_text_around_the_table_is_a_preamble(project):
    page = f"<p>Account 111</p>{TABLE}<p>Account 222</p>{TABLE}"
    assert read(project, page, columns=["Text"], preamble={"n": r"Account (\d+)"}) == [("Café", "111"), ("Café", "222")]


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (TABLE.removesuffix("</table>"), "cut short"),
        ("<html><body>Please sign in", "no table"),
        (TABLE.encode("cp1252"), "set `encoding`"),
    ],
)
def test_a_page_that_cannot_be_read_says_why(project, page, words):
    assert words in read(project, page)
