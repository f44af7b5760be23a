"""Gives a YAML text other data. What has not changed keeps every byte, and a comment stays with its item.

The old text and the new data are walked together. An unchanged value is copied, a changed list or map is put together
again from its items, and anything else is written anew.
"""

import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from noeva_dagster.definition.yaml_spans import YamlItem, YamlSpan, column_of, line_before, spans_of
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import DefinitionError, NoevaError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.yaml_file import Document, flow

_LONGEST_INLINE = 100  # characters
_INDENT = 2
_MERGE_KEY = "<<"

_ListOrMap = list[Any] | dict[Any, Any]


class Was(NamedTuple):
    """Marks an item of the new data with the key or the position that it had, or with None if it is new.

    The key of an item that was in a list may also be that item's text.
    """

    key: str | int | None
    value: Any


def plain(data: Any) -> Any:
    """Returns the data without its `Was` marks."""
    if isinstance(data, Was):
        return plain(data.value)
    if isinstance(data, dict):
        return {key: plain(value) for key, value in data.items()}
    if isinstance(data, list):
        return [plain(item) for item in data]
    return data


def rewritten(text: str, path: Path, new: Any) -> str:
    """Returns the text with the new data. It is read back first, so that no wrong text is ever returned."""
    old = Document.parse(text, path).data
    root = spans_of(text)
    body = _Rewriter(text).value(root, old, new, key_column=-_INDENT)  # so that the root's own keys are at column 0
    changed = text[: root.start] + body + text[root.end :]
    with suppress(DefinitionError):
        if _is_same_data(Document.parse(changed, path).data, plain(new)):
            return changed
    raise NoevaError(f"{path.name} is written in a way that cannot be changed here; edit it by hand")


def _is_same_data(one: Any, other: Any) -> bool:
    """Ignores the order of keys, and the type that holds a number."""
    return bool(read_json(json_text(one)) == read_json(json_text(other)))


def excerpt(text: str, key: str, position: int) -> str | None:
    """Returns one item of the list under this top-level key, as a text of its own.

    Gives None if the item needs an anchor that stands elsewhere.
    """
    listed = next(item.value for item in spans_of(text).items if item.key and item.key.text == key)
    span = listed.items[position].value
    if span.aliases - span.anchors:
        return None
    written = text[span.start : span.end]
    if not written.startswith("\n"):
        written = " " * column_of(text, span.start) + written
    return textwrap.dedent(written).strip("\n") + "\n"


def as_yaml(data: dict[str, Any]) -> str:
    """Returns the text of a new file with this data."""
    return _new_block(plain(data), 0).lstrip() + "\n"


def _new_block(data: _ListOrMap, column: int) -> str:
    """Writes each item on a line of its own, with a line break before it."""
    margin = "\n" + " " * column
    if isinstance(data, list):
        return "".join(f"{margin}- {flow(item)}" for item in data)
    return "".join(margin + _joined(f"{flow(key)}: ", _new_value(value, column)) for key, value in data.items())


def _new_value(data: Any, key_column: int | None) -> str:
    """Writes a value inline, unless it is large and stands in a block map, whose keys are at `key_column`."""
    if key_column is not None and _is_large(data):
        return _new_block(data, key_column + _INDENT)
    return flow(data)


def _is_large(data: Any) -> bool:
    if not isinstance(data, dict | list):
        return False
    values = data.values() if isinstance(data, dict) else data
    return len(flow(data)) > _LONGEST_INLINE or any(isinstance(value, dict) for value in values)


def _joined(head: str, value: str) -> str:
    """Puts a value after its key or dash, and leaves no space at the end of a line."""
    if value.startswith("\n"):
        return head.rstrip(" ") + value
    return head + value


@dataclass
class _NewItem:
    """An item of the new data, with the old item whose text and comments it takes over, if there is one."""

    key: Any  # in a list, its position
    value: Any
    old_item: YamlItem | None = None
    old_value: Any = None


class _OldItems:
    """The items of a list or a map in the old text. Each can be taken over by one new item."""

    def __init__(self, span: YamlSpan, data: _ListOrMap) -> None:
        self._is_map = isinstance(data, dict)
        self.values: dict[Any, Any]  # by the text of each key, or by position
        if isinstance(data, dict):
            self.values = {as_text(key): value for key, value in data.items()}
        else:
            self.values = dict(enumerate(data))
        self.free: dict[Any, YamlItem] = {}
        for position, item in enumerate(span.items):
            key = item.key.text if item.key else position
            self.free[key] = item

    def former_key(self, key: Any, value: Any, is_in_map: bool) -> Any:
        """Returns the key or the position under which this new item may have stood."""
        if isinstance(value, Was):
            clue: Any = value.key
            if not isinstance(clue, str):
                return clue
        elif is_in_map:
            clue = as_text(key)
        else:
            clue = value
        if self._is_map:
            return clue if isinstance(clue, str | int) else None
        return self._position_of(plain(clue))

    def hand_over(self, old_key: Any, new_item: _NewItem) -> None:
        """Gives the new item the old one that has this key, if that is still free."""
        if old_key in self.free:
            new_item.old_item = self.free.pop(old_key)
            new_item.old_value = self.values[old_key]

    def _position_of(self, value: Any) -> Any:
        wanted = json_text(value)
        return next((position for position in self.free if json_text(self.values[position]) == wanted), None)


