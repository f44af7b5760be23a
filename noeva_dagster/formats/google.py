"""Google Merchant Center's feeds: RSS 2.0, and text with tabs. A field `shipping.country` is a sub-attribute."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated
from xml.sax.saxutils import escape

import polars as pl
from pydantic import Field

from noeva_dagster.formats.text_writer import (
    XML_DECLARATION,
    TextWriter,
    forbidden_characters,
    plain_text,
    xml_element,
    xml_name,
)
from noeva_dagster.formats.writer import FileGroups, Writer, Writing
from noeva_dagster.model.options import Options, Text
from noeva_dagster.model.records import column

REQUIRED = ("id", "title", "description", "link", "image_link", "availability", "price")
_OF_RSS_ITSELF = ("title", "link", "description")
_LONGEST_ID = 50
_BARE_AMOUNT = r"^[0-9]+(?:\.[0-9]+)?$"


class Channel(Options):
    """What an RSS feed says of itself."""

    title: Text | None = None
    """By default the pipeline's name."""
    link: Text | None = None
    """By default the site of the first product."""
    description: Text | None = None
    """By default the title."""

    prose = frozenset()


class GoogleOptions(Options):
    currency: Annotated[str, Field(pattern="^[A-Z]{3}$")] | None = None
    """Google: the ISO code that follows each price that is a bare number. By default the row's `currency` field."""


class RssOptions(GoogleOptions):
    channel: Channel | None = None
    """`google_rss`."""


def violations(rows: pl.DataFrame) -> Iterator[tuple[str, pl.Series, str]]:
    """For each attribute: which rows fail, and why."""
    for name in REQUIRED:
        values = rows.get_column(name, default=pl.repeat(None, rows.height, dtype=pl.String, eager=True))
        text = values.list.first() if values.dtype == pl.List else values
        missing = ~text.str.contains(r"\S").fill_null(False) if text.dtype == pl.String else text.is_null()
        yield name, missing, "missing, and Google requires it"
        if name == "id":
            yield (
                name,
                text.cast(pl.String).str.len_chars() > _LONGEST_ID,
                f"longer than Google's {_LONGEST_ID} characters",
            )


def _add_currency(files: FileGroups, currency: str | None, writing: Writing) -> pl.DataFrame:
    """Google wants `15.00 EUR`."""
    rows = files.table
    code = pl.lit(currency, pl.String) if currency or "currency" not in rows.columns else pl.col("currency")
    prices = [
        name for name in rows.columns if re.fullmatch(r"(.*[._])?price", name) and not rows.schema[name].is_nested()
    ]
    texts = {name: column(name).cast(pl.String) for name in prices}
    is_bare = {name: text.str.contains(_BARE_AMOUNT) for name, text in texts.items()}
    if any(rows.select((bare & code.is_null()).any()).item() for bare in is_bare.values()):
        writing.warn("some prices have no currency, which Google requires; set `currency`")
    rows = rows.with_columns(
        pl.coalesce(pl.when(is_bare[name]).then(text + " " + code), text).alias(name) for name, text in texts.items()
    )
    files.table = rows.drop("currency", strict=False)
    return files.table


def _attributes(schema: pl.Schema) -> Iterator[tuple[str, list[str]]]:
    """Each attribute with its fields, of which one with sub-attributes has several."""
    order = {name: at for at, name in enumerate(dict.fromkeys(name.partition(".")[0] for name in schema))}
    fields = sorted(schema, key=lambda name: order[name.partition(".")[0]])
    return ((name, list(group)) for name, group in groupby(fields, key=lambda name: name.partition(".")[0]))


def _rss_writer(options: RssOptions, files: FileGroups, writing: Writing) -> TextWriter:
    rows, channel = _add_currency(files, options.currency, writing), options.channel or Channel()

    def element(tag: str, name: str) -> pl.Expr:
        value, dtype = column(name), rows.schema[name]
        return xml_element(tag, value.replace("", None) if dtype == pl.String else value, dtype)

    parts = []
    for name, fields in _attributes(rows.schema):
        tag = name if name in _OF_RSS_ITSELF else f"g:{xml_name(name)}"
        if fields == [name]:
            parts.append(element(tag, name))
        else:
            inner = pl.concat_str(
                [element(f"g:{xml_name(field.rpartition('.')[2])}", field) for field in fields], ignore_nulls=True
            )
            parts.append(pl.concat_str(pl.lit(f"<{tag}>"), inner.replace("", None), pl.lit(f"</{tag}>")))
    site = re.match(r"https?://[^/?#]+", str(rows["link"][0])) if rows.height else None
    about = {"title": channel.title or writing.pipeline, "link": channel.link or (site[0] if site else "")}
    about["description"] = channel.description or about["title"]
    head = f'{XML_DECLARATION}<rss version="2.0" xmlns:g="http://base.google.com/ns/1.0">\n<channel>\n'
    head += "".join(f"<{tag}>{escape(text)}</{tag}>\n" for tag, text in about.items())
    return TextWriter(head, [pl.lit("<item>"), *parts, pl.lit("</item>\n")], "</channel>\n</rss>\n")


def _tsv_writer(options: GoogleOptions, files: FileGroups, writing: Writing) -> TextWriter:
    """The format has no way to hold a tab or a line break in a value, so each run of them becomes a space."""
    schema = _add_currency(files, options.currency, writing).schema

    def text(name: str) -> pl.Expr:
        if schema[name] != pl.List:
            return plain_text(column(name), schema[name])
        item = pl.element().cast(pl.String)
        return (
            column(name)
            .list.eval(item.str.replace_all(",", "%2C") if name.endswith("link") else _quoted(item, ","))
            .list.join(",")
        )

    titles, cells = [], []
    for name, fields in _attributes(schema):
        if fields == [name]:
            titles.append(name)
            cells.append(text(name))
        else:
            titles.append(f"{name}({':'.join(field.rpartition('.')[2] for field in fields)})")
            joined = pl.concat_str([_quoted(text(field), ",:").fill_null("") for field in fields], separator=":")
            cells.append(joined.replace(":" * (len(fields) - 1), ""))
    line = pl.concat_str([cell.fill_null("").str.replace_all(r"[\t\r\n]+", " ") for cell in cells], separator="\t")
    return TextWriter("\t".join(titles) + "\n", [line, pl.lit("\n")])


def _quoted(text: pl.Expr, special: str) -> pl.Expr:
    return pl.when(text.str.contains(f"[{special}]")).then('"' + text.str.replace_all('"', '""') + '"').otherwise(text)


RSS = Writer("xml", _rss_writer, RssOptions, [violations, forbidden_characters])
TSV = Writer("tsv", _tsv_writer, GoogleOptions, [violations])
