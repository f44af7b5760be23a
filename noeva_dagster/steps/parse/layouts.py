"""A folder of layouts, each of which says how one sender's files are read and typed."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import polars as pl
import pydantic
from pydantic import ValidationError

from noeva_dagster.contracts.contract import ValidationResult, apply_fields, as_far_as_typed
from noeva_dagster.contracts.field import Field, Fields
from noeva_dagster.contracts.terms import Contract
from noeva_dagster.formats.banks.statements import OF_STATEMENT
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.model.errors import DefinitionError, OptionError, nearest
from noeva_dagster.model.mistakes import explained, located
from noeva_dagster.model.options import FILLED, Options, Regex, as_list
from noeva_dagster.model.patterns import Pattern
from noeva_dagster.model.records import HIDDEN, pick
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.security.sealed_files import SEALED, attachment
from noeva_dagster.state.kept_layouts import LayoutText
from noeva_dagster.steps.parse.formulas import Formula, sections_with_results, with_results

LAYOUT = "_layout"
BUILTIN = "builtin"  # stands for the library in a list of `layouts`
OF_FORMAT = ""  # the name of the layout that a bank statement's format stands for, which no file can have


class Layout(Options):
    """One file in the folder of `layouts`. Its name, without `.yaml`, is what rows have in `_layout`."""

    parse: ParseOptions
    """The options of `parse` that read these files. Without `columns`, those that `fields` are read from."""
    fields: Fields = pydantic.Field(default_factory=dict)
    """As in `validate`. Fields from `preamble`, `facts`, `constants` and `match` go on as text without being listed.
    A bank statement's format needs none: these then add to its own, or replace them. A date's `format` may be
    a list, from which [the file's own dates choose](guides/layouts.md#dates-that-depend-on-the-country)."""
    set_: dict[str, Any] = pydantic.Field(default_factory=dict, validation_alias="set")
    """Field: its new value, as a [formula](guides/shaping.md#formulas) over the typed fields. All are worked out
    from the values before any is set. A row for which one has no answer is refused."""
    match: Regex | None = None
    """Only for files in whose name this is found. Its named groups become fields."""
    description: str | None = None
    """For the reader."""
    sources: list[str] = pydantic.Field(default_factory=list)
    """For the reader: where the facts about the format come from."""

    prose = Options.prose | {"sources"}
    _date_formats: dict[str, list[str]] = pydantic.PrivateAttr(default_factory=dict)

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _take_lists_of_formats(cls, written: Any, validate: pydantic.ModelWrapValidatorHandler[Self]) -> Self:
        """A contract knows one format. Until a file has chosen it, the field has none, and so guesses no date."""
        fields = written.get("fields") if isinstance(written, dict) else None
        if not isinstance(fields, dict):
            return validate(written)
        plain_fields = dict(fields)
        date_formats = {}
        for name, options in fields.items():
            if isinstance(options, dict) and isinstance(options.get("format"), list):
                plain_fields[name] = dict(options)
                date_formats[name] = plain_fields[name].pop("format")
        layout = validate(written | {"fields": plain_fields})
        layout._date_formats = date_formats
        return layout

    @property
    def date_formats(self) -> dict[str, list[str]]:
        """The formats of each field that has a list of them."""
        return self._date_formats

    def date_variants(self) -> list[Self]:
        """Returns the layout with the first format of each list, then with the second, and so on."""
        lengths = set(map(len, self.date_formats.values()))
        if len(lengths) > 1 or 0 in lengths:
            message = "each list of `format`s needs the same length, and at least one, as they are tried side by side"
            raise OptionError(message, "fields")
        variants = []
        for formats in zip(*self.date_formats.values(), strict=True):
            fields = dict(self.fields)
            for name, date_format in zip(self.date_formats, formats, strict=True):
                options = fields[name].model_dump(exclude_unset=True) | {"format": date_format}
                with located("fields", name):
                    fields[name] = Field.model_validate(options, context=FILLED)
            variant = self.model_copy(update={"fields": fields})
            variant._date_formats = {}
            variants.append(variant)
        return variants

    def as_written(self) -> dict[str, Any]:
        written = super().as_written()
        for name, formats in self.date_formats.items():
            written["fields"][name]["format"] = formats
        return written

    @property
    def groups(self) -> list[str]:
        """The names of the groups in `match`."""
        return Pattern(self.match or "", "`match`").names

    @property
    def file_fields(self) -> list[str]:
        """The fields that a row takes from its file or its statement."""
        names = [name for fields in self.parse.added_fields.values() for name in fields]
        names += self.groups
        if self.parse.reader.contract:
            names += OF_STATEMENT
        return names

    @property
    def source_fields(self) -> list[str]:
        """The text fields from which `fields` are read."""
        return list(dict.fromkeys(source for name, field in self.fields.items() for source in field.sources(name)))

    def format_fields(self, rows: pl.DataFrame) -> dict[str, Field]:
        """Returns the fields that a bank statement's format brings itself. Their scale depends on the rows."""
        contract = self.parse.reader.contract
        return contract(rows) if contract else {}

    def check(self) -> None:
        format_fields = self.format_fields(pl.DataFrame())
        if not (format_fields or self.fields):
            raise OptionError("`fields` is required", "fields")
        with located():
            Contract.model_validate({"fields": format_fields | self.fields}, context=FILLED)
        entry_fields = [name for name in format_fields if name not in OF_STATEMENT]
        available = [*self.parse.sources, *self.file_fields, *entry_fields]
        self._check_names_are_free(available)
        if self.parse.columns or format_fields:  # or else the columns follow from `fields`
            self._check_sources_are_among(available)

    def _check_names_are_free(self, available: list[str]) -> None:
        for name in self.groups:
            if available.count(name) > 1 or name in HIDDEN:
                raise OptionError(f"the field name `{name}` is already in use", "match")
        if LAYOUT in (*available, *self.fields, *self.set_):
            raise OptionError(f"the field name `{LAYOUT}` is reserved")

    def _check_sources_are_among(self, available: list[str]) -> None:
        for name, field in self.fields.items():
            sources = field.sources(name)
            is_optional = not field.required or field.default is not None
            if is_optional and sources == [name]:
                continue
            for source in sources:
                if source not in available:
                    message = f"`{source}` is none of the `columns`; {nearest(source, available)}"
                    raise OptionError(message, "fields", name)


class LoadedLayout:
    """A layout that is ready to read files: it has a name, and its `parse` has columns."""

    def __init__(self, name: str, written: Layout) -> None:
        self.name = name
        self.written = written
        knows_its_columns = written.parse.columns or written.parse.reader.contract
        self.parse = written.parse if knows_its_columns else _with_columns_from_fields(written)
        if not (written.match or self.knows_its_files):
            raise OptionError("no header name tells its files from others; give the layout a `match`", "parse")
        self._formulas = [Formula(field, formula) for field, formula in written.set_.items()]
        for formula in self._formulas:
            formula.check_reads_only(self.fields_for(pl.DataFrame()))
        self.builtin: LayoutText | None = None  # its text, if it is from the library
        self.date_variants = [LoadedLayout(name, variant) for variant in written.date_variants()]
        self.schema: Mapping[str, pl.DataType] = self._own_schema()

    def _own_schema(self) -> Mapping[str, pl.DataType]:
        if not self.date_variants:
            return self._all_values(pl.DataFrame()).values.schema
        first, *others = self.date_variants
        if any(other.schema != first.schema for other in others):
            raise OptionError("in a list of `format`s, either all have %z or none has", "fields")
        return first.schema

    def with_dialect(self, dialect: str | None) -> "LoadedLayout":
        if not dialect:
            return self
        changed = copy(self)
        changed.parse = self.parse.with_dialect(dialect)
        changed.date_variants = [variant.with_dialect(dialect) for variant in self.date_variants]
        return changed

    def as_builtin(self, text: LayoutText, fields: Collection[str]) -> "LoadedLayout":
        """Returns it as a layout of the library, whose rows have only these fields. Any others serve its formulas."""
        changed = copy(self)
        changed.builtin = text
        changed.schema = {name: dtype for name, dtype in self.schema.items() if name in fields}
        changed.date_variants = [variant.as_builtin(text, fields) for variant in self.date_variants]
        return changed

    @property
    def knows_its_files(self) -> bool:
        """Says whether it can tell its files from others by their content alone."""
        names_a_column = any(isinstance(source, str) for source in self.parse.sources.values())
        return names_a_column or self.parse.reader.contract is not None

    def fields_for(self, rows: pl.DataFrame) -> dict[str, Field]:
        """Returns the contract of these rows. A file's field that it does not mention passes as text."""
        fields = self.written.format_fields(rows) | self.written.fields
        mentioned = {*fields, *self.written.source_fields}
        unmentioned = [name for name in self.written.file_fields if name not in mentioned]
        return fields | dict.fromkeys(unmentioned, Field(type="text", required=False))

    def verdict(self, rows: pl.DataFrame) -> ValidationResult:
        """Types the rows, and then works out `set`."""
        verdict = self._all_values(rows)
        return replace(verdict, values=pick(verdict.values, list(self.schema)))

    def _all_values(self, rows: pl.DataFrame) -> ValidationResult:
        fields = self.fields_for(rows)
        return with_results(apply_fields(rows, fields), self._formulas, fields)

    def typed_sections(self, sections: pl.DataFrame) -> pl.DataFrame:
        typed = as_far_as_typed(sections, self.fields_for(sections))
        return sections_with_results(typed, self._formulas)


def _with_columns_from_fields(layout: Layout) -> ParseOptions:
    columns = [name for name in layout.source_fields if name not in layout.file_fields]
    options = {layout.parse.yaml_key(name): getattr(layout.parse, name) for name in layout.parse.model_fields_set}
    with located("parse"):
        parse = ParseOptions.model_validate(options | {"columns": columns}, context=FILLED)
    parse.reserve(layout.parse.reserved_fields | dict.fromkeys(layout.groups, "match"))
    return parse


Layouts = Mapping[str, LoadedLayout]


class _LayoutFile(NamedTuple):
    name: str  # of the layout
    path: PurePosixPath  # from the definition's folder
    content: bytes


def load_layouts(written: str | Sequence[str], folder: Path) -> Layouts:
    """Loads the layouts at `written`, which is one or more paths that a definition in `folder` gives in `layouts`."""
    all_files: list[_LayoutFile] = []
    for path in as_list(written):
        files = _files(path, folder)
        if not files and folder not in SEALED and not (folder / Path(path).expanduser()).exists():
            hint = f"; for the library, write `[{BUILTIN}]`" if path == BUILTIN else ""
            raise OptionError(f"{path}: no such folder beside the definition{hint}", "layouts")
        all_files += files
    try:
        return _loaded(tuple(all_files))
    except DefinitionError as error:
        raise OptionError(str(error), "layouts") from None


def layout_files(paths: Sequence[str], folder: Path) -> dict[str, Path]:
    """Returns the file of each layout, by the layout's name."""
    return {file.name: folder / Path(file.path).expanduser() for path in paths for file in _files(path, folder)}


def _files(written: str, folder: Path) -> tuple[_LayoutFile, ...]:
    files = []
    for inner_path, file in attachment(written, folder).items():
        path = PurePosixPath(written, inner_path)
        is_hidden = any(part.startswith(".") for part in PurePosixPath(inner_path).parts)
        if is_hidden or path.suffix.lower() not in (".yaml", ".yml"):
            continue
        is_single_file = inner_path == "."
        name = path.stem if is_single_file else inner_path.removesuffix(path.suffix)
        files.append(_LayoutFile(name, path, file.content))
    return tuple(files)


@lru_cache(16)
def _loaded(files: tuple[_LayoutFile, ...]) -> Layouts:
    layouts: dict[str, LoadedLayout] = {}
    for file in files:
        if file.name in layouts:
            raise DefinitionError(f"{file.path}: another file gives a layout the name `{file.name}` too")
        document = Document.of(file.content, Path(file.path))
        layout = load_layout(file.name, document)
        if clash := type_clash(layout, layouts):
            field, problem = clash
            raise explained(OptionError(problem, "fields", field), document)
        layouts[file.name] = layout
    return layouts


def load_layout(name: str, document: Document) -> LoadedLayout:
    try:
        return LoadedLayout(name, Layout.model_validate(document.data, context=FILLED))
    except (OptionError, ValidationError) as error:
        raise explained(error, document) from None


def type_clash(layout: LoadedLayout, others: Layouts) -> tuple[str, str] | None:
    """Finds a field that has two types, and words that. A common type would change how values are written."""
    for other in others.values():
        for name, dtype in layout.schema.items():
            if name in other.schema and other.schema[name] != dtype:
                here = _type_in_words(dtype)
                there = _type_in_words(other.schema[name])
                return (
                    name,
                    f"is {here} here, but {there} in the layout `{other.name}`; give it one type in all layouts",
                )
    return None


def _type_in_words(dtype: Any) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"a decimal with `scale: {dtype.scale}`"
    if isinstance(dtype, pl.Datetime):
        return f"a datetime {'with' if dtype.time_zone else 'without'} a zone"
    names = {pl.String: "text", pl.Date: "a date", pl.Boolean: "a boolean", pl.List: "a list"}
    return names.get(dtype.base_type(), "an integer")


def schema_of(layouts: Layouts) -> dict[str, pl.DataType]:
    return {name: dtype for layout in layouts.values() for name, dtype in layout.schema.items()}
