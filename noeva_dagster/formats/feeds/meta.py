"""Meta's catalogue feed, for Facebook and Instagram."""

import polars as pl

from noeva_dagster.formats.csv.csv_writer import CsvWriter
from noeva_dagster.formats.feeds.channels import META
from noeva_dagster.formats.feeds.product_checks import findings
from noeva_dagster.formats.feeds.product_values import AttributeValues, ProductOptions, attributes_of
from noeva_dagster.formats.text_writer import plain_text
from noeva_dagster.formats.writer import FileGroups, FormatWriter

_SHIPPING = ("country", "region", "service", "price")  # in the one order that Meta reads


def _writer(options: ProductOptions, files: FileGroups, _: object) -> CsvWriter:
    height, attributes = files.table.height, attributes_of(files.table, META, options.currency)
    files.table = pl.DataFrame([_cells(values, height).alias(values.name) for values in attributes])
    return CsvWriter(escape_formulas=False)  # a program reads it


def _cells(values: AttributeValues, height: int) -> pl.Series:
    items, is_given = values.items, pl.any_horizontal(pl.all().is_not_null())
    if values.name == "shipping" and values.is_group:
        parts = (pl.col(name).str.replace_all("[,:]", " ") if name in items else pl.lit("") for name in _SHIPPING)
        text = pl.concat_str([part.fill_null("") for part in parts], separator=":")
    elif values.is_group:
        text = plain_text(pl.struct(pl.all()), pl.Struct({}))
    elif META.attribute(values.name).kind == "link" and META.attribute(values.name).repeated:
        text = pl.first().str.replace_many({",": "%2C", ";": "%3B", " ": "%20", "|": "%7C"})  # each separates there
    else:
        text = pl.first()
    return values.by_product(items.select(pl.when(is_given).then(text)).to_series(), height, ",")


CSV = FormatWriter(
    "csv", _writer, ProductOptions, lambda given, rows: findings(rows, META, given.currency), unique="id"
)
