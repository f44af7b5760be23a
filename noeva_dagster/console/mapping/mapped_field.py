"""A row of the mapping page: one field, where it comes from, and what the contract says of it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel

from noeva_dagster.console.mapping.option_controls import FIELD_OPTIONS, as_texts, with_texts
from noeva_dagster.contracts.field import OPTIONS_OF
from noeva_dagster.formats.options import Source
from noeva_dagster.model.placeholders import as_text

ORIGINS = {
    "columns": "a column",
    "debit": "two columns",
    "facts": "a line of its own",
    "preamble": "a title line",
    "constants": "a fixed value",
    "elsewhere": "the file itself",
}
TYPES = {
    "text": "text",
    "decimal": "amount",
    "integer": "whole number",
    "date": "date",
    "datetime": "date and time",
    "boolean": "yes or no",
    "list": "list",
}
ADDING_FIELDS = ("facts", "preamble", "constants")  # the options of `parse` that give fields with no column
FROM_COLUMNS = {"debit", "credit", "sign"}  # the options of a field that name another
_NO_MARK = "(none)"
_MONEY_OUT = -1
_MONEY_IN = 1


def source_text(source: Source) -> str:
    return f"#{source}" if isinstance(source, int) else source


def source_of(text: str) -> Source:
    is_position = text.startswith("#") and text[1:].isdecimal()
    return int(text[1:]) if is_position else text


def options_of(written: Any) -> dict[str, Any]:
    """Returns the options of a contract's field, which may be written as its type alone."""
    return dict(written) if isinstance(written, dict) else {"type": written or ""}


class MappedField(BaseModel):
    """Each attribute is a control of the form. A column is given by its name, or by its position, as in `#3`."""

    name: str = ""
    was: str = ""  # its name in the definition
    origin: Literal[*ORIGINS] = "columns"  # type: ignore[valid-type]
    column: str = ""
    debit: str = ""
    credit: str = ""
    line: str = ""  # the pattern of a line that was chosen
    own_line: str = ""  # or of one that was typed
    constant: str = ""
    type: str = ""  # empty for a field that the contract does not have
    required: bool = False
    sign: str = ""
    out_marks: str = ""
    in_marks: str = ""
    options: dict[str, str] = {}

    @classmethod
    def of(cls, name: str, written: Any, parse: Mapping[str, Any], sources: Mapping[str, Source]) -> "MappedField":
        """`written` is the field's entry in the contract, and `sources` has the column of each field."""
        options = options_of(written)
        origin = "debit" if "debit" in options else _origin_of(name, parse, sources)
        controls: dict[str, Any] = {}
        for option in options.keys() & FROM_COLUMNS:
            other_field = options[option]
            controls[option] = source_text(sources.get(other_field, other_field))
        if origin == "columns":
            controls["column"] = source_text(sources[name])
        elif origin == "constants":
            controls["constant"] = as_text(parse[origin][name])
        elif origin in ("facts", "preamble"):
            controls["line"] = as_text(parse[origin][name])
        signs = options.get("signs", {})
        return cls(
            name=name,
            was=name,
            origin=origin,
            type=options["type"],
            required=options.get("required") is not False,
            out_marks=_marks_text(signs, _MONEY_OUT),
            in_marks=_marks_text(signs, _MONEY_IN),
            options=as_texts(options, FIELD_OPTIONS),
            **controls,
        )

    @property
    def is_number(self) -> bool:
        return self.type in ("decimal", "integer")

    @property
    def offered(self) -> list[str]:
        """Returns the options that apply to its type and origin."""
        of_type = OPTIONS_OF.get(self.type, set())
        excluded = "pattern" if self.origin == "debit" else "debit_signed"
        return [name for name in FIELD_OPTIONS if name in of_type and name != excluded]

    @property
    def origin_text(self) -> str:
        """Returns what its origin needs: a column, a pattern or a value. It is empty until that is filled in."""
        match self.origin:
            case "columns":
                return self.column
            case "debit":
                return self.credit if self.debit else ""
            case "constants":
                return self.constant
            case "elsewhere":
                return self.name
            case _:
                return self.own_line or self.line

    @property
    def origin_in_words(self) -> str:
        match self.origin:
            case "columns":
                return f"the column “{self.column}”"
            case "debit":
                return f"the columns “{self.debit}” and “{self.credit}”"
            case "constants":
                return f"the value “{self.constant}”"
            case _:
                return ORIGINS[self.origin]

    @property
    def type_in_words(self) -> str:
        words = [TYPES.get(self.type, "left out")]
        if self.type and not self.required:
            words.append("may be empty")
        settings = {FIELD_OPTIONS[name].label.lower(): self.options.get(name) for name in self.offered}
        if self.is_number:
            settings |= {"money out is marked": self.out_marks, "money in is marked": self.in_marks}
        words += [f"{label} “{text}”" for label, text in settings.items() if text]
        return ", ".join(words)

    def written(self, old: Any, field_of: Callable[[str], str]) -> Any:
        """Returns its entry in the contract, in place of `old`. `field_of` gives the field that holds a column."""
        old_options = options_of(old)
        special = self._special_options(old_options, field_of)
        applicable = {*self.offered, *special}
        options = {"type": self.type} | {name: value for name, value in old_options.items() if name in applicable}
        options = with_texts(options, self.options, self.offered) | special
        if options == old_options:
            return old
        return options if len(options) > 1 else self.type

    def _special_options(self, old_options: Mapping[str, Any], field_of: Callable[[str], str]) -> dict[str, Any]:
        """Returns the options that are not edited as one text."""
        options: dict[str, Any] = {}
        if not self.required or old_options.get("required"):  # the default is written only where it was
            options["required"] = self.required
        if self.origin == "debit":
            options["debit"] = field_of(self.debit)
            options["credit"] = field_of(self.credit)
        elif self.is_number:
            if self.sign:
                options["sign"] = field_of(self.sign)
            signs = self._signs(old_options.get("signs", {}))
            if signs:
                options["signs"] = signs
        return options

    def _signs(self, old_signs: dict[str, Any]) -> dict[str, Any]:
        signs = dict.fromkeys(_marks(self.out_marks), _MONEY_OUT) | dict.fromkeys(_marks(self.in_marks), _MONEY_IN)
        has_same_out = self.out_marks == _marks_text(old_signs, _MONEY_OUT)
        has_same_in = self.in_marks == _marks_text(old_signs, _MONEY_IN)
        return old_signs if signs and has_same_out and has_same_in else signs


def _origin_of(name: str, parse: Mapping[str, Any], sources: Mapping[str, Source]) -> str:
    for option in ADDING_FIELDS:
        if name in parse.get(option, ()):
            return option
    return "columns" if name in sources else "elsewhere"


def _marks_text(signs: Mapping[str, Any], wanted: int) -> str:
    marks = [mark for mark, sign in signs.items() if as_text(sign).lstrip("+") == str(wanted)]
    return ", ".join(as_text(mark) or _NO_MARK for mark in marks)


def _marks(text: str) -> Iterator[str]:
    for mark in map(str.strip, text.split(",")):
        if mark == _NO_MARK:
            yield ""
        elif mark:
            yield mark
