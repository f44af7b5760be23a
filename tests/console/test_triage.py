import re

from tests.support import HEADER

PAGE = "/projects/movimenti_per_conto/triage"


def hidden_fields(page):
    return dict(re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', page.text))


def test_a_change_from_an_outdated_page_is_reported_and_not_applied(project, console):
    project.sample(a=HEADER + "A;2026-01-01;x;?\n").run()
    shown, (letter,) = hidden_fields(console.get(PAGE)), project.letters()
    project.fix(letter, importo="1")
    for deed in ("fix", "discard"):
        answer = console.post(PAGE, data=shown | {"do": f"{deed} {letter['id']}", f"{letter['id']} importo": "2"})
        assert "has changed since you saw it" in answer.text
    assert project.replay().records("movimenti")["importo"].to_list() == [1]


def test_all_with_this_cause_means_those_that_were_shown(project, console):
    project.sample(a=HEADER + "A;2026-01-01;x;?\n").run()
    page = console.get(PAGE)
    address = re.search(r'id="many" method="post" action="([^"]+)"', page.text)[1].replace("&amp;", "&")
    project.sample(b=HEADER + "B;2026-01-01;x;?\n").run()
    discard = {"do": "discard", "scope": "all"}
    again = console.post(address, data=hidden_fields(page) | discard)
    assert ("nothing was done" in again.text, len(project.letters())) == (True, 2)
    console.post(address, data=hidden_fields(again) | discard)
    assert project.letters() == []
