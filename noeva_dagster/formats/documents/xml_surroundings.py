"""Fields from around an XML record. They may come after it, so a first pass over the file collects them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from lxml import etree

from noeva_dagster.formats.documents.paths import XML_NAME, Element
from noeva_dagster.formats.documents.xml_fields import PLAIN_PATH, Values, fields_reader, local_name

_UPWARD = re.compile(rf"(?:\./)?((?:\.\./)+)({PLAIN_PATH.pattern})")
# An element's attributes are known from its start, and stay while any record within it is read.
_ATTRIBUTE_ABOVE = re.compile(rf"(?:(?:\.\.?|(?:ancestor|parent)::(?:{XML_NAME}|\*)(?:\[\d+\])?)/)+@{XML_NAME}")
_OUTWARD = re.compile(r"\.\.|\b(?:ancestor|parent|preceding|following)[\w-]*\s*::|(?:^|[(\[,|=<>\s])/|\bid\s*\(")


class Surroundings:
    """Sorts the paths by what reading them takes, for records like `first`."""

    def __init__(self, paths: Mapping[str, str], first: Element, namespaces: Mapping[str, str]) -> None:
        self.own: dict[str, str] = {}  # read at the record
        self.needs_whole_file: list[str] = []
        self._namespaces = namespaces
        self._paths: dict[int, dict[str, str]] = defaultdict(dict)  # by how many levels up
        self._values: dict[int, list[Values]] = defaultdict(list)  # by level, for each such ancestor in turn
        self._readers: dict[int, Callable[[Element], Values]] = {}
        self._problem: etree.XMLSyntaxError | None = None
        around = [local_name(each) for each in (first, *first.iterancestors())]
        for name, path in paths.items():
            if _ATTRIBUTE_ABOVE.fullmatch(path) or not _OUTWARD.search(re.sub(r""""[^"]*"|'[^']*'""", "", path)):
                self.own[name] = path
            elif (upward := _UPWARD.fullmatch(path)) and not _enters(upward[2], around, level := len(upward[1]) // 3):
                self._paths[level][name] = upward[2]
            else:
                self.needs_whole_file.append(path)

    def collect(self, records: Iterator[Element]) -> None:
        if not self._paths:
            return
        open_ones: list[Element] = []
        earlier = None
        try:
            for record in records:
                record.clear()
                if earlier is not None:
                    earlier.getparent().remove(earlier)
                earlier = record
                if not open_ones or record.getparent() is not open_ones[0]:
                    self._close(open_ones, open_ones := list(record.iterancestors()))
        except etree.XMLSyntaxError as problem:
            self._problem = problem
        self._close(open_ones, [])

    def _close(self, ancestors: list[Element], following: list[Element]) -> None:
        for level, ancestor in enumerate(ancestors, 1):
            if level in self._paths and following[level - 1 : level] != [ancestor]:
                if level not in self._readers:
                    self._readers[level] = fields_reader(self._paths[level], ancestor, self._namespaces)
                if self._problem and ancestor.getnext() is None:
                    del ancestor[-1:]  # the break may be inside it
                values = self._readers[level](ancestor)
                if not self._problem or len(values) == len(self._paths[level]):  # the rest may lie past the break
                    self._values[level].append(values)
            if ancestor not in following and (parent := ancestor.getparent()) is not None:
                parent.remove(ancestor)

    def added_to(self, read: Callable[[Element], Values]) -> Callable[[Element], Values]:
        """For the second pass, which gives it the same records in the same order."""
        waiting = {level: iter(self._values[level]) for level in self._paths}
        ancestors: list[Element] = []
        current: dict[int, Values] = {}

        def read_with_surroundings(record: Element) -> Values:
            if not ancestors or record.getparent() is not ancestors[0]:
                earlier, ancestors[:] = ancestors.copy(), record.iterancestors()
                for level in waiting:
                    if level > len(ancestors):
                        current[level] = {}
                    elif earlier[level - 1 : level] != [ancestors[level - 1]]:
                        if (found := next(waiting[level], None)) is None:
                            raise self._problem  # type: ignore[misc]
                        current[level] = found
            values = read(record)
            for found in current.values():
                values |= found
            return values

        return read_with_surroundings if waiting else read


def _enters(path: str, around: list[str], level: int) -> bool:
    """Whether it leads back down among the records, which the first pass drops."""
    return [path.removeprefix("./").partition("/")[0].rpartition(":")[2]] == around[level - 1 : level]
