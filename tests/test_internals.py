"""What is private or experimental in a library is used in one file, and is still there."""

import inspect
import re

import polars as pl
import pytest

from noeva_dagster.formats import registry as formats
from noeva_dagster.orchestration import dagster_internals
from tests.support import ROOT

SOURCES = {path: path.read_text() for path in ROOT.glob("noeva_dagster/**/*.py")}


def files_with(pattern):
    return {path.name for path, text in SOURCES.items() if re.search(pattern, text)}


def test_dagsters_internals(instance):
    assert files_with(r"dagster\._|executor_creation_fn|plan_data") == {"dagster_internals.py"}
    assert {"host", "port", "workspace", "log_level"} <= {each.name for each in dagster_internals.dev_command().params}
    for connect, tables in dagster_internals.storage_tables():
        with connect(instance) as connection:
            assert [connection.execute(table.select()).all() for table in tables] == [[]] * len(tables)


def test_dagster_celerys_internals():
    workers = pytest.importorskip("noeva_dagster.orchestration.workers")
    assert files_with(r"from dagster_celery|import dagster_celery") == {"workers.py"}
    assert list(inspect.signature(workers._submit_task).parameters)[:3] == ["app", "plan_context", "step"]
    assert "TICK_SECONDS" in inspect.getsource(workers.core_execution_loop.core_celery_execution_loop)


def test_polars_experimental_functions():
    def is_experimental(name):
        summary = (getattr(pl, name).__doc__ or "").partition("Parameters")[0]
        return re.search("unstable|experimental", summary)

    experimental = "|".join(filter(is_experimental, filter(str.islower, pl.__all__)))
    assert files_with(rf"pl\.({experimental})\(|write_parquet\(.*metadata=") == {"csv_fast.py"}
    assert pl.read_lines(b"a\r\n\nb", name="text", row_index_name="n", row_index_offset=1).rows() == [
        (1, "a"),
        (2, ""),
        (3, "b"),
    ]


def test_a_step_has_the_options_of_every_format():
    assert all(issubclass(formats.ParseOptions, each.options) for each in formats.READERS.values())
    assert all(issubclass(formats.SerializeOptions, each.options) for each in formats.WRITERS.values())
