from datetime import date, time
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noeva_dagster.model.errors import OptionError
from noeva_dagster.rules.applied import COMPILED, Applied
from noeva_dagster.rules.evaluation import evaluate
from noeva_dagster.rules.formula_text import in_formulas
from noeva_dagster.rules.formulas import logic_of, with_fields_renamed
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.rules.rule import Rule
from noeva_dagster.rules.values import exact, text
from tests.support import letters, refusal

ROW = pl.DataFrame(
    {
        "price": pl.Series([Decimal("45.90")], dtype=pl.Decimal(38, 2)),
        "count": [7],
        "Unit name": [" men's t-shirt ß "],
        "body": ["<p>Caf&eacute; <b>au</b>x<br>a < b</p><script>x()</script>"],
        "none": pl.Series([None], dtype=pl.String),
        "tags": [["a", "b"]],
        "day": [date(2026, 1, 31)],
        "_file": ["a"],
    }
)
RESULTS = {
    "round(price * (1 - 15 / 100), 2)": "39.02",
    "round(-price / 4, 2)": "-11.48",
    "round(price)": "46",
    "round(count, 3)": "7.000",
    "price / count": "6.557143",
    "if(count > 0, 1 / count, 0)": "0.142857",
    "100 - count - 5 + 2 * -3": "82",
    "abs(1 - price)": "44.90",
    "1 < count < 8 and not count in [1, 2] or 1 < count <= 6": "True",
    "concat(count, '''', none, \"x\")": "7'x",
    "upper(`Unit name`)": " MEN'S T-SHIRT SS ",
    "lower(trim(`Unit name`))": "men's t-shirt ß",
    "title(`Unit name`)": " Men's T-Shirt Ss ",
    "replace(price, '.', '$1')": "45$190",
    r"extract(price, '\.(\d)')": "9",
    r"extract(price, '\d+')": "45",
    "extract(price, 'x')": "None",
    "join(split(price, '.'), ' + ')": "45 + 90",
    "split(price, '.')": "['45', '90']",
    "truncate(price, 2)": "45",
    "pad(count, 3)": "007",
    "length(tags) + length(price) + length(none)": "7",
    "contains(tags, 'b') and contains(body, 'au')": "True",
    "strip_html(body)": "Café aux a < b",
    "url_encode(`Unit name`)": "%20men%27s%20t-shirt%20%C3%9F%20",
    "coalesce(none, '', 'x')": "x",
    "upper(none)": "None",
    "format_date(day, '%d %b %Y')": "31 Jan 2026",
    "year(day) * 100 + month(add_days(day, 1))": "202602",
    "add_days(day, -count)": "2026-01-24",
    "days_between(day, '2026-03-01')": "29",
    "add_days(day, 1) > day": "True",
}


@pytest.mark.parametrize(("formula", "expected"), RESULTS.items())
def test_a_formula_gives_this_compiled_and_row_by_row(formula, expected):
    fast, slow = (Applied.of([Rule(set={"x": formula})], ROW, compiling) for compiling in (True, False))
    assert [str(each.rows["x"].to_list()[0]) for each in (fast, slow)] == [expected] * 2
    assert fast.effects[0].path == COMPILED
    assert logic_of(in_formulas({"filter": logic_of(formula)})["keep"]) == logic_of(formula)


def test_each_function_has_a_case():
    assert [name for name in FUNCTIONS if not any(f"{name}(" in formula for formula in RESULTS)] == []


NUMERALS = st.sampled_from(["9", "10", "011", " 2", "1.0", "-2", "1e1"])
TEXT = st.text("aAß İΣς.,-'<b>&é\t\x1c\u00a0\u2003/1", max_size=6) | NUMERALS | st.none()
TABLES = st.lists(
    st.tuples(
        TEXT,
        TEXT,
        st.decimals(-99, 99, places=2) | st.none(),
        st.integers(-3, 3) | st.none(),
        st.dates(date(1000, 1, 1)) | st.none(),
    ),
    min_size=1,
    max_size=4,
)
SCHEMA = {"t": pl.String, "u": pl.String, "p": pl.Decimal(38, 2), "n": pl.Int64, "d": pl.Date}


