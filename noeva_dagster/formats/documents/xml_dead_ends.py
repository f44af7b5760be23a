"""Finds the XML elements that should hold records and hold none, such as an order without its lines."""

from collections.abc import Callable

from lxml import etree

from noeva_dagster.formats.documents.dead_ends import DeadEnd
from noeva_dagster.formats.documents.paths import Element
from noeva_dagster.formats.documents.xml_fields import local_name


class DeadEndFinder:
    """It is shown the parent of each record, and every finished part of the tree before that part is dropped.

    An element should hold records if `records` names it, or if it is like one that does: it has the same name, and so
    has its parent.
    """

    def __init__(self, names: list[str], is_named: Callable[[Element], bool]) -> None:
        """`names` are those that `records` has before the record's own. `is_named` also checks the ancestors."""
        self.found: list[DeadEnd] = []
        self.has_seen_empty_list = False
        self._is_named = is_named
        self._names = {name.rpartition(":")[2] for name in names}  # of all that may hold records, for a quick test
        self._kinds: set[tuple[str, str]] = set()  # the parent's tag and its own, of each element that held records
        self._holders: set[Element] = set()  # those elements, while they are in the tree

    def note_holder(self, element: Element) -> None:
        """Notes that this element holds records, and so do those around it."""
        while element is not None and element not in self._holders:
            self._holders.add(element)
            parent = element.getparent()
            if parent is not None:
                self._names.add(local_name(element))
                self._kinds.add((parent.tag, element.tag))
            element = parent

    def look_in(self, part: Element) -> None:
        elements = part.iter() if len(part) else [part]  # most are leaves, and an iterator is slow to make
        for element in elements:
            if element in self._holders:
                self._holders.remove(element)
            elif local_name(element) in self._names and self._is_where_the_path_ends(element):
                self._note_end(element)

    def look_in_file_without_records(self, root: Element) -> None:
        """No record shows here what holds records, so the elements that `records` names have to."""
        if not self._names:
            self.has_seen_empty_list = _is_empty(root)
            return
        for element in root.iter():
            if local_name(element) in self._names and self._is_named(element):
                self.note_holder(element.getparent())
        self.look_in(root)

    def _is_where_the_path_ends(self, element: Element) -> bool:
        return self._should_hold_records(element) and not any(map(self._should_hold_records, element))

    def _should_hold_records(self, element: Element) -> bool:
        parent = element.getparent()
        if parent is not None and (parent.tag, element.tag) in self._kinds:
            return True
        return self._is_named(element)

    def _note_end(self, element: Element) -> None:
        # The root's attributes say something of the file, such as its date, and are no record.
        is_empty_root = element.getparent() is None and not _has_content(element)
        if is_empty_root or _is_empty(element):
            self.has_seen_empty_list = True
        else:
            text = etree.tostring(element, encoding="unicode", with_tail=False)
            self.found.append(DeadEnd(text, element.sourceline))


def _has_content(element: Element) -> bool:
    return len(element) > 0 or bool((element.text or "").strip())


def _is_empty(element: Element) -> bool:
    """Tells whether it says no more than that there is nothing, as `<lines/>` and `<lines count="0"/>` do."""
    for name, value in element.items():
        is_about_schema = name.startswith("{http://www.w3.org/2001/XMLSchema-instance}")
        if value != "0" and not is_about_schema:
            return False
    return not _has_content(element)
