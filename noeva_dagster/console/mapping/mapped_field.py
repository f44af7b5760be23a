"""A row of the mapping page: one field, where it comes from, and what the contract says of it."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import BaseModel

from noeva_dagster.console.mapping.option_controls import OF_FIELDS, as_texts, with_texts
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
_NO_MARK = "(none)"
FROM_COLUMNS = {"debit", "credit", "sign"}  # the options of a field that name another
_OWN = {"required", "signs", *FROM_COLUMNS}  # the options that have controls of their own
_MARKS = {"out_marks", "in_marks"}


def source_text(source: Source) -> str:
    return f"#{source}" if isinstance(source, int) else source


def source_of(text: str) -> Source:
    return int(text[1:]) if text[:1] == "#" and text[1:].isdecimal() else text


def options_of(written: Any) -> dict[str, Any]:
    return dict(written) if isinstance(written, dict) else {"type": written or ""}


class MappedField(BaseModel):
    """Its columns are sources as text, where a position is written `#3`."""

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
        options = options_of(written)
        own = {key: source_text(sources.get(options[key], options[key])) for key in options.keys() & FROM_COLUMNS}
        given = {**{key: parse.get(key, ()) for key in ADDING_FIELDS}, "columns": sources}
        origin = "debit" if "debit" in options else next((key for key in given if name in given[key]), "elsewhere")
        if origin in given:
            key = {"columns": "column", "constants": "constant"}.get(origin, "line")
            own[key] = source_text(sources[name]) if key == "column" else as_text(given[origin][name])
        for key, sign in (("out_marks", "-1"), ("in_marks", "1")):
            marks = (mark for mark, its in options.get("signs", {}).items() if as_text(its).lstrip("+") == sign)
            own[key] = ", ".join(as_text(mark) or _NO_MARK for mark in marks)
        is_required, texts = options.get("required") is not False, as_texts(options, OF_FIELDS)
        return cls(name=name, was=name, origin=origin, type=options["type"], required=is_required, options=texts, **own)

    @property
    def is_number(self) -> bool:
        return self.type in ("decimal", "integer")

    @property
    def offered(self) -> list[str]:
        """The options that apply to it."""
        own = OPTIONS_OF.get(self.type, set()) - ({"pattern"} if self.origin == "debit" else {"debit_signed"})
        return [name for name in OF_FIELDS if name in own]

    @property
    def given(self) -> str:
        """What its origin needs: a column, a pattern or a value."""
        needed = {"columns": self.column, "debit": self.debit and self.credit, "constants": self.constant}
        return needed.get(self.origin, self.own_line or self.line) if self.origin != "elsewhere" else self.name

    @property
    def origin_in_words(self) -> str:
        columns = {"columns": f"the column “{self.column}”", "debit": f"the columns “{self.debit}” and “{self.credit}”"}
        return (columns | {"constants": f"the value “{self.constant}”"}).get(self.origin, ORIGINS[self.origin])

    @property
    def type_in_words(self) -> str:
        said = [(OF_FIELDS[key].label.lower(), self.options.get(key)) for key in self.offered]
        said += [("money out is marked", self.out_marks), ("money in is marked", self.in_marks)] * self.is_number
        words = [TYPES.get(self.type, "left out"), *(["may be empty"] if self.type and not self.required else [])]
        return ", ".join([*words, *(f"{label} “{text}”" for label, text in said if text)])

    def written(self, old: Any, field_of: Callable[[str], str]) -> Any:
        """For the contract. `field_of` gives the field that holds a column."""
        was = options_of(old)
        kept = {key: value for key, value in was.items() if key in (*self.offered, *_OWN)}
        options = with_texts({"type": self.type, **kept}, self.options, self.offered)
        own: dict[str, Any] = (
            {"required": False} if not self.required else {"required": True} if was.get("required") else {}
        )
        if self.origin == "debit":
            own |= {"debit": field_of(self.debit), "credit": field_of(self.credit)}
        elif self.is_number:
            own |= {"sign": field_of(self.sign)} if self.sign else {}
            signs = {mark: sign for text, sign in ((self.out_marks, -1), (self.in_marks, 1)) for mark in _marks(text)}
            is_as_before = MappedField.of("", old, {}, {}).model_dump(include=_MARKS) == self.model_dump(include=_MARKS)
            own |= {"signs": was["signs"] if is_as_before else signs} if signs else {}
        options = {key: value for key, value in (options | own).items() if key in own or key not in _OWN}
        return old if options == was else options if len(options) > 1 else self.type


def _marks(text: str) -> list[str]:
    return ["" if mark == _NO_MARK else mark for mark in map(str.strip, text.split(",")) if mark]
