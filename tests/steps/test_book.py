"""`accumulate` after `reconcile`, through whole runs. `test_lining_up.py` has the cases of the method itself."""

import json
import os
import re
import zipfile
from datetime import date, timedelta
from decimal import Decimal

import pytest

from tests.formats.statements import FACTS, as_csv, as_mt940, as_ofx
from tests.steps.histories import Row, history
from tests.support import ROOT, refusal, step

READ = {"action": "read", "from": "in", "only_new": True}
MONEY = dict.fromkeys(("amount", "opening", "closing"), "decimal")
CSV = [
    {"action": "parse", "format": "csv", "columns": ["date", "description", "amount"], "facts": FACTS},
    {"action": "validate", "fields": {"account": "text", "date": "date", "description": "text", **MONEY}},
]
PROVE = {"action": "reconcile"}
BOOK = {"action": "accumulate"}
WRITE = {"action": "write", "to": "out", "max_shrink": "off"}
RENT = (5, "Rent", -40)
SALE = (20, "Sale", 15)


class Bank:
    def __init__(self, project, emit):
        self.project = project
        self.emit = emit

    def run(self, parse=CSV, book=BOOK, **files):
        """The run's status."""
        for name, content in files.items():
            self.project.write(f"in/{name}", content)
        serialize = {"action": "serialize", "format": "csv", "columns": ["date", "description", "amount"]}
        naming = {"file_name": "{{run_id}}.csv"} if self.emit == "new" else {}
        self.result = self.project.run(READ, *parse, PROVE, book | {"emit": self.emit}, serialize | naming, WRITE)
        assert self.result.status != "failure", self.result.first_error
        return self.result.status

    def answer(self, code, choice):
        """Also takes back what `emit: new` has delivered and the answer removes. Gives the status."""
        (question,) = self.project.letters()
        assert question["code"] == code
        self.project.answer(question, choice)
        status = self.project.replay().status
        withdrawn = [letter for letter in self.project.letters() if letter["code"] == "withdrawn"]
        if withdrawn:
            status = self.project.replay(re.search(r"--run (\w+)", withdrawn[0]["message"])[1]).status
        return status

    def rows(self):
        texts = self.project.delivered().values()
        return sorted(line.split(",") for text in texts for line in text.splitlines()[1:])

    def texts(self):
        return " ".join(text for _, text, _ in self.rows())

    def statements(self):
        return self.project.command("statements", ".").stdout


@pytest.fixture(params=["all", "new"])
def bank(project, request):
    return Bank(project, request.param)


@pytest.mark.slow
@pytest.mark.parametrize("book", [BOOK, BOOK | {"same": ["account", "date", "amount", "description"]}])
def test_the_first_wording_stays_and_a_trace_shows_the_other(bank, project, book):
    bank.run(book=book, a=as_csv(100, 75, [RENT, SALE]))
    assert bank.run(book=book, b=as_csv(100, 76, [(5, "Landlord", -40), SALE, (25, "Tip", 1)])) == "success"
    assert bank.texts() == "Rent Sale Tip"
    assert step(bank.result, "accumulate").figures == {"new": 1}
    traced = project.command("trace", ".", "--where", "description=Landlord").stdout
    assert re.search(r"in the book, from a.* and b \(line 4 as 'Landlord'\)", traced), traced
    assert "A1 agrees with the bank through 25 January 2026" in bank.statements()


@pytest.mark.slow
def test_a_contradiction_holds_the_later_statement_until_it_is_answered(bank, project):
    bank.run(a=as_csv(100, 75, [RENT, SALE]))
    assert bank.run(b=as_csv(100, -285, [(5, "Mended", -400), SALE])) == "partial"
    assert bank.run(c=as_csv(-285, -284, [(9, "Tip", 1)], month=2)) == "partial"
    assert bank.texts() == "Rent Sale Tip"
    assert "1 disputed" in bank.statements()
    assert bank.answer("contradiction", "replace") == "success"
    assert bank.texts() == "Mended Sale Tip"
    assert bank.run() == "success"
    assert bank.texts() == "Mended Sale Tip"
    assert "agrees with the bank through 9 February 2026" in bank.statements()


@pytest.mark.slow
def test_a_shorter_version_of_a_file_contradicts_the_first(bank, project):
    bank.run(a=as_csv(100, 75, [RENT, SALE]))
    assert bank.run(a=as_csv(100, 60, [RENT]), b=as_csv(60, 61, [(9, "Tip", 1)], month=2)) == "partial"
    assert "Only version 1 of a has 15" in project.letters()[0]["message"]
    assert bank.answer("contradiction", "replace") == "success"
    assert bank.texts() == "Rent Tip"
    assert bank.run() == "success"
    assert bank.texts() == "Rent Tip"


