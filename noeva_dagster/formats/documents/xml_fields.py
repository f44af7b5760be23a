"""What is taken from one XML element: the fields that paths name, or everything."""

import re
from collections.abc import Callable, Mapping

from noeva_dagster.formats.documents.paths import XML_NAME, Element, xml_path
from noeva_dagster.formats.rows import Cell
from noeva_dagster.model.errors import OptionError, UnreadableFile

PLAIN_PATH = re.compile(rf"(?:\./)?((?:{XML_NAME}/)*@?{XML_NAME})(?:/text\(\))?")

Values = dict[str, Cell]


def tags(name: str, element: Element, namespaces: Mapping[str, str]) -> list[str]:
    """A name with no prefix is in no namespace, or in the default one."""
    prefix, _, local = name.rpartition(":")
    known = {"xml": "http://www.w3.org/XML/1998/namespace", **element.nsmap, **namespaces}
    if prefix and prefix not in known:
        raise UnreadableFile(f"the prefix `{prefix}` is declared neither in `namespaces` nor around the records")
    return [f"{{{known[prefix]}}}{local}"] if prefix else [local, f"{{{known.get(None)}}}{local}"]


def local_name(element: Element) -> str:
    return str(element.tag.rpartition("}")[2])


def own_names(record: Element) -> list[str]:
    """The names of a record's children and attributes, without their namespaces."""
    names = [child.tag for child in record] + record.keys()
    return [name.rpartition("}")[2] for name in names]


class _Wanted:
    """One walk over an element's children is much faster than an XPath for each field."""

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


def fields_reader(
    paths: Mapping[str, str], first: Element, namespaces: Mapping[str, str]
) -> Callable[[Element], Values]:
    """For elements like `first`, whose prefixes it takes."""
    declared = {prefix: uri for inner in first.iter() for prefix, uri in inner.nsmap.items() if prefix}
    namespaces, root, searches = {**declared, **namespaces}, _Wanted(), {}
    defaults = {each.nsmap[None] for each in (first, *first.iterancestors()) if each.nsmap.get(None)}
    for name, path in paths.items():
        if not (plain := PLAIN_PATH.fullmatch(path)):
            try:
                searches[name] = xml_path(path, namespaces, defaults)
            except OptionError as mistake:
                raise UnreadableFile(f"`{path}` is {mistake}") from None
            continue
        wanted = root
        for step in plain[1].split("/"):
            found = tags(step.removeprefix("@"), first, namespaces)
            if step.startswith("@"):
                wanted.attributes.append((found[0], name))
                break
            inner = wanted.children.get(found[0]) or _Wanted()
            wanted.children |= dict.fromkeys(found, inner)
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


def everything(record: Element) -> Values:
    """Each attribute and text, by its path without namespaces. The record's own text takes the record's name."""
    values: Values = {}
    if own := _own_text(record).strip():
        _put(values, local_name(record), own)
    _inner(record, "", values)
    return values


def _inner(element: Element, prefix: str, values: Values) -> None:
    for attribute, text in element.items():
        _put(values, prefix + attribute.rpartition("}")[2], text)
    for child in element:
        path = prefix + child.tag.rpartition("}")[2]
        if not len(child):
            for attribute, text in child.items():
                _put(values, f"{path}.{attribute.rpartition('}')[2]}", text)
            _put(values, path, child.text or "")
            continue
        if _own_text(child).strip():
            _put(values, path, "".join(child.itertext()))
        _inner(child, f"{path}.", values)


def _own_text(element: Element) -> str:
    return "".join([element.text or "", *(child.tail or "" for child in element)])


def _put(values: Values, name: str, text: str) -> None:
    earlier = values.get(name)
    if isinstance(earlier, list):
        earlier.append(text)
    else:
        values[name] = text if earlier is None else [earlier, text]
