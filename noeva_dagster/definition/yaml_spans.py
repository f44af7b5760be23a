"""Where each value of a YAML text stands, and which comments belong to it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

_OF_VALUES = yaml.NodeEvent | yaml.CollectionEndEvent
_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_GAP = re.compile(r"(?:\s|#.*)*")


@dataclass
class YamlSpan:
    """A value. That of a block list or map takes in the comments of its first and last item."""

    start: int
    end: int
    anchors: set[str] = field(default_factory=set)  # its own, and those inside it
    aliases: set[str] = field(default_factory=set)
    items: list["YamlItem"] = field(default_factory=list)  # none for a scalar or an alias
    is_flow: bool = False
    text: str = ""  # of a scalar


@dataclass
class YamlItem:
    key: YamlSpan | None
    value: YamlSpan
    head: int  # where its dash or its key starts
    above: str = ""  # up to there, from the end of the item before it
    beside: str = ""  # the rest of its last line, and any comments that are indented under it


def spans_of(text: str) -> YamlSpan:
    events = (each for each in yaml.parse(text, yaml.SafeLoader) if isinstance(each, _OF_VALUES))
    return _span(text, next(events), events, is_root=True)


def column_of(text: str, at: int) -> int:
    return at - text.rfind("\n", 0, at) - 1


def _span(text: str, event: Any, events: Iterator[Any], is_root: bool = False) -> YamlSpan:
    start, end, named = event.start_mark.index, event.end_mark.index, set(filter(None, [event.anchor]))
    if isinstance(event, yaml.AliasEvent):
        return YamlSpan(start, end, aliases=named)
    if isinstance(event, yaml.ScalarEvent):
        return YamlSpan(start, start + len(text[start:end].rstrip()), named, text=event.value)
    parts, last = [], next(events)
    while type(last) not in _ENDS:
        parts.append(_span(text, last, events))
        last = next(events)
    span = YamlSpan(
        start, last.end_mark.index, named.union(*(part.anchors for part in parts)), is_flow=event.flow_style
    )
    span.aliases = span.aliases.union(*(part.aliases for part in parts))
    if isinstance(event, yaml.MappingStartEvent):
        span.items = [YamlItem(key, value, key.start) for key, value in zip(parts[::2], parts[1::2], strict=True)]
    else:
        span.items = [YamlItem(None, value, value.start) for value in parts]
    if not span.is_flow:
        _mark_lines(text, span, span.items[0].head if span.items[0].key else text.rfind("-", 0, end + 1), is_root)
    elif end > start and text[end - 1] in "[{":
        _mark_gaps(text, span, end)
    else:  # as in `[a: b]`
        span.end, span.items = parts[-1].end, []
    return span


def _mark_lines(text: str, span: YamlSpan, first: int, is_root: bool) -> None:
    """The comments at the top of a file are the file's, and not its first key's."""
    column = column_of(text, first)
    span.start = first
    if not is_root and not text[first - column : first].strip():
        span.start = first - column - 1
        while text[(line := text.rfind("\n", 0, span.start)) + 1 : span.start].strip()[:1] in ("", "#"):
            span.start = line
    span.end, rest = span.start, re.compile(rf".*(?:\n {{{column + 1},}}#.*)*")
    for item in span.items:
        item.head = _end(_GAP, text, span.end)
        item.above, span.end = text[span.end : item.head], _end(rest, text, item.value.end)
        item.beside = text[item.value.end : span.end]


def _mark_gaps(text: str, span: YamlSpan, inside: int) -> None:
    span.start, between = inside - 1, re.compile(r"(?:\s|#.*|,)*")
    for item in span.items:
        item.head = _end(between, text, inside)
        item.above, inside = text[inside : item.head], item.value.end
        if comment := re.match(r"[ \t]*,?([ \t]+#.*)", text[inside : span.end]):
            item.beside = comment[1]


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    assert found
    return found.end()
