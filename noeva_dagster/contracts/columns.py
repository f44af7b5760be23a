"""Reads one field of a contract from its columns, and finds the rows at fault."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from noeva_dagster.contracts.field import Field
from noeva_dagster.contracts.reading import AT, CAUSE, FAULTS, VALUE, Reading, evaluate, read, trimmed
from noeva_dagster.model.errors import cut
from noeva_dagster.model.records import TYPED, require_fields


def read_column(rows: pl.DataFrame, name: str, field: Field) -> Reading:
    rows = _with_sources(rows, name, field)
    if field.type == "datetime" and getattr(rows[name].dtype, "time_zone", None) and not field.timezone:
        field = field.model_copy(update={"timezone": "UTC"})
    sources = field.sources(name)
    list_faults: list[pl.DataFrame] = []
    if field.type != "list":
        rows, list_faults = _single_values(rows, sources)
    reading = _read_values(rows, name, field)
    reading = Reading(reading.values, pl.concat([*list_faults, reading.faults]))
    return _with_limits(reading, rows[sources[0]], field)


def _with_sources(rows: pl.DataFrame, name: str, field: Field) -> pl.DataFrame:
    """Requires the columns that the field is read from. An optional field's own column is added if it is lacking."""
    is_from_two_columns = field.debit and field.credit
    is_optional = not field.required or field.default is not None
    if is_from_two_columns or not is_optional:
        return require_fields(rows, field.sources(name), "fields")
    if field.sign:
        rows = require_fields(rows, [field.sign], "fields")
    if name in rows.columns:
        return rows
    return rows.with_columns(pl.lit(None, pl.String).alias(name))


def _single_values(rows: pl.DataFrame, names: Sequence[str]) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """Returns the rows with each list replaced by its first item, and a fault wherever a list had more.

    One repeated element makes a list of its whole column. Only the rows that do repeat it are at fault.
    """
    cause = "has several values; give it `type: list`, or a path that finds one"
    lists = [rows[name] for name in names if rows[name].dtype == pl.List]
    faults = []
    for values in lists:
        shown = values.cast(pl.List(pl.String)).list.join(", ")
        faults.append(_faults(values.list.len() > 1, cause, shown))
        rows = rows.with_columns(values.list.first())
    return rows, faults


def _read_values(rows: pl.DataFrame, name: str, field: Field) -> Reading:
    if field.type == "list":
        return Reading(_items(rows[name], field.separator), pl.DataFrame(schema=FAULTS))
    if field.type == "text":
        return Reading(_text(rows[name]), pl.DataFrame(schema=FAULTS))
    if field.debit and field.credit:
        return _debit_and_credit(rows, field, field.debit, field.credit)
    if field.signs is None:
        return _typed(rows, name, field)
    if field.sign:
        return _signed_by_column(rows, name, field, field.sign, field.signs)
    return _signed_by_mark(rows, name, field, field.signs)


def _signs(marks: pl.Series, signs: Mapping[str, int]) -> pl.Series:
    """Returns 1 or -1 for each mark, and null for one that is not in `signs`."""
    known = pl.Series(list(signs), dtype=pl.String)
    return marks.replace_strict(known, list(signs.values()), default=None).cast(pl.Int8)


def _signed(size: Reading, sign: pl.Series, cause: str, shown: pl.Series) -> Reading:
    unknown = _faults(sign.is_null() & size.values.is_not_null(), cause, shown)
    signed = pl.select(pl.when(sign > 0).then(size.values).when(sign < 0).then(-size.values)).to_series()
    return Reading(signed, pl.concat([size.faults, unknown]))


def _signed_by_column(
    rows: pl.DataFrame, name: str, field: Field, sign_column: str, signs: Mapping[str, int]
) -> Reading:
    size = _typed(rows, name, field, f"has a minus, though its direction comes from `{sign_column}`")
    marks = _text(rows[sign_column]).fill_null("")
    cause = f"`{sign_column}` is none of the `signs` {', '.join(map(repr, signs))}"
    return _signed(size, _signs(marks, signs), cause, marks)


def _signed_by_mark(rows: pl.DataFrame, name: str, field: Field, signs: Mapping[str, int]) -> Reading:
    """Reads amounts that have their direction before or after them, in any case. Zero needs none."""
    text = _text(rows[name])
    parts = _mark_and_size(text, signs)
    if rows.schema[name] == pl.String:
        rows = rows.with_columns(parts["size"].fill_null(text).alias(name))
    size = _typed(rows, name, field, "has a minus, though its direction comes from `signs`")
    faults_with_marks = size.faults.with_columns(text.gather(size.faults[AT]).alias(VALUE))

    marks = parts["mark"].fill_null("").str.to_uppercase()
    directions = _signs(marks, {mark.upper(): sign for mark, sign in signs.items()})
    is_zero = (size.values == 0).fill_null(False)
    cause = f"has none of the `signs` {', '.join(map(repr, signs))}"
    return _signed(Reading(size.values, faults_with_marks), directions.set(is_zero, 1), cause, text)


