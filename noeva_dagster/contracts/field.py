"""What a user can say about one field of a contract."""

import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

import polars as pl
from pydantic import AfterValidator, BeforeValidator

from noeva_dagster.contracts.booleans import BooleanReader
from noeva_dagster.contracts.date_formats import compile_format
from noeva_dagster.contracts.dates import DateReader
from noeva_dagster.contracts.months import Locale
from noeva_dagster.contracts.numbers import NumberReader
from noeva_dagster.contracts.reading import VALUE, Refusal, ValueReader, evaluate
from noeva_dagster.model.errors import OptionError, nearest
from noeva_dagster.model.options import Count, Options, Positive, RowRegex, Text, Value
from noeva_dagster.model.placeholders import as_text

FieldType = Literal["text", "integer", "decimal", "date", "datetime", "boolean", "list"]

_NUMBER_OPTIONS = {"decimal_mark", "thousands_mark", "currency", "debit", "credit", "debit_signed", "sign", "signs"}
OPTIONS_OF: dict[str, set[str]] = {
    "text": {"default", "pattern", "not_pattern", "one_of", "max_length"},
    "integer": {"default", "one_of", "min", "max", "pattern", *_NUMBER_OPTIONS},
    "decimal": {"default", "one_of", "min", "max", "pattern", "scale", *_NUMBER_OPTIONS},
    "date": {"default", "one_of", "min", "max", "pattern", "format", "locale"},
    "datetime": {"default", "one_of", "min", "max", "pattern", "format", "locale", "timezone"},
    "boolean": {"default", "one_of"},
    "list": {"separator", "max_length"},
}


def _signs_as_written(signs: Any) -> Any:
    """YAML may give a mark as a number, and a param gives a sign as text."""
    if not isinstance(signs, dict):
        return signs
    return {as_text(mark): _sign_as_number(sign) for mark, sign in signs.items()}


def _sign_as_number(sign: Any) -> Any:
    return int(sign) if sign in ("1", "+1", "-1") else sign


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(name)
    except (KeyError, ValueError, OSError, pl.exceptions.PolarsError):
        close = nearest(name, available_timezones() - {name})
        hint = close if close.startswith("did") else "write a name such as Europe/Rome"
        raise OptionError(f"unknown time zone `{name}`; {hint}") from None
    return name


