"""Every page, in headless Chromium. With SCREENSHOTS set to a folder, each is saved there, wide and narrow."""

import os
from pathlib import Path

import openpyxl
import pytest
from playwright.sync_api import expect

from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import corrections
from tests.console.examples import APRIL, NEW_BANK, OTHER_BANK, run_until_a_guard_stops_it
from tests.servers import console_of
from tests.support import HEADER, ROOT, needs

pytestmark = pytest.mark.slow

AXE = ROOT / ".venv/node_modules/axe-core/axe.min.js"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def look(page):
    """No page may be wider than a phone, or break a rule of axe-core, which checks labels, order and contrast."""
    needs(AXE.exists(), "axe-core: npm install --no-save --prefix .venv axe-core")

    def look(name):
        expect(page.locator("[aria-busy=true], [value=save]:disabled")).to_have_count(0)
        page.evaluate(AXE.read_text() + ";0")
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            if folder := os.environ.get("SCREENSHOTS"):
                page.wait_for_timeout(300)
                page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        found = page.evaluate("axe.run({preload: false})")["violations"]
        assert [(name, each["id"], each["nodes"][0]["html"]) for each in found] == []

    return look


@pytest.fixture(autouse=True)
def signed_in(page, console, look):
    errors = []

    def note_error(message):
        if message.type == "error" and "net::ERR_" not in message.text:
            errors.append(message.text)

    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", note_error)
    page.goto(f"{console.base_url}/sign-in#the-token")
    look("sign-in")
    page.keyboard.type("bookkeeper\n")
    expect(page.get_by_text("no pipeline yet")).to_be_visible()
    look("overview-empty")
    yield
    assert errors == []


def go(page, *links):
    for name in links:
        page.get_by_role("link", name=name).first.click()
        page.wait_for_load_state()


def downloaded(page, link):
    with page.expect_download() as download:
        go(page, link)
    return download.value.path()


def press(page, name, within=None):
    """Presses the button by keyboard, and waits until the editor has answered."""
    (within or page).get_by_role("button", name=name).last.press("Enter")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def confirmed(page, name, within=None):
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, name, within)


def save(page):
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#saved")).to_contain_text("Saved.")


