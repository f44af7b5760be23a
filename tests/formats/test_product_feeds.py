"""Google's and Meta's feeds, read back as those read them."""

import csv
import io
import json
import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from stdnum import ean, isbn

from noeva_dagster.engine.memory import MemoryBudget
from noeva_dagster.formats.feeds.product_checks import _is_no_gtin
from tests.support import letters, step

G = "{http://base.google.com/ns/1.0}"
PRODUCT = {
    "title": "=Salt & <pepper>",
    "description": "D",
    "link": "https://shop.example/?a&b",
    "image_link": "https://shop.example/i",
    "availability": "in_stock",
    "price": "9.50",
}
FOR_META = {"brand": "B", "condition": "new"}
WRITE = {"action": "write", "to": "out"}


def feed(project, form, *products, between=(), **options):
    export = {"action": "serialize", "format": form, "file_name": "f", "currency": "EUR"} | options
    rows = [PRODUCT | {"id": str(n)} | each for n, each in enumerate(products, 1)]
    export = {key: value for key, value in export.items() if value}
    return project.parse(json.dumps(rows), *between, export, WRITE, format="json"), project.delivered().get("f")


def items(text):
    def plain(element):
        return {child.tag.removeprefix(G): child.text for child in element} or element.text

    return [
        {
            name: [plain(each) for each in item.iterfind(f"{{*}}{name}")]
            for name in {etree.QName(e).localname for e in item}
        }
        for item in etree.fromstring(text.encode()).iter("item")
    ]


def split(text, separator):
    """Google's text format: a separator inside quotes is none, and a quote inside them is doubled."""
    return re.findall(rf'(?:^|{separator})((?:"(?:[^"]|"")*"|[^{separator}"])*)', text)


def unquoted(text):
    return text[1:-1].replace('""', '"') if text.startswith('"') else text


