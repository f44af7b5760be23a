"""What is taken from one XML element: the fields that paths name, or everything."""

import re
from collections.abc import Callable, Mapping

from noeva_dagster.formats.documents.paths import XML_NAME, Element, xml_path
from noeva_dagster.formats.rows import Cell
from noeva_dagster.model.errors import OptionError, UnreadableFile

PLAIN_PATH = re.compile(rf"(?:\./)?((?:{XML_NAME}/)*@?{XML_NAME})(?:/text\(\))?")

Values = dict[str, Cell]


def tags(name: str, element: Element, namespaces: Mapping[str, str]) -> list[str]:
    """Returns the tags that a name may stand for. One with no prefix is in no namespace, or in the default one."""
    prefix, _, local = name.rpartition(":")
    known = {"xml": "http://www.w3.org/XML/1998/namespace", **element.nsmap, **namespaces}
    if not prefix:
        return [local, f"{{{known.get(None)}}}{local}"]
    if prefix not in known:
        raise UnreadableFile(f"the prefix `{prefix}` is declared neither in `namespaces` nor around the records")
    return [f"{{{known[prefix]}}}{local}"]


def without_prefix(name: str) -> str:
    return name.rpartition(":")[2]


def local_name(element: Element) -> str:
    return str(element.tag.rpartition("}")[2])


def own_names(record: Element) -> list[str]:
    """Returns the names of a record's children and attributes, without their namespaces."""
    names = [child.tag for child in record] + record.keys()
    return [name.rpartition("}")[2] for name in names]


class _PathTree:
    """Plain paths as one tree, since one walk over an element's children is much faster than an XPath for each."""

    def __init__(self) -> None:
        self.text_fields: list[str] = []  # those whose path ends at this element
        self.attribute_fields: dict[str, str] = {}  # the attribute of this element that each takes
        self.children: dict[str, _PathTree] = {}  # by tag

    def add(self, field: str, path: str, tags_of: Callable[[str], list[str]]) -> None:
        step, _, rest = path.partition("/")
        possible_tags = tags_of(step.removeprefix("@"))
        if step.startswith("@"):
            self.attribute_fields[field] = possible_tags[0]
            return
        child = self.children.get(possible_tags[0]) or _PathTree()
        self.children |= dict.fromkeys(possible_tags, child)
        if rest:
            child.add(field, rest, tags_of)
        else:
            child.text_fields.append(field)

    def collect(self, element: Element, values: Values) -> None:
        for field, attribute in self.attribute_fields.items():
            text = element.get(attribute)
            if text is not None:
                _put(values, field, text)
        if not self.children:
            return
        for child in element:
            tree = self.children.get(child.tag)
            if tree is None:
                continue
            for field in tree.text_fields:
                text = "".join(child.itertext()) if len(child) else child.text or ""
                if field in values:
                    _put(values, field, text)
                else:  # as is usual, and this spares a call
                    values[field] = text
            if tree.children or tree.attribute_fields:
                tree.collect(child, values)


def fields_reader(
    paths: Mapping[str, str], first: Element, namespaces: Mapping[str, str]
) -> Callable[[Element], Values]:
    """Returns the function that reads these paths from elements like `first`, whose prefixes it takes."""
    namespaces = {**_prefixes_within(first), **namespaces}
    defaults = {element.nsmap[None] for element in (first, *first.iterancestors()) if element.nsmap.get(None)}
    tree = _PathTree()
    searches = {}
    for field, path in paths.items():
        if plain := PLAIN_PATH.fullmatch(path):
            tree.add(field, plain[1], lambda name: tags(name, first, namespaces))
            continue
        try:
            searches[field] = xml_path(path, namespaces, defaults)
        except OptionError as mistake:
            raise UnreadableFile(f"`{path}` is {mistake}") from None

    def read(element: Element) -> Values:
        values: Values = {}
        tree.collect(element, values)
        for field, search in searches.items():
            for text in search(element):
                _put(values, field, text)
        return values

    return read


def _prefixes_within(element: Element) -> dict[str, str]:
    return {prefix: uri for inner in element.iter() for prefix, uri in inner.nsmap.items() if prefix}


def everything(record: Element) -> Values:
    """Returns each attribute and text, by its path without namespaces. The record's own text takes its name."""
    values: Values = {}
    if text := _own_text(record).strip():
        _put(values, local_name(record), text)
    _put_contents(record, "", values)
    return values


def _put_contents(element: Element, prefix: str, values: Values) -> None:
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
        _put_contents(child, f"{path}.", values)


def _own_text(element: Element) -> str:
    return "".join([element.text or "", *(child.tail or "" for child in element)])


def _put(values: Values, name: str, text: str) -> None:
    """Sets a value, or makes a list of it if the name has one already."""
    earlier = values.get(name)
    if isinstance(earlier, list):
        earlier.append(text)
    else:
        values[name] = text if earlier is None else [earlier, text]