def calls(templates, *parts):
    return st.builds(str.format, st.sampled_from(templates), *parts)


DAYS = st.sampled_from(["d", "'2026-02-28'", "add_days(d, n)", "add_days(d, 400)"])
NUMBERS = st.recursive(
    st.sampled_from(["p", "n", "3", "0.5", "length(t)", "length(split(t, '.'))"])
    | calls(["year({})", "month({})", "days_between({}, {})"], DAYS, DAYS),
    lambda inner: calls(
        [
            "({} / {})",
            "({} * {})",
            "({} - {} - 1)",
            "abs({})",
            "round({}, 1)",
            "min({}, {})",
            "coalesce({}, {})",
            "if({1} > 0, {0} / {1}, 0)",
        ],
        inner,
        inner,
    ),
    max_leaves=4,
)
ONE_TEXT = ["upper", "lower", "title", "trim", "strip_html", "url_encode"]
TEXTS = st.recursive(
    st.sampled_from(["t", "u", "p", "'a'"])
    | calls(["format_date({}, '%G-%V %a %A %b %B %j %y %H:%M:%S %%')", "{}"], DAYS),
    lambda inner: calls(
        [
            *(f"{name}({{}})" for name in ONE_TEXT),
            *("concat({}, {})", "coalesce({}, {})", "replace({}, 'a', '$0')", r"extract({}, '(\w)\W')"),
            *("join(split({}, '.'), '')", "truncate({}, 2)", "truncate({}, 0)", "pad({}, 4, 'é')", "pad({}, 4)"),
        ],
        inner,
        inner,
    ),
    max_leaves=3,
)
WRITTEN = st.sampled_from(["null", "''", "' '", "'a'", "'1'", "'11'", "'1.'", "'-1'", "0"])
COMPARISONS = (
    calls(["{} < {}", "{} == {}", "0 <= {} <= {}", "({0} != null and {0} > {1})"], NUMBERS, NUMBERS)
    | calls(["contains({}, {})", "{} == {}", "{} != {}"], TEXTS, TEXTS)
    | calls(["{} < {}", "{1} <= {0}", "{} == {}", "{1} != {0}"], TEXTS | NUMBERS | DAYS, WRITTEN)
    | calls(["{} <= {}", "{} == {}"], DAYS, DAYS)
)
TESTS = COMPARISONS | calls(["{} and {}", "{} or not {}", "if({}, {}, false)"], COMPARISONS, COMPARISONS)


@settings(max_examples=1200, deadline=None)
@given(TABLES, NUMBERS | TEXTS | TESTS, st.sampled_from(["new", "p", "t"]), TESTS | st.just("true"))
@pytest.mark.slow
def test_both_forms_of_each_function_agree(table, formula, target, condition):
    rows = pl.DataFrame(table, SCHEMA, orient="row").with_columns(_file=pl.lit("a"))
    rule = Rule(**{"set": {target: formula}, "if": condition})
    fast, slow = (Applied.of([rule], rows, compiling) for compiling in (True, False))
    assert (fast.rows.filter(fast.alive).to_dicts(), fast.faults) == (
        slow.rows.filter(slow.alive).to_dicts(),
        slow.faults,
    )


@pytest.mark.parametrize(
    ("formula", "message", "caret"),
    [
        ("price > ", "expected a field", 7),
        ("price = 1", "write == to compare", 6),
        ("1 + uper(x)", "unknown function `uper`; did you mean `upper`?", 4),
        ("round(x, 1, 2)", "takes at most 2 arguments: round(number[, decimals])", 0),
        ("extract(x, '(')", "not a regular expression", 0),
        ("format_date(x, '%Q')", "a format has only", 0),
        ("title == 'Mug", "this quote is never closed", 9),
        ("Unit name", "expected an operator", 5),
        ("id == 0017", "expected a field", 6),
        ("x.__class__()", "unknown function", 0),
        ("(" * 999, "nested over the limit", 31),
    ],
)
def test_a_mistake_has_a_caret_under_it(formula, message, caret):
    with pytest.raises(OptionError) as raised:
        logic_of(formula)
    first, _, last = str(raised.value).splitlines()
    assert (message in first, last.index("^") - 4) == (True, caret)


