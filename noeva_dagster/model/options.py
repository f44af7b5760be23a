"""The base of every model in a definition, and the types that several of them use."""

import codecs
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, ClassVar, Self

import polars as pl
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from noeva_dagster.model.errors import OptionError, nearest
from noeva_dagster.model.placeholders import as_text, expression_in, fill, names_in

Location = tuple[str | int, ...]
FILLED = "filled"
NAME = r"[A-Za-z0-9_-]+"


class Options(BaseModel):
    """An option that holds a placeholder stays as written; `filled` gives the checked copy."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    fixed: ClassVar[frozenset[str]] = frozenset()
    """Options that no param may set."""
    templates: ClassVar[frozenset[str]] = frozenset()
    """Options that the action fills itself, record by record."""
    quoted: ClassVar[frozenset[str]] = frozenset()
    """Options that the action fills itself, because a value needs quoting there. Their names are checked on loading."""
    prose: ClassVar[frozenset[str]] = frozenset({"description"})
    """Options that are only shown."""

    def check(self) -> None:
        """Raise `OptionError` where options contradict each other."""

    def filled(self, values: Mapping[str, object], later: Collection[str] = ()) -> Self:
        """Returns a checked copy with its placeholders filled.

        An option that names one of `later`, whose value is not known yet, stays as it is written.
        """
        options = {name: getattr(self, name) for name in self.model_fields_set}
        known_names = [*values, *later]
        is_complete = True
        for name in sorted(self.quoted.intersection(options).union(self._fillable())):
            used_names = set()
            for path, text in _texts(options[name], (self.yaml_key(name),)):
                _check_placeholders(text, known_names, path)
                used_names.update(names_in(text))
            if name in self.quoted:
                continue
            if used_names.intersection(later):
                is_complete = False
            else:
                options[name] = self.fill(name, options[name], values)
        by_yaml_key = {self.yaml_key(name): value for name, value in options.items()}
        return self.model_validate(by_yaml_key, context=FILLED if is_complete else None)

    def fill(self, option: str, written: Any, values: Mapping[str, object]) -> Any:
        return fill_all(written, values)

    def placeholders(self, *options: str) -> set[str]:
        """Returns the placeholders that these options use. With no option named, it looks at all but the prose."""
        names = set()
        for option in options or self.model_fields_set - self.prose:
            for _, text in _texts(getattr(self, option)):
                names.update(names_in(text))
        return names

    def texts(self) -> Iterator[str]:
        """Yields every text among the values of its options."""
        return (text for option in self.model_fields_set for _, text in _texts(getattr(self, option)))

    def as_written(self) -> dict[str, Any]:
        """Returns the options as plain data, without those that are only shown or have their default."""
        defaults = _defaults(type(self))
        names = [name for name in defaults if name not in self.prose and getattr(self, name) != defaults[name]]
        return {self.yaml_key(name): _plain(getattr(self, name)) for name in names}

    @classmethod
    def yaml_key(cls, name: str) -> str:
        """Returns an option's name in YAML."""
        alias = cls.model_fields[name].validation_alias
        return alias if isinstance(alias, str) else name

    def _fillable(self) -> list[str]:
        return sorted(self.model_fields_set - self.fixed - self.templates - self.quoted - self.prose)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, written: Any) -> Any:
        if isinstance(written, dict):
            keys = [cls.yaml_key(name) for name in cls.model_fields]
            for key in written:
                if key not in keys and key not in cls.model_fields:
                    raise OptionError(f"unknown key `{key}`; {nearest(str(key), keys)}", key)
        return written

    @field_validator("*", mode="wrap")
    @classmethod
    def _wait_for_params(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        never_waits = cls.templates | cls.quoted | cls.prose
        if info.context == FILLED or info.field_name in never_waits or not _has_placeholder(value):
            return validate(value)
        if info.field_name in cls.fixed:
            raise OptionError("cannot hold a placeholder")
        try:
            return validate(value)  # so that a map of options is a model, each option of which waits by itself
        except ValidationError:
            return value

    @model_validator(mode="after")
    def _check_when_complete(self, info: ValidationInfo) -> Self:
        if info.context == FILLED or not any(_has_placeholder(getattr(self, name)) for name in self._fillable()):
            self.check()
        return self


def name_of(code: Any) -> str:
    """Returns `module:name` for a function or a class, and a text as it is."""
    if isinstance(code, str):
        return code
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


@cache
def _defaults(model: type[BaseModel]) -> Mapping[str, Any]:
    """Returns each option's default. It is cached, since pydantic inspects a default's factory at each call."""
    return {name: field.get_default(call_default_factory=True) for name, field in model.model_fields.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Options):
        return value.as_written()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return name_of(value) if callable(value) else value


def _texts(value: Any, path: Location = ()) -> Iterator[tuple[Location, str]]:
    """Yields each text within an option's value that may hold placeholders, with the path to it."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, Options):
        for name in value._fillable():
            yield from _texts(getattr(value, name), (*path, value.yaml_key(name)))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*path, key))
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _texts(item, (*path, position))


def _has_placeholder(value: Any) -> bool:
    return any(names_in(text) or expression_in(text) for _, text in _texts(value))


def check_names_only(text: str, *path: str | int) -> None:
    if expression := expression_in(text):
        raise OptionError(f"{expression} is not a placeholder, which holds a name and nothing else", *path)


def _check_placeholders(text: str, values: Collection[str], path: Location) -> None:
    check_names_only(text, *path)
    for name in names_in(text):
        if name not in values:
            hint = nearest(name, values)
            way_out = "" if hint.endswith("?") else ". A new one needs a default under `params`"
            raise OptionError(f"unknown placeholder `{name}`; {hint}{way_out}", *path)


def fill_all(value: Any, values: Mapping[str, object]) -> Any:
    if isinstance(value, str):
        return fill(value, values) if names_in(value) else value
    if isinstance(value, Options):
        return value.filled(values)
    if isinstance(value, dict):
        return {key: fill_all(item, values) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fill_all(item, values) for item in value]
    return value


@contextmanager
def about(*path: str | int) -> Iterator[None]:
    """Puts this path before that of any `OptionError` raised in the block."""
    try:
        yield
    except OptionError as mistake:
        raise OptionError(str(mistake), *path, *mistake.path) from mistake.__cause__


_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}


def _measure(text: str, units: Mapping[str, float], example: str) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([A-Za-z]+)", text)
    if not found or found[2] not in units:
        raise OptionError(f"`{text}` needs a number and a unit ({', '.join(units)}), such as {example}")
    return float(found[1]) * units[found[2]]


def seconds(duration: str) -> float:
    return _measure(duration, _SECONDS, "500ms")


def byte_count(size: str) -> int:
    return int(_measure(size, _BYTES, "2GB"))


def _checked_by(check: Any) -> AfterValidator:
    def validate(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate)


def _check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise OptionError(f"`{name}` is not a name, which holds only letters, digits, `_` and `-`")


def _check_regex(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        hint = r"; for *.csv, write \.csv$" if pattern.startswith("*") else ""
        raise OptionError(f"not a regular expression: {error}{hint}") from None


def group_count(pattern: str) -> int:
    """Counts a pattern's groups as polars does. Raises polars's error for a pattern that it cannot run."""
    with_one_more = f"()(?:{pattern})"  # so that there is always a group to extract
    groups = pl.Series([""]).str.extract_groups(with_one_more)
    return len(groups.struct.fields) - 1


def _check_row_regex(pattern: str) -> None:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        reason = re.findall(r"(?m)^error: (.*)", str(error)) or [str(error)]
        raise OptionError(f"not a regular expression that polars can run: {reason[0]}") from None


def check_encoding(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
        "".encode(encoding)
    except LookupError:
        raise OptionError(f"unknown encoding `{encoding}`; common ones are utf-8, cp1252 and utf-16") from None


def _delimiter(written: str) -> str:
    delimiter = "\t" if written in ("tab", "\\t") else written
    if len(delimiter.encode()) != 1 or delimiter.isalnum() or delimiter in '"\r\n\0':
        raise OptionError("a delimiter is `tab` or one ASCII character other than a letter, a digit or a quote")
    return delimiter


def _scalar_as_text(value: Any) -> Any:
    return value if isinstance(value, dict | list) else as_text(value)


def as_list(written: Any) -> Any:
    return written if isinstance(written, list | tuple) else [written]


def _names_or_map(written: Any) -> list[str] | dict[str, str]:
    names = [*written, *written.values()] if isinstance(written, dict) else as_list(written)
    if not all(isinstance(name, str | int | float) and not isinstance(name, bool) for name in names):
        raise OptionError("expected a list of names, or a map from a new name to a field")
    if isinstance(written, dict):
        return {str(new): str(old) for new, old in written.items()}
    return [str(name) for name in names]


def as_map(names: list[str] | dict[str, str]) -> dict[str, str]:
    return names if isinstance(names, dict) else {name: name for name in names}


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise OptionError("expected a whole number")
    return value


# For an option that is a scalar or a map, so that a mistake is reported against the form that was written.
SCALAR = Tag("(scalar)")
MAP = Tag("(map)")
BY_SHAPE = Discriminator(lambda written: MAP.tag if isinstance(written, dict | Options) else SCALAR.tag)

Name = Annotated[str, _checked_by(_check_name)]
Text = Annotated[str, Field(min_length=1)]
Value = Annotated[str, BeforeValidator(_scalar_as_text, json_schema_input_type=str | bool)]
Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]
NamesOrMap = Annotated[
    list[str] | dict[str, str], PlainValidator(_names_or_map, json_schema_input_type=list[str] | dict[str, str] | str)
]
Codes = Annotated[list[int], BeforeValidator(as_list, json_schema_input_type=list[int] | int)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Positive = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Duration = Annotated[str, _checked_by(seconds)]
Size = Annotated[str, _checked_by(byte_count)]
Regex = Annotated[str, _checked_by(_check_regex)]
RowRegex = Annotated[str, _checked_by(_check_row_regex)]  # runs in polars, which has no look-around
Encoding = Annotated[str, _checked_by(check_encoding)]
Delimiter = Annotated[str, AfterValidator(_delimiter)]