@pytest.mark.slow
def test_a_file_that_goes_back_to_its_first_version_hides_no_row_of_the_second(bank, project):
    bank.run(a=as_csv(100, 60, [RENT]))
    assert bank.run(a=as_csv(100, 75, [RENT, SALE])) == "success"
    assert bank.run(a=as_csv(100, 60, [RENT]), b=as_csv(60, 61, [(9, "Tip", 1)], month=2)) == "partial"
    assert [letter["code"] for letter in project.letters()] == ["contradiction"]


@pytest.mark.slow
def test_two_closing_balances_of_one_day_contradict_each_other(bank):
    parse = [{"action": "parse", "format": "mt940"}]
    bank.run(parse, a=as_mt940(100, 75, [RENT, SALE]))
    assert bank.run(parse, b=as_mt940(100, 60, [RENT])) == "partial"
    assert bank.answer("contradiction", "replace") == "success"
    assert bank.texts() == "Rent"


WITH_IDS = [
    {"action": "parse", "format": "csv"},
    {"action": "validate", "fields": {"date": "date", "description": "text", "amount": "decimal", "id": "text"}},
]


def with_ids(*rows):
    return "\n".join(["date,description,amount,id", *(f"2026-{row}" for row in rows)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "code", "choice", "amounts"),
    [
        ("03-28,Diner,-20,X92", "twin", "one", [-10, -20, -1]),
        ("01-28,Diner,-20,X92", "twin", "two", [-10, -20, -20, -1]),
        ("01-20,Diner,-24,X92", "absent", "drop", [-10, -24, -1]),
    ],
)
def test_an_id_that_comes_again_with_another_day_or_amount_is_a_question(bank, row, code, choice, amounts):
    bank.run(WITH_IDS, a=with_ids("01-05,a,-10,X81", "01-20,Diner,-20,X92"))
    assert bank.run(WITH_IDS, b=with_ids(row, "04-05,c,-1,X99")) == "partial"
    assert bank.run(WITH_IDS) == "partial"
    assert bank.texts() == "a Diner c"
    assert bank.answer(code, choice) == "success"
    assert [Decimal(amount) for _, _, amount in bank.rows()] == amounts


def test_ids_that_each_file_counts_from_one_raise_no_question(project):
    bank = Bank(project, "all")
    files = {month: with_ids(f"{month}-01,Rent,-9,1", f"{month}-09,Fee,-1,2") for month in ("01", "02")}
    assert bank.run(WITH_IDS, **files) == "success"
    assert bank.texts() == "Rent Fee Rent Fee"


@pytest.mark.slow
def test_the_verdict_names_a_row_that_was_kept_against_a_statement(bank):
    optional = {name: {"type": "decimal", "required": False} for name in ("opening", "closing")}
    parse = [{"action": "parse", "format": "csv"}, CSV[1] | {"fields": CSV[1]["fields"] | optional}]
    header = "account,date,description,amount,opening,closing\n"
    bank.run(parse, a=header + "A,2026-01-05,a,1,0,3\nA,2026-01-20,b,2,0,3", b=header + "A,2026-01-09,c,7,,")
    assert bank.answer("absent", "keep") == "success"
    assert bank.run(parse) == "success"
    assert "A differs from the bank by 1 row that an answer keeps" in bank.statements()


def test_the_verdict_names_a_typed_balance_and_a_discarded_statement(project):
    bank = Bank(project, "all")
    bank.run(a=as_csv(100, 70, [RENT, SALE]), b=as_csv(75, 5, [(9, "Tip", 1)], month=2))
    january, february = sorted(project.letters(), key=lambda letter: letter["file"])
    project.fix(january, closing="75")
    project.command("dead-letters", "discard", ".", february["id"])
    project.replay()
    assert "through 20 January 2026; 1 with a corrected balance, 1 discarded" in bank.statements()


def test_a_hold_may_be_marked_as_in_camt(project):
    bank = Bank(project, "all")
    parse = [
        WITH_IDS[0],
        {
            "action": "validate",
            "fields": {"date": "date", "description": "text", "amount": "decimal", "status": "text"},
        },
    ]
    bank.run(parse, a="date,description,amount,status\n2026-01-05,a,1,BOOK\n2026-01-06,hold,2,PDNG")
    assert bank.texts() == "a"


@pytest.mark.parametrize(("day", "closing"), [("0131", 75), ("0201", 75), ("0310", None)])
def test_an_ofx_balance_of_a_later_day_does_not_close_the_statement(project, day, closing):
    content = as_ofx(None, 75, [RENT]).replace("<BANKTRANLIST>", "<BANKTRANLIST><DTSTART>20260101<DTEND>20260131")
    project.write("in/a", content.replace("</LEDGERBAL>", f"<DTASOF>2026{day}</LEDGERBAL>"))
    rows = project.run(READ, {"action": "parse", "format": "ofx"}).records("parse")
    assert rows["closing"].to_list() == [closing]


