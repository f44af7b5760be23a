"""Finds the elements that `records` names, as the file streams by."""

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, BinaryIO

from lxml import etree
from pydantic import Field

from noeva_dagster.formats.documents.paths import SAFE_XML, Element
from noeva_dagster.formats.documents.xml_fields import local_name, tags, without_prefix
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


@dataclass(frozen=True)
class RecordPath:
    """A path of element names, as `records` gives it."""

    names: list[str]
    starts_at_root: bool
    namespaces: Mapping[str, str]

    @classmethod
    def of(cls, options: XmlOptions) -> "RecordPath":
        path = options.records or ""
        starts_at_root = re.match("/[^/]", path) is not None
        return cls(path.lstrip("./").split("/"), starts_at_root, options.namespaces)

    def ends_at(self, element: Element) -> bool:
        return self._names_lead_to(element, self.names)

    def passes_through(self, element: Element) -> bool:
        """Says whether the path names this element on its way to a record."""
        return any(self._names_lead_to(element, self.names[:length]) for length in range(1, len(self.names)))

    def _names_lead_to(self, element: Element, names: list[str]) -> bool:
        for name in reversed(names):
            has_local_name = element is not None and local_name(element) == without_prefix(name)
            if not has_local_name or element.tag not in tags(name, element, self.namespaces):
                return False
            element = element.getparent()
        return element is None or not self.starts_at_root


def record_elements(stream: BinaryIO, options: XmlOptions) -> Iterator[Element]:
    """Yields each record once it has ended, from the file's start. One within another is part of that one."""
    path = RecordPath.of(options)
    last_place = None
    is_record = False
    for element in ended_elements(stream, options, "{*}" + without_prefix(path.names[-1])):
        place = (element.getparent(), element.tag)
        if place != last_place:  # or else the answer is that for its sibling
            last_place = place
            is_record = path.ends_at(element) and not any(map(path.ends_at, element.iterancestors()))
        if is_record:
            yield element


def ended_elements(stream: BinaryIO, options: TextOptions, *tags: str) -> Iterator[Element]:
    """Yields each element with one of these tags once it has ended, from the file's start."""
    stream.seek(0)
    parse = partial(etree.iterparse, tag=tags, remove_comments=True, remove_pis=True, **SAFE_XML)
    if options.chosen_encoding:  # Python decodes it, since libxml2 knows other encodings, and by other names
        events = parse(codecs.EncodedFile(stream, "utf-8", options.chosen_encoding), encoding="utf-8")
    else:
        events = parse(stream)
    return map(itemgetter(1), events)  # each event is "end" and an element
