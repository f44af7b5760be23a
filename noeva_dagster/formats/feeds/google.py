"""Google Merchant Center's feeds: RSS 2.0, and text with tabs. A field `shipping.country` is a sub-attribute."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

import polars as pl

from noeva_dagster.formats.feeds.channels import GOOGLE
from noeva_dagster.formats.feeds.product_checks import findings
from noeva_dagster.formats.feeds.product_values import AttributeValues, ProductOptions, attributes_of
from noeva_dagster.formats.text_writer import XML_DECLARATION, TextWriter, xml_element, xml_name
from noeva_dagster.formats.writer import FileGroups, Finding, FormatWriter, Writing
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
    rows = files.table
    columns, parts = [], []
    for position, values in enumerate(attributes_of(rows, GOOGLE, options.currency)):
        tag = values.name if values.name in _OF_RSS_ITSELF else f"g:{xml_name(values.name)}"
        if values.rows is None and not values.is_group:  # left to the writer, which works on slices that fit the cache
            columns.append(values.items.to_series().alias(str(position)))
            parts.append(xml_element(tag, pl.nth(position), pl.String()))
        else:
            columns.append(values.by_product(_elements(tag, values), rows.height, "").alias(str(position)))
            parts.append(pl.nth(position))
    files.table = pl.DataFrame(columns)
    head = _rss_head(options.channel or Channel(), writing.pipeline, rows)
    return TextWriter(head, [pl.lit("<item>"), *parts, pl.lit("</item>\n")], "</channel>\n</rss>\n")


def _rss_head(channel: Channel, pipeline: str, rows: pl.DataFrame) -> str:
    title = channel.title or pipeline
    about = {"title": title, "link": channel.link or _site_of_first(rows), "description": channel.description or title}
    head = f'{XML_DECLARATION}<rss version="2.0" xmlns:g="http://base.google.com/ns/1.0">\n<channel>\n'
    return head + "".join(f"<{tag}>{escape(text)}</{tag}>\n" for tag, text in about.items())


def _site_of_first(products: pl.DataFrame) -> str:
    if products.is_empty():
        return ""
    link = str(products["link"].head(1).to_list())  # which may itself be a list of one
    site = re.search(r"https?://[^/?#']+", link)
    return site[0] if site else ""


def _elements(tag: str, values: AttributeValues) -> pl.Series:
    if not values.is_group:
        return values.items.select(xml_element(tag, pl.first(), pl.String())).to_series()
    inner = (
        xml_element(f"g:{xml_name(_last(name))}", pl.nth(position), pl.String())
        for position, name in enumerate(values.items.columns)
    )
    content = pl.concat_str(inner, ignore_nulls=True).replace("", None)
    return values.items.select(pl.concat_str(pl.lit(f"<{tag}>"), content, pl.lit(f"</{tag}>"))).to_series()


def _tsv_writer(options: ProductOptions, files: FileGroups, _: Writing) -> TextWriter:
    """Each run of tabs and line breaks becomes a space, so that a product is one line to any reader."""
    titles, columns = [], []
    for position, values in enumerate(attributes_of(files.table, GOOGLE, options.currency)):
        title = values.name
        if values.is_group:  # as in `shipping(country:price)`
            sub_attributes = ":".join(map(_last, values.items.columns))
            title += f"({sub_attributes})"
        titles.append(re.sub(r"[\t\r\n]+", " ", title))
        columns.append(values.by_product(_tsv_items(values), files.table.height, ",").alias(str(position)))
    files.table = pl.DataFrame(columns)
    line = pl.concat_str(pl.all().fill_null("").str.replace_all(r"[\t\r\n]+", " "), separator="\t")
    return TextWriter("\t".join(titles) + "\n", [line, pl.lit("\n")])


def _tsv_items(values: AttributeValues) -> pl.Series:
    """A comma separates the values of an attribute, and a colon its sub-attributes."""
    attribute = GOOGLE.attribute(values.name)
    if values.is_group:
        joined = pl.concat_str(_quoted(pl.all(), ',:"').fill_null(""), separator=":")
        text = joined.replace(":" * (values.items.width - 1), None)
    elif attribute.kind == "link" or values.name.endswith("link"):
        text = pl.first().str.replace_many({",": "%2C", '"': "%22"})
    elif values.name.partition("(")[0] in GOOGLE.groups:  # already spelt out, as `IT:::5.00 EUR`
        text = pl.first()
    else:
        text = _quoted(pl.first(), ',"' if attribute.repeated else '"')
    return values.items.select(text).to_series()


def _quoted(text: pl.Expr, special: str) -> pl.Expr:
    quoted = pl.lit('"') + text.str.replace_all('"', '""', literal=True) + '"'
    return pl.when(text.str.contains(f"[{special}]")).then(quoted).otherwise(text)


def _last(name: str) -> str:
    return name.rpartition(".")[2]


def _check_rss(options: ProductOptions, rows: pl.DataFrame) -> Iterator[Finding]:
    return findings(rows, GOOGLE, options.currency, is_xml=True)


def _check_tsv(options: ProductOptions, rows: pl.DataFrame) -> Iterator[Finding]:
    return findings(rows, GOOGLE, options.currency)


RSS = FormatWriter("xml", _rss_writer, RssOptions, _check_rss, unique="id")
TSV = FormatWriter(
    "tsv",
    _tsv_writer,
    ProductOptions,
    _check_tsv,
    in_batches=lambda fields: GOOGLE.groups.keys().isdisjoint(fields),  # or its header depends on the values
    unique="id",
)