def lines(text):
    header, *rows = (split(line, "\t") for line in text.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


WRONG = [
    ("price", "-1", "not an amount"),
    ("price", "9,90", "not an amount"),
    ("price", "9.123456", "two decimals"),
    ("price", "1.500", "two decimals"),
    ("price", "0.00", "no price of 0"),
    ("sale_price", "€9", "not an amount"),
    ("availability", "yes", "not one of Google's values: in_stock"),
    ("link", "/p/1", "whole link"),
    ("image_link", "https:///i", "whole link"),
    ("id", "1", "an earlier product in the file has the same one"),
    ("id", "x" * 51, "longer than Google's 50"),
    ("title", "é" * 151, "longer than Google's 150"),
    ("title", " ", "missing, and Google requires it or `structured_title`"),
    ("title", ["a", "b"], "several values"),
    ("gtin", "4006381333932", "not a GTIN"),
    ("shipping", [{"country": "IT", "price": "free"}], "shipping.price: not an amount"),
    ("shipping", ["IT"], "not an object"),
]


@pytest.mark.parametrize("form", ["google_rss", "google_tsv"])
def test_what_google_rejects_is_a_dead_letter_that_names_the_rule(project, form):
    good = {"title": "é" * 150, "gtin": "4006381333931"}
    result, text = feed(project, form, good, *({name: value} for name, value, _ in WRONG))
    messages = [letter["message"] for letter in letters(result)]
    for (name, _, why), message in zip(WRONG, messages, strict=True):
        assert message.startswith(name)
        assert why in message
    assert len((items if form == "google_rss" else lines)(text)) == 1


def test_what_google_warns_of_is_delivered_with_a_warning(project):
    products = {"description": "x" * 5001}, {"gender": "any"}, {"gender": "x"}, {"gender": "y", "link": ""}
    result, text = feed(project, "google_rss", *products)
    assert len(items(text)) == 3
    assert step(result, "serialize").warnings == [
        "description: longer than Google's 5,000 characters (1 row, such as a.csv, row 1)",
        "gender: not one of Google's values: male, female, unisex (2 rows, such as a.csv, row 2)",
    ]


def test_a_price_without_a_currency_is_refused(project):
    result, text = feed(project, "google_rss", {"price": "9.50 CHF"}, {"price": "9.50"}, currency=None)
    assert [item["price"] for item in items(text)] == [["9.50 CHF"]]
    assert "has no currency; set `currency`" in letters(result)[0]["message"]


def test_amounts_and_words_are_written_as_google_wants_them(project):
    prices = ["USD 9.9", "9.90USD", "1,299.00", "9.9000", "7"]
    others = {"availability": "Out of Stock", "cost_of_goods_sold": "2", "installment": {"months": 6, "amount": 1.5}}
    result, text = feed(project, "google_rss", *({"price": each} for each in prices), others | {"price": "0"})
    *first, last = items(text)
    assert [each["price"][0] for each in first] == ["9.9 USD", "9.90 USD", "1299.00 EUR", "9.90 EUR", "7 EUR"]
    assert [last[name][0] for name in others] == ["out_of_stock", "2 EUR", {"months": "6", "amount": "1.5 EUR"}]
    assert last["title"] == [PRODUCT["title"]]
    assert result.status == "success"
    typed = {
        "action": "validate",
        "fields": dict.fromkeys(["id", *PRODUCT], "text")
        | {"price": {"type": "decimal", "scale": 3, "decimal_mark": "."}},
    }
    result, text = feed(project, "google_rss", {"price": "9.5"}, {"price": "9.501"}, between=[typed])
    assert items(text)[0]["price"] == ["9.50 EUR"]
    assert result.dead_letters == 1


def test_each_row_may_have_its_currency(project):
    rates = [{"price": "1"}, {"price": "2"}]
    _, text = feed(project, "google_rss", {"currency": "chf"}, {"currency": "GBP", "shipping": rates}, currency=None)
    assert [each["price"] for each in items(text)] == [["9.50 CHF"], ["9.50 GBP"]]
    assert items(text)[1]["shipping"] == [{"price": "1 GBP"}, {"price": "2 GBP"}]


def test_groups_come_from_objects_or_from_lists_side_by_side(project):
    rates = [{"country": "IT", "price": "5.00 EUR"}, {"country": "DE", "price": "9.00 EUR"}]
    side_by_side = {"shipping.country": ["IT", "DE"], "shipping.price": ["5.00", "9.00"]}
    for products in ([{"shipping": rates}, {}], [side_by_side, {}, side_by_side | {"shipping.service": "Fast"}]):
        result, text = feed(project, "google_rss", *products)
        assert [each.get("shipping") for each in items(text)] == [rates, None]
    assert "not known which belong together" in letters(result)[0]["message"]


def test_a_structured_title_does_for_a_title(project):
    made = {"content": "Pan", "digital_source_type": "trained_algorithmic_media"}
    _, text = feed(project, "google_rss", *({"title": None, "structured_title": each} for each in (made, "Pot")))
    assert [each["structured_title"] for each in items(text)] == [[made], [{"content": "Pot"}]]


def test_in_text_no_quote_comma_or_colon_changes_what_belongs_together(project):
    detail = [{"attribute_name": "Ratio", "attribute_value": '16:9, "wide"'}, {"attribute_name": "Size"}]
    product = {
        "title": '"Big" pan, red',
        "description": "a\tb\nc",
        "link": "https://s.example/a,b",
        "product_type": "Home, Garden",
        "product_highlight": ["a, b", 'c"'],
        "additional_image_link": "https://s.example/w_1,h_2/x, https://s.example/y",
        "excluded_destination": "Shopping_ads,Display_ads",
        "product_detail": detail,
    }
    first, second = lines(feed(project, "google_tsv", product, {"title": "a, b"})[1])
    assert unquoted(first["title"]) == product["title"]
    assert first["description"] == "a b c"
    assert second["title"] == "a, b"
    assert {name: [*map(unquoted, split(first[name], ","))] for name in [*product][2:7]} == {
        "link": ["https://s.example/a%2Cb"],
        "product_type": ["Home, Garden"],
        "product_highlight": product["product_highlight"],
        "additional_image_link": ["https://s.example/w_1%2Ch_2/x", "https://s.example/y"],
        "excluded_destination": ["Shopping_ads", "Display_ads"],
    }
    details = split(first["product_detail(attribute_name:attribute_value)"], ",")
    assert [[*map(unquoted, split(each, ":"))] for each in details] == [["Ratio", '16:9, "wide"'], ["Size", ""]]


def test_meta_has_its_own_rules_and_spellings(project):
    product = FOR_META | {
        "title": "+Plus, " + "x" * 190,
        "availability": "backorder",
        "additional_image_link": ["https://s.example/a,b", "https://s.example/c d"],
        "shipping": [
            {"price": "5", "country": "IT"},
            {"country": "US", "region": "NY", "service": "Air", "price": "9"},
        ],
        "applink.ios_url": "app://1",
    }
    result, text = feed(project, "meta_csv", product, FOR_META, {"condition": "new"}, {"gtin": "4006381333931"})
    first, second = csv.DictReader(io.StringIO(text))
    assert {name: first[name] for name in product} == product | {
        "availability": "available for order",
        "additional_image_link": "https://s.example/a%2Cb,https://s.example/c%20d",
        "shipping": "IT:::5 EUR,US:NY:Air:9 EUR",
    }
    assert second["availability"] == "in stock"
    assert second["price"] == "9.50 EUR"
    assert second["shipping"] == ""
    assert [letter["errors"][0]["field"] for letter in letters(result)] == ["brand", "condition"]


@pytest.mark.parametrize("form", ["google_rss", "google_tsv", "meta_csv"])
@pytest.mark.slow
def test_an_id_is_unique_in_its_file_also_across_batches(project, monkeypatch, form):
    export = {"action": "serialize", "format": form, "currency": "EUR", "group_by": "shop", "file_name": "{{shop}}"}
    for n, (shop, sku) in enumerate(["a1", "b1", "a1", "a2"]):
        project.write(f"in/{n}.json", json.dumps([PRODUCT | FOR_META | {"id": sku, "shop": shop}]))
    steps = {"action": "read", "from": "in"}, {"action": "parse", "format": "json"}, export, WRITE
    assert [letter["file"] for letter in letters(project.run(*steps))] == ["2.json"]
    in_one_batch = project.delivered()
    monkeypatch.setattr(MemoryBudget, "batch_size", 1)
    assert [letter["file"] for letter in letters(project.run(*steps, memory_limit="1GB"))] == ["2.json"]
    assert project.delivered() == in_one_batch


def test_a_refused_product_is_fixed_and_replayed_and_with_none_left_no_feed_is_made(project):
    assert feed(project, "google_rss", {"description": "a\x0bb"})[1] is None
    project.fix(*project.letters(), description="ab")
    project.replay()
    assert items(project.delivered()["f"])[0]["description"] == ["ab"]


@pytest.mark.slow
@given(st.lists(st.from_regex(r"[0-9]{7,14}|[0-9 -]{10,16}", fullmatch=True)))
def test_the_quick_check_of_a_gtin_agrees_with_the_library(numbers):
    numbers += [each + ean.calc_check_digit(each) for each in numbers if each.isdecimal()]
    expected = [not (ean.is_valid(each) or isbn.is_valid(each)) for each in numbers]
    assert _is_no_gtin(pl.Series(numbers, dtype=pl.String)).to_list() == expected
