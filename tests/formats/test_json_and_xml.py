import gzip
import io
import json
import zipfile
from decimal import Decimal

import pytest

from noeva_dagster.formats.documents import xml_reader
from tests.formats.reading import parse, why_unreadable
from tests.support import letters, public, refusal, step


def rows(result, name="parse"):
    return result.records(name).drop("_file", "_row", "_line").rows()


def test_no_json_number_passes_through_a_float(project):
    text = '\ufeff{"data": [{"s": "0017", "o": {"p": 90.750}, "t": ["a", 1]},'
    text += '{"s": 12345678901234567890123, "o": {"p": 1.234}, "t": "b"}]}'
    contract = {"action": "validate", "fields": {"p": {"type": "decimal", "scale": 3, "decimal_mark": ","}}}
    result = project.parse(text, contract, format="json", records="data", columns={"s": "s", "p": "o.p", "t": "t"})
    assert rows(result) == [("0017", "90.750", ["a", "1"]), ("12345678901234567890123", "1.234", ["b"])]
    assert rows(result, "validate") == [(Decimal("90.750"),), (Decimal("1.234"),)]


def test_a_json_number_is_a_date_only_by_its_format(project):
    fields = [{"action": "validate", "fields": {"d": date}} for date in ({"type": "date", "format": "%Y%m%d"}, "date")]
    declared, undeclared = (project.parse('[{"d": 20260131}]', each, format="json") for each in fields)
    assert str(rows(declared, "validate")[0][0]) == "2026-01-31"
    assert undeclared.dead_letters == 1


def test_a_bad_line_is_one_dead_letter(project):
    result = project.parse('{"a": 1}\r\n\n{"a": \n7\n{"b": null}', format="jsonl")
    assert rows(result) == [("1", None), (None, None)]
    assert [letter["line"] for letter in letters(result)] == [3, 4]


def test_json_lines_that_are_cut_short_give_no_rows():
    parsed = parse('{"a": 1}\n{"a"', format="jsonl")
    assert parsed.rows() == []
    assert str(parsed.problem) == "the file is cut short"
    assert parsed.problem.line == 2


XML = """<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE s [<!ENTITY co "ACME">]>
<s xmlns="urn:s" xmlns:x="urn:x"><old><p n="0"/></old><list>
<p n="007"><t><![CDATA[a < b]]> é<!-- c --> &co;</t><x:t>other</x:t><i>1</i><i>2</i><m k="a">A</m></p>
<p n="8"><t/><i>3</i></p></list></s>""".encode("latin-1")


def test_xml_attributes_namespaces_cdata_and_repeats(project):
    columns = {"n": "@n", "t": "t", "x": "y:t", "i": "i", "m": "s:m[@k='a']"}
    contract = {"action": "validate", "fields": {"i": "integer"}}
    result = project.parse(
        XML, contract, format="xml", records="list/p", columns=columns, namespaces={"y": "urn:x", "s": "urn:s"}
    )
    assert rows(result) == [("007", "a < b é ACME", "other", ["1", "2"], "A"), ("8", "", None, ["3"], None)]
    (letter,) = letters(result)
    assert letter["line"] == 3
    assert "several values" in letter["message"]


SHOP = "<shop xmlns='urn:x' id='7'>{}<name>Acme</name></shop>".format(
    "".join(
        f"<p n='{n}'><v><sku>{n}a</sku></v><t>{'soft ' * 4000}</t><v><sku>{n}b</sku></v>{brand}</p>"
        for n, brand in enumerate(["<brand>B0</brand>", "", "<brand>B2</brand><brand>C2</brand>"] * 3)
    )
)


@pytest.mark.parametrize(
    ("path", "first_three"),
    [
        ("../brand", [["B0"], None, ["B2", "C2"]]),
        ("../@n", ["0", "1", "2"]),
        ("../../name", ["Acme"] * 3),
        ("ancestor::shop/@id", ["7"] * 3),
        ("/shop/name", ["Acme"] * 3),
        ("../brand[2]", [None, None, "C2"]),
        ("../v/sku", [["0a", "0b"], ["1a", "1b"], ["2a", "2b"]]),
        ("concat(../@n * 4 div 2, ' and sku ', count(../v[sku and not(div)]))", [f"{n} and sku 2" for n in "024"]),
    ],
)
def test_every_xml_record_reaches_what_is_around_it(path, first_three):
    parsed = parse(SHOP, format="xml", records="v", columns={"sku": "sku", "x": path})
    assert parsed.rows()[:6] == [(f"{n}{v}", value) for n, value in enumerate(first_three) for v in "ab"]
    assert len(parsed.rows()) == 18


