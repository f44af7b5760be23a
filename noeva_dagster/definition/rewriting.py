"""Gives a YAML text other data. What has not changed keeps every byte, and a comment stays with its item."""

import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from noeva_dagster.definition.yaml_spans import YamlItem, YamlSpan, column_of, spans_of
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import DefinitionError, NoevaError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.yaml_file import Document, flow

_LONGEST_INLINE = 100  # characters
_MERGE = "<<"


class Was(NamedTuple):
    """In new data, an item that had another key or place, or none. An item of a list is known by its text too."""

    key: str | int | None
    value: Any


class _Pair(NamedTuple):
    item: YamlItem | None
    key: Any
    old: Any
    new: Any


def plain(data: Any) -> Any:
    if isinstance(data, Was):
        return plain(data.value)
    if isinstance(data, dict):
        return {key: plain(value) for key, value in data.items()}
    return [plain(item) for item in data] if isinstance(data, list) else data


def rewritten(text: str, path: Path, new: Any) -> str:
    old, root = Document.parse(text, path).data, spans_of(text)
    changed = text[: root.start] + _Rewriter(text).value(root, old, new, -2) + text[root.end :]
    try:
        if _same(Document.parse(changed, path).data, plain(new)):
            return changed
    except DefinitionError:
        pass
    raise NoevaError(f"{path.name} is written in a way that cannot be changed here; edit it by hand")


def _same(one: Any, other: Any) -> bool:
    """Whatever the order of their keys, and the type that holds a number."""
    return bool(read_json(json_text(one)) == read_json(json_text(other)))


def excerpt(text: str, key: str, at: int) -> str | None:
    """One item of a list at the top, as a text of its own. None if it needs an anchor that stands elsewhere."""
    span = next(item for item in spans_of(text).items if item.key and item.key.text == key).value.items[at].value
    own = " " * column_of(text, span.start) * (text[span.start] != "\n") + text[span.start : span.end]
    return textwrap.dedent(own).strip("\n") + "\n" if span.aliases <= span.anchors else None


def as_yaml(data: dict[str, Any]) -> str:
    return _block(plain(data), 0).lstrip() + "\n"


def _block(data: Any, column: int) -> str:
    margin = "\n" + " " * column
    if isinstance(data, list):
        return "".join(f"{margin}- {flow(item)}" for item in data)
    return "".join(margin + _joined(f"{flow(key)}: ", _fresh(value, column)) for key, value in data.items())


def _fresh(data: Any, column: int | None) -> str:
    """`column` is that of its key, in a block map."""
    inner = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    is_large = inner and (len(flow(data)) > _LONGEST_INLINE or any(isinstance(each, dict) for each in inner))
    return _block(data, column + 2) if is_large and column is not None else flow(data)


def _joined(head: str, value: str) -> str:
    return (head.rstrip(" ") if value.startswith("\n") else head) + value


