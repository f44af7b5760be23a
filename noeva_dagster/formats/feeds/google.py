"""Google Merchant Center's feeds: RSS 2.0, and text with tabs. A field `shipping.country` is a sub-attribute."""

import re
from xml.sax.saxutils import escape

import polars as pl

from noeva_dagster.formats.feeds.channels import GOOGLE
from noeva_dagster.formats.feeds.product_checks import findings
from noeva_dagster.formats.feeds.product_values import AttributeValues, ProductOptions, attributes_of
from noeva_dagster.formats.text_writer import XML_DECLARATION, TextWriter, xml_element, xml_name
from noeva_dagster.formats.writer import FileGroups, FormatWriter, Writing
from noeva_dagster.model.options import Options, Text

_OF_RSS_ITSELF = ("title", "link", "description")


class Channel(Options):
    """What an RSS feed says of itself."""

    title: Text | None = None
    """By default the pipeline's name."""
    link: Text | None = None
    """By default the site of the first product."""
    description: Text | None = None
    """By default the title."""

    prose = frozenset()


class RssOptions(ProductOptions):
    channel: Channel | None = None
    """`google_rss`."""


def _rss_writer(options: RssOptions, files: FileGroups, writing: Writing) -> TextWriter:
    rows, channel = files.table, options.channel or Channel()
    site = re.search(r"https?://[^/?#']+", str(rows["link"].head(1).to_list())) if rows.height else None
    columns, parts = [], []
    for at, values in enumerate(attributes_of(rows, GOOGLE, options.currency)):
        tag = values.name if values.name in _OF_RSS_ITSELF else f"g:{xml_name(values.name)}"
        if values.rows is None and not values.is_group:  # left to the writer, which works on slices that fit the cache
            columns.append(values.items.to_series().alias(str(at)))
            parts.append(xml_element(tag, pl.nth(at), pl.String()))
        else:
            columns.append(values.by_product(_elements(tag, values), rows.height, "").alias(str(at)))
            parts.append(pl.nth(at))
    files.table = pl.DataFrame(columns)
    about = {"title": channel.title or writing.pipeline, "link": channel.link or (site[0] if site else "")}
    about["description"] = channel.description or about["title"]
    head = f'{XML_DECLARATION}<rss version="2.0" xmlns:g="http://base.google.com/ns/1.0">\n<channel>\n'
    head += "".join(f"<{tag}>{escape(text)}</{tag}>\n" for tag, text in about.items())
    return TextWriter(head, [pl.lit("<item>"), *parts, pl.lit("</item>\n")], "</channel>\n</rss>\n")


def _elements(tag: str, values: AttributeValues) -> pl.Series:
    if not values.is_group:
        return values.items.select(xml_element(tag, pl.first(), pl.String())).to_series()
    inner = (
        xml_element(f"g:{xml_name(_last(name))}", pl.nth(at), pl.String())
        for at, name in enumerate(values.items.columns)
    )
    content = pl.concat_str(inner, ignore_nulls=True).replace("", None)
    return values.items.select(pl.concat_str(pl.lit(f"<{tag}>"), content, pl.lit(f"</{tag}>"))).to_series()


def _tsv_writer(options: ProductOptions, files: FileGroups, _: Writing) -> TextWriter:
    """Each run of tabs and line breaks becomes a space, so that a product is one line to any reader."""
    titles, columns = [], []
    for at, values in enumerate(attributes_of(files.table, GOOGLE, options.currency)):
        inside = f"({':'.join(map(_last, values.items.columns))})" if values.is_group else ""
        titles.append(re.sub(r"[\t\r\n]+", " ", values.name + inside))
        columns.append(values.by_product(_tsv_items(values), files.table.height, ",").alias(str(at)))
    files.table = pl.DataFrame(columns)
    line = pl.concat_str(pl.all().fill_null("").str.replace_all(r"[\t\r\n]+", " "), separator="\t")
    return TextWriter("\t".join(titles) + "\n", [line, pl.lit("\n")])


def _tsv_items(values: AttributeValues) -> pl.Series:
    """A comma separates the values of an attribute, and a colon its sub-attributes."""
    attribute, text = GOOGLE.attribute(values.name), pl.first()
    if values.is_group:
        joined = pl.concat_str(_quoted(pl.all(), ',:"').fill_null(""), separator=":")
        text = joined.replace(":" * (values.items.width - 1), None)
    elif attribute.kind == "link" or values.name.endswith("link"):
        text = text.str.replace_many({",": "%2C", '"': "%22"})
    else:
        is_spelt_out = values.name.partition("(")[0] in GOOGLE.groups  # as `IT:::5.00 EUR`
        text = text if is_spelt_out else _quoted(text, ',"' if attribute.repeated else '"')
    return values.items.select(text).to_series()


def _quoted(text: pl.Expr, special: str) -> pl.Expr:
    quoted = pl.lit('"') + text.str.replace_all('"', '""', literal=True) + '"'
    return pl.when(text.str.contains(f"[{special}]")).then(quoted).otherwise(text)


def _last(name: str) -> str:
    return name.rpartition(".")[2]


RSS = FormatWriter(
    "xml", _rss_writer, RssOptions, lambda given, rows: findings(rows, GOOGLE, given.currency, is_xml=True), unique="id"
)
TSV = FormatWriter(
    "tsv",
    _tsv_writer,
    ProductOptions,
    lambda given, rows: findings(rows, GOOGLE, given.currency),
    in_batches=lambda fields: GOOGLE.groups.keys().isdisjoint(fields),  # or its header depends on the values
    unique="id",
)