def test_refused_rows_are_fixed_delivered_found_and_undone(project, page, look):
    project.sample().sample(more=HEADER + f"IT003;2026-03-01;{MARKUP};?\nIT003;2026-03-02;Tassa;\nIT003;2026-03-03\n")
    page.reload()
    expect(page.get_by_role("link", name="3 files")).to_be_visible()
    go(page, "movimenti_per_conto")
    expect(page.get_by_text("It has not run yet")).to_be_visible()
    look("status-empty")
    for link in ("Refused records", "Find", "History", "Mapping"):
        go(page, link)
        look(f"{link.split()[0].lower()}-empty")
    go(page, "Noeva")
    press(page, "Run now")
    expect(page.get_by_role("region", name="Progress")).to_be_visible()
    expect(page.locator("#verdict")).to_have_text("4 refused records to look at")
    look("status")
    go(page, "See every count")
    look("run")
    go(page, "movimenti: − 3 refused")
    look("records")
    go(page, "2026-02.csv, line 3")
    expect(page.get_by_text("refused (open)").first).to_be_visible()
    look("trace")
    go(page, "Noeva")
    look("overview")

    go(page, "4 open", "not a number")
    expect(page.get_by_text(f"IT003;2026-03-01;{MARKUP};?")).to_be_visible()
    amount, other = (page.get_by_role("form", name=name).get_by_label("importo") for name in ("02.csv", "more.csv"))
    look("refused")
    other.fill("1")
    amount.fill("45.005")
    amount.press("Enter")
    expect(page.get_by_text("Not changed")).to_be_visible()
    expect(amount).to_be_focused()
    look("refused-wrong")
    page.reload()
    go(page, "History")
    page.go_back()
    expect(amount).to_have_value("45.005")
    amount.fill("45,00")
    amount.press("Enter")
    expect(page.get_by_text("Fixed 1 record.")).to_be_visible()
    expect(other).to_have_value("1")
    page.get_by_role("checkbox").check()
    page.get_by_label("New value").fill("1")
    press(page, "Fix them")
    expect(page.get_by_text("Deliver 2 fixed records")).to_be_visible()
    go(page, "number of fields")
    look("refused-ragged")
    confirmed(page, "Discard", page.get_by_role("form", name="more.csv, line 4"))
    expect(page.get_by_text("Discarded 1 record.")).to_be_visible()

    book = openpyxl.load_workbook(downloaded(page, "Excel").rename(project.path / "sheet.xlsx"))
    titles, row = book.active.rows
    row[[cell.value for cell in titles].index("importo")].value = 2.5
    book.save("sheet.xlsx")
    page.get_by_label("The edited sheet").set_input_files("sheet.xlsx")
    press(page, "Deliver 3 fixed records")
    expect(page.get_by_text("delivered 3 fixed records")).to_be_visible()
    expect(page.locator("#verdict")).to_have_text("Nothing is waiting")
    look("status-delivered")
    assert {entry["who"] for entry in Home.of(project.path).operations.find(corrections)} == {"bookkeeper (console)"}
    assert "Rimborso spese;45.00" in downloaded(page, "movimenti-IT001.csv").read_text()

    go(page, "Find")
    page.get_by_role("searchbox").fill("onerror")
    press(page, "Find")
    expect(page.get_by_text("delivered in movimenti-IT003.csv").first).to_be_visible()
    look("find")
    go(page, "History")
    press(page, "Undo: 2026-02.csv, line 3")
    expect(page.get_by_text("Undone for 1 record.")).to_be_visible()
    look("history")
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_rule_is_built_tried_saved_and_seen_in_the_feed(shop, page, look):
    page.reload()
    go(page, "product_feed", "Rules")
    look("rules-empty")
    shop.run()
    page.reload()
    press(page, "+ Rule that drops")
    rule = page.get_by_role("region", name="Rule 3")
    expect(rule.get_by_label("Name")).to_be_focused()
    page.keyboard.type("no cheap towels")
    rule.get_by_label("Field", exact=True).select_option("price")
    rule.get_by_label("Test").select_option("is below")
    rule.get_by_label("Value").fill("50")
    expect(page.get_by_text("stopped by a safety check")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Save")).to_be_in_viewport()
    look("rules-warning")
    press(page, "+ Group", rule)
    rule.get_by_label("Field", exact=True).last.select_option("title")
    rule.get_by_label("Test").last.select_option("contains")
    rule.get_by_label("Value").last.fill("towel")
    press(page, "Move up", rule)
    expect(page.get_by_role("heading", name="2. no cheap towels drops 1")).to_be_visible()
    look("rules")
    save(page)

    go(page, "Status")
    assert "Tea towel" in downloaded(page, "Download google.xml").read_text()
    (shop.path / "sources/stock.xml").unlink()
    press(page, "Run now")
    expect(page.locator("#verdict")).to_have_text("A part of the last run failed")
    expect(page.get_by_role("region", name="What failed")).to_contain_text("stock.xml")
    look("status-feed")
    feed = downloaded(page, "Download google.xml").read_text()
    assert "Tea towel" not in feed
    assert "pepper mill" in feed
    go(page, "See every count")
    look("run-feed")
    go(page, "google_rules: − ")
    expect(page.get_by_role("cell", name="the rule “no cheap towels”")).to_be_visible()
    page.go_back()
    go(page, "catalogue: − ")
    expect(page.get_by_role("cell", name="0017").first).to_be_visible()


def test_another_banks_file_gets_a_layout_beside_the_first(project, page, look):
    file = project.sample().write("estratti/bank.csv", OTHER_BANK.encode("cp1252"))
    page.reload()
    go(page, "movimenti_per_conto", "Mapping")
    page.get_by_label("upload one").set_input_files(file)
    expect(page.get_by_text("2 rows would pass, and 0 would be refused")).to_be_visible()
    look("mapping-second")
    save(page)
    expect(page.get_by_text("2 rows would pass")).to_be_visible()
    project.run()
    assert "2026-04-03;caffè;-1234.50\nIT9;2026-04-05;affitto;-3000.00" in project.delivered()["movimenti-IT9.csv"]
    assert len(project.delivered()) == 3


def test_a_new_banks_statement_goes_from_upload_to_the_book(books, page, look):
    page.reload()
    go(page, "month_end", "Statements")
    look("statements-empty")
    go(page, "Status")
    books.write("inbox/april.csv", APRIL.format("-1.100"))
    may = APRIL.format("1.100").replace("04.", "05.").replace("1.472", "372").replace("2.572", "1.472")
    books.write("inbox/may.csv", may)  # its amount has the wrong sign
    page.get_by_label("Add files").set_input_files(books.write("nordbank-04.csv", NEW_BANK))
    expect(page.get_by_text("Added nordbank-04.csv.")).to_be_visible()
    press(page, "Run now")
    expect(page.locator("#verdict")).to_have_text("1 question to answer")  # about the statement that is missing
    expect(page.get_by_role("link", name="2 refused records")).to_be_visible()
    look("status-books")
    go(page, "Statements")
    look("statements")
    go(page, "Refused records", "no layout fits")
    look("refused-file")
    go(page, "Say how to read this file")
    look("mapping-new")
    currency = page.get_by_role("group", name="currency", exact=True)
    currency.get_by_label("Comes from").select_option("a fixed value")
    currency.get_by_label("Value", exact=True).fill("GBP")
    press(page, "3 April 2026")
    expect(page.get_by_text("It adds up")).to_be_visible()
    page.get_by_role("group", name="amount", exact=True).get_by_text("How it is written").click()
    look("mapping")
    save(page)
    expect(page.get_by_role("link", name="9990003.csv")).to_be_visible()


def test_a_guard_is_overridden_after_a_question(project, page, look):
    run_until_a_guard_stops_it(project)
    page.reload()
    look("overview-failed")
    page.get_by_role("link", name="p", exact=True).click()
    look("status-failed")
    confirmed(page, "deliver the smaller one")
    expect(page.locator("#verdict")).to_have_text("Nothing is waiting")


def test_a_page_says_when_the_server_is_gone_and_goes_on_when_it_is_back(project, page, look):
    project.sample()
    with console_of(project.path) as first:
        page.goto(f"{first.base_url}/sign-in#the-token")
        page.keyboard.press("Enter")
        go(page, "movimenti_per_conto")
    notice = page.get_by_text("The console has stopped answering")
    expect(notice).to_be_visible()
    look("offline")
    project.run()
    with console_of(project.path, first.base_url.port):
        expect(notice).to_be_hidden()
        expect(page.locator("#verdict")).to_have_text("1 refused record to look at")