def test_a_cut_xml_file_gives_no_record_whose_surroundings_are_lost():
    text = "<a><p><v n='1'/><b>x</b></p><p><v n='2'/><b>hal"
    parsed = parse(text, format="xml", records="v", columns={"n": "@n", "b": "../b"}, emit="partial")
    assert parsed.rows() == [("1", "x")]
    assert "cut short" in str(parsed.problem)


def test_xml_says_why_it_holds_a_large_file(project, monkeypatch):
    monkeypatch.setattr(xml_reader, "_LARGE", 1000)
    plain, other = (
        step(project.parse(SHOP, format="xml", records="v", columns={"x": path}), "parse").warnings
        for path in ("../../name", "//name")
    )
    assert plain is None
    assert "`//name` may lead anywhere" in other[0]


def test_xml_without_columns_keeps_mixed_text():
    parsed = parse("<a><p id='1'> 9.90 <d>Big <b>red</b> mug</d></p></a>", format="xml", records="p")
    assert parsed.rows("p", "id", "d", "d.b") == [("9.90", "1", "Big red mug", "red")]


@pytest.mark.parametrize("encoding", ["latin_1", "mac_roman", "utf-16", "utf-8-sig", "cp850"])
def test_xml_takes_pythons_names_of_encodings(encoding):
    content = "<?xml version='1.0' encoding='ascii'?><a><p>é</p></a>".encode(encoding)
    assert parse(content, format="xml", records="p", encoding=encoding).rows() == [("é",)]


def test_xml_in_another_encoding_than_the_one_given_is_refused():
    assert "set `encoding`" in why_unreadable(b"<a><p>\xe9</p></a>", format="xml", records="p", encoding="utf-8")


def test_json_records_reach_the_objects_around_them(project):
    text = '{"p": [{"v": [{"s": "a"}, {"s": "b"}], "t": 1.10}, {"v": [{"s": "c"}]}], "shop": {"name": "Acme"}}'
    columns = {"s": "s", "t": "../t", "shop": "../../shop.name"}
    result = project.parse(text, format="json", records="p[].v[]", columns=columns)
    assert rows(result) == [("a", "1.10", "Acme"), ("b", "1.10", "Acme"), ("c", None, "Acme")]
    built = project.parse(text, format="json", records="p[].v[].{s: s}", columns=columns)
    assert "leads nowhere" in letters(built)[0]["message"]
    assert "nothing is around" in refusal(project, {"action": "parse", "format": "jsonl", "columns": columns})


def test_xml_never_reads_a_file_or_swells(project):
    private = project.write("private", "private words")
    laughs = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
    for entities, used in ((f'<!ENTITY e SYSTEM "{private.as_uri()}">', "e"), (f'<!ENTITY e0 "lol">{laughs}', "e9")):
        result = project.parse(f"<!DOCTYPE s [{entities}]><s><p><t>&{used};</t></p></s>", format="xml", records="p")
        assert rows(result) == []
        assert letters(result)[0]["code"] == "unreadable_file"


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('{"items": []}', {}, "set `records` (found lists at items)"),
        ('[{"a": 1, "a": 2}]', {}, "the same key twice"),
        ('{"a": 1}\n{"a": 2}', {}, "format: jsonl"),
        ("[" * 100_000, {}, "nested too deeply"),
        ('[{"a": "\\ud800"}]', {}, "surrogate"),
        ('[{"a": 1}]', {"columns": ["a", "b"]}, "list `b` in `optional`"),
        (b'[{"a": "\xe9"}]', {}, "`encoding`"),
    ],
    ids=range(7),
)
def test_unreadable_json_says_why(text, options, cause):
    assert cause in why_unreadable(text, format="json", **options)


@pytest.mark.parametrize(("name", "records"), [("rss_feed.xml", "/rss/channel/item"), ("atom_feed.xml", "entry")])
def test_googles_samples_parse(project, name, records):
    path = public(f"google-merchant/{name}")
    columns = {"id": "g:id", "price": "g:price", "shipping": "g:shipping/g:price", "title": "title"}
    result = project.parse(path.read_bytes(), format="xml", records=records, columns=columns)
    assert result.status == "success"
    assert rows(result)[0][:2] == ("TV_123456", "159.00 USD")
    assert "shipping.price" in project.parse(path.read_bytes(), format="xml", records=records).records("parse").columns


