import io
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from tests.formats.reading import why_unreadable

ROWS = pl.DataFrame(
    {
        "sku": ["0042", None],
        "amount": [Decimal("99999999999999999.99"), Decimal("-4.50")],
        "count": [1, 2**62],
        "day": [date(2026, 3, 2), None],
        "at": [datetime(2026, 3, 2, 9, tzinfo=UTC), None],
        "new": [True, False],
        "tags": [["a", "b"], []],
    }
)
DELIVER = {"action": "serialize", "format": "parquet"}, {"action": "write", "to": "out"}


def saved(rows):
    rows.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("memory_limit", [None, "1GB"])
def test_types_are_kept_in_and_out(project, memory_limit):
    project.write("in/a.parquet", saved(ROWS))
    steps = {"action": "read", "from": "in"}, {"action": "parse", "format": "parquet"}, *DELIVER
    project.run(*steps, memory_limit=memory_limit)
    (delivered,) = map(pl.read_parquet, (project.path / "out").glob("*.parquet"))
    assert delivered.schema == ROWS.schema
    assert delivered.rows() == ROWS.rows()


def test_a_typed_value_is_checked_fixed_and_replayed(project):
    contract = {"action": "validate", "fields": {"sum": {"type": "decimal", "min": 0}}}
    project.parse(saved(ROWS), contract, *DELIVER, format="parquet", columns={"sum": "AMOUNT"})
    assert project.fix(project.letters()[0], sum="4.50").exit_code == 0
    assert project.replay().records("validate")["sum"].to_list() == [ROWS["amount"][0], Decimal("4.50")]


def test_a_file_with_no_rows_is_no_fault(project):
    result = project.parse(saved(ROWS.clear()), *DELIVER, format="parquet")
    assert result.status == "success"
    assert result.records("parse").height == 0


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (saved(ROWS)[:-20], {}, "damaged or cut short"),
        (b"a;b\n", {}, "`format: csv`"),
        (saved(ROWS), {"columns": ["price"]}, "no column `price`"),
        (saved(pl.DataFrame({"a": [{"b": 1}]})), {}, "cannot hold the column `a`"),
    ],
    ids=range(4),
)
def test_a_file_that_cannot_be_read_says_why(content, options, words):
    assert words in why_unreadable(content, format="parquet", **options)
