"""A folder of layouts, each of which says how one sender's files are read and typed."""

from collections.abc import Mapping
from copy import copy
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
import pydantic
from pydantic import ValidationError

from noeva_dagster.contracts.contract import apply_fields
from noeva_dagster.contracts.field import Field, Fields
from noeva_dagster.contracts.terms import Contract
from noeva_dagster.formats.banks.statements import OF_STATEMENT
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.errors import DefinitionError, OptionError, nearest
from noeva_dagster.model.mistakes import explained, located
from noeva_dagster.model.options import FILLED, Options, Regex
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import HIDDEN
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.security.sealed_files import SEALED, attachment

LAYOUT = "_layout"
OF_FORMAT = ""  # the name of the layout that a bank statement's format stands for, which no file can have


class Layout(Options):
    """One file in the folder of `layouts`. Its name, without `.yaml`, is what rows have in `_layout`."""

    parse: ParseOptions
    """The options of `parse` that read these files. Without `columns`, those that `fields` are read from."""
    fields: Fields = pydantic.Field(default_factory=dict)
    """As in `validate`. Fields from `preamble`, `facts`, `constants` and `match` go on as text without being listed.
    A bank statement's format needs none: these then add to its own, or replace them."""
    match: Regex | None = None
    """Only for files in whose name this is found. Its named groups become fields."""
    description: str | None = None
    """For the reader."""

    @property
    def groups(self) -> list[str]:
        return Pattern(self.match or "", "`match`").names

    @property
    def file_fields(self) -> list[str]:
        added = [*(name for fields in self.parse.added_fields.values() for name in fields), *self.groups]
        return [*added, *(OF_STATEMENT if self.parse.reader.contract else ())]

    @property
    def read_fields(self) -> list[str]:
        """Those that its contract is read from."""
        return list(dict.fromkeys(source for name, field in self.fields.items() for source in field.sources(name)))

    def check(self) -> None:
        own = self.parse.reader.contract(pl.DataFrame()) if self.parse.reader.contract else {}
        if not (own or self.fields):
            raise OptionError("`fields` is required", "fields")
        with located():
            Contract.model_validate({"fields": own | self.fields}, context=FILLED)
        given = [*self.parse.sources, *self.file_fields, *(own.keys() - OF_STATEMENT)]
        for name in (name for name in self.groups if given.count(name) > 1 or name in HIDDEN):
            raise OptionError(f"the field name `{name}` is already in use", "match")
        if LAYOUT in (*given, *self.fields):
            raise OptionError(f"the field name `{LAYOUT}` is reserved")
        for name, field in self.fields.items() if self.parse.columns or own else ():
            may_lack = field.sources(name) == [name] and (not field.required or field.default is not None)
            for source in (source for source in field.sources(name) if source not in given and not may_lack):
                raise OptionError(f"`{source}` is none of the `columns`; {nearest(source, given)}", "fields", name)


class LoadedLayout:
    def __init__(self, name: str, written: Layout) -> None:
        self.name, self.written, self.parse = name, written, written.parse
        if not (self.parse.columns or self.parse.reader.contract):
            columns = [name for name in written.read_fields if name not in written.file_fields]
            given = {self.parse.yaml_key(name): getattr(self.parse, name) for name in self.parse.model_fields_set}
            with located("parse"):
                self.parse = ParseOptions.model_validate(given | {"columns": columns}, context=FILLED)
            self.parse.reserve(written.parse.reserved_fields | dict.fromkeys(written.groups, "match"))
        if not (written.match or self.knows_its_files):
            raise OptionError("no header name tells its files from others; give the layout a `match`", "parse")
        self.schema = apply_fields(pl.DataFrame(), self.fields_for(pl.DataFrame())).values.schema

    def as_told(self, dialect: str | None) -> "LoadedLayout":
        told = copy(self)
        told.parse = self.parse.as_told(dialect)
        return told

    @property
    def knows_its_files(self) -> bool:
        """By their content alone."""
        return bool(self.parse.reader.contract) or any(isinstance(each, str) for each in self.parse.sources.values())

    def fields_for(self, rows: pl.DataFrame) -> dict[str, Field]:
        """Only the scale of a bank statement depends on its rows."""
        written, of_format = self.written, self.parse.reader.contract
        fields = (of_format(rows) if of_format else {}) | written.fields
        unlisted = (name for name in written.file_fields if name not in (*fields, *written.read_fields))
        return fields | dict.fromkeys(unlisted, Field(type="text", required=False))


Layouts = Mapping[str, LoadedLayout]


def load_layouts(written: str, folder: Path) -> Layouts:
    found = attachment(written, folder)
    if not found and folder not in SEALED and not (folder / Path(written).expanduser()).exists():
        raise OptionError(f"{written}: no such folder beside the definition", "layouts")
    files = ((PurePosixPath(written, name), name, file.content) for name, file in found.items())
    try:
        return _loaded(tuple(file for file in files if _is_layout(*file[:2])))
    except DefinitionError as error:
        raise OptionError(str(error), "layouts") from None


def layout_files(written: str, folder: Path) -> dict[str, Path]:
    """By name."""
    paths = {name: PurePosixPath(written, name) for name in attachment(written, folder)}
    return {
        _name(path, name): folder / Path(path).expanduser() for name, path in paths.items() if _is_layout(path, name)
    }


def _name(path: PurePosixPath, inner: str) -> str:
    return path.stem if inner == "." else inner.removesuffix(path.suffix)


def _is_layout(path: PurePosixPath, name: str) -> bool:
    is_hidden = any(part.startswith(".") for part in PurePosixPath(name).parts)
    return path.suffix.lower() in (".yaml", ".yml") and not is_hidden


@lru_cache(16)
def _loaded(files: tuple[tuple[PurePosixPath, str, bytes], ...]) -> Layouts:
    layouts: dict[str, LoadedLayout] = {}
    for path, inner, content in files:
        if (name := _name(path, inner)) in layouts:
            raise DefinitionError(f"{path}: another file gives a layout the name `{name}` too")
        document = Document.of(content, Path(path))
        try:
            layout = LoadedLayout(name, Layout.model_validate(document.data, context=FILLED))
            _check_types(layout, layouts)
        except (OptionError, ValidationError) as error:
            raise explained(error, document) from None
        layouts[name] = layout
    return layouts


def _check_types(layout: LoadedLayout, others: Layouts) -> None:
    """A common type for both would change how the other's values are written."""
    for other in others.values():
        for name in (name for name, dtype in layout.schema.items() if other.schema.get(name, dtype) != dtype):
            here, there = (_type_in_words(each.schema[name]) for each in (layout, other))
            message = f"is {here} here, but {there} in the layout `{other.name}`; give it one type in all layouts"
            raise OptionError(message, "fields", name)


def _type_in_words(dtype: Any) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"a decimal with `scale: {dtype.scale}`"
    if isinstance(dtype, pl.Datetime):
        return f"a datetime {'with' if dtype.time_zone else 'without'} a zone"
    names = {pl.String: "text", pl.Date: "a date", pl.Boolean: "a boolean", pl.List: "a list"}
    return names.get(dtype.base_type(), "an integer")


def schema_of(layouts: Layouts) -> dict[str, pl.DataType]:
    return {name: dtype for layout in layouts.values() for name, dtype in layout.schema.items()}
