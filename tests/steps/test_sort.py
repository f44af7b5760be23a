from datetime import date

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from noeva_dagster.steps.sort.order import SortKey, stable_order
from tests.support import step

ROWS = st.lists(
    st.tuples(
        st.sampled_from([None, "", "a", "B", "è", "10", "9"]),
        st.none() | st.dates(date(1969, 12, 30), date(1970, 1, 2)),
        st.sampled_from([None, 0, -1, 5, 2**63 - 1, -(2**63)]),
    )
)


@given(ROWS, st.permutations("tdn"), st.integers(1, 3), st.lists(st.booleans(), min_size=3, max_size=3))
def test_the_order_is_stable_with_missing_values_last(rows, keys, count, descending):
    frame = pl.DataFrame(rows, schema={"t": pl.String, "d": pl.Date, "n": pl.Int64}, orient="row").with_row_index("i")
    by = list(zip(keys[:count], descending, strict=False))
    expected = frame.to_dicts()
    for key, reverse in reversed(by):
        present = sorted(
            (row for row in expected if row[key] not in (None, "")), key=lambda row: row[key], reverse=reverse
        )
        expected = present + [row for row in expected if row[key] in (None, "")]
    order = stable_order([SortKey(frame[key], is_descending) for key, is_descending in by])
    assert frame[order].to_dicts() == expected


def test_an_unknown_field_is_named_with_the_nearest(project):
    result = project.parse("conto;data\n1;2\n", {"action": "sort", "by": "cont", "max_records": 9})
    assert step(result, "sort").error == "`by` names `cont`, which the records lack; did you mean `conto`?"


def test_text_with_many_different_values_sorts_the_same(project, monkeypatch):
    monkeypatch.setattr("noeva_dagster.steps.sort.order._MOST_DISTINCT", 0)
    result = project.parse("k,n\nb,1\n,2\na,3\nb,4\n", {"action": "sort", "by": "k", "max_records": 9})
    assert result.records("sort")["n"].to_list() == ["3", "1", "4", "2"]