class Field(Options):
    """One field of a contract. A type alone, such as `date`, stands for `{type: date}`."""

    type: FieldType
    """A `boolean` is true or false, yes or no, 1 or 0. A `list` holds texts."""
    required: bool = True
    """Whether a missing value refuses the record. Values are trimmed, and an empty one is missing."""
    default: Value | None = None
    """Stands in for a missing value. Here and in `one_of`, `min` and `max`, write plain numbers and ISO dates."""
    pattern: RowRegex | None = None
    """A regular expression that the whole trimmed text must match."""
    not_pattern: RowRegex | None = None
    """For a `text`: a regular expression that the whole trimmed text must not match."""
    one_of: list[Value] | None = None
    """The only values allowed."""
    min: Value | None = None
    """The least number or the earliest date allowed."""
    max: Value | None = None
    """The greatest number or the latest date allowed."""
    max_length: Positive | None = None
    """Characters of a text, or items of a list."""
    scale: Count = 2
    """Decimals kept, up to 18. More are refused, never rounded."""
    decimal_mark: Literal[".", ","] | None = None
    """Once either mark is declared, no other is allowed. Undeclared, a number passes when it has one reading."""
    thousands_mark: Literal[".", ",", " ", "'"] | None = None
    """Groups by three, or with commas as in India. A space also covers U+00A0 and U+202F."""
    currency: Text | None = None
    """A symbol or code that may stand before or after the number, and is dropped."""
    debit: str | None = None
    """With `credit`: the two unsigned fields that the amount is made from. At least one must be filled, and at most
    one may be other than zero."""
    credit: str | None = None
    """See `debit`."""
    debit_signed: bool = False
    """Debits come negative."""
    sign: str | None = None
    """With `signs`: the field that gives an unsigned amount its direction."""
    signs: Annotated[dict[str, Literal[1, -1]], BeforeValidator(_signs_as_written)] | None = None
    """Each value of `sign`, to 1 or -1. Without `sign`, each mark that may stand before or after the amount, as in
    `4.50 DR`. `""` may be a key."""
    format: Text | None = None
    """A strptime format. Undeclared, a date passes when it has one reading. With `%z`, a `datetime` becomes UTC."""
    locale: Locale = "en"
    """The language of month names: any code that the Unicode CLDR has, such as `sv` or `pt_BR`."""
    timezone: Annotated[str, AfterValidator(_timezone)] | None = None
    """Where times without an offset are local, such as `Europe/Rome`. They become UTC. A time that the clocks passed
    twice is refused, unless `%Z` in `format` gives its zone's name."""
    separator: Text | None = None
    """Splits a text into a list's items. Without it, a text is a list of one."""

    def reader(self, *, cells: bool = False, unsigned: str | None = None) -> ValueReader:
        """`cells` is for values that already had a type, and so come as plain numbers and ISO dates."""
        if self.type in ("date", "datetime"):
            return DateReader(self.type == "datetime", self.format, self.locale, cells, self.timezone)
        if self.type == "boolean":
            return BooleanReader()
        scale = self.scale if self.type == "decimal" else None
        if cells:
            return NumberReader(scale, ".", unsigned=unsigned)
        return NumberReader(scale, self.decimal_mark, self.thousands_mark, self.currency, unsigned)

    def sources(self, name: str) -> list[str]:
        """Returns the fields that this one is read from."""
        sources = [self.debit, self.credit] if self.debit and self.credit else [name]
        if self.sign:
            sources.append(self.sign)
        return sources

    def plainly_accepts(self, value: object) -> bool:
        """Says whether one value from JSON passes with no need of polars, which costs a millisecond a field."""
        if self.model_fields_set - {"type", "required"}:
            return False
        if isinstance(value, list):
            return self.type == "list" and any(isinstance(item, str) and item.strip() for item in value)
        if isinstance(value, str):
            return self.type == "text" and bool(value.strip())
        if isinstance(value, bool):
            return self.type == "boolean"
        if isinstance(value, int):
            return self.type == "integer" and abs(value) < 10**15
        return value is None and not self.required

    def values(self, written: list[str]) -> pl.Series:
        """Converts values from the definition to this field's type."""
        if self.type == "text":
            return pl.Series(written, dtype=pl.String)
        reader = self.reader(cells=True)
        canonical = pl.Series([reader.exact(text) for text in written], dtype=pl.String)
        return evaluate(reader.typed(pl.col(VALUE)), canonical)

    def check(self) -> None:
        misplaced = self.model_fields_set - {"type", "required"} - OPTIONS_OF[self.type]
        if misplaced:
            raise OptionError(f"does not apply to the type `{self.type}`", min(misplaced))
        self._check_direction()
        self._check_number_format()
        self._check_date_format()
        self._check_written_values()

    def _check_direction(self) -> None:
        if (self.debit is None) != (self.credit is None):
            raise OptionError("`debit` and `credit` go together")
        if self.sign and self.signs is None:
            raise OptionError("`sign` and `signs` go together")
        if self.debit and (self.signs is not None or self.pattern):
            raise OptionError("an amount made from `debit` and `credit` takes neither `signs` nor `pattern`")
        if self.signs and not self.sign and re.search(r"\d", "".join(self.signs)):
            raise OptionError("a mark beside the amount holds no digit; for a column of marks, set `sign`", "signs")
        if self.debit_signed and not self.debit:
            raise OptionError("needs `debit` and `credit`", "debit_signed")

    def _check_number_format(self) -> None:
        if self.decimal_mark and self.decimal_mark == self.thousands_mark:
            raise OptionError("must differ from `decimal_mark`", "thousands_mark")
        if self.currency:
            has_digit_or_sign = set(self.currency) & set("0123456789+-−()")
            is_only_marks = not self.currency.strip("., ")
            if has_digit_or_sign or is_only_marks:
                raise OptionError("a currency holds no digit or sign", "currency")
        if self.scale > 18:
            raise OptionError("must be at most 18", "scale")

    def _check_date_format(self) -> None:
        if not self.format:
            return
        has_zone_name = "%Z" in compile_format(self.format).written
        if has_zone_name and self.type != "date" and not self.timezone:
            raise OptionError("%Z needs `timezone`, as a name such as CST stands for several zones", "format")

    def _check_written_values(self) -> None:
        for option in ("default", "min", "max", "one_of"):
            written = getattr(self, option)
            if written is None:
                continue
            try:
                self.values(written if isinstance(written, list) else [written])
            except Refusal as refusal:
                raise OptionError(f"not a plain {self.type}: {refusal}", option) from None


def _type_alone(field: Any) -> Any:
    return {"type": field} if isinstance(field, str) else field


Fields = dict[str, Annotated[Field, BeforeValidator(_type_alone, json_schema_input_type=Field | str)]]