class _Rewriter:
    def __init__(self, text: str) -> None:
        self._text = text
        self._intact: set[str] = set()  # the anchors so far that still name what they did

    def value(self, span: YamlSpan, old: Any, new: Any, column: int | None) -> str:
        """`column` is that of its key, in a block map."""
        text = self._text
        if json_text(old) == json_text(plain(new)) and span.aliases <= self._intact | span.anchors:
            self._intact |= span.anchors
            return text[span.start : span.end]
        if span.items and new and isinstance(new, dict | list):
            pairs = self._pairs(span, old, new)
            return self._flow(span, pairs, new) if span.is_flow else self._lines(span, pairs, new, column)
        fresh = _fresh(plain(new), column)
        if text[span.start : span.start + 1] != "\n" and span.start < span.end:
            return fresh
        if fresh.startswith("\n") or "#" not in text[text.rfind("\n", 0, span.start) : span.start]:
            return _joined(" ", fresh)
        return "\n" + " " * ((column or 0) + 2) + fresh

    def _pairs(self, span: YamlSpan, old: Any, new: dict[Any, Any] | list[Any]) -> list[_Pair]:
        """Each new item, with the old one whose place and comments it takes."""
        olds: dict[Any, Any] = dict(
            zip(map(as_text, old), old.values(), strict=True) if isinstance(old, dict) else enumerate(old)
        )
        left: dict[Any, YamlItem] = {item.key.text if item.key else at: item for at, item in enumerate(span.items)}
        pairs, given = [], dict(new) if isinstance(new, dict) else dict(enumerate(new))
        if (merged := left.pop(_MERGE, None)) and merged.value.aliases <= self._intact:
            inherited = olds.keys() - left.keys()
            if inherited <= given.keys():
                pairs.append(_Pair(merged, _MERGE, None, None))
                given = {key: value for key, value in given.items() if key not in inherited or value != olds[key]}

        def former(key: Any, value: Any) -> Any:
            name = value.key if isinstance(value, Was) else as_text(key) if isinstance(new, dict) else value
            if isinstance(old, dict) or (isinstance(value, Was) and not isinstance(name, str)):
                return name if isinstance(name, str | int) else None
            return next((at for at in left if json_text(olds[at]) == json_text(plain(name))), None)

        found = {key: (name := former(key, value), left.pop(name, None)) for key, value in given.items()}
        for key, value in given.items():
            name, item = found[key]
            if not (item or isinstance(value, Was)) and isinstance(new, list) and len(old) == len(new):
                name, item = key, left.pop(key, None)  # it was edited where it stood
            pairs.append(_Pair(item, key, item and olds[name], value.value if isinstance(value, Was) else value))
        return pairs

    def _entry(self, pair: _Pair, is_map: bool, column: int | None) -> str:
        """From its dash or its key to the end of its value."""
        item, text, own_column = pair.item, self._text, column if is_map else None
        if item is None or is_map != bool(item.key):
            head = f"{flow(pair.key)}: " if is_map else "" if column is None else "- "
            return _joined(head, _fresh(plain(pair.new), own_column))
        head = text[item.head : item.value.start]
        if item.key and item.key.text != as_text(pair.key):
            head = flow(pair.key) + text[item.key.end : item.value.start]
        return _joined(head, self.value(item.value, pair.old, pair.new, own_column))

    def _lines(self, span: YamlSpan, pairs: list[_Pair], new: Any, outer: int | None) -> str:
        is_map, column = isinstance(new, dict), column_of(self._text, span.items[0].head)
        column += 2 * (is_map and column == outer)  # a list may stand right under its key, and a map may not
        lines = ""
        for pair in pairs:
            above, beside = (pair.item.above.rstrip(" ") or "\n", pair.item.beside) if pair.item else ("\n", "")
            lines += above + " " * column + self._entry(pair, is_map, column) + beside
        return lines if self._text[span.start] == "\n" else lines.lstrip()

    def _flow(self, span: YamlSpan, pairs: list[_Pair], new: Any) -> str:
        text, is_map, items = self._text, isinstance(new, dict), span.items
        entries, (opening, closing) = [self._entry(pair, is_map, None) for pair in pairs], "{}" if is_map else "[]"
        end = text[items[-1].value.end : span.end - 1]
        if [pair.item for pair in pairs] == items:
            return (
                opening + "".join(item.above + each for item, each in zip(items, entries, strict=True)) + end + closing
            )
        if "#" not in end + "".join(item.above for item in items):
            return opening + ", ".join(entries) + closing
        line = text[span.start - column_of(text, span.start) : span.start]
        margin = "\n" + " " * (len(line) - len(line.lstrip(" -")) + 2)
        lines = "".join(re.findall(r"^[ \t]+#.*", items[0].above))
        for (item, *_), entry in zip(pairs, entries, strict=True):
            above = re.findall(r"\n\s*(#.*)", item.above) if item else []
            lines += "".join(margin + each for each in (*above, f"{entry},")) + (item.beside if item else "")
        return opening + lines + margin + closing
