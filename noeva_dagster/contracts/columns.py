"""Reads one field of a contract from its columns, and finds the rows at fault."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from noeva_dagster.contracts.field import Field
from noeva_dagster.contracts.reading import AT, CAUSE, FAULTS, VALUE, Reading, evaluate, read, trimmed
from noeva_dagster.model.errors import cut
from noeva_dagster.model.records import TYPED, require_fields


def read_column(rows: pl.DataFrame, name: str, field: Field) -> Reading:
    sources = [field.debit, field.credit] if field.debit and field.credit else [name]
    optional = sources == [name] and (not field.required or field.default is not None)
    rows = require_fields(rows, [*([] if optional else sources), *filter(None, [field.sign])], "fields")
    if optional and name not in rows.columns:
        rows = rows.with_columns(pl.lit(None, pl.String).alias(name))
    if field.type == "datetime" and getattr(rows[name].dtype, "time_zone", None) and not field.timezone:
        field = field.model_copy(update={"timezone": "UTC"})
    single, several = _single_values(rows, field.sources(name) if field.type != "list" else [])
    reading = _reading(single, name, field)
    return _with_limits(Reading(reading.values, pl.concat([*several, reading.faults])), single[sources[0]], field)


def _single_values(rows: pl.DataFrame, names: Sequence[str]) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """One repeated element makes a list of its whole column. Only the rows that do repeat it are at fault."""
    lists = [rows[name] for name in names if rows[name].dtype == pl.List]
    cause = "has several values; give it `type: list`, or a path that finds one"
    faults = [
        _faults(values.list.len() > 1, cause, values.cast(pl.List(pl.String)).list.join(", ")) for values in lists
    ]
    return rows.with_columns(values.list.first() for values in lists) if lists else rows, faults


def _reading(rows: pl.DataFrame, name: str, field: Field) -> Reading:
    if field.type == "list":
        return Reading(_items(rows[name], field.separator), pl.DataFrame(schema=FAULTS))
    if field.type == "text":
        return Reading(_text(rows[name]), pl.DataFrame(schema=FAULTS))
    if field.debit and field.credit:
        return _debit_and_credit(rows, field, field.debit, field.credit)
    if field.sign and field.signs is not None:
        size = _typed(rows, name, field, f"has a minus, though its direction comes from `{field.sign}`")
        given = _text(rows[field.sign]).fill_null("")
        cause = f"`{field.sign}` is none of the `signs` {', '.join(map(repr, field.signs))}"
        return _signed(size, _signs(given, field.signs), cause, given)
    if field.signs is not None:
        return _marked(rows, name, field, field.signs)
    return _typed(rows, name, field)


def _signs(marks: pl.Series, signs: Mapping[str, int]) -> pl.Series:
    return marks.replace_strict(pl.Series(list(signs), dtype=pl.String), list(signs.values()), default=None).cast(
        pl.Int8
    )


def _signed(size: Reading, sign: pl.Series, cause: str, shown: pl.Series) -> Reading:
    unknown = _faults(sign.is_null() & size.values.is_not_null(), cause, shown)
    signed = pl.select(pl.when(sign > 0).then(size.values).when(sign < 0).then(-size.values)).to_series()
    return Reading(signed, pl.concat([size.faults, unknown]))


def _marked(rows: pl.DataFrame, name: str, field: Field, signs: Mapping[str, int]) -> Reading:
    """An amount with its direction before or after it, in any case. Zero needs none."""
    text = _text(rows[name])
    mark = "|".join(map(pl.escape_regex, sorted(filter(None, signs), key=len, reverse=True))) or "\0"
    parts = evaluate(pl.col(VALUE).str.extract_groups(rf"(?i)^(?:({mark})(\PL.*)|(.*?\PL)({mark}))$"), text)
    found = parts.struct.unnest().select(mark=pl.coalesce("1", "4"), size=pl.coalesce("2", "3"))
    bare = rows.with_columns(found["size"].fill_null(text).alias(name)) if rows.schema[name] == pl.String else rows
    size = _typed(bare, name, field, "has a minus, though its direction comes from `signs`")
    size = Reading(size.values, size.faults.with_columns(text.gather(size.faults[AT]).alias(VALUE)))
    sign = _signs(found["mark"].fill_null("").str.to_uppercase(), {key.upper(): to for key, to in signs.items()})
    cause = f"has none of the `signs` {', '.join(map(repr, signs))}"
    return _signed(size, sign.set((size.values == 0).fill_null(False), 1), cause, text)


def _text(values: pl.Series) -> pl.Series:
    text = values.cast(pl.String)
    # Most text needs no trimming, and is then shared with the input, not copied.
    untidy = evaluate(pl.col(VALUE).str.contains(r"\s$"), text).any()
    untidy = untidy or text.filter((text < "!") | (text >= "\x85")).str.contains(r"^(?:\s|$)").any()
    return evaluate(trimmed(pl.col(VALUE)), text) if untidy else text


def _items(values: pl.Series, separator: str | None) -> pl.Series:
    items = pl.col(VALUE)
    if values.dtype != pl.List:
        items = items.cast(pl.String).str.split(separator) if separator else pl.concat_list(items)
    items = items.list.eval(trimmed(pl.element().cast(pl.String))).list.drop_nulls()
    return evaluate(pl.when(items.list.len() > 0).then(items), values)


def _typed(rows: pl.DataFrame, name: str, field: Field, unsigned: str | None = None) -> Reading:
    written, cells = field.reader(unsigned=unsigned), field.reader(cells=True, unsigned=unsigned)
    text = rows[name].cast(pl.String)
    if rows[name].dtype not in (pl.String, pl.Categorical):
        return read(text, cells)
    if TYPED not in rows.columns:
        return read(text, written)
    is_cell = rows[TYPED].list.contains(name).fill_null(False)
    if field.format:  # a date such as 20260131 may have been saved as a number
        is_cell &= ~text.str.contains("^[0-9]+$").fill_null(False)
    first, second = read(text.set(~is_cell, None), cells), read(text.set(is_cell, None), written)
    return Reading(first.values.fill_null(second.values), pl.concat([first.faults, second.faults]))


def _debit_and_credit(rows: pl.DataFrame, field: Field, debit_name: str, credit_name: str) -> Reading:
    minus = f"`{debit_name}` has a minus; if debits come negative, set `debit_signed`"
    debit = _typed(rows, debit_name, field, None if field.debit_signed else minus)
    credit = _typed(rows, credit_name, field, f"`{credit_name}` has a minus")
    out, into = debit.values if field.debit_signed else -debit.values, credit.values
    shown = pl.select(pl.concat_str(_text(rows[debit_name]), _text(rows[credit_name]), separator="' and '")).to_series()
    faults = [
        debit.faults,
        credit.faults,
        _faults(out > 0, f"`{debit_name}` has no minus, though `debit_signed` is set", rows[debit_name]),
        _faults((out < 0) & (into != 0), f"both `{debit_name}` and `{credit_name}` hold an amount", shown),
    ]
    amount = pl.select(pl.when(out != 0).then(out).otherwise(into.fill_null(out))).to_series()
    return Reading(amount, pl.concat(faults))


def _with_limits(reading: Reading, source: pl.Series, field: Field) -> Reading:
    """Adds the default, and a fault for each value that is missing or out of bounds. One fault a row, the first."""
    values, faults = reading.values, [reading.faults]
    if field.default is not None:
        values = values.fill_null(field.values([field.default]))
    elif field.required:
        missing = f"both `{field.debit}` and `{field.credit}` are empty" if field.debit else "missing"
        faults.append(_faults(values.is_null(), missing, None))
    if field.pattern:
        mismatch = ~_text(source).str.contains(f"^(?:{field.pattern})$")
        faults.append(_faults(mismatch, f"does not match the `pattern` {field.pattern}", source))
    shown = None if field.type == "list" else values
    faults += [_faults(broken, cause, shown) for broken, cause in _broken_limits(values, field)]
    return Reading(values, pl.concat(faults).unique(AT, keep="first", maintain_order=True))


def _broken_limits(values: pl.Series, field: Field) -> Iterator[tuple[pl.Series, str]]:
    if field.one_of is not None:
        allowed = field.values(field.one_of).implode()
        yield ~values.is_in(allowed), f"not `one_of` {cut(', '.join(field.one_of))}"
    if field.min is not None:
        yield values < field.values([field.min]), f"below the `min` of {field.min}"
    if field.max is not None:
        yield values > field.values([field.max]), f"above the `max` of {field.max}"
    if field.max_length:
        length = values.list.len() if field.type == "list" else values.str.len_chars()
        yield length > field.max_length, f"longer than the `max_length` of {field.max_length}"


def _faults(failing: pl.Series, cause: str, shown: pl.Series | None) -> pl.DataFrame:
    at = failing.arg_true()
    value = pl.lit(None, pl.String) if shown is None else shown.gather(at).cast(pl.String)
    return at.to_frame(AT).with_columns(pl.lit(cause).alias(CAUSE), value.alias(VALUE))
