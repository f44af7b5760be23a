"""Meta's catalogue feed, for Facebook and Instagram."""

from collections.abc import Iterator

import polars as pl

from noeva_dagster.formats.csv.csv_writer import CsvWriter
from noeva_dagster.formats.feeds.channels import META
from noeva_dagster.formats.feeds.product_checks import findings
from noeva_dagster.formats.feeds.product_values import AttributeValues, ProductOptions, attributes_of
from noeva_dagster.formats.text_writer import plain_text
from noeva_dagster.formats.writer import FileGroups, Finding, FormatWriter

_SHIPPING = ("country", "region", "service", "price")  # in the one order that Meta reads


def _writer(options: ProductOptions, files: FileGroups, _: object) -> CsvWriter:
    height = files.table.height
    attributes = attributes_of(files.table, META, options.currency)
    files.table = pl.DataFrame([_cells(values, height).alias(values.name) for values in attributes])
    return CsvWriter(escape_formulas=False)  # a program reads it


def _cells(values: AttributeValues, height: int) -> pl.Series:
    attribute = META.attribute(values.name)
    if values.name == "shipping" and values.is_group:
        text = pl.concat_str([_shipping_part(name, values.items) for name in _SHIPPING], separator=":")
    elif values.is_group:
        text = plain_text(pl.struct(pl.all()), pl.Struct({}))
    elif attribute.kind == "link" and attribute.repeated:
        text = pl.first().str.replace_many({",": "%2C", ";": "%3B", " ": "%20", "|": "%7C"})  # each separates there
    else:
        text = pl.first()
    has_value = pl.any_horizontal(pl.all().is_not_null())
    texts = values.items.select(pl.when(has_value).then(text)).to_series()
    return values.by_product(texts, height, ",")


def _shipping_part(name: str, items: pl.DataFrame) -> pl.Expr:
    if name not in items.columns:
        return pl.lit("")
    return pl.col(name).str.replace_all("[,:]", " ").fill_null("")


def _check(options: ProductOptions, rows: pl.DataFrame) -> Iterator[Finding]:
    return findings(rows, META, options.currency)


CSV = FormatWriter("csv", _writer, ProductOptions, _check, unique="id")
