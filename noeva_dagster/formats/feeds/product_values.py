"""A table of products as a channel's attributes, each value in that channel's spelling.

An attribute with sub-attributes may come as fields such as `shipping.country`, which may be lists, or as JSON objects.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Annotated, Any

import polars as pl
from pydantic import Field

from noeva_dagster.formats.feeds.channels import Attribute, SalesChannel
from noeva_dagster.formats.text_writer import plain_text
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.options import Options
from noeva_dagster.model.placeholders import as_text

AMOUNT = r"[0-9]+(?:\.[0-9]{1,2})?"
_ROW = " row"
_WHOLE = " whole"  # the one column of an attribute without sub-attributes
# Other ways to write an amount that leave no doubt: `EUR 9.90`, `9.90EUR`, `1,299.00` and `9.9000`.
_AMOUNT_FORMS = {
    r"^([A-Z]{3}) ?([0-9.,]+)$": "$2 $1",
    r"^([0-9.,]+)([A-Z]{3})$": "$1 $2",
    r"^([0-9]{1,3}),([0-9]{3}\.)": "$1$2",
    r"^([0-9]+\.[0-9]{2})00+( |$)": "$1$2",
}


class ProductOptions(Options):
    currency: Annotated[str, Field(pattern="^[A-Z]{3}$")] | None = None
    """Google and Meta: the ISO code that follows each amount that is a bare number. By default the row's `currency`
    field."""


@dataclass
class AttributeValues:
    """One attribute of every product."""

    name: str
    items: pl.DataFrame  # text: a column for each sub-attribute, or just one
    rows: pl.Series | None = None  # the product of each item, unless each product has one
    unclear: list[tuple[pl.Series, str]] = field(default_factory=list)  # products whose items cannot be told, and why

    @property
    def is_group(self) -> bool:
        return self.items.columns != [_WHOLE]

    def leaves(self) -> Iterator[tuple[str, pl.Series]]:
        """Yields the full name and the texts of each sub-attribute, or of the attribute itself if it has none."""
        for texts in self.items:
            name = f"{self.name}.{texts.name}" if self.is_group else self.name
            yield name, texts

    def by_item(self, by_product: pl.Series) -> pl.Series:
        """Takes a value for each product, and repeats it for each of its items."""
        return by_product if self.rows is None else by_product[self.rows]

    def by_product(self, texts: pl.Series, height: int, separator: str) -> pl.Series:
        """Takes a text for each item, and joins those of each product."""
        if self.rows is None:
            return texts
        frame = pl.DataFrame({_ROW: self.rows, "text": texts}).drop_nulls()
        joined = frame.group_by(_ROW).agg(pl.col("text").str.join(separator))
        return pl.Series(dtype=pl.String).clear(height).scatter(joined[_ROW], joined["text"])


def attributes_of(table: pl.DataFrame, channel: SalesChannel, currency: str | None) -> list[AttributeValues]:
    fields_by_attribute: dict[str, list[pl.Series]] = defaultdict(list)
    for column in table.drop("currency", strict=False):
        fields_by_attribute[_attribute_name(column.name, channel)].append(_without_third_zero(column, channel))
    row_currencies = None
    if not currency and "currency" in table.columns:
        row_currencies = _text(table["currency"]).str.to_uppercase()

    attributes = [_values(name, fields, channel) for name, fields in fields_by_attribute.items()]
    for values in attributes:
        code = pl.lit(currency if row_currencies is None else values.by_item(row_currencies), pl.String)
        values.items = pl.DataFrame([_spelt(texts, channel.attribute(name), code) for name, texts in values.leaves()])
    return attributes


def _attribute_name(field_name: str, channel: SalesChannel) -> str:
    group = field_name.partition(".")[0]
    return group if channel.dots_are_groups or group in channel.groups else field_name


def _without_third_zero(column: pl.Series, channel: SalesChannel) -> pl.Series:
    """Makes `1.50` of the decimal 1.500. Once it is text, that could be fifteen hundred."""
    has_three_decimals = isinstance(column.dtype, pl.Decimal) and column.dtype.scale == 3
    if has_three_decimals and channel.attribute(column.name).kind == "money":
        return column.cast(pl.String).str.strip_suffix("0")
    return column


def _values(name: str, fields: Sequence[pl.Series], channel: SalesChannel) -> AttributeValues:
    are_sub_attributes = [column.name for column in fields] != [name]
    if are_sub_attributes:
        return _side_by_side(name, [column.alias(column.name.removeprefix(f"{name}.")) for column in fields])
    (column,) = fields
    values = _side_by_side(name, [_split(column, channel.attribute(name)).alias(_WHOLE)])
    plain_stands_for = channel.groups.get(name)
    has_json = name in channel.groups and values.items.to_series().str.starts_with("{").any()
    has_structs = pl.Struct in (column.dtype, getattr(column.dtype, "inner", None))
    if has_json or has_structs:
        return _from_json(values, plain_stands_for)
    if plain_stands_for:
        values.items = values.items.rename({_WHOLE: plain_stands_for})
    return values


def _split(column: pl.Series, attribute: Attribute) -> pl.Series:
    """Makes lists of texts in which people wrote several links or codes, with commas."""
    if column.dtype != pl.String or not attribute.repeated or attribute.kind in ("text", "money"):
        return column
    between = r"\s*,\s*((?i:https?://))" if attribute.kind == "link" else r"\s*,\s*()"
    if not column.str.contains(between).any():
        return column
    return column.str.replace_all(between, "\0$1").str.split("\0")


def _side_by_side(name: str, fields: Sequence[pl.Series]) -> AttributeValues:
    """The first of each list go together, then the second. A product with several cannot leave any of them out."""
    if all(column.dtype != pl.List for column in fields):
        return AttributeValues(name, pl.DataFrame([_text(column) for column in fields]))
    lists = [_as_lists(column) for column in fields]
    lengths = [column.list.len().fill_null(0) for column in lists]
    most = pl.select(pl.max_horizontal(lengths)).to_series()
    is_uneven = pl.select(pl.any_horizontal((length != 0) & (length != most) for length in lengths)).to_series()
    # A row for each item: its product, and its index in that product's lists.
    counts = most.to_frame("count").with_row_index(_ROW).filter(most > 0)
    places = counts.select(_ROW, index=pl.int_ranges("count")).explode("index")
    items = [_text(column[places[_ROW]].list.get(places["index"], null_on_oob=True)) for column in lists]
    why = "its sub-attributes have different numbers of values, so it is not known which belong together"
    return AttributeValues(name, pl.DataFrame(items), places[_ROW], [(is_uneven.arg_true(), why)])


def _as_lists(column: pl.Series) -> pl.Series:
    if column.dtype == pl.List:
        return column
    return pl.select(pl.concat_list(column).list.drop_nulls()).to_series().alias(column.name)


def _from_json(values: AttributeValues, plain_stands_for: str | None) -> AttributeValues:
    texts = values.items.to_series()
    read = {text: _sub_attributes(text, plain_stands_for) for text in texts.drop_nulls().unique(maintain_order=True)}
    objects = {text: found for text, found in read.items() if found is not None}
    items = []
    for key in dict.fromkeys(chain.from_iterable(objects.values())):
        by_text = {text: found.get(key) for text, found in objects.items()}
        items.append(texts.replace_strict(by_text, default=None, return_dtype=pl.String).alias(key))
    if not items:
        items.append(texts.clear(len(texts)))

    products = pl.int_range(len(texts), dtype=pl.UInt32, eager=True) if values.rows is None else values.rows
    wrong = products.filter(texts.is_in([text for text in read if text not in objects]))
    unclear = [*values.unclear, (wrong, "not an object of sub-attributes with one value each")]
    return AttributeValues(values.name, pl.DataFrame(items), values.rows, unclear)


def _sub_attributes(text: str, plain_stands_for: str | None) -> dict[str, str] | None:
    """Gives None unless the text is a flat JSON object, or a plain text that stands for one sub-attribute."""
    found: Any = None
    with suppress(ValueError):
        found = read_json(text)
    if not isinstance(found, dict):
        return {plain_stands_for: text} if plain_stands_for else None
    if any(isinstance(value, dict | list) for value in found.values()):
        return None
    return {key: as_text(value) for key, value in found.items() if value not in (None, "")}


def _text(column: pl.Series) -> pl.Series:
    text = plain_text(pl.first(), column.dtype).replace("", None)
    return column.to_frame().select(text).to_series().alias(column.name)


def _spelt(texts: pl.Series, attribute: Attribute, currency: pl.Expr) -> pl.Series:
    """Returns the texts as the channel spells them. Only the few that are not so already are rewritten."""
    if attribute.spellings:
        return _spelt_choices(texts, attribute.spellings)
    if attribute.kind == "money":
        return _spelt_amounts(texts, currency)
    return texts if attribute.kind == "text" else texts.str.strip_chars()


def _spelt_choices(texts: pl.Series, spellings: Mapping[str, str]) -> pl.Series:
    unusual = (~texts.is_in(list(spellings.values()))).arg_true()
    words = texts[unusual].str.strip_chars().str.to_lowercase().str.replace_all(" ", "_", literal=True)
    return texts.clone().scatter(unusual, words.replace_strict(dict(spellings), default=texts[unusual]))


def _spelt_amounts(texts: pl.Series, currency: pl.Expr) -> pl.Series:
    unusual = (~texts.str.contains(f"^{AMOUNT}( [A-Z]{{3}})?$")).arg_true()
    rewritten = texts[unusual].str.strip_chars()
    for form, usual_form in _AMOUNT_FORMS.items():
        rewritten = rewritten.str.replace(form, usual_form)
    text = pl.lit(texts.clone().scatter(unusual, rewritten))
    with_currency = pl.when(text.str.contains(f"^{AMOUNT}$")).then(text + " " + currency)
    return pl.select(pl.coalesce(with_currency, text)).to_series().alias(texts.name)
