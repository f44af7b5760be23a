"""XML as rows of text, streamed: each record is dropped from the tree once it is read."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, BinaryIO

import polars as pl
from lxml import etree
from pydantic import Field

from noeva_dagster.formats.options import DocumentOptions
from noeva_dagster.formats.paths import RECORD_PATH, SAFE_XML, XML_NAME, xml_path, xml_syntax
from noeva_dagster.formats.rows import Block, Cell, Reader, Rows, cells, check_found_names, check_none_absent
from noeva_dagster.formats.signatures import SIGNATURE_BYTES, is_html
from noeva_dagster.model.errors import OptionError, UnreadableFile, cut
from noeva_dagster.model.records import LINE, ROW

_BATCH = 50_000
_PLAIN_PATH = re.compile(rf"(?:\./)?((?:{XML_NAME}/)*@?{XML_NAME})(?:/text\(\))?")

Element = Any
Values = dict[str, Cell]


class XmlOptions(DocumentOptions):
    namespaces: dict[str, str] = Field(default_factory=dict)
    """XML: prefix, then URI. The prefixes that the file declares need none."""


def _check(options: XmlOptions) -> None:
    if not RECORD_PATH.fullmatch(options.records or ""):
        raise OptionError("needs the path of the repeated element, such as `item` or `/rss/channel/item`", "records")
    options.check_paths(xml_syntax)


def _read(stream: BinaryIO, options: XmlOptions, rows: Rows) -> Rows:
    start = stream.read(SIGNATURE_BYTES)
    stream.seek(0)
    if (what := is_html(start)) and b"html" in start.lower():  # a root named `table` or `body` may well be data
        return Rows(problem=UnreadableFile(f"the file is not XML but {what}"))
    if not start.strip():
        return Rows(problem=UnreadableFile("the file is empty"))
    absent = set(options.sources)
    problems: list[UnreadableFile] = []
    records = _until_broken(_records(stream, options), problems)
    try:
        while batch := list(islice(records, _BATCH)):
            names = options.sources or dict.fromkeys(name for _, values in batch for name in values)
            check_found_names(names)
            columns = [cells(name, [values.get(name) for _, values in batch]) for name in names]
            absent -= {column.name for column in columns if column.count()}
            frame = pl.DataFrame([*columns, pl.Series(LINE, [line for line, _ in batch], pl.UInt32)])
            constants = (pl.lit(value).alias(name) for name, value in options.constants.items())
            rows.add(Block([frame.with_columns(constants).with_row_index(ROW, rows.found + 1)]))
            rows.found += len(batch)
        if problems:
            return rows.broken_by(problems[0], options)
        check_none_absent(absent if rows.found else (), options)
    except UnreadableFile as problem:
        return Rows(problem=problem)
    if not rows.found:
        rows.warnings.append(f"no element is at `{options.records}`")
    return rows


def _until_broken(
    records: Iterator[tuple[int, Values]], problems: list[UnreadableFile]
) -> Iterator[tuple[int, Values]]:
    try:
        yield from records
    except etree.XMLSyntaxError as error:
        cause = "the file is not well-formed XML, or is cut short"
        if re.search("Entity '.*' not defined", error.msg):
            cause = "the file uses an entity that is undeclared or external, and those are never read"
        problems.append(UnreadableFile(cause, error.lineno or None, cut(error.msg, 120)))


def _records(stream: BinaryIO, options: XmlOptions) -> Iterator[tuple[int, Values]]:
    path = options.records or ""
    steps, from_root = path.lstrip("./").split("/"), re.match("/[^/]", path) is not None
    encoding = options.encoding if "encoding" in options.model_fields_set else None
    tag = "{*}" + steps[-1].rpartition(":")[2]
    events = etree.iterparse(stream, tag=tag, encoding=encoding, remove_comments=True, remove_pis=True, **SAFE_XML)
    last_place, is_record, read = None, False, None
    for _, element in events:
        parent = element.getparent()
        if (parent, element.tag) != last_place:
            last_place = parent, element.tag
            is_record = _is_at(element, steps, from_root, options.namespaces)
            is_record = is_record and not any(
                _is_at(outer, steps, from_root, options.namespaces) for outer in element.iterancestors()
            )
        if is_record:
            read = read or (_reader(element, options) if options.columns else _everything)
            yield element.sourceline, read(element)
            element.clear()
            while element.getprevious() is not None:
                del parent[0]


def _tags(name: str, element: Element, namespaces: Mapping[str, str]) -> list[str]:
    """A name with no prefix is in no namespace, or in the default one."""
    prefix, _, local = name.rpartition(":")
    known = {"xml": "http://www.w3.org/XML/1998/namespace", **element.nsmap, **namespaces}
    if prefix and prefix not in known:
        raise UnreadableFile(f"the prefix `{prefix}` is declared neither in `namespaces` nor around the records")
    return [f"{{{known[prefix]}}}{local}"] if prefix else [local, f"{{{known.get(None)}}}{local}"]


def _is_at(element: Element, steps: list[str], from_root: bool, namespaces: Mapping[str, str]) -> bool:
    for step in reversed(steps):
        is_named = element is not None and element.tag.rpartition("}")[2] == step.rpartition(":")[2]
        if not is_named or element.tag not in _tags(step, element, namespaces):
            return False
        element = element.getparent()
    return element is None or not from_root


class _Wanted:
    """What is taken from one element. One walk over its children is much faster than an XPath for each field."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.attributes: list[tuple[str, str]] = []
        self.children: dict[str, _Wanted] = {}

    def collect(self, element: Element, values: Values) -> Values:
        for attribute, name in self.attributes:
            if (text := element.get(attribute)) is not None:
                _put(values, name, text)
        for child in element if self.children else ():
            if wanted := self.children.get(child.tag):
                for name in wanted.texts:
                    text = "".join(child.itertext()) if len(child) else child.text or ""
                    if name in values:
                        _put(values, name, text)
                    else:
                        values[name] = text
                if wanted.children or wanted.attributes:
                    wanted.collect(child, values)
        return values