def zipped(**members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def test_archives_are_unpacked_and_each_member_is_a_file(project):
    packed = zipped(**{"b.csv.gz": gzip.compress(b"a,b\n3,4\n"), "a.csv": "a,b\n1,2\n", "__MACOSX/._a.csv": "\0"})
    result = project.parse(packed, name="all.zip")
    assert result.records("parse").select("a", "_file").rows() == [("1", "all.zip/a.csv"), ("3", "all.zip/b.csv.gz")]


def test_a_member_whose_path_starts_with_a_dot_folder_is_not_hidden(project):
    packed = zipped(**{"./": "", "./a.csv": "a,b\n1,2\n", "./.hidden": "\0", "b.csv": "a,b\n3,4\n"})
    result = project.parse(gzip.compress(packed), name="ALL.ZIP.GZ")
    assert result.records("parse").select("a", "_file").rows() == [("1", "ALL.ZIP.GZ/a.csv"), ("3", "ALL.ZIP.GZ/b.csv")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"a,b\n1,2\n" * 99)[:-9], "cut short"),
        (zipped(a="a,b\n")[:-9], "cut short"),
        (gzip.compress(b"0" * 2_000_000), "`max_unpacked`"),
        (zipped(a=b"0" * 2_000_000), "`max_unpacked`"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"a,b\n")))), "nested"),
        (zipped(**{"a": "a,b\n", "./a": "a,b\n"}), "one name twice"),
    ],
    ids=range(6),
)
def test_a_bad_archive_gives_no_rows(project, content, cause):
    result = project.parse(content, name="a.zip", max_unpacked="1MB", emit="partial")
    assert rows(result) == []
    assert cause in letters(result)[0]["message"]


def written(project, records, form, fields=None, **options):
    contract = [{"action": "validate", "fields": fields}] if fields else []
    ending = [{"action": "serialize", "format": form, "file_name": "f"} | options, {"action": "write", "to": "out"}]
    return project.parse(json.dumps(records), *contract, *ending, format="json"), project.delivered().get("f")


@pytest.mark.parametrize("form", ["json", "jsonl", "xml"])
def test_what_is_written_reads_back_the_same(project, form):
    records = [
        {"t": 'a & <b> "c"\r\n\\ ]]> 😀', "p": "90.750", "d": "2026-01-02", "l": ["x", "y"]},
        {"t": "0017", "p": "1"},
    ]
    optional = {"required": False}
    fields = {
        "t": "text",
        "p": {"type": "decimal", "scale": 3, "decimal_mark": "."},
        "d": {"type": "date"} | optional,
        "l": {"type": "list"} | optional,
    }
    _, text = written(project, records, form, fields)
    back = project.parse(text, format=form, **({"records": "record"} if form == "xml" else {}))
    assert rows(back) == [tuple(records[0].values()), ("0017", "1.000", None, None)]
    assert form == "xml" or '"p": 90.750' in text


@pytest.mark.parametrize("heading", ["area_m²", "a b", "1st", "x:y", "a/><b", "ǅ\u2160"])
def test_a_heading_that_cannot_name_an_element_fails_the_step(project, heading):
    result, text = written(project, [{heading: "1", "größe": "2"}], "xml")
    assert text is None
    assert f"`{heading}` cannot be the name of an XML element" in result.first_error


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("json", '[{"id": "1"}, {"id": "2", "currency": "USD"}]'),
        ("jsonl", '{"id": "1"}\n{"id": "2", "Currency": "USD"}\n'),
        ("xml", "<a><p id='1'/><p id='2'><currency>USD</currency></p></a>"),
        ("xml", "<a><p id='1'/><p id='2' currency='USD'/></a>"),
        ("csv", "id,CURRENCY\n1,\n2,USD\n"),
    ],
)
def test_a_constant_replaces_no_field_of_the_file_unless_columns_leave_that_out(form, text):
    options = {"format": form, "constants": {"currency": "EUR"}} | ({"records": "p"} if form == "xml" else {})
    assert "has its own `currency`, which `constants` would replace" in why_unreadable(text, **options)

    chosen = parse(text, columns={"id": "@id" if form == "xml" else "id"}, **options)
    assert chosen.rows() == [("1", "EUR"), ("2", "EUR")]


ORDER = {"id": "o1", "boxes": [{"lines": [{"sku": "A"}]}]}


@pytest.mark.parametrize("path", ["orders[].boxes[].lines[]", "orders[?id].boxes[*].lines[] | []"])
@pytest.mark.parametrize(
    ("other", "refused"),
    [
        ({"id": "o2", "items": [{"sku": "B"}]}, ['{"id": "o2", "items": [{"sku": "B"}]}']),
        ({"id": "o2", "boxes": None}, ['{"id": "o2", "boxes": null}']),
        ({"id": "o2", "boxes": [{"items": ["B"]}, {"lines": []}]}, ['{"items": ["B"]}']),
        ({"id": "o2", "boxes": []}, []),
        ({"id": "o2", "boxes": [{"lines": []}]}, []),
    ],
)
def test_a_json_order_without_the_path_is_refused_and_an_empty_list_is_not(path, other, refused):
    parsed = parse(json.dumps({"orders": [other, ORDER]}), format="json", records=path)
    assert parsed.rows("sku", "_row") == [("A", 1)]
    assert [refusal.message.partition("(found ")[2].strip("')") for refusal in parsed.refused] == refused


