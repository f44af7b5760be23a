import pytest

from tests.console.examples import APRIL
from tests.console.pages import BOOKS, forms_of, read, submit, text_of
from tests.support import step


def test_a_held_statement_and_merged_rows_are_shown(books, console):
    february = books.path / "inbox/talbank-2026-02.csv"
    february.write_text(february.read_text().replace("-500,00", "-50,00"))
    result = books.run()
    assert "the statement does not add up" in read(console, f"{BOOKS}/triage")
    # Every row of the held statement is listed, although its dead letter stands for one of them.
    listed = {"proved": 2, "book": step(result, "book").merged, "totals": step(result, "totals").merged}
    for name, count in listed.items():
        page = console.get(f"{BOOKS}/runs/{result.run_id}/records", params={"step": name, "count": "merged"})
        assert page.text.count("/trace?") == count, name


@pytest.mark.slow
def test_the_timeline_shows_what_is_proved_held_and_missing(books, console):
    assert "No statement has been proved yet" in read(console, f"{BOOKS}/statements")
    books.write("inbox/april.csv", APRIL.format("1.100"))
    books.run()
    page = read(console, f"{BOOKS}/statements")
    assert page.count("Proved") == 6
    assert "talbank-2026-02.csv Held 2026-04-02 to 2026-04-02 It is off by -2200.00." in page
    assert "Line 4: 02.04.2026;Miete;1.100" in page

    books.write("inbox/april.csv", APRIL.format("-1.100"))
    books.run()
    shown = console.get(f"{BOOKS}/statements")
    assert "Held" not in shown.text
    assert "Movements of -1100.00 are not accounted for" in shown.text
    assert "1 gap where a statement is missing" in read(console, BOOKS)
    accept = forms_of(shown)[-1]
    assert "Gap accepted" in text_of(submit(console, accept, gap=accept.xpath(".//button/@value")[0]).text)
    assert "Status Nothing is waiting" in read(console, BOOKS)
    assert books.run().status == "success"
