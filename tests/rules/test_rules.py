import json
from decimal import Decimal
from fractions import Fraction

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noeva_dagster.model.errors import StepError
from noeva_dagster.rules.applied import COMPILED, Applied
from noeva_dagster.rules.evaluation import evaluate
from noeva_dagster.rules.rule import Rule
from noeva_dagster.rules.values import exact
from tests.support import public


def test_the_cases_of_jsonlogic():
    path = public("jsonlogic/tests.json")
    cases = [exact(case) for case in json.loads(path.read_text()) if isinstance(case, list)]
    assert len(cases) == 277
    for logic, data, expected in cases:
        result = evaluate(logic, data)
        assert result == expected, logic
        assert isinstance(result, bool) == isinstance(expected, bool), logic


ROWS = pl.DataFrame(
    {
        "price": pl.Series(
            [Decimal("12.50"), Decimal("-0.05"), None, Decimal(0), Decimal("99999999999999.99")],
            dtype=pl.Decimal(38, 2),
        ),
        "count": [3, None, 0, -7, 2**40],
        "name": ["été", "", "10", None, "ab"],
        "other": ["t", None, "1", "", "ab"],
        "flag": [True, False, None, True, None],
        "tags": [["ab", "t"], [], None, ["10"], ["x"]],
        "_file": ["a"] * 5,
    }
)
NUMBERS = st.sampled_from(
    [{"var": "price"}, {"var": "count"}, {"var": ["count", 5]}, 0, 3, -2, Decimal("1.005"), Decimal("12.5"), "10"]
)
TEXTS = st.sampled_from([{"var": "name"}, {"var": "other"}, {"var": ["name", "none"]}, "", "ab", "t", "10"])
ANY = st.sampled_from(
    [
        {"var": "flag"},
        {"var": "tags"},
        None,
        True,
        False,
        ["ab", 3, None, Decimal("12.5")],
        {"missing": ["name", "count"]},
    ]
)


def applying(names, *arguments):
    """Draws one of these operators, which are separated by spaces, and an operand from each strategy."""
    return st.builds(lambda name, *operands: {name: list(operands)}, st.sampled_from(names.split()), *arguments)


NUMBER = st.recursive(
    NUMBERS, lambda inner: applying("+ - * / % min max or and", inner, inner) | applying("-", inner), max_leaves=4
)
TEXT = st.recursive(
    TEXTS,
    lambda inner: (
        applying("cat or", inner, inner | NUMBER) | applying("substr", inner, st.integers(-1, 2), st.integers(-1, 2))
    ),
    max_leaves=3,
)
VALUE = NUMBER | TEXT | ANY
COMPARING = "== != === !== < <= > >= in startsWith endsWith"
TESTS = (
    applying(COMPARING, NUMBER, NUMBER)
    | applying(COMPARING, TEXT, TEXT)
    | applying(COMPARING, VALUE, VALUE)
    | applying("<", NUMBER, NUMBER, NUMBER)
)
TEST = st.recursive(
    TESTS | VALUE, lambda inner: applying("and or", inner, inner) | applying("! !!", inner), max_leaves=3
)
RESULT = VALUE | TEST | applying("if", TEST, NUMBER, NUMBER | st.none()) | applying("if", TEST, TEXT)


@settings(max_examples=2000)
@given(RESULT, TEST, st.sampled_from(["price", "count", "name", "flag", "new"]), st.booleans())
@pytest.mark.slow
def test_both_paths_agree(result, condition, target, strict):
    for parts in (
        {"transform": {target: result}},
        {"transform": {target: 1}, "when": condition},
        {"filter": condition},
    ):
        rule = Rule(**parts, strict=strict)
        fast = Applied.of([rule], ROWS)
        slow = Applied.of([rule], ROWS, compiling=False)
        assert fast.rows.filter(fast.alive).to_dicts() == slow.rows.filter(slow.alive).to_dicts()
        assert fast.faults == slow.faults
        assert fast.effects[0].touched.to_list() == slow.effects[0].touched.to_list()


@given(st.decimals(-1000, 1000, places=2), st.decimals("0.001", 10, places=3), st.sampled_from("*/"))
def test_a_decimal_keeps_its_scale_and_rounds_half_up(price, factor, operator):
    rows = pl.DataFrame({"price": pl.Series([price], dtype=pl.Decimal(38, 2))})
    applied = Applied.of([Rule(transform={"price": {operator: [{"var": "price"}, factor]}})], rows)
    right = price * factor if operator == "*" else price / factor
    assert applied.rows["price"][0] == right.quantize(Decimal("0.01"), "ROUND_HALF_UP")
    assert applied.effects[0].path == COMPILED


def test_a_quotient_is_an_exact_fraction():
    assert evaluate({"/": [Decimal(1), Decimal(3)]}, None) == Fraction(1, 3)


def test_a_field_that_the_rows_lack_is_named_with_its_rule():
    with pytest.raises(StepError, match="`mine` reads `prize`, which the records lack; did you mean `price`"):
        Applied.of([Rule(name="mine", filter={"var": "prize"})], ROWS)