class _Rewriter:
    """Writes the new text in order from top to bottom, since an alias depends on what became of its anchor."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._intact_anchors: set[str] = set()  # those so far that still name what they did

    def value(self, span: YamlSpan, old: Any, new: Any, key_column: int | None) -> str:
        """Returns the text that takes the place of this span. `key_column` is None outside a block map."""
        is_unchanged = json_text(old) == json_text(plain(new))
        if is_unchanged and span.aliases <= self._intact_anchors | span.anchors:
            self._intact_anchors |= span.anchors
            return self._text[span.start : span.end]
        has_items = isinstance(new, dict | list) and len(new) > 0
        if not (span.items and has_items):
            return self._replacement(span, plain(new), key_column)
        items = self._matched(span, old, new)
        is_map = isinstance(new, dict)
        if span.is_flow:
            return self._flow(span, items, is_map)
        return self._block(span, items, is_map, key_column)

    def _replacement(self, span: YamlSpan, new: Any, key_column: int | None) -> str:
        """Writes a value that keeps nothing of the old one."""
        written = _new_value(new, key_column)
        old_text = self._text[span.start : span.end]
        stood_beside_its_key = old_text != "" and not old_text.startswith("\n")
        if stood_beside_its_key:
            return written
        key_has_comment = "#" in line_before(self._text, span.start)
        if key_has_comment and not written.startswith("\n"):
            column = (key_column or 0) + _INDENT
            return "\n" + " " * column + written
        return _joined(" ", written)

    def _matched(self, span: YamlSpan, old: _ListOrMap, new: _ListOrMap) -> list[_NewItem]:
        """Returns the new items in their order, each with the old one that it takes over."""
        old_items = _OldItems(span, old)
        new_values = dict(new) if isinstance(new, dict) else dict(enumerate(new))
        items = []

        # `<<: *anchor` stays if all the keys that it brings are still wanted. It then stands for the unchanged ones.
        merge = old_items.free.pop(_MERGE_KEY, None)
        inherited = old_items.values.keys() - old_items.free.keys()
        if merge and merge.value.aliases <= self._intact_anchors and inherited <= new_values.keys():
            items.append(_NewItem(_MERGE_KEY, None, merge))
            for key in inherited:
                if new_values[key] == old_items.values[key]:
                    del new_values[key]

        unmatched = []
        for key, value in new_values.items():
            item = _NewItem(key, value.value if isinstance(value, Was) else value)
            old_items.hand_over(old_items.former_key(key, value, isinstance(new, dict)), item)
            items.append(item)
            if item.old_item is None and not isinstance(value, Was):
                unmatched.append(item)

        # In a list of the same length, an item that is found nowhere was edited where it stood.
        if isinstance(new, list) and len(old) == len(new):
            for item in unmatched:
                old_items.hand_over(item.key, item)
        return items

    def _item(self, item: _NewItem, is_map: bool, column: int | None) -> str:
        """Writes an item from its dash or its key to the end of its value. `column` is None within brackets."""
        old_item = item.old_item
        key_column = column if is_map else None
        if old_item is None or is_map != bool(old_item.key):
            return _joined(_new_head(item.key, is_map, column), _new_value(plain(item.value), key_column))
        if old_item.key and old_item.key.text != as_text(item.key):
            head = flow(item.key) + self._text[old_item.key.end : old_item.value.start]
        else:
            head = self._text[old_item.head : old_item.value.start]
        return _joined(head, self.value(old_item.value, item.old_value, item.value, key_column))

    def _block(self, span: YamlSpan, items: list[_NewItem], is_map: bool, key_column: int | None) -> str:
        column = column_of(self._text, span.items[0].head)
        if is_map and column == key_column:  # a list may stand right under its key, and a map may not
            column += _INDENT
        lines = ""
        for item in items:
            above = item.old_item.above.rstrip(" ") if item.old_item else ""
            beside = item.old_item.beside if item.old_item else ""
            lines += (above or "\n") + " " * column + self._item(item, is_map, column) + beside
        starts_on_a_new_line = self._text[span.start] == "\n"
        return lines if starts_on_a_new_line else lines.lstrip()

    def _flow(self, span: YamlSpan, items: list[_NewItem], is_map: bool) -> str:
        texts = [self._item(item, is_map, None) for item in items]
        gaps = [old_item.above for old_item in span.items]
        last_gap = self._text[span.items[-1].value.end : span.end - 1]
        has_same_order = [item.old_item for item in items] == span.items
        if has_same_order:
            inside = "".join(gap + text for gap, text in zip(gaps, texts, strict=True)) + last_gap
        elif "#" in "".join(gaps) + last_gap:
            inside = self._commented_lines(span, items, texts)
        else:
            inside = ", ".join(texts)
        return "{" + inside + "}" if is_map else "[" + inside + "]"

    def _commented_lines(self, span: YamlSpan, items: list[_NewItem], texts: list[str]) -> str:
        """Writes what stands within brackets with one item on a line, so that each can keep its comments."""
        opening_line = line_before(self._text, span.start)
        indent = len(opening_line) - len(opening_line.lstrip(" -"))
        margin = "\n" + " " * (indent + _INDENT)
        beside_bracket = re.match(r"[ \t]+#.*", span.items[0].above)
        lines = beside_bracket[0] if beside_bracket else ""
        for item, text in zip(items, texts, strict=True):
            above = item.old_item.above if item.old_item else ""
            beside = item.old_item.beside if item.old_item else ""
            for comment in re.findall(r"\n\s*(#.*)", above):
                lines += margin + comment
            lines += f"{margin}{text},{beside}"
        return lines + margin


def _new_head(key: Any, is_map: bool, column: int | None) -> str:
    """Returns what stands before the value of a new item: its key, a dash, or within brackets nothing."""
    if is_map:
        return f"{flow(key)}: "
    return "" if column is None else "- "
