import pytest

from tests.formats.reading import parse, why_unreadable

TABLE = "<table><tr><th>Text<th>Amount<tr><td>Café&nbsp;<td>-4,50 €</table>"


def rows_of(page, **options):
    parsed = parse(page, format="html", **options)
    assert parsed.is_clean
    return parsed.rows()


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
def test_the_table_is_found_in_its_page(page, columns):
    assert rows_of(page, columns=columns) == [("Café", "-4,50 €")]


def test_spans_keep_each_cell_in_its_column():
    rows = "<tr><td rowspan=2>d<td colspan=2>wide<td>1<tr><td>x<br>y<td>z<td>2"
    assert rows_of(f"<table><tr><th>a<th>b<th>c<th>d{rows}</table>") == [
        ("d", "wide", "", "1"),
        ("d", "x\ny", "z", "2"),
    ]


def test_text_around_the_table_is_a_preamble():
    page = f"<p>Account 111</p>{TABLE}<p>Account 222</p>{TABLE}"
    assert rows_of(page, columns=["Text"], preamble={"n": r"Account (\d+)"}) == [("Café", "111"), ("Café", "222")]


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (TABLE.removesuffix("</table>"), "cut short"),
        ("<html><body>Please sign in", "no table"),
        (TABLE.encode("cp1252"), "set `encoding`"),
    ],
)
def test_a_page_that_cannot_be_read_says_why(page, words):
    assert words in why_unreadable(page, format="html")


def test_a_span_of_thousands_of_digits_is_only_a_long_one():
    assert rows_of(f"<table><tr><th>a<th>b<tr><td rowspan={'9' * 5000}>x<td>y</table>") == [("x", "y")]