def _mark_and_size(text: pl.Series, signs: Mapping[str, int]) -> pl.DataFrame:
    """Splits texts such as `4.50 DR` into the columns `mark` and `size`. Both are null where there is no mark."""
    longest_first = sorted(filter(None, signs), key=len, reverse=True)
    mark = "|".join(map(pl.escape_regex, longest_first)) or "\0"
    pattern = rf"(?i)^(?:({mark})(\PL.*)|(.*?\PL)({mark}))$"
    groups = evaluate(pl.col(VALUE).str.extract_groups(pattern), text).struct.unnest()
    return groups.select(mark=pl.coalesce("1", "4"), size=pl.coalesce("2", "3"))


def _text(values: pl.Series) -> pl.Series:
    text = values.cast(pl.String)
    # Most text needs no trimming, and is then shared with the input, not copied.
    if _needs_trimming(text):
        return evaluate(trimmed(pl.col(VALUE)), text)
    return text


def _needs_trimming(text: pl.Series) -> bool:
    last_characters = evaluate(pl.col(VALUE).str.tail(1), text)
    return _has_blank_start(text) or _has_blank_start(last_characters)


def _has_blank_start(text: pl.Series) -> bool:
    # A comparison is quicker than a pattern, and rules out all that starts with a visible ASCII character.
    may_start_blank = text.filter((text < "!") | (text >= "\x85"))
    return may_start_blank.str.contains(r"^(?:\s|$)").any()


def _items(values: pl.Series, separator: str | None) -> pl.Series:
    items = pl.col(VALUE)
    if values.dtype != pl.List:
        items = items.cast(pl.String).str.split(separator) if separator else pl.concat_list(items)
    items = items.list.eval(trimmed(pl.element().cast(pl.String))).list.drop_nulls()
    return evaluate(pl.when(items.list.len() > 0).then(items), values)


def _typed(rows: pl.DataFrame, name: str, field: Field, unsigned: str | None = None) -> Reading:
    """Reads numbers, dates or booleans. `unsigned` is why a negative number is refused, if it is."""
    text_reader = field.reader(unsigned=unsigned)
    cell_reader = field.reader(cells=True, unsigned=unsigned)
    text = rows[name].cast(pl.String)
    if rows[name].dtype not in (pl.String, pl.Categorical):
        return read(text, cell_reader)
    if TYPED not in rows.columns:
        return read(text, text_reader)
    is_cell = rows[TYPED].list.contains(name).fill_null(False)
    if field.format:  # a date such as 20260131 may have been saved as a number
        is_cell &= ~text.str.contains("^[0-9]+$").fill_null(False)
    cells = read(text.set(~is_cell, None), cell_reader)
    texts = read(text.set(is_cell, None), text_reader)
    return Reading(cells.values.fill_null(texts.values), pl.concat([cells.faults, texts.faults]))


def _debit_and_credit(rows: pl.DataFrame, field: Field, debit_name: str, credit_name: str) -> Reading:
    minus = f"`{debit_name}` has a minus; if debits come negative, set `debit_signed`"
    debit = _typed(rows, debit_name, field, None if field.debit_signed else minus)
    credit = _typed(rows, credit_name, field, f"`{credit_name}` has a minus")
    out = debit.values if field.debit_signed else -debit.values
    into = credit.values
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
    """Adds the default, and a fault for each value that is missing or out of bounds. A row keeps its first fault."""
    values = reading.values
    faults = [reading.faults]
    if field.default is not None:
        values = values.fill_null(field.values([field.default]))
    elif field.required:
        missing = f"both `{field.debit}` and `{field.credit}` are empty" if field.debit else "missing"
        faults.append(_faults(values.is_null(), missing, None))
    if field.pattern:
        mismatch = ~_text(source).str.contains(f"^(?:{field.pattern})$")
        faults.append(_faults(mismatch, f"does not match the `pattern` {field.pattern}", source))
    if field.not_pattern:
        matches = _text(source).str.contains(f"^(?:{field.not_pattern})$")
        faults.append(_faults(matches, f"matches the `not_pattern` {cut(field.not_pattern)}", source))
    shown = None if field.type == "list" else values
    faults += [_faults(broken, cause, shown) for broken, cause in _broken_limits(values, field)]
    return Reading(values, pl.concat(faults).unique(AT, keep="first", maintain_order=True))


def _broken_limits(values: pl.Series, field: Field) -> Iterator[tuple[pl.Series, str]]:
    """Yields, for each limit of the field, which values break it and the cause to give for them."""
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