def test_a_mistake_is_found_on_loading(project):
    rules = {"action": "rules", "rules": [{"set": {"x": "1 +* {{n}}"}}]}
    steps = [{"action": "read", "from": "in"}, {"action": "parse", "format": "csv"}, rules]
    assert "set.x: expected a field" in refusal(project, *steps, params={"n": 1})


def test_a_param_is_one_value(project):
    project.write("in/a.csv", "id,n\na,5\nb,40\n")
    rules = [{"keep": "n > {{least}} or {{all}}"}, {"set": {"x": "concat('{{word}}', {{word}})"}}]
    steps = [
        {"action": "read", "from": "in"},
        {"action": "parse", "format": "csv"},
        {"action": "rules", "rules": rules},
    ]
    word = "') or `id` {{least}} \"'"
    result = project.run(*steps, defaults={"least": 0, "all": False, "word": ""}, params={"least": "10", "word": word})
    assert result.records("rules").select("id", "x").rows() == [("b", word * 2)]


def test_round_sets_the_scale_but_takes_no_digit_from_other_rows():
    rows = pl.concat([ROW, ROW.with_columns(count=pl.lit(0, pl.Int64))])
    everywhere, somewhere = (
        Rule(set={"price": "round(price, 3)"}),
        Rule(**{"set": {"price": "round(price)"}, "if": "count"}),
    )
    assert [list(map(str, Applied.of([rule], rows).rows["price"])) for rule in (everywhere, somewhere)] == [
        ["45.900", "45.900"],
        ["46.00", "45.90"],
    ]


def test_a_row_with_no_answer_is_refused_alone(project):
    rules = {"action": "rules", "rules": [{"set": {"y": "year(day)"}}]}
    result = project.parse("id,day\na,2026-03-04\nb,04/03/2026\n", rules)
    assert result.records("rules")["y"].to_list() == [2026]
    assert "not a date; give the field `type: date`" in letters(result)[0]["message"]


@pytest.mark.parametrize(
    ("logic", "expected"),
    [
        ({"-": [10, 2, 3]}, "5"),
        ({"/": [24, 2, 3]}, "4"),
        ({"/": [4]}, "0.25"),
        ({"%": [17, 10, 4]}, "3"),
        ({">": [3, 2, 3]}, "false"),
        ({"<": [1, 2, 3, 1]}, "false"),
        ({"===": [3, 3, 2]}, "false"),
        ({"+": []}, "0"),
        ({"max": {"merge": [[1, 5], 2]}}, "5"),
        ({"reduce": [[2, 3, 4], {"*": [{"var": "accumulator"}, {"var": "current"}]}]}, "24"),
    ],
)
def test_no_operand_is_dropped(logic, expected):
    assert text(evaluate(exact(logic), None)) == expected


def test_an_operand_that_has_no_use_is_refused():
    with pytest.raises(ValueError, match="`in` takes at most 2 arguments"):
        Rule(filter={"in": [{"var": "a"}, "x", "y"]})


def test_a_time_of_day_is_its_iso_text():
    rows = pl.DataFrame({"at": [time(8), time(10, 30)], "_file": "a"})
    applied = Applied.of([Rule(keep="at > '09:00'"), Rule(set={"shown": "concat(at)"})], rows)
    assert applied.rows.filter(applied.alive)["shown"].to_list() == ["10:30:00"]


def test_renaming_a_field_leaves_the_keyword_of_that_name():
    assert with_fields_renamed("`in` in [1, 2]", {"in": "credit"}) == "credit in [1, 2]"


