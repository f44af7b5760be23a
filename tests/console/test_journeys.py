"""Every page, in headless Chromium. With SCREENSHOTS set to a folder, each is saved there, wide and narrow."""

import os
from pathlib import Path

import openpyxl
import pytest
from playwright.sync_api import expect

from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import corrections
from tests.support import HEADER

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def look(page):
    """No page may be wider than a phone."""

    def look(name):
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            if folder := os.environ.get("SCREENSHOTS"):
                page.wait_for_timeout(300)
                page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)

    return look


@pytest.fixture(autouse=True)
def signed_in(page, console, look):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda said: said.type == "error" and errors.append(said.text))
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
    """By keyboard, and then until the editor has answered."""
    (within or page).get_by_role("button", name=name).last.press("Enter")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def test_a_refused_row_is_fixed_replayed_and_downloaded(project, page, look):
    project.sample().sample(more=HEADER + f"IT003;2026-03-01;{MARKUP};?\nIT003;2026-03-02;Tassa;\nIT003;2026-03-03\n")
    page.reload()
    expect(page.get_by_role("link", name="3 files")).to_be_visible()
    go(page, "movimenti_per_conto")
    expect(page.get_by_text("It has not run yet")).to_be_visible()
    look("pipeline-empty")
    go(page, "Refused records")
    look("triage-empty")
    go(page, "Mapping")
    look("mapping-empty")
    go(page, "Noeva")
    press(page, "Run movimenti_per_conto")
    expect(page.get_by_role("status")).to_contain_text("partial")
    expect(page.get_by_role("cell", name="partial")).to_be_visible()
    go(page, "See its balance")
    look("balance")
    go(page, "movimenti: − 3 refused")
    look("records")
    go(page, "2026-02.csv, line 3")
    expect(page.get_by_text("dead letter")).to_be_visible()
    go(page, "Noeva")
    look("overview")

    go(page, "4 open")
    expect(page.get_by_text(f"IT003;2026-03-01;{MARKUP};?")).to_be_visible()
    amount = page.get_by_role("form", name="2026-02.csv, line 3").get_by_label("importo")
    expect(amount).to_have_attribute("aria-invalid", "true")
    look("triage")
    amount.fill("45.005")
    amount.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Not fixed")
    expect(amount).to_be_focused()
    amount.fill("45,00")
    amount.press("Enter")
    expect(page.get_by_text("Fixed 1 record.")).to_be_visible()

    go(page, "not a number")
    page.get_by_role("checkbox").check()
    page.get_by_label("New value").fill("1")
    press(page, "Fix them")
    expect(page.get_by_text("Replay 2 fixed records")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Discard", page.get_by_role("form", name="more.csv, line 4"))
    expect(page.get_by_text("Discarded 1 record.")).to_be_visible()

    book = openpyxl.load_workbook(downloaded(page, "Excel").rename(project.path / "sheet.xlsx"))
    titles, row = book.active.rows
    row[[cell.value for cell in titles].index("importo")].value = 2.5
    book.save("sheet.xlsx")
    page.get_by_label("The edited sheet").set_input_files("sheet.xlsx")
    press(page, "Replay 3 fixed records")
    expect(page.get_by_role("cell", name="resolved")).to_have_count(3)
    look("triage-resolved")
    assert {said["who"] for said in Home.of(project.path).operations.find(corrections)} == {"bookkeeper (console)"}

    go(page, "Runs", "See its balance", "file_per_conto: 3 files out")
    look("files")
    assert "Rimborso spese;45.00" in downloaded(page, "movimenti-IT001.csv").read_text()
    page.go_back()
    page.get_by_label("Field").fill("importo")
    page.get_by_label("Value").fill("2.50")
    press(page, "Trace")
    expect(page.get_by_text("delivered in movimenti-IT003.csv")).to_be_visible()
    look("trace")


def test_a_rule_is_built_previewed_saved_and_seen_in_the_feed(shop, page, look):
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
    rule.get_by_label("Value").fill("5")
    press(page, "+ Group", rule)
    rule.get_by_label("Field", exact=True).last.select_option("title")
    rule.get_by_label("Test").last.select_option("contains")
    rule.get_by_label("Value").last.fill("towel")
    press(page, "Move up", rule)
    expect(page.get_by_role("heading", name="2. no cheap towels drops 1")).to_be_visible()
    look("rules")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved.")

    go(page, "Runs")
    assert "Tea towel" in downloaded(page, "Download google.xml").read_text()
    (shop.path / "sources/stock.xml").unlink()
    press(page, "Run")
    expect(page.get_by_role("status")).to_contain_text("partial")
    expect(page.get_by_text("stock.xml").first).to_be_visible()
    page.get_by_text("export", exact=False).first.press("Enter")
    look("pipeline")
    feed = downloaded(page, "Download google.xml").read_text()
    assert ("Tea towel" in feed, "pepper mill" in feed) == (False, True)
    go(page, "See its balance")
    look("balance-feed")
    go(page, "google_rules: − ")
    expect(page.get_by_role("cell", name="the rule `no cheap towels`")).to_be_visible()
    page.go_back()
    go(page, "catalogue: − ")
    expect(page.get_by_role("cell", name="0017").first).to_be_visible()


def test_another_banks_file_is_mapped_and_then_runs(project, page, look):
    text = "Estratto\nIBAN;Valuta;Causale;Euro\nIT9;03/04/2026;caffè;-1.234,50\nIT9;05/04/2026;affitto;-3.000\n"
    file = project.sample().write("bank.csv", text.encode("cp1252"))
    page.reload()
    go(page, "movimenti_per_conto", "Mapping")
    page.get_by_label("upload one").set_input_files(file)
    expect(page.get_by_text("Its encoding may be cp1252")).to_be_visible()
    page.get_by_label("Encoding").fill("cp1252")
    for field, column in {"conto": "IBAN", "data": "Valuta", "descrizione": "Causale", "importo": "Euro"}.items():
        page.get_by_role("group", name=field, exact=True).get_by_label("Column").select_option(column)
    expect(page.get_by_text("0 rows would pass, and 2 would be refused")).to_be_visible()
    for field, meaning in (("data", "3 April 2026"), ("importo", "decimal mark “,”")):
        ways = page.get_by_role("group", name=field, exact=True).get_by_label("Written")
        ways.select_option(ways.locator("option", has_text=meaning).first.get_attribute("value"))
    expect(page.get_by_text("2 rows would pass, and 0 would be refused")).to_be_visible()
    look("mapping")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved.")

    assert project.run(params={"input": "bank.csv"}).status == "success"
    assert "2026-04-03;caffè;-1234.50\nIT9;2026-04-05;affitto;-3000.00" in project.delivered()["movimenti-IT9.csv"]
