"""Finds the records of a JSON, XML or Parquet file, and the path of each field."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from lxml import etree

from noeva_dagster.formats import parquet
from noeva_dagster.formats.documents.paths import SAFE_XML
from noeva_dagster.formats.documents.xml_fields import local_name
from noeva_dagster.formats.limits import MAX_JSON_DOCUMENT, MAX_LINE
from noeva_dagster.inspection import cues
from noeva_dagster.inspection.table import field_names
from noeva_dagster.inspection.words import role_of, says
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import UnreadableFile, cut

_SAMPLE = 10_000  # records


def _options(format_: str, paths: dict[str, str], records: str = "") -> dict[str, Any]:
    """`paths` has each field's heading, by its path."""
    if not paths:
        raise UnreadableFile("the file holds no list of records with fields")
    options: dict[str, Any] = {"format": format_}
    if records:
        options["records"] = records
    options["columns"] = dict(zip(field_names(paths.values()), paths, strict=True))
    return options


def parquet_options(stream: BinaryIO) -> dict[str, Any]:
    return _options("parquet", {name: name for name in parquet.column_names(stream)})


def json_options(stream: BinaryIO, encoding: str | None) -> dict[str, Any]:
    text = stream.read(MAX_JSON_DOCUMENT).decode(encoding or "utf-8-sig", "replace")
    lines = list(islice(filter(str.strip, text[:MAX_LINE].split("\n")), _SAMPLE))
    if documents := _json_lines(lines):
        return _options("jsonl", _json_paths(documents))
    try:
        document = read_json(text)
    except ValueError as error:
        raise UnreadableFile("the file is not JSON, or is cut short", found=str(error)) from None
    longest = max(_record_lists(document), key=lambda found: len(found.records), default=None)
    if longest:
        return _options("json", _json_paths(longest.records[:_SAMPLE]), longest.path)
    is_one_json_line = len(lines) == 1
    return _options("jsonl", _json_paths([document] if is_one_json_line else []))


def _json_lines(lines: list[str]) -> list[Any]:
    """Returns the documents of a file that has one on each line, and none for any other file."""
    if len(lines) < 2 or not lines[0].rstrip().endswith("}"):
        return []
    documents = []
    for line in lines:
        with suppress(ValueError):
            documents.append(read_json(line))
    return documents


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


class _RecordList(NamedTuple):
    path: str
    records: list[Any]


def _record_lists(value: Any, keys: tuple[str, ...] = ()) -> Iterator[_RecordList]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        yield _RecordList(".".join(map(_key, keys)), value)
    elif isinstance(value, dict):
        is_record = any(role_of(key) == "id" for key in value)
        for key, inner in value.items():
            if not (is_record and says(key, cues.PARTS)):
                yield from _record_lists(inner, (*keys, key))


def _leaves(record: dict[str, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yields the keys that lead to each value of a record, through any maps within it."""
    for key, inner in record.items():
        if isinstance(inner, dict) and inner:
            yield from _leaves(inner, (*keys, key))
        else:
            yield (*keys, key)


def _json_paths(records: list[Any]) -> dict[str, str]:
    """Returns each field's heading by its path. What is a map in any record is no field itself."""
    leaves = dict.fromkeys(keys for record in records if isinstance(record, dict) for keys in _leaves(record))
    parents = {keys[:length] for keys in leaves for length in range(len(keys))}
    return {".".join(map(_key, keys)): " ".join(keys) for keys in leaves if keys not in parents}


def xml_options(stream: BinaryIO) -> dict[str, Any]:
    try:
        root = etree.parse(stream, etree.XMLParser(remove_comments=True, remove_pis=True, **SAFE_XML)).getroot()
    except etree.XMLSyntaxError as error:
        raise UnreadableFile("the file is not well-formed XML, or is cut short", found=cut(error.msg, 120)) from None
    if root.tag == "{urn:schemas-microsoft-com:office:spreadsheet}Workbook":
        raise UnreadableFile("the file is an XML workbook of Excel 2003; save it as xlsx")
    records = _repeated(root)
    first = records[0]
    from_the_root = reversed([first, *first.iterancestors()])
    records_path = "/" + "/".join(map(_name, from_the_root))
    paths = dict.fromkeys(path for record in records[:_SAMPLE] for path in _xml_paths(record, ""))
    return _options("xml", {path: _xml_heading(path, first) for path in paths}, records_path)


def _xml_heading(path: str, record: Any) -> str:
    if path == "text()":
        return _name(record)
    return re.sub(r"[\w.-]+:", "", path)  # without the prefixes of namespaces


def _repeated(root: Any) -> list[Any]:
    """Returns the outermost elements with fields that come several times, or else the one fullest element."""
    level = _children_with_fields([root])
    while level:
        by_place: dict[tuple[str, str], list[Any]] = {}
        for element in level:
            by_place.setdefault((element.getparent().tag, element.tag), []).append(element)
        commonest = max(by_place.values(), key=len)
        if len(commonest) > 1:
            return _lone_record_around(commonest[0]) or commonest
        level = _children_with_fields(level)
    return [max(root.iter(), key=_field_count)]


def _lone_record_around(repeated: Any) -> list[Any]:
    """Returns the one record of a feed, if what is repeated is only a part of it, such as its shipping rates."""
    if says(local_name(repeated), cues.RECORDS):
        return []
    around = list(repeated.iterancestors())
    records = [element for element in around if local_name(element).lower() in cues.RECORDS.split()]
    if not records and says(local_name(repeated), cues.PARTS):
        records = [element for element in around if _has_an_id(element)]
    return records[:1]


def _has_an_id(element: Any) -> bool:
    names = [*map(local_name, element), *element.attrib]
    return any(role_of(name) == "id" for name in names)


def _children_with_fields(elements: list[Any]) -> list[Any]:
    return [child for element in elements for child in element if _field_count(child)]


def _field_count(element: Any) -> int:
    return len(element) + len(element.attrib)


def _name(element: Any) -> str:
    return f"{element.prefix}:{local_name(element)}" if element.prefix else local_name(element)


def _xml_paths(element: Any, path: str) -> Iterator[str]:
    """Yields the paths of the fields in an element. `path` is empty for the record itself, and else ends with `/`."""
    texts = (element.text, *(child.tail for child in element))
    has_text = any(text.strip() for text in texts if text)
    if not path:
        if has_text:
            yield "text()"
    elif has_text or not _field_count(element):
        yield path.removesuffix("/")
    for name in element.attrib:
        if "{" not in name:  # those of a namespace
            yield f"{path}@{name}"
    if path and has_text:  # its children are markup within the text
        return
    for child in element:
        yield from _xml_paths(child, f"{path}{_name(child)}/")