@pytest.mark.slow
def test_statements_that_share_a_day_and_a_balance_by_chance_hide_no_gap(bank, project):
    bank.run(a=as_csv(100, 60, [(5, "Rent", -37), (9, "Tea", -3)]))
    assert bank.run(b=as_csv(63, 51, [(9, "Lunch", -12)])) == "partial"
    assert bank.run() == "partial"
    assert "1 missing" in bank.statements()
    assert bank.answer("gap", "accept") == "success"
    assert bank.run() == "success"
    assert "1 accepted as missing" in bank.statements()


@pytest.mark.slow
def test_a_statement_that_is_ignored_leaves_a_gap_if_the_next_one_follows_it(bank, project):
    bank.run(a=as_csv(100, 75, [RENT, SALE]), b=as_csv(100, -285, [(5, "Mended", -400), SALE]))
    assert bank.answer("contradiction", "ignore") == "success"
    assert bank.run(c=as_csv(-285, -284, [(9, "Tip", 1)], month=2)) == "partial"
    (question,) = project.letters()
    assert "a gap of -360.00" in question["message"]
    project.command("statements", ".", "--accept", re.search(r"gap (\w+) of", bank.statements())[1])
    assert bank.run() == "success"
    assert bank.texts() == "Rent Sale Tip"


@pytest.mark.slow
def test_what_is_left_of_a_replaced_statement_still_joins_the_month_before(bank):
    bank.run(a=as_csv(0, 100, [(1, "Start", 100)]), b=as_csv(100, 66, [RENT, SALE, (22, "Hold", -9)]))
    bank.run(c=as_csv(60, 76, [SALE, (25, "Tip", 1)]))
    assert bank.answer("contradiction", "replace") == "success"
    assert bank.texts() == "Start Rent Sale Tip"


def test_a_back_dated_row_hides_no_missing_month(bank, project):
    bank.run(a=as_csv(100, 75, [RENT, SALE]))
    march = as_csv(50, 40, [(19, "Reversal", -1), (10, "Fee", -9)], month=3).replace("03-19", "01-19")
    assert bank.run(c=march) == "partial"
    assert [letter["code"] for letter in project.letters()] == ["gap"]
    assert bank.run(b=as_csv(75, 50, [(9, "Tax", -25)], month=2)) == "success"
    assert project.letters() == []


@pytest.mark.slow
def test_a_file_without_balances_can_close_a_gap(bank):
    optional = {name: {"type": "decimal", "required": False} for name in ("opening", "closing")}
    parse = [{"action": "parse", "format": "csv"}, CSV[1] | {"fields": CSV[1]["fields"] | optional}]
    header = "account,date,description,amount,opening,closing\n"
    assert bank.run(parse, a=header + "A,2026-01-05,a,1,0,1", c=header + "A,2026-03-05,c,1,4,5") == "partial"
    assert bank.run(parse, b=header + "A,2026-02-05,b,2,,") == "partial"
    assert bank.run(parse, d=header + "A,2026-02-15,d,1,,") == "success"
    assert bank.run(parse) == "success"
    assert "agrees with the bank through 5 March 2026; 2 unproved" in bank.statements()


def test_totals_are_whole_as_soon_as_a_better_file_releases_a_held_statement(project):
    totals = {"action": "aggregate", "fields": {"total": {"sum": "amount"}}}
    project.write("in/a", as_csv(100, 75, [RENT]))
    assert [project.run(READ, *CSV, PROVE, BOOK, totals).status for _ in range(2)] == ["partial", "partial"]
    project.write("in/b", as_csv(100, 75, [RENT, SALE]))
    result = project.run()
    assert result.status == "success"
    assert result.records("aggregate")["total"].to_list() == [-25]


def test_without_reconcile_it_needs_same(project):
    assert "needs `same`" in refusal(project, READ, *CSV, BOOK)


def test_without_same_it_needs_a_date(project):
    project.write("in/a", as_csv(100, 75, [RENT, SALE]))
    untyped = CSV[1] | {"fields": CSV[1]["fields"] | {"date": "text"}}
    assert "give `date` the type `date`" in project.run(READ, CSV[0], untyped, PROVE, BOOK).first_error


