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
    attributes = {each.name: each for each in attributes_of(table, channel, currency)}

    def lacking(*names: str) -> pl.Series:
        lacks = pl.repeat(True, table.height, eager=True)
        for values in filter(None, map(attributes.get, names)):
            is_given = values.items.select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series()
            lacks = lacks.scatter(_products(values, is_given), False)
        return lacks

    for name, attribute in channel.attributes.items():
        if attribute.required:
            others = f" or {' or '.join(f'`{other}`' for other in attribute.instead)}" if attribute.instead else ""
            cause = f"missing, and {channel.name} requires it{others}"
            yield Finding(name, lacking(name, *attribute.instead).arg_true(), cause)
    for values in attributes.values():
        yield from (Finding(values.name, rows, why) for rows, why in values.unclear)
        yield from _of_values(values, channel, is_xml)
    if channel.free_with and (price := attributes.get("price")):
        free = _products(price, price.items.to_series().str.contains(r"^0+(\.0+)?( |$)"))
        yield Finding("price", free.filter(lacking(*channel.free_with)[free]), f"{channel.name} takes no price of 0")


def _of_values(values: AttributeValues, channel: SalesChannel, is_xml: bool) -> Iterator[Finding]:
    whole = channel.attribute(values.name)
    if values.rows is not None and not (values.is_group or whole.repeated):
        several = values.rows.filter(values.rows.is_duplicated()).unique()
        yield Finding(values.name, several, f"has several values, and {channel.name} takes one", None, whole.warns)
    for name, text in values.leaves():
        attribute = channel.attribute(name)
        faults = [(*fault, attribute.warns) for fault in _faults(text, attribute, channel.name)]
        if attribute.kind == "money":
            # The channel would take the amount to be in the account's currency, whichever that is.
            faults.append((text.str.contains(f"^{AMOUNT}$"), "has no currency; set `currency`", False))
        if is_xml:
            faults.append((text.str.contains(NOT_IN_XML), FORBIDDEN_IN_XML, False))
        for failing, cause, warns in faults:
            yield Finding(name, _products(values, failing), cause, text.filter(failing), warns)


def _faults(text: pl.Series, attribute: Attribute, channel: str) -> Iterator[tuple[pl.Series, str]]:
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
    weighted = pl.sum_horizontal(number // 10**place % 10 * (3 if place % 2 else 1) for place in range(14))
    is_right = pl.first().str.contains(r"^([0-9]{8}|[0-9]{12,14})$") & (weighted % 10 == 0)
    others = text.filter(~text.to_frame().select(is_right).to_series()).unique()
    return text.is_in([each for each in others if not (ean.is_valid(each) or isbn.is_valid(each))])


def _products(values: AttributeValues, chosen: pl.Series) -> pl.Series:
    return chosen.arg_true() if values.rows is None else values.rows.filter(chosen)
