"""Formats in which each row is one piece of text, made by a polars expression: JSON, JSON Lines and XML."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated
from xml.etree import ElementTree

import polars as pl
from pydantic import Field

from noeva_dagster.formats.writer import FileGroups, Finding, FormatWriter, Writing, rows_by_file
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.options import Options
from noeva_dagster.model.threads import map_ahead

XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
NOT_IN_XML = r"[\x00-\x08\x0B\x0C\x0E-\x1F\x{FFFE}\x{FFFF}]"
FORBIDDEN_IN_XML = "holds a control character that XML forbids"
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_SLICE = 20_000  # rows
XmlName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")]


class XmlOutputOptions(Options):
    root: XmlName = "records"
    """XML: the outermost element."""
    element: XmlName = "record"
    """XML: each row's element."""


@dataclass(frozen=True)
class TextWriter:
    head: str
    row: Sequence[pl.Expr]  # its parts; a null is left out
    foot: str = ""
    between: str = ""

    def files(self, rows: pl.DataFrame, starts: pl.Series) -> Iterator[Iterator[bytes]]:
        return map(self._file, rows_by_file(rows, starts))

    def _file(self, rows: pl.DataFrame) -> Iterator[bytes]:
        text = pl.concat_str(self.row, ignore_nulls=True).str.join(self.between).cast(pl.Binary)
        yield self.head.encode()
        pieces = map_ahead(lambda part: part.select(text).item(), rows.iter_slices(_SLICE))
        for number, piece in enumerate(pieces):
            yield self.between.encode() if number else b""
            yield piece
        yield self.foot.encode()


def plain_text(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Returns a value of any type as text, and a list or a struct as JSON."""
    if dtype.is_nested():
        return pl.when(value.is_not_null()).then(_as_json(value))
    if isinstance(dtype, pl.Datetime):
        return value.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
    return value.dt.to_string() if dtype == pl.Duration else value.cast(pl.String)


def _as_json(value: pl.Expr) -> pl.Expr:
    # polars encodes only structs.
    return pl.struct(v=value).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")


def json_writer(schema: pl.Schema, as_lines: bool, documents: Sequence[str] = ()) -> TextWriter:
    """`documents` are fields that hold JSON already."""
    parts = []
    for position, (name, dtype) in enumerate(schema.items()):
        value = plain_text(pl.nth(position), dtype)
        if dtype.is_float():
            value = pl.when(pl.nth(position).is_finite()).then(value)
        elif not (dtype.is_numeric() or dtype.is_nested() or dtype == pl.Boolean or name in documents):
            value = _as_json(value)
        before = ", " if position else "{"
        key = json.dumps(name, ensure_ascii=False)
        parts += [pl.lit(f"{before}{key}: "), value.fill_null("null")]
    if as_lines:
        return TextWriter("", [*parts, pl.lit("}\n")])
    return TextWriter("[", [pl.lit("\n"), *parts, pl.lit("}")], "\n]\n", between=",")


def xml_writer(schema: pl.Schema, root: str, element: str) -> TextWriter:
    fields = [
        xml_element(xml_name(name), pl.nth(position), dtype) for position, (name, dtype) in enumerate(schema.items())
    ]
    return TextWriter(
        f"{XML_DECLARATION}<{root}>\n", [pl.lit(f"<{element}>"), *fields, pl.lit(f"</{element}>\n")], f"</{root}>\n"
    )


def xml_name(name: str) -> str:
    """Fails the step unless this can name an element. expat is asked, since its older rules hold for every reader."""
    try:
        is_name = ElementTree.fromstring(f"<{name}/>").tag == name
    except (ElementTree.ParseError, ValueError):
        is_name = False
    if not is_name:
        raise StepError(f"`{name}` cannot be the name of an XML element; give it another in `columns`")
    return name


def xml_element(tag: str, value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Gives nothing for a missing value, and one element for each item of a list."""
    if isinstance(dtype, pl.List):
        items = value.list.eval(_escaped(plain_text(pl.element(), dtype.inner)))  # type: ignore[arg-type]
        text: pl.Expr = pl.when(items.list.len() > 0).then(items.list.join(f"</{tag}><{tag}>"))
    else:
        text = plain_text(value, dtype) if dtype.is_numeric() else _escaped(plain_text(value, dtype))
    return pl.concat_str(pl.lit(f"<{tag}>"), text, pl.lit(f"</{tag}>"))


def _escaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many(_ESCAPES)


def _forbidden_characters(_: Options, rows: pl.DataFrame) -> Iterator[Finding]:
    for values in rows:
        if values.dtype in (pl.List(pl.String), pl.String, pl.Categorical):
            text = values.list.join("") if values.dtype == pl.List else values.cast(pl.String)
            yield Finding(values.name, text.str.contains(NOT_IN_XML).arg_true(), FORBIDDEN_IN_XML)


def _make_json(options: Options, files: FileGroups, writing: Writing) -> TextWriter:
    return json_writer(files.table.schema, as_lines=False, documents=files.documents)


def _make_json_lines(options: Options, files: FileGroups, writing: Writing) -> TextWriter:
    return json_writer(files.table.schema, as_lines=True, documents=files.documents)


def _make_xml(options: XmlOutputOptions, files: FileGroups, writing: Writing) -> TextWriter:
    return xml_writer(files.table.schema, options.root, options.element)


JSON = FormatWriter("json", _make_json)
JSON_LINES = FormatWriter("jsonl", _make_json_lines)
XML = FormatWriter("xml", _make_xml, XmlOutputOptions, _forbidden_characters)
