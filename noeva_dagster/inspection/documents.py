"""Finds the records of a JSON, XML or Parquet file, and the path of each field."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import polars as pl
from lxml import etree

from noeva_dagster.formats.documents.paths import SAFE_XML
from noeva_dagster.formats.documents.xml_fields import local_name
from noeva_dagster.formats.limits import MAX_JSON_DOCUMENT, MAX_LINE
from noeva_dagster.inspection.table import field_names
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import UnreadableFile, cut

_SAMPLE = 10_000  # records


def _options(format_: str, paths: dict[str, str], records: str = "") -> dict[str, Any]:
    """`paths` has each field's heading, by its path."""
    if not paths:
        raise UnreadableFile("the file holds no list of records with fields")
    columns = dict(zip(field_names(paths.values()), paths, strict=True))
    return {"format": format_, **({"records": records} if records else {}), "columns": columns}


def parquet_options(stream: BinaryIO) -> dict[str, Any]:
    try:
        return _options("parquet", {name: name for name in pl.read_parquet_schema(stream)})
    except (pl.exceptions.PolarsError, OSError) as error:
        raise UnreadableFile("the Parquet file is damaged or cut short", found=cut(str(error), 120)) from None


def json_options(stream: BinaryIO, encoding: str | None) -> dict[str, Any]:
    text = stream.read(MAX_JSON_DOCUMENT).decode(encoding or "utf-8-sig", "replace")
    lines = list(islice(filter(str.strip, text[:MAX_LINE].split("\n")), _SAMPLE))
    try:
        if len(lines) > 1 and lines[0].rstrip().endswith("}") and (documents := list(_json_lines(lines))):
            return _options("jsonl", _json_paths(documents))
        document = read_json(text)
    except ValueError as error:
        raise UnreadableFile("the file is not JSON, or is cut short", found=str(error)) from None
    path, records = max(_lists(document), key=lambda found: len(found[1]), default=("", None))
    if records is None:
        return _options("jsonl", _json_paths([document] if len(lines) == 1 else []))
    return _options("json", _json_paths(records[:_SAMPLE]), path)


def _json_lines(lines: list[str]) -> Iterator[Any]:
    for line in lines:
        try:
            yield read_json(line)
        except ValueError:
            continue


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def _lists(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        yield ".".join(path), value
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from _lists(inner, (*path, _key(key)))


def _json_paths(records: list[Any]) -> dict[str, str]:
    def leaves(value: dict[str, Any], keys: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for key, inner in value.items():
            yield from leaves(inner, (*keys, key)) if isinstance(inner, dict) and inner else [(*keys, key)]

    found = dict.fromkeys(keys for record in records if isinstance(record, dict) for keys in leaves(record, ()))
    parents = {keys[:length] for keys in found for length in range(len(keys))}
    return {".".join(map(_key, keys)): " ".join(keys) for keys in found if keys not in parents}


def xml_options(stream: BinaryIO) -> dict[str, Any]:
    try:
        root = etree.parse(stream, etree.XMLParser(remove_comments=True, remove_pis=True, **SAFE_XML)).getroot()
    except etree.XMLSyntaxError as error:
        raise UnreadableFile("the file is not well-formed XML, or is cut short", found=cut(error.msg, 120)) from None
    if root.tag == "{urn:schemas-microsoft-com:office:spreadsheet}Workbook":
        raise UnreadableFile("the file is an XML workbook of Excel 2003; save it as xlsx")
    records = _repeated(root)
    steps = [_name(element) for element in (*reversed(list(records[0].iterancestors())), records[0])]
    paths = dict.fromkeys(path for record in records[:_SAMPLE] for path in _xml_paths(record, ""))
    headings = {path: steps[-1] if path == "text()" else re.sub(r"[\w.-]+:", "", path) for path in paths}
    return _options("xml", headings, "/" + "/".join(steps))


def _repeated(root: Any) -> list[Any]:
    """The outermost element with fields that comes several times, or else the fullest."""
    level = [root]
    while level := [child for element in level for child in element if len(child) or child.attrib]:
        ((place, count),) = Counter((each.getparent().tag, each.tag) for each in level).most_common(1)
        if count > 1:
            return [each for each in level if (each.getparent().tag, each.tag) == place]
    return [max(root.iter(), key=lambda element: len(element) + len(element.attrib))]


def _name(element: Any) -> str:
    return f"{element.prefix}:" * bool(element.prefix) + local_name(element)


def _xml_paths(element: Any, path: str) -> Iterator[str]:
    has_text = any((text or "").strip() for text in (element.text, *(child.tail for child in element)))
    if has_text or (path and not len(element) and not element.attrib):
        yield path.removesuffix("/") or "text()"
    yield from (f"{path}@{name}" for name in element.attrib if "{" not in name)
    for child in () if has_text and path else element:
        yield from _xml_paths(child, f"{path}{_name(child)}/")