@pytest.mark.parametrize(
    ("path", "skus"),
    [
        ("orders[?lines].lines[]", ["A"]),
        ("orders[?lines[].sku].lines[]", ["A"]),
        ("orders[].not_null(lines, items)[]", ["A", "B"]),
    ],
)
def test_a_json_path_may_say_what_becomes_of_the_other_orders(path, skus):
    orders = [{"lines": [{"sku": "A"}]}, {"items": [{"sku": "B"}]}]
    parsed = parse(json.dumps({"orders": orders}), format="json", records=path)
    assert parsed.is_clean
    assert parsed.column("sku") == skus


GOOD_ORDER = "<order id='1'><lines><note/><line sku='A'/></lines></order>"


@pytest.mark.parametrize("sku", ["@sku", "@sku | /nowhere"], ids=["streamed", "held whole"])
@pytest.mark.parametrize("path", ["/shop/day/order/lines/line", "lines/line", "line"])
def test_an_xml_order_without_the_path_is_refused_wherever_it_stands(path, sku):
    lines = [
        "<shop xmlns='urn:x'><about><name>Acme</name></about><day>",
        "<order id='first'><items><item/></items></order>",
        GOOD_ORDER,
        "<order id='empty'><lines/></order><order id='counted'><lines count='0'> </lines></order><order/>",
        "<order id='renamed'><lines><item sku='B'/></lines></order>",
        "</day><day>",
        "<order id='bare'/>",
        f"</day><day>{GOOD_ORDER}</day>",
        "<day><sale id='last'/></day></shop>",
    ]
    options = {"format": "xml", "records": path, "columns": {"sku": sku}}
    parsed = parse("\n".join(lines), **options)
    assert parsed.rows("sku", "_row") == [("A", 1), ("A", 2)]
    assert [refusal.line for refusal in parsed.refused] == [2, 5, 7, 9]

    skipped = parse("\n".join(lines), without_records="skip", **options)
    assert skipped.is_clean
    assert skipped.filtered == 4


@pytest.mark.parametrize(
    ("form", "path", "text"),
    [
        ("xml", "order", "<orders/>"),
        ("xml", "orders/order", "<orders day='2026-01-02'>\n</orders>"),
        ("xml", "lines/line", "<orders><order id='1'><lines/></order></orders>"),
        ("json", "orders[].lines[]", '{"orders": [{"lines": []}]}'),
    ],
)
def test_a_file_with_an_empty_list_of_records_is_accepted(form, path, text):
    assert parse(text, format=form, records=path).is_clean


@pytest.mark.parametrize(
    ("form", "path", "text", "cause"),
    [
        ("xml", "order", "<orders><Order id='1'/></orders>", "no element is at `order`"),
        ("xml", "order", "<error code='401'/>", "no element is at `order`"),
        ("xml", "orders/order", "<sales/>", "no element is at `orders/order`"),
        ("xml", "orders/order", "<orders><sale id='1'/></orders>", "nothing is at `orders/order`"),
        ("xml", "lines/line", "<a><order><lines/></order><order><items>1</items></order></a>", "nothing is at"),
        ("json", "orders[].lines[]", '{"orders": [{"items": [1]}]}', "nothing is at `orders[].lines[]`"),
    ],
)
def test_any_other_file_without_records_is_refused(form, path, text, cause):
    assert cause in why_unreadable(text, format=form, records=path)


def test_a_feed_with_a_title_and_no_items_can_be_accepted(project):
    text = "<rss><channel><title>Shop</title></channel></rss>"
    result = project.parse(text, format="xml", records="channel/item", without_records="skip")
    assert result.status == "success"
    assert step(result, "parse").filtered == 1


def test_an_order_without_the_path_is_fixed_or_discarded_like_any_row(project):
    orders = [{"id": "o1"}, {"id": "o2", "lines": [{"sku": "A"}]}, {"id": "o3"}]
    ending = [{"action": "serialize", "format": "csv", "file_name": "f"}, {"action": "write", "to": "out"}]
    columns = {"order": "../id", "sku": "sku"}
    project.parse(json.dumps(orders), *ending, format="json", records="[].lines[]", columns=columns)
    first, last = sorted(project.letters(), key=lambda letter: letter["row"])
    assert project.fix(first, order="o1", sku="B").exit_code == 0
    project.command("dead-letters", "discard", ".", last["id"])
    assert project.replay().status == "success"
    assert project.delivered() == {"f": "order,sku\no2,A\no1,B\n"}