AMOUNTS = {
    "decimal": pl.Series([Decimal(5), None, Decimal(50)], dtype=pl.Decimal(38, 2)),
    "text": pl.Series(["5", "", "50"]),
    "list": pl.Series([["5"], [""], ["50"]]),
}


def fates(rule, values):
    """What becomes of each value, which the compiled and the exact form must agree on."""
    rows = pl.DataFrame({"amount": values, "_file": "a"})
    fast, slow = (Applied.of([rule], rows, compiling) for compiling in (True, False))
    assert (fast.alive.to_list(), fast.faults) == (slow.alive.to_list(), slow.faults)
    return [
        fast.faults[at]["cause"] if at in fast.faults else "kept" if is_alive else "dropped"
        for at, is_alive in enumerate(fast.alive)
    ]


@pytest.mark.parametrize("kind", AMOUNTS)
@pytest.mark.parametrize(
    "formula", ["amount < 10", "10 >= amount", "not amount > 10", "1 <= amount <= 9", "min(amount * 2, 99) < 20"]
)
def test_a_formula_refuses_to_order_an_empty_value(formula, kind):
    small, empty, large = fates(Rule(drop=formula), AMOUNTS[kind])
    assert (small, large) == ("dropped", "kept")
    assert "`amount` is empty" in empty and "`coalesce`" in empty


@pytest.mark.parametrize("kind", ["decimal", "text"])
@pytest.mark.parametrize(
    ("formula", "of_the_empty_one"),
    [
        ("amount != null and amount < 10", "kept"),
        ("amount != '' and amount < 10", "kept"),
        ("amount and amount < 10", "kept"),
        ("amount == null or amount < 10", "dropped"),
        ("if(amount == null, false, amount < 10)", "kept"),
        ("coalesce(amount, 0) < 10", "dropped"),
        ("amount == 5 or amount == 0", "kept"),
    ],
)
def test_a_formula_may_say_what_becomes_of_an_empty_value(formula, of_the_empty_one, kind):
    assert fates(Rule(drop=formula), AMOUNTS[kind]) == ["dropped", of_the_empty_one, "kept"]


def test_a_guarded_comparison_is_compiled_and_a_result_is_strict_only_where_its_rule_applies():
    rows = pl.DataFrame({"amount": AMOUNTS["decimal"], "_file": "a"})
    applied = Applied.of([Rule(**{"set": {"small": "amount < 10"}, "if": "amount != null"})], rows)
    assert (applied.rows["small"].to_list(), applied.faults) == ([True, None, False], {})
    assert applied.effects[0].path == COMPILED


def test_an_empty_date_is_not_before_every_day():
    days = pl.Series([date(2025, 1, 1), None])
    old, empty = fates(Rule(keep="amount >= '2026-01-01'"), days)
    assert (old, "`amount` is empty" in empty) == ("dropped", True)


def test_a_text_is_ordered_only_where_that_has_one_answer():
    assert "compared with something that is none" in fates(Rule(keep="amount > 0"), ["12,50"])[0]
    short, alike, word = fates(Rule(keep="amount < '20'"), ["9", "19", "x"])
    assert ("another order than the numbers" in short, alike, word) == (True, "kept", "dropped")


def test_an_empty_place_gives_no_part_of_a_text():
    rows = pl.DataFrame({"at": [2, None], "_file": "a"})
    assert Applied.of([Rule(set={"x": "substr('abcd', at)"})], rows).rows["x"].to_list() == ["cd", None]


def test_jsonlogic_takes_an_empty_value_for_zero_unless_it_is_strict():
    logic = {"<": [{"var": "amount"}, 10]}
    assert fates(Rule(exclude=logic), AMOUNTS["decimal"]) == ["dropped", "dropped", "kept"]
    assert "`amount` is empty" in fates(Rule(exclude=logic, strict=True), AMOUNTS["decimal"])[1]
    with pytest.raises(ValueError, match="unknown operator"):
        Rule(exclude={"strict <": [1, 2]})
