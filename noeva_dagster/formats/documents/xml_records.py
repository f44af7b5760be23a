"""Finds the elements that `records` names, as the file streams by."""

import codecs
import re
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from lxml import etree
from pydantic import Field

from noeva_dagster.formats.documents.paths import SAFE_XML, Element
from noeva_dagster.formats.documents.xml_fields import local_name, tags
from noeva_dagster.formats.options import DocumentOptions, TextOptions
from noeva_dagster.model.errors import UnreadableFile, cut


class XmlOptions(DocumentOptions):
    namespaces: dict[str, str] = Field(default_factory=dict)
    """XML: prefix, then URI. The prefixes that the file declares need none."""


def broken_xml(error: Any) -> UnreadableFile:
    cause = "the file is not well-formed XML, or is cut short"
    if re.search("Entity '.*' not defined", error.msg):
        cause = "the file uses an entity that is undeclared or external, and those are never read"
    return UnreadableFile(cause, error.lineno or None, cut(error.msg, 120))


def record_steps(options: XmlOptions) -> tuple[list[str], bool]:
    """The names in `records`, and whether the first must be the root's."""
    path = options.records or ""
    return path.lstrip("./").split("/"), re.match("/[^/]", path) is not None


def record_elements(stream: BinaryIO, options: XmlOptions) -> Iterator[Element]:
    """Each record once it has ended, from the file's start."""
    steps, from_root = record_steps(options)
    last_place, is_record = None, False
    for _, element in ended_elements(stream, options, "{*}" + steps[-1].rpartition(":")[2]):
        if (place := (element.getparent(), element.tag)) != last_place:
            last_place = place
            is_record = is_at(element, steps, from_root, options.namespaces) and not any(
                is_at(outer, steps, from_root, options.namespaces) for outer in element.iterancestors()
            )
        if is_record:
            yield element


def ended_elements(stream: BinaryIO, options: TextOptions, *tags: str) -> Any:
    stream.seek(0)
    source: Any = stream
    # libxml2 knows other encodings than Python does, and by other names.
    if is_given := "encoding" in options.model_fields_set:
        source = codecs.EncodedFile(stream, "utf-8", options.encoding)
    encoding = "utf-8" if is_given else None
    return etree.iterparse(source, tag=tags, encoding=encoding, remove_comments=True, remove_pis=True, **SAFE_XML)


def is_at(element: Element, steps: list[str], from_root: bool, namespaces: Mapping[str, str]) -> bool:
    for step in reversed(steps):
        is_named = element is not None and local_name(element) == step.rpartition(":")[2]
        if not is_named or element.tag not in tags(step, element, namespaces):
            return False
        element = element.getparent()
    return element is None or not from_root
