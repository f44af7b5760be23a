"""Which layout a file gets where several fit, and which of a layout's date formats."""

import io
import zipfile
from pathlib import Path

import pytest
import yaml

from noeva_dagster.formats.rows import Rows
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.steps.parse.fitting import fitting
from noeva_dagster.steps.parse.layouts import load_layout
from tests.steps.test_layouts import CSV, PARSE, READ, WRITE, delivered, layout
from tests.support import letters, refusal

DAY_FIRST = "%d/%m/%Y"
MONTH_FIRST = "%m/%d/%Y"
EITHER = [MONTH_FIRST, DAY_FIRST]
BALANCES = {"opening": "^Opening,(.+)", "closing": "^Closing,(.+)"}


def bank(date_format=DAY_FIRST, parse=None, **fields):
    date = {"type": "date", "format": date_format}
    return {"parse": {"format": "csv"} | (parse or {}), "fields": {"date": date, "amount": "decimal"} | fields}


def fit_of(content, new_rows=Rows, **layouts):
    loaded = [load_layout(name, Document.parse(yaml.safe_dump(data), Path(name))) for name, data in layouts.items()]
    return fitting(loaded, io.BytesIO(content.encode()), "giro.csv", new_rows)


def with_dates(*dates):
    return "date,amount\n" + "".join(f"{date},1\n" for date in dates)


@pytest.mark.parametrize(
    ("content", "winner", "loser"),
    [
        pytest.param(with_dates("01/02/2026", "02/02/2026", "13/02/2026"), bank(), bank(MONTH_FIRST), id="a date"),
        pytest.param(with_dates("01/02/2026"), bank() | {"match": "giro"}, bank(), id="the name"),
        pytest.param("date,amount,fee\n01/02/2026,1,0", bank(fee="decimal"), bank(), id="a further column"),
        pytest.param(
            'date,amount\n01/02/2026,"1,50"',
            bank(amount={"type": "decimal", "decimal_mark": ","}),
            bank(amount={"type": "decimal", "decimal_mark": "."}),
            id="the decimal mark",
        ),
        pytest.param(
            "date,amount,account\n01/02/2026,1,DE01",
            bank(account={"type": "text", "pattern": "DE.*"}),
            bank(account={"type": "text", "pattern": "AT.*"}),
            id="the account",
        ),
        pytest.param(
            "Bank 7\n" + with_dates("01/02/2026"), bank(parse={"preamble": {"n": "^Bank (.+)"}}), bank(), id="a title"
        ),
        pytest.param(with_dates("01/02/2026"), bank(), bank(parse={"facts": BALANCES}), id="no facts"),
        pytest.param(
            "Opening,1\n" + with_dates("01/02/2026"), bank(parse={"facts": BALANCES}), bank(), id="facts cut short"
        ),
    ],
)
def test_the_file_tells_two_banks_apart(content, winner, loser):
    assert fit_of(content, loser=loser, winner=winner).layout.name == "winner"


@pytest.mark.parametrize(
    ("content", "one", "other"),
    [
        pytest.param(with_dates("01/02/2026"), bank(), bank(MONTH_FIRST), id="dates that read both ways"),
        pytest.param(with_dates("13/02/2026", "02/13/2026"), bank(), bank(MONTH_FIRST), id="dates of both kinds"),
        pytest.param(
            "date,amount\n01/02/2026,", bank(), bank(amount={"type": "decimal", "required": False}), id="an empty value"
        ),
        pytest.param(
            "date,amount\n01/02/2026,1\n01/02/2026,2\n01/02/2026,900",
            bank(),
            bank(amount={"type": "decimal", "max": 100}),
            id="one bad row",
        ),
    ],
)
def test_without_evidence_neither_is_chosen(content, one, other):
    with pytest.raises(UnreadableFile, match="`one` and `other` each fit"):
        fit_of(content, one=one, other=other)


@pytest.mark.parametrize(
    ("dates", "date_format"),
    [
        (["03/04/2026", "13/04/2026"], DAY_FIRST),
        (["03/04/2026", "04/13/2026"], MONTH_FIRST),
        (["soon", "13/04/2026"], DAY_FIRST),
        (["04/04/2026"], MONTH_FIRST),
        ([], MONTH_FIRST),
    ],
)
def test_a_files_own_dates_choose_the_format(dates, date_format):
    assert fit_of(with_dates(*dates), wallet=bank(EITHER)).layout.written.fields["date"].format == date_format


@pytest.mark.parametrize("dates", [["03/04/2026"], ["13/04/2026", "04/13/2026"]])
def test_dates_that_settle_nothing_leave_the_orders_open(dates):
    assert set(fit_of(with_dates(*dates), wallet=bank(EITHER)).date_orders) == {"day_first", "month_first"}