@pytest.mark.slow
@pytest.mark.parametrize("pipeline", ["all", "new"])
@pytest.mark.parametrize(("choice", "expected"), [("one", "Rent Sale Tip"), ("two", "Landlord Rent Sale Tip")])
def test_what_a_released_book_has_doubled_goes_only_by_an_answer(project, pipeline, choice, expected):
    with zipfile.ZipFile(ROOT / "tests/state/homes/doubled-2.zip") as archive:
        archive.extractall(project.path)
    (project.path / f"{pipeline}.yaml").rename(project.path / "pipeline.yaml")

    def texts():
        files = project.delivered(pipeline).values()
        return " ".join(sorted(line for text in files for line in text.splitlines()[1:]))

    for result in (project.run(), project.replay(), project.run()):
        assert result.status == "partial"
        assert texts() == "Landlord Rent Sale Tip"
    (question,) = project.letters()
    assert "both a.csv, line 2 and b.csv, line 2" in question["message"]
    project.answer(question, choice)
    result = project.replay()
    if (pipeline, choice) == ("new", "one"):
        result = project.replay(re.search(r"--run (\w+)", project.letters()[0]["message"])[1])
    assert result.status == "success"
    assert project.run().status == "success"
    assert texts() == expected
    assert project.letters() == []


def _day(row):
    return date(2026, 1, 1) + timedelta(row.day)


def _as_table(download):
    stated = {"stated": (download.opening, download.closing), "closing": (None, download.closing)}
    lines = ["account,date,description,amount,id,status,balance,opening,closing"]
    for row in download.rows:
        status = "pending" if row.is_pending else "booked"
        cells = (
            "A",
            _day(row),
            row.text,
            row.amount,
            row.id,
            status,
            row.balance,
            *stated.get(download.balances, [None] * 2),
        )
        lines.append(",".join("" if cell is None else str(cell) for cell in cells))
    return "\n".join(lines)


def _money(amount):
    return f"<Amt Ccy='EUR'>{abs(amount):.2f}</Amt><CdtDbtInd>{'DBIT' if amount < 0 else 'CRDT'}</CdtDbtInd>"


def _as_camt(download):
    balances = zip(("OPBD", "CLBD"), (download.opening, download.closing), strict=True)
    parts = [f"<Bal><Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp>{_money(amount)}</Bal>" for code, amount in balances]
    parts += [
        f"<Ntry>{_money(row.amount)}<Sts>{'PDNG' if row.is_pending else 'BOOK'}</Sts>"
        f"<BookgDt><Dt>{_day(row)}</Dt></BookgDt>"
        f"<AcctSvcrRef>{row.id or ''}</AcctSvcrRef><AddtlNtryInf>{row.text}</AddtlNtryInf></Ntry>"
        for row in download.rows
    ]
    return (
        "<Document xmlns='urn:iso:std:iso:20022:tech:xsd:camt.053.001.02'><BkToCstmrStmt><Stmt><Id>1</Id>"
        f"<Acct><Id><IBAN>A</IBAN></Id></Acct>{''.join(parts)}</Stmt></BkToCstmrStmt></Document>"
    )


def _as_ofx(download):
    entries = "".join(
        f"<STMTTRN><DTPOSTED>{_day(row):%Y%m%d}<TRNAMT>{row.amount}<FITID>{row.id or ''}<MEMO>{row.text}</STMTTRN>\n"
        for row in download.rows
        if not row.is_pending
    )
    return (
        "OFXHEADER:100\n\n<OFX><STMTRS><CURDEF>EUR<BANKACCTFROM><ACCTID>A</BANKACCTFROM>\n"
        f"<BANKTRANLIST>\n{entries}</BANKTRANLIST><LEDGERBAL><BALAMT>{download.closing}</LEDGERBAL></STMTRS></OFX>\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", 6))))
def test_a_green_run_on_files_of_any_format_gives_the_true_movements(project, seed):
    optional = {name: {"type": "decimal", "required": False} for name in ("balance", "opening", "closing")}
    fields = {"account": "text", "date": "date", "description": "text", "amount": "decimal", "status": "text"}
    table = {"parse": {"format": "csv"}, "fields": fields | optional | {"id": {"type": "text", "required": False}}}
    for name, layout in {
        "table": table,
        "camt": {"parse": {"format": "camt"}},
        "ofx": {"parse": {"format": "ofx"}},
    }.items():
        project.write(f"layouts/{name}.yaml", json.dumps(layout))
    balances = [True, True, None][seed % 3]
    made = history(seed, balances)
    bank = Bank(project, ["all", "new"][seed % 2])
    writers = {"stated": _as_camt, "closing": _as_ofx}
    for number, download in enumerate(made.downloads):
        writer = writers.get(download.balances, _as_table) if number % 3 else _as_table
        status = bank.run([{"action": "parse", "layouts": "layouts"}], **{f"f{number}": writer(download)})
    if status != "success":
        assert project.letters()
        assert all(letter["choices"] for letter in project.letters())
        print(f"\nseed {seed} asks {[letter['code'] for letter in project.letters()]}, with balances: {balances}")
        return
    first_day = date(2026, 1, 1)
    rows = [Row((date.fromisoformat(day) - first_day).days, Decimal(amount), text) for day, text, amount in bank.rows()]
    assert made.movements(rows) == made.movements(made.truth)
