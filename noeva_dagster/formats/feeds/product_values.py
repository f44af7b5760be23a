"""A table of products as a channel's attributes, each value in that channel's spelling.

An attribute with sub-attributes may come as fields such as `shipping.country`, which may be lists, or as JSON objects.
"""

from collections.abc import Iterator, Sequence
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
_ROW, _WHOLE = " row", " whole"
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
        return ((f"{self.name}.{each.name}" if self.is_group else self.name, each) for each in self.items)

    def by_product(self, texts: pl.Series, height: int, separator: str) -> pl.Series:
        """From a text for each item."""
        if self.rows is None:
            return texts
        frame = pl.DataFrame({_ROW: self.rows, "text": texts}).drop_nulls()
        joined = frame.group_by(_ROW).agg(pl.col("text").str.join(separator))
        return pl.Series(dtype=pl.String).clear(height).scatter(joined[_ROW], joined["text"])


def attributes_of(table: pl.DataFrame, channel: SalesChannel, currency: str | None) -> list[AttributeValues]:
    fields: dict[str, list[pl.Series]] = {}
    for values in table.drop("currency", strict=False):
        if (
            isinstance(values.dtype, pl.Decimal)
            and values.dtype.scale == 3
            and channel.attribute(values.name).kind == "money"
        ):
            values = values.cast(pl.String).str.strip_suffix("0")  # in a text, `1.500` may be fifteen hundred
        start = values.name.partition(".")[0]
        fields.setdefault(start if channel.dots_are_groups or start in channel.groups else values.name, []).append(
            values
        )
    own = _text(table["currency"]).str.to_uppercase() if "currency" in table.columns and not currency else None
    found = [_values(name, given, channel) for name, given in fields.items()]
    for each in found:
        code = pl.lit(currency if own is None else own if each.rows is None else own[each.rows], pl.String)
        each.items = pl.DataFrame([_spelt(leaf, channel.attribute(name), code) for name, leaf in each.leaves()])
    return found


def _values(name: str, fields: Sequence[pl.Series], channel: SalesChannel) -> AttributeValues:
    if [each.name for each in fields] != [name]:
        return _side_by_side(name, [each.alias(each.name.removeprefix(f"{name}.")) for each in fields])
    values = _side_by_side(name, [_split(fields[0], channel.attribute(name)).alias(_WHOLE)])
    is_objects = name in channel.groups and values.items.to_series().str.starts_with("{").any()
    if is_objects or pl.Struct in (fields[0].dtype, getattr(fields[0].dtype, "inner", None)):
        return _from_json(values, channel.groups.get(name))
    if plain := channel.groups.get(name):
        values.items = values.items.rename({_WHOLE: plain})
    return values


def _split(values: pl.Series, attribute: Attribute) -> pl.Series:
    """People write several links or codes in one text, with commas."""
    if values.dtype != pl.String or not attribute.repeated or attribute.kind in ("text", "money"):
        return values
    between = r"\s*,\s*((?i:https?://))" if attribute.kind == "link" else r"\s*,\s*()"
    return values.str.replace_all(between, "\0$1").str.split("\0") if values.str.contains(between).any() else values


def _side_by_side(name: str, fields: Sequence[pl.Series]) -> AttributeValues:
    """The first of each list go together, then the second. A product with several cannot leave any of them out."""
    if all(each.dtype != pl.List for each in fields):
        return AttributeValues(name, pl.DataFrame([_text(each) for each in fields]))
    lists = [each if each.dtype == pl.List else _as_lists(each) for each in fields]
    lengths = [each.list.len().fill_null(0) for each in lists]
    most = pl.select(pl.max_horizontal(lengths)).to_series()
    uneven = pl.select(pl.any_horizontal((length != 0) & (length != most) for length in lengths)).to_series()
    places = (
        most.to_frame("at").with_row_index(_ROW).filter(most > 0).with_columns(at=pl.int_ranges("at")).explode("at")
    )
    items = [_text(each[places[_ROW]].list.get(places["at"], null_on_oob=True)) for each in lists]
    why = "its sub-attributes have different numbers of values, so it is not known which belong together"
    return AttributeValues(name, pl.DataFrame(items), places[_ROW], [(uneven.arg_true(), why)])


def _as_lists(values: pl.Series) -> pl.Series:
    return pl.select(pl.concat_list(values).list.drop_nulls()).to_series().alias(values.name)


def _from_json(values: AttributeValues, plain: str | None) -> AttributeValues:
    texts = values.items.to_series()
    objects = {text: _object(text, plain) for text in texts.drop_nulls().unique(maintain_order=True)}
    rows = pl.int_range(len(texts), dtype=pl.UInt32, eager=True) if values.rows is None else values.rows
    wrong = rows.filter(texts.is_in([text for text, found in objects.items() if found is None]))
    items = [
        texts.replace_strict(
            {text: (found or {}).get(key) for text, found in objects.items()}, default=None, return_dtype=pl.String
        ).alias(key)
        for key in dict.fromkeys(chain.from_iterable(filter(None, objects.values())))
    ]
    unclear = [*values.unclear, (wrong, "not an object of sub-attributes with one value each")]
    return AttributeValues(values.name, pl.DataFrame(items or [texts.clear(len(texts))]), values.rows, unclear)


def _object(text: str, plain: str | None) -> dict[str, str] | None:
    found: Any = None
    with suppress(ValueError):
        found = read_json(text)
    if not isinstance(found, dict):
        return {plain: text} if plain else None
    if any(isinstance(value, dict | list) for value in found.values()):
        return None
    return {key: as_text(value) for key, value in found.items() if value not in (None, "")}


def _text(values: pl.Series) -> pl.Series:
    return (
        values.to_frame().select(plain_text(pl.first(), values.dtype).replace("", None)).to_series().alias(values.name)
    )


def _spelt(texts: pl.Series, attribute: Attribute, currency: pl.Expr) -> pl.Series:
    """Only the few that are not as usual are rewritten."""
    if attribute.spellings:
        at = (~texts.is_in(list(attribute.spellings.values()))).arg_true()
        words = texts[at].str.strip_chars().str.to_lowercase().str.replace_all(" ", "_", literal=True)
        return texts.clone().scatter(at, words.replace_strict(dict(attribute.spellings), default=texts[at]))
    if attribute.kind != "money":
        return texts if attribute.kind == "text" else texts.str.strip_chars()
    others = texts[at := (~texts.str.contains(f"^{AMOUNT}( [A-Z]{{3}})?$")).arg_true()].str.strip_chars()
    for written, usual in _AMOUNT_FORMS.items():
        others = others.str.replace(written, usual)
    text = pl.lit(texts.clone().scatter(at, others))
    with_currency = pl.when(text.str.contains(f"^{AMOUNT}$")).then(text + " " + currency)
    return pl.select(pl.coalesce(with_currency, text)).to_series().alias(texts.name)
