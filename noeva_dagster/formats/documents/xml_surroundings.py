"""Fields from around an XML record. They may come after it, so a first pass over the file collects them."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping

from lxml import etree

from noeva_dagster.formats.documents.paths import XML_NAME, Element
from noeva_dagster.formats.documents.xml_fields import PLAIN_PATH, Values, fields_reader, local_name, without_prefix

_UPWARD = re.compile(rf"(?:\./)?(?P<up>(?:\.\./)+)(?P<down>{PLAIN_PATH.pattern})")
_STRING = re.compile(r""""[^"]*"|'[^']*'""")
# An element's attributes are known from its start, and stay while any record within it is read.
_ATTRIBUTE_ABOVE = re.compile(rf"(?:(?:\.\.?|(?:ancestor|parent)::(?:{XML_NAME}|\*)(?:\[\d+\])?)/)+@{XML_NAME}")
_OUTWARD = re.compile(r"\.\.|\b(?:ancestor|parent|preceding|following)[\w-]*\s*::|(?:^|[(\[,|=<>\s])/|\bid\s*\(")


class Surroundings:
    """Sorts the paths by what reading them takes, for records like `first`, and reads those that lead upward.

    A level counts from the record: its parent is at level 1.
    """

    def __init__(self, paths: Mapping[str, str], first: Element, namespaces: Mapping[str, str]) -> None:
        self.read_at_record: dict[str, str] = {}
        self.needs_whole_file: list[str] = []
        self._namespaces = namespaces
        self._paths: dict[int, dict[str, str]] = defaultdict(dict)  # by level, from the ancestor there
        self._values: dict[int, deque[Values]] = defaultdict(deque)  # by level, for each such ancestor in turn
        self._readers: dict[int, Callable[[Element], Values]] = {}
        self._damage: etree.XMLSyntaxError | None = None
        for name, path in paths.items():
            upward = _UPWARD.fullmatch(path)
            if _can_be_read_at_record(path):
                self.read_at_record[name] = path
            elif upward and not _leads_back_to_records(upward, first):
                self._paths[_level(upward)][name] = upward["down"]
            else:
                self.needs_whole_file.append(path)

    def collect(self, records: Iterator[Element]) -> None:
        """Makes the first pass, in which each ancestor is read once its last record has gone by."""
        if not self._paths:
            return
        ancestors: list[Element] = []
        earlier = None
        try:
            for record in records:
                record.clear()
                if earlier is not None:
                    earlier.getparent().remove(earlier)
                earlier = record
                if _has_other_parent(record, ancestors):
                    following = list(record.iterancestors())
                    self._leave(ancestors, following)
                    ancestors = following
        except etree.XMLSyntaxError as error:
            self._damage = error
        self._leave(ancestors, following=[])

    def _leave(self, ancestors: list[Element], following: list[Element]) -> None:
        """Reads and drops those ancestors of one record that the following record does not have."""
        for level, ancestor in enumerate(ancestors, 1):
            if level in self._paths and _at_level(following, level) is not ancestor:
                self._read_ancestor(ancestor, level)
            parent = ancestor.getparent()
            if parent is not None and ancestor not in following:
                parent.remove(ancestor)

    def _read_ancestor(self, ancestor: Element, level: int) -> None:
        if level not in self._readers:
            self._readers[level] = fields_reader(self._paths[level], ancestor, self._namespaces)
        if self._damage and ancestor.getnext() is None:
            del ancestor[-1:]  # the break may be inside its last child
        values = self._readers[level](ancestor)
        may_be_incomplete = self._damage is not None and len(values) != len(self._paths[level])
        if not may_be_incomplete:  # what it lacks could lie past the break
            self._values[level].append(values)

    def added_to(self, read: Callable[[Element], Values]) -> Callable[[Element], Values]:
        """Returns the reader for the second pass, which must get the same records in the same order."""
        if not self._paths:
            return read
        ancestors: list[Element] = []
        by_level: dict[int, Values] = {}

        def read_with_surroundings(record: Element) -> Values:
            nonlocal ancestors
            if _has_other_parent(record, ancestors):
                earlier = ancestors
                ancestors = list(record.iterancestors())
                for level in self._paths:
                    if level > len(ancestors):
                        by_level[level] = {}
                    elif _at_level(earlier, level) is not _at_level(ancestors, level):
                        by_level[level] = self._next_values(level)
            values = read(record)
            for surrounding in by_level.values():
                values |= surrounding
            return values

        return read_with_surroundings

    def _next_values(self, level: int) -> Values:
        if self._damage and not self._values[level]:
            raise self._damage
        return self._values[level].popleft()


def leads_outward(path: str) -> bool:
    return _OUTWARD.search(_STRING.sub("", path)) is not None


def _can_be_read_at_record(path: str) -> bool:
    return not leads_outward(path) or _ATTRIBUTE_ABOVE.fullmatch(path) is not None


def _level(upward: re.Match[str]) -> int:
    return upward["up"].count("../")


def _leads_back_to_records(upward: re.Match[str], record: Element) -> bool:
    """Says whether a path goes down again the way it came up, into what the first pass drops."""
    came_from = _at_level([record, *record.iterancestors()], _level(upward))
    first_step = upward["down"].removeprefix("./").partition("/")[0]
    return came_from is not None and local_name(came_from) == without_prefix(first_step)


def _has_other_parent(record: Element, ancestors: list[Element]) -> bool:
    return not ancestors or record.getparent() is not ancestors[0]


def _at_level(ancestors: list[Element], level: int) -> Element | None:
    return ancestors[level - 1] if level <= len(ancestors) else None
