import json
from decimal import Decimal

import pytest

from tests.support import HEADER, PUBLIC, ROOT, letters, needs, step

ROW = "C1;2026-01-05;Affitto;-950.00\n"


def test_the_sample_gives_a_file_for_each_account_and_one_dead_letter(project):
    result = project.sample().run()
    assert result.status == "partial"
    assert [(letter["file"], letter["line"]) for letter in letters(result)] == [("2026-02.csv", 3)]
    assert list(project.delivered()) == ["movimenti-IT001.csv", "movimenti-IT002.csv"]
    assert project.delivered()["movimenti-IT001.csv"] == (
        f'{HEADER}IT001;2026-01-05;"Cancelleria; toner";-84.90\n'
        "IT001;2026-01-12;Affitto negozio;-950.00\nIT001;2026-02-02;Incasso POS caffè;312.40\n"
    )


def test_a_rerun_touches_no_file(project):
    def stamps():
        return [
            (path, path.stat().st_mtime_ns)
            for path in [project.path / "out", *sorted((project.path / "out").iterdir())]
        ]

    project.sample().run()
    before = stamps()
    assert step(project.run(), "file_per_conto").figures["unchanged"] == 2
    assert stamps() == before


def test_twins_are_delivered_and_hostile_text_stays_text(project):
    project.sample(a=HEADER + ROW + ROW + "../up;2026-01-05;=1+1;1\n").run()
    assert project.delivered() == {
        "movimenti-..%2Fup.csv": f"{HEADER}../up;2026-01-05;'=1+1;1.00\n",
        "movimenti-C1.csv": HEADER + ROW + ROW,
    }


def test_a_file_that_cannot_be_decoded_gives_none_of_its_rows(project):
    result = project.sample(a=HEADER + ROW, b=(HEADER + ROW + "C1;2026-01-06;caffè;1\n").encode("cp1252")).run()
    assert [(letter["file"], letter["code"]) for letter in letters(result)] == [("b.csv", "unreadable_file")]
    assert project.delivered() == {"movimenti-C1.csv": HEADER + ROW}


def test_too_many_rows_deliver_nothing(project):
    result = project.sample().run(params={"max_records": 6})
    assert result.status == "failure"
    assert project.delivered() == {}
    assert step(result, "ordina").error == "7 records are more than the `max_records` of 6"


def cases():
    for listing in (ROOT / "tests/cases/cases.json", PUBLIC / "banks/cases.json"):
        if not listing.exists():
            yield pytest.param(None, None, id="public")
            continue
        for case in json.loads(listing.read_bytes()):
            yield pytest.param(case, listing.parent / case["file"], id=case["name"])


@pytest.mark.slow
@pytest.mark.parametrize(("case", "path"), list(cases()))
def test_statements_as_banks_write_them(project, case, path):
    needs(case, "../shared/public/banks")
    fields = {
        "conto": {"type": "text"},
        "data": {"type": "date"},
        "descrizione": {"type": "text", "required": False},
        "importo": {"type": "decimal"},
    }
    result = project.run(
        {"action": "read", "from": str(path)} | case.get("read", {}),
        {"action": "parse", "format": "csv", "columns": list(fields)} | case.get("parse", {}),
        {
            "action": "validate",
            "fields": {name: field | case.get("fields", {}).get(name, {}) for name, field in fields.items()},
        },
    )
    rows = [[line, *map(str, values)] for line, *values in result.records("validate").select("_line", *fields).rows()]
    if totals := case.get("totals"):
        days = sorted(row[2] for row in rows)
        assert {
            "count": len(rows),
            "sum": str(sum(Decimal(row[4]) for row in rows)),
            "first": days[0],
            "last": days[-1],
        } == totals
    else:
        assert rows == case.get("rows", [])
    refused = letters(result)
    if case.get("refused"):
        assert [letter["code"] for letter in refused] == ["unreadable_file"]
    else:
        assert sorted(letter["line"] for letter in refused) == case["dead_lines"]
    assert case.get("mentions", "") in " ".join(letter["message"] for letter in refused)
