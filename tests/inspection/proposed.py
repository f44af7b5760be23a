"""Reads files through the layout that `inspect` proposes, with no run around it."""

import io
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection.findings import inspect_stream
from noeva_dagster.inspection.layout_file import write_layout
from noeva_dagster.model.records import FILE, ORIGIN, alike
from noeva_dagster.steps.parse.fitting import fitting
from noeva_dagster.steps.parse.layouts import load_layouts


class Read(NamedTuple):
    rows: pl.DataFrame
    refused: int

    def texts(self, field):
        return [str(value) for value in self.rows[field].to_list()]


def stream_of(content):
    return io.BytesIO(content if isinstance(content, bytes) else content.encode())


def findings_of(content, name="bank.csv"):
    return inspect_stream(name, stream_of(content), None, None)


def layout_text(folder, findings):
    write_layout(findings, folder / "bank.yaml")
    return (folder / "bank.yaml").read_text()


def read_by_layout(folder, content, name="bank.csv"):
    stream = stream_of(content)
    layout = fitting(load_layouts("bank.yaml", folder).values(), stream, name).layout
    found = layout.parse.read_rows(stream)
    if found.problem:
        raise found.problem
    rows = pl.concat(alike(found.passed), how="diagonal").with_columns(
        pl.lit(name).alias(FILE), pl.lit("").alias(ORIGIN)
    )
    typed = layout.verdict(rows).values
    return Read(typed, rows.height - typed.height + sum(part.height for part in found.refused))


def read_as_proposed(folder, content):
    write_layout(findings_of(content), folder / "bank.yaml")
    return read_by_layout(folder, content)
