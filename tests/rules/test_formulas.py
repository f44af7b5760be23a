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
from noeva_dagster.rules.formulas import logic_of, with_fields_renamed, with_values
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.rules.rule import Rule
from noeva_dagster.rules.values import exact, text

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


def in_both_forms(rule, rows):
    """Applies the rule compiled, and then row by row."""
    return Applied.of([rule], rows), Applied.of([rule], rows, compiling=False)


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
    fast, slow = in_both_forms(Rule(set={"x": formula}), ROW)
    assert str(fast.rows["x"].to_list()[0]) == expected
    assert str(slow.rows["x"].to_list()[0]) == expected
    assert fast.effects[0].path == COMPILED


@pytest.mark.parametrize("formula", RESULTS)
def test_jsonlogic_written_as_a_formula_means_the_same(formula):
    logic = logic_of(formula)
    rewritten = in_formulas({"filter": logic})["keep"]
    assert logic_of(rewritten) == logic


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
    fast, slow = in_both_forms(rule, rows)
    assert fast.rows.filter(fast.alive).to_dicts() == slow.rows.filter(slow.alive).to_dicts()
    assert fast.faults == slow.faults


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
    cause, _, caret_line = str(raised.value).splitlines()
    assert message in cause
    assert caret_line == "    " + " " * caret + "^"


def test_a_param_is_one_value_whatever_it_holds():
    word = "') or `id` {{least}} \"'"
    formula = with_values("concat('{{word}}', {{word}})", {"word": word, "least": "10"})
    assert logic_of(formula) == {"concat": [word, word]}


def test_a_bare_param_may_be_a_number_or_a_truth():
    formula = with_values("n > {{least}} or {{all}}", {"least": "10", "all": False})
    assert logic_of(formula) == {"or": [{">": [{"var": "n"}, 10]}, False]}


def test_a_row_with_no_answer_is_refused_alone():
    rows = pl.DataFrame({"day": ["2026-03-04", "04/03/2026"], "_file": "a"})
    applied = Applied.of([Rule(set={"y": "year(day)"})], rows)
    assert applied.rows.filter(applied.alive)["y"].to_list() == [2026]
    assert "not a date; give the field `type: date`" in applied.faults[1]["message"]


def test_round_sets_the_scale_but_takes_no_digit_from_other_rows():
    rows = pl.concat([ROW, ROW.with_columns(count=pl.lit(0, pl.Int64))])

    def prices_after(rule):
        return [str(price) for price in Applied.of([rule], rows).rows["price"]]

    assert prices_after(Rule(set={"price": "round(price, 3)"})) == ["45.900", "45.900"]
    assert prices_after(Rule(**{"set": {"price": "round(price)"}, "if": "count"})) == ["46.00", "45.90"]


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
    """Returns "kept", "dropped" or the cause of refusal for each value. Both forms of the rule must agree on it."""
    rows = pl.DataFrame({"amount": values, "_file": "a"})
    fast, slow = in_both_forms(rule, rows)
    assert fast.alive.to_list() == slow.alive.to_list()
    assert fast.faults == slow.faults
    outcomes = ["kept" if is_alive else "dropped" for is_alive in fast.alive]
    for at, fault in fast.faults.items():
        outcomes[at] = fault["cause"]
    return outcomes


@pytest.mark.parametrize("kind", AMOUNTS)
@pytest.mark.parametrize(
    "formula", ["amount < 10", "10 >= amount", "not amount > 10", "1 <= amount <= 9", "min(amount * 2, 99) < 20"]
)
def test_a_formula_refuses_to_order_an_empty_value(formula, kind):
    small, empty, large = fates(Rule(drop=formula), AMOUNTS[kind])
    assert small == "dropped"
    assert large == "kept"
    assert "`amount` is empty" in empty
    assert "`coalesce`" in empty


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
    assert applied.rows["small"].to_list() == [True, None, False]
    assert applied.faults == {}
    assert applied.effects[0].path == COMPILED


def test_an_empty_date_is_not_before_every_day():
    days = pl.Series([date(2025, 1, 1), None])
    old, empty = fates(Rule(keep="amount >= '2026-01-01'"), days)
    assert old == "dropped"
    assert "`amount` is empty" in empty


def test_a_text_is_ordered_only_where_that_has_one_answer():
    assert "compared with something that is none" in fates(Rule(keep="amount > 0"), ["12,50"])[0]
    short, alike, word = fates(Rule(keep="amount < '20'"), ["9", "19", "x"])
    assert "another order than the numbers" in short
    assert alike == "kept"
    assert word == "dropped"


def test_an_empty_place_gives_no_part_of_a_text():
    rows = pl.DataFrame({"at": [2, None], "_file": "a"})
    assert Applied.of([Rule(set={"x": "substr('abcd', at)"})], rows).rows["x"].to_list() == ["cd", None]


def test_jsonlogic_takes_an_empty_value_for_zero_unless_it_is_strict():
    logic = {"<": [{"var": "amount"}, 10]}
    assert fates(Rule(exclude=logic), AMOUNTS["decimal"]) == ["dropped", "dropped", "kept"]
    assert "`amount` is empty" in fates(Rule(exclude=logic, strict=True), AMOUNTS["decimal"])[1]
    with pytest.raises(ValueError, match="unknown operator"):
        Rule(exclude={"strict <": [1, 2]})