def _reader(first: Element, options: XmlOptions) -> Callable[[Element], Values]:
    declared = {prefix: uri for inner in first.iter() for prefix, uri in inner.nsmap.items() if prefix}
    namespaces, root, searches = declared | options.namespaces, _Wanted(), {}
    for name, path in options.sources.items():
        if not (plain := _PLAIN_PATH.fullmatch(str(path))):
            try:
                searches[name] = xml_path(str(path), namespaces)
            except OptionError as mistake:
                raise UnreadableFile(f"`{path}` is {mistake}") from None
            continue
        wanted = root
        for step in plain[1].split("/"):
            tags = _tags(step.removeprefix("@"), first, namespaces)
            if step.startswith("@"):
                wanted.attributes.append((tags[0], name))
                break
            inner = wanted.children.get(tags[0]) or _Wanted()
            wanted.children |= dict.fromkeys(tags, inner)
            wanted = inner
        else:
            wanted.texts.append(name)

    def read(element: Element) -> Values:
        values = root.collect(element, {})
        for name, search in searches.items():
            for text in search(element):
                _put(values, name, text)
        return values

    return read


def _everything(element: Element, prefix: str = "", values: Values | None = None) -> Values:
    """Without `columns`: each attribute and innermost element, by its path without namespaces."""
    values = {} if values is None else values
    for attribute, text in element.items():
        _put(values, prefix + attribute.rpartition("}")[2], text)
    if prefix and not len(element):
        _put(values, prefix[:-1], element.text or "")
    for child in element:
        _everything(child, f"{prefix}{child.tag.rpartition('}')[2]}.", values)
    return values


def _put(values: Values, name: str, text: str) -> None:
    earlier = values.get(name)
    if isinstance(earlier, list):
        earlier.append(text)
    else:
        values[name] = text if earlier is None else [earlier, text]


XML = Reader(XmlOptions, _check, _read)
