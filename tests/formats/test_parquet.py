import io
import os
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from noeva_dagster.formats.parquet import column_names
from noeva_dagster.formats.reader_process import reader_process
from noeva_dagster.model.errors import UnreadableFile
from tests.formats.reading import parse, why_unreadable

pytestmark = pytest.mark.slow  # a process reads each file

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


def test_the_names_of_the_columns_can_be_read_alone():
    assert column_names(io.BytesIO(saved(ROWS))) == ROWS.columns


def test_a_file_that_is_packed_tightly_is_read_whole():
    parsed = parse(saved(pl.select(a=pl.repeat(1, 5_000_000))), format="parquet")
    assert parsed.table["a"].sum() == 5_000_000


def test_a_reader_that_aborts_refuses_its_file_and_the_next_is_read():
    with pytest.raises(UnreadableFile, match="damaged"), reader_process(0) as process:
        process.call(os.abort)
    assert parse(saved(ROWS), format="parquet").found == 2


def test_a_reader_cannot_take_more_memory_than_its_cap():
    with pytest.raises(UnreadableFile, match="limit of 2 GB"), reader_process(0) as process:
        process.call(bytes, 3 * 10**9)


def test_one_process_reads_one_small_file_after_another():
    def process_id():
        with reader_process(0) as process:
            return process.call(os.getpid)

    assert len({process_id() for _ in range(20)}) < 20
