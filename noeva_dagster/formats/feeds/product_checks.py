"""Which products a channel would reject, and which it would warn of."""

from collections.abc import Iterator

import polars as pl

from noeva_dagster.formats.feeds.channels import Attribute, SalesChannel
from noeva_dagster.formats.feeds.product_values import AMOUNT, AttributeValues, attributes_of
from noeva_dagster.formats.text_writer import FORBIDDEN_IN_XML, NOT_IN_XML
from noeva_dagster.formats.writer import Finding


def findings(
    table: pl.DataFrame, channel: SalesChannel, currency: str | None, is_xml: bool = False
) -> Iterator[Finding]:
    attributes = {values.name: values for values in attributes_of(table, channel, currency)}

    def lacks_all(*names: str) -> pl.Series:
        lacks = pl.repeat(True, table.height, eager=True)
        for name in attributes.keys() & names:
            values = attributes[name]
            is_filled = values.items.select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series()
            lacks = lacks.scatter(_products(values, is_filled), False)
        return lacks

    for name, attribute in channel.attributes.items():
        if attribute.required:
            alternatives = "".join(f" or `{other}`" for other in attribute.instead)
            cause = f"missing, and {channel.name} requires it{alternatives}"
            yield Finding(name, lacks_all(name, *attribute.instead).arg_true(), cause)
    for values in attributes.values():
        yield from (Finding(values.name, rows, why) for rows, why in values.unclear)
        yield from _findings_of_attribute(values, channel, is_xml)
    if channel.free_with and "price" in attributes:
        price = attributes["price"]
        free = _products(price, price.items.to_series().str.contains(r"^0+(\.0+)?( |$)"))
        yield Finding("price", free.filter(lacks_all(*channel.free_with)[free]), f"{channel.name} takes no price of 0")


def _findings_of_attribute(values: AttributeValues, channel: SalesChannel, is_xml: bool) -> Iterator[Finding]:
    def finding(name: str, text: pl.Series, fails: pl.Series, cause: str, is_warning: bool = False) -> Finding:
        return Finding(name, _products(values, fails), cause, text.filter(fails), is_warning)

    whole = channel.attribute(values.name)
    if values.rows is not None and not (values.is_group or whole.repeated):
        several = values.rows.filter(values.rows.is_duplicated()).unique()
        cause = f"has several values, and {channel.name} takes one"
        yield Finding(values.name, several, cause, is_warning=whole.warns)
    for name, text in values.leaves():
        attribute = channel.attribute(name)
        for fails, cause in _faults(text, attribute, channel.name):
            yield finding(name, text, fails, cause, attribute.warns)
        if attribute.kind == "money":
            # The channel would take the amount to be in the account's currency, whichever that is.
            yield finding(name, text, text.str.contains(f"^{AMOUNT}$"), "has no currency; set `currency`")
        if is_xml:
            yield finding(name, text, text.str.contains(NOT_IN_XML), FORBIDDEN_IN_XML)


def _faults(text: pl.Series, attribute: Attribute, channel: str) -> Iterator[tuple[pl.Series, str]]:
    """Yields, for each rule of the attribute, which texts break it and what to say of them."""
    if attribute.longest:
        yield text.str.len_chars() > attribute.longest, f"longer than {channel}'s {attribute.longest:,} characters"
    if allowed := list(dict.fromkeys(attribute.spellings.values())):
        yield ~text.is_in(allowed), f"not one of {channel}'s values: {', '.join(allowed)}"
    if attribute.kind == "link":
        yield ~text.str.contains(r"^(?i:https?)://[^\s/?#]"), f"{channel} needs a whole link, with http:// or https://"
    elif attribute.kind == "money":
        how = "0 or more, with a point and at most two decimals, such as 9.90 EUR"
        yield ~text.str.contains(f"^{AMOUNT}( [A-Z]{{3}})?$"), f"not an amount that {channel} takes: {how}"
    elif attribute.kind == "gtin":
        yield _is_no_gtin(text), "not a GTIN: it needs 8, 12, 13 or 14 digits, of which the last is the check digit"


def _is_no_gtin(text: pl.Series) -> pl.Series:
    """polars passes the plain and right ones, which is many times faster. The library judges the rest."""
    from stdnum import ean, isbn

    number = pl.first().cast(pl.Int64, strict=False)
    weights = [1, 3] * 7  # of the digits, from the right
    weighted = pl.sum_horizontal(number // 10**place % 10 * weight for place, weight in enumerate(weights))
    is_right = pl.first().str.contains(r"^([0-9]{8}|[0-9]{12,14})$") & (weighted % 10 == 0)
    others = text.filter(~text.to_frame().select(is_right).to_series()).unique()
    return text.is_in([code for code in others if not (ean.is_valid(code) or isbn.is_valid(code))])


def _products(values: AttributeValues, chosen: pl.Series) -> pl.Series:
    """Returns the positions of the products that the chosen items belong to."""
    return chosen.arg_true() if values.rows is None else values.rows.filter(chosen)