def test_one_date_field_settles_the_other():
    wallet = bank(EITHER, valued={"type": "date", "format": EITHER})
    fit = fit_of("date,amount,valued\n03/04/2026,1,13/04/2026", wallet=wallet)
    assert fit.layout.written.fields["date"].format == DAY_FIRST


def test_rows_that_were_spilled_are_read_again():
    assert fit_of(with_dates("13/04/2026"), lambda: Rows(room=0), wallet=bank(EITHER)).rows is None


@pytest.fixture
def wallet(project):
    layout(project, "wallet", bank(EITHER))
    project.write("in/a.csv", with_dates("03/04/2026"))
    project.define(READ, PARSE, CSV, WRITE)
    return project


@pytest.mark.slow
def test_a_file_waits_for_the_order_of_its_dates(wallet):
    assert wallet.run().status == "partial"
    (question,) = wallet.letters()
    assert question["code"] == "date_order"
    assert wallet.answer(question, "day_first").exit_code == 0
    assert wallet.replay().status == "success"
    assert delivered(wallet) == ["2026-04-03,1.00,wallet"]
    assert wallet.letters() == []
    assert wallet.run().status == "success"


@pytest.mark.slow
def test_a_standing_answer_holds_for_each_file_that_leaves_the_order_open(wallet):
    wallet.write("in/b.csv", with_dates("05/13/2026"))
    wallet.run()
    assert wallet.run(READ, PARSE, CSV, WRITE, answers={"date_order": "day_first"}).status == "success"
    assert delivered(wallet) == ["2026-04-03,1.00,wallet", "2026-05-13,1.00,wallet"]


@pytest.mark.slow
def test_a_file_that_waits_for_its_dates_is_delivered_later_though_only_new_files_are_read(wallet):
    wallet.run(READ | {"only_new": True}, PARSE, CSV | {"file_name": "{{run_id}}.csv"}, WRITE)
    wallet.answer(wallet.letters()[0], "month_first")
    assert wallet.replay().status == "success"
    assert delivered(wallet) == ["2026-03-04,1.00,wallet"]


def test_small_files_do_not_share_their_evidence(wallet):
    for day in range(13, 19):
        wallet.write(f"in/{day}.csv", with_dates(f"{day}/04/2026"))
    assert [letter["file"] for letter in letters(wallet.run())] == ["a.csv"]


@pytest.mark.slow
def test_a_fix_is_written_in_the_order_of_its_file(wallet):
    wallet.write("in/a.csv", with_dates("13/04/2026", "soon"))
    wallet.run()
    assert wallet.fix(wallet.letters()[0], date="14/04/2026").exit_code == 0
    wallet.replay()
    assert delivered(wallet) == ["2026-04-13,1.00,wallet", "2026-04-14,1.00,wallet"]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (bank([DAY_FIRST, "%d/%m"]), "fields.date.format: needs one year"),
        (bank([]), "at least one"),
        (bank(EITHER, valued={"type": "date", "format": [DAY_FIRST]}), "the same length"),
        (bank(amount={"type": "decimal", "format": EITHER}), "does not apply to the type `decimal`"),
    ],
)
def test_a_mistake_in_a_list_of_formats_is_found_on_loading(project, written, message):
    layout(project, "wallet", written)
    assert message in refusal(project, READ, PARSE)


def test_the_plan_has_the_list_of_formats():
    written = load_layout("a", Document.parse(yaml.safe_dump(bank(EITHER)), Path("a"))).written
    assert written.as_written()["fields"]["date"]["format"] == EITHER


@pytest.mark.slow
def test_each_member_of_an_archive_has_its_own_question(wallet):
    (wallet.path / "in/a.csv").unlink()
    with zipfile.ZipFile(wallet.path / "in/all.zip", "w") as archive:
        archive.writestr("a.csv", with_dates("03/04/2026"))
        archive.writestr("b.csv", with_dates("05/06/2026"))
    wallet.run()
    first, second = sorted(wallet.letters(), key=lambda letter: letter["file"])
    wallet.answer(first, "day_first")
    wallet.answer(second, "month_first")
    assert wallet.replay().status == "success"
    assert delivered(wallet) == ["2026-04-03,1.00,wallet", "2026-05-06,1.00,wallet"]


@pytest.mark.slow
def test_a_new_version_that_waits_for_its_dates_takes_no_delivered_file_away(wallet):
    wallet.write("in/a.csv", with_dates("13/04/2026"))
    wallet.run(READ | {"snapshot": True}, PARSE, CSV | {"group_by": "_file"}, WRITE)
    before = delivered(wallet)
    wallet.write("in/a.csv", with_dates("03/04/2026"))
    assert wallet.run().status == "partial"
    assert delivered(wallet) == before
